import { readFileSync, statSync } from "node:fs"
import { messageOf } from "../base/text.ts"

const MAX_BYTES = 1024 * 1024

/** The JSONC value in a file, if there is one, or the reason that it cannot be used. */
export function readConfigFile(path: string): { value?: unknown; problem?: string } {
  try {
    const stats = statSync(path, { throwIfNoEntry: false })
    if (!stats) return {}
    if (!stats.isFile()) return { problem: "is not a regular file" }
    if (stats.size > MAX_BYTES) return { problem: "is larger than 1 MB" }
    const values = valuesIn(new TextDecoder().decode(readFileSync(path)))
    return values.length > 1 ? { problem: "holds more than one JSON value" } : { value: values[0] }
  } catch (error) {
    return { problem: `cannot be read as JSON (${messageOf(error)})` }
  }
}

/** Alone, the parser throws on a file with no value, and ignores whatever follows a brace that closes too soon. */
function valuesIn(text: string): unknown[] {
  try {
    return Bun.JSONC.parse(`[${text}\n]`) as unknown[]
  } catch (error) {
    // This error, if there is one, does not speak of brackets that the user never typed.
    Bun.JSONC.parse(text)
    throw error
  }
}
