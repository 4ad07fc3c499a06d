// Reads a JSONC file, and says where it is wrong. Nothing here needs valibot.
import { lstatSync, readFileSync, statSync } from "node:fs"
import { withoutPasswords } from "../base/secrets.ts"
import { messageOf } from "../base/text.ts"

const MAX_BYTES = 1024 * 1024

/** A JSONC value, if there is one, or the reason that it cannot be used. */
export interface Parsed {
  value?: unknown
  problem?: string
  /** Each key that is given again, of which the parser keeps only the last. */
  repeats?: { path: string[]; reason: string }[]
}

/** Unlike `existsSync`, it is true of a link to nothing, and of a file in a folder that cannot be read. */
export function isPresent(path: string): boolean {
  try {
    return Boolean(lstatSync(path, { throwIfNoEntry: false }))
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ENOTDIR"
  }
}

export function readConfigFile(path: string, prepare: (text: string) => string = String): Parsed {
  try {
    const stats = statSync(path, { throwIfNoEntry: false })
    if (!stats) return isPresent(path) ? { problem: "is a link to nothing; point it at the file, or remove it" } : {}
    if (!stats.isFile()) return { problem: "is not a regular file" }
    if (stats.size > MAX_BYTES) return { problem: "is larger than 1 MB" }
    const text = new TextDecoder().decode(readFileSync(path))
    // Windows PowerShell's `>` writes UTF-16, whose syntax error would name no cause.
    return text.includes("\0") ? { problem: "is not saved as UTF-8" } : parseConfig(prepare(text))
  } catch (error) {
    return { problem: `cannot be read (${messageOf(error)})` }
  }
}

export function parseConfig(text: string): Parsed {
  try {
    // Without the brackets the parser throws on an empty file, and ignores what follows a brace that closes too soon.
    const values = Bun.JSONC.parse(`[${text}\n]`) as unknown[]
    return values.length > 1
      ? { problem: "holds more than one JSON value" }
      : { value: values[0], repeats: repeatsIn(text) }
  } catch {
    return { problem: `cannot be read as JSON (${locateError(text)})` }
  }
}

const STRINGS_COMMENTS_AND_MARKS = /"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\/\/.*|\/\*[\s\S]*?\*\/|[{}:]/g

function repeatsIn(text: string): Parsed["repeats"] {
  const repeats: Parsed["repeats"] = []
  /** The keys so far of each object that is open. */
  const open: string[][] = []
  let lastString = '""'
  for (const { 0: token, index } of text.matchAll(STRINGS_COMMENTS_AND_MARKS)) {
    if (token === "{") open.push([])
    else if (token === "}") open.pop()
    else if (/^["']/.test(token)) lastString = token
    if (token !== ":") continue
    const [key, keys = []] = [String(Bun.JSONC.parse(lastString)), open.at(-1)]
    keys.push(key)
    if (keys.indexOf(key) === keys.length - 1) continue
    const reason = `given again on line ${text.slice(0, index).split("\n").length}; merge the two into one`
    repeats.push({ path: open.map((outer) => outer.at(-1) as string), reason })
  }
  return repeats
}

/** The parser gives no position, so this looks for the fewest lines that fail as the whole text does. */
function locateError(text: string): string {
  const lines = text.trimEnd().split("\n")
  const errorUpTo = (line: number): string => errorIn(`[${lines.slice(0, line).join("\n")}`)
  const error = errorUpTo(lines.length)
  let [sound, faulty] = [0, lines.length]
  while (faulty - sound > 1 && !/end of file|multi-line comment/.test(error)) {
    const middle = Math.floor((sound + faulty) / 2)
    if (errorUpTo(middle) === error) faulty = middle
    else sound = middle
  }
  // The parser quotes what it found, which may be an argument of `onStop`. Only a word or a mark is kept.
  const cause = error.replace(/(?<=found )"(?![a-z ]*"$|."$).*/is, "a value")
  return `line ${faulty}: ${withoutPasswords(cause).slice(0, 120)}`
}

function errorIn(text: string): string {
  try {
    Bun.JSONC.parse(text)
    return "Unexpected ]"
  } catch (error) {
    const first = error instanceof AggregateError ? error.errors[0] : error
    return first.message.replace("JSONC Parse error: ", "").replaceAll('""', '"')
  }
}
