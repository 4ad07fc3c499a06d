import { existsSync } from "node:fs"
import { expandPath } from "./paths.ts"

/** Hides whatever stands before the `@` of each URL in `text`, which may be JSON, and may lack its scheme. */
export const withoutPasswords = (text: string): string =>
  text.replace(/(:\/\/(?!\/)|"(?=[\w.-]*:(?!\/\/)))(?:[^"\\\n]|\\.)*@/g, "$1***@")

/** Options as JSON, without passwords or the arguments of `onStop`, which often hold a token. */
export const withoutSecrets = (options: object): string =>
  withoutPasswords(JSON.stringify(options, (key, value) => (/^on.?stop$/i.test(key) ? programOf(value) : value)))

/** A whole command line may stand, by mistake, where the list or its program belongs. */
const programOf = (command: unknown): unknown =>
  Array.isArray(command)
    ? command.slice(0, 1).map(programOf)
    : typeof command === "string" && !existsSync(expandPath(command, "."))
      ? command.replace(/\s.*/s, " …")
      : command
