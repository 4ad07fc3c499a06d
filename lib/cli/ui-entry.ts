// 1.x loads the terminal UI's part only if a config file lists it.
import { existsSync, lstatSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { messageOf } from "../base/text.ts"

/** 1.x merges this with tui.json, which is left to the user: 1.x writes to that one, and 2.x imports its plugins. */
export const UI_CONFIG = "tui.jsonc"
const UI_FILE = "plugins/guardrails-ui/tui.ts"
const ENTRY = `./${UI_FILE}`

/** A file that cannot be changed costs the UI on 1.x, and is no reason to fail. */
function edit(
  directory: string,
  change: (text: string) => string,
  advice: string,
): { written: string[]; problems: string[] } {
  const path = join(directory, UI_CONFIG)
  try {
    const before = existsSync(path) ? readFileSync(path, "utf8") : ""
    const after = change(before)
    if (after === before) return { written: [], problems: [] }
    if (after || lstatSync(path).isSymbolicLink()) writeFileSync(path, after)
    else rmSync(path)
    return { written: [path], problems: [] }
  } catch (error) {
    return { written: [], problems: [`${path} was not changed (${messageOf(error)}). ${advice}`] }
  }
}

export const listUi = (directory: string) =>
  edit(
    directory,
    (text) => withEntry(text, ENTRY),
    `For the footer on OpenCode 1.x, add "${ENTRY}" to its "plugin" list.`,
  )

/** Returns what went wrong. */
export const unlistUi = (directory: string): string[] =>
  edit(directory, (text) => withoutEntry(text, ENTRY), `Take "${ENTRY}" out of its "plugin" list.`).problems

// Adds an entry to the "plugin" list of a JSONC text, or takes it out, and leaves every other character as it is.

const TOKEN = /\/\/.*|\/\*[\s\S]*?\*\/|"(?:[^"\\]|\\.)*"|[[\]{},]/g

interface Token {
  text: string
  start: number
  end: number
  depth: number
}

function tokensOf(text: string): Token[] {
  let depth = 0
  return [...text.matchAll(TOKEN)]
    .filter(([token]) => !token.startsWith("/"))
    .map(({ 0: token, index }) => {
      if (token === "{" || token === "[") depth++
      if (token === "}" || token === "]") depth--
      return { text: token, start: index, end: index + token.length, depth }
    })
}

const wholeFile = (entry: string): string => `{ "plugin": [${JSON.stringify(entry)}] }\n`
const wholeKey = (entry: string): string => `"plugin": [${JSON.stringify(entry)}],`

/** Throws if the text cannot take the entry. OpenCode allows the trailing comma that this may leave. */
export function withEntry(text: string, entry: string): string {
  const tokens = tokensOf(text)
  const [first] = tokens
  if (tokens.some((token) => token.text === JSON.stringify(entry))) return text
  const list = tokens.findLast(
    ({ text, depth }, index) => text === "[" && depth === 2 && tokens[index - 1]?.text === '"plugin"',
  )
  const edited = list
    ? insertAfter(text, list, `${JSON.stringify(entry)},`)
    : first
      ? insertAfter(text, first, wholeKey(entry))
      : (text && `${text}\n`) + wholeFile(entry)
  const { plugin } = Bun.JSONC.parse(edited) as { plugin?: unknown }
  if (!Array.isArray(plugin) || !plugin.includes(entry)) throw new Error('"plugin" is not a list')
  return edited
}

/** The new item is indented as the one that it precedes. */
function insertAfter(text: string, { end }: Token, item: string): string {
  const rest = text.slice(end)
  return text.slice(0, end) + rest.slice(0, rest.length - rest.trimStart().length) + item + rest
}

export function withoutEntry(text: string, entry: string): string {
  if (text.endsWith(wholeFile(entry))) return text.slice(0, -wholeFile(entry).length).replace(/\n$/, "")
  const tokens = tokensOf(text)
  const index = tokens.findIndex((token) => token.text === JSON.stringify(entry) && token.depth === 2)
  const [key, token, next] = [tokens[index - 2], tokens[index], tokens[index + 1]]
  if (!token) return text
  if (key && text.startsWith(wholeKey(entry), key.start))
    return cut(text, key.start, key.start + wholeKey(entry).length)
  const withoutComma = next?.text === "," ? text.slice(0, next.start) + text.slice(next.end) : text
  return cut(withoutComma, token.start, token.end)
}

/** The space before the item goes too, unless it ends a comment that would then swallow the rest of the line. */
function cut(text: string, start: number, end: number): string {
  const before = text.slice(0, start)
  const endsInComment = before.trimEnd().match(TOKEN)?.at(-1)?.startsWith("//")
  return (endsInComment ? before : before.trimEnd()) + text.slice(end)
}
