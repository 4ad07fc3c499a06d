// Keeps passwords and keys out of what is shown or stored.
import { existsSync } from "node:fs"
import { expandPath } from "./paths.ts"

/** Hides whatever stands before the `@` of each URL in `text`, which may be JSON, and may lack its scheme. `C:\` is none. */
export const withoutPasswords = (text: string): string =>
  text.replace(/(:\/\/(?!\/)|"(?![A-Za-z]:[\\/])(?=[\w.-]*:(?!\/\/)))(?:[^"\\\n]|\\.)*@/g, "$1***@")

/** Options as JSON, without passwords or the arguments of `onStop`, which often hold a token. */
export const withoutSecrets = (options: object): string =>
  withoutPasswords(JSON.stringify(options, (key, value) => (/^on.?stop$/i.test(key) ? programOf(value) : value)))

/** A whole command line may stand, by mistake, where the list or its program belongs. */
export const programOf = (command: unknown): unknown =>
  Array.isArray(command)
    ? command.slice(0, 1).map(programOf)
    : typeof command === "string" && !existsSync(expandPath(command, "."))
      ? command.replace(/\s.*/s, " …")
      : command

const KEY = new RegExp(
  [
    // By its maker's prefix, by what the error calls it, and by being too long to be a word or a request's id.
    /\b(?:c?sk|gsk|xai|pplx|nvapi|hf|gh[opsu]|github_pat)[-_][\w*-]{8,}|\b(?:AIza|AKIA|eyJ)[\w.-]{12,}/,
    /(?<=(?:[Kk]ey|[Tt]oken|[Ss]ecret|[Bb]earer)(?: provided| is)?[\s:="'`]{1,4})(?=[\w.+/-]*\d)[\w.+/=-]{12,}/,
    /(?<![\w-])[A-Za-z\d]{32,}(?:\.\w{8,})?/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "g",
)

/** A provider may quote the key that it refuses. */
export const withoutKeys = (text: string): string => text.replace(KEY, "***").replace(/(?<=:\/\/)[^\s/]*@/g, "***@")
