// 1.x loads the terminal UI's part only if a config file lists it. This edits that list, and keeps every other character.
import { existsSync, lstatSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { isRecord } from "../base/records.ts"
import { messageOf } from "../base/text.ts"
import { parseConfig } from "../config/file.ts"

/** 1.x merges this with tui.json, which is left to the user: 1.x writes to that one, and 2.x imports its plugins. */
export const UI_CONFIG = "tui.jsonc"
export const UI_FILE = "plugins/guardrails-ui/tui.ts"

const ENTRY = `./${UI_FILE}`
const AS_ITEM = JSON.stringify(ENTRY)
const AS_KEY = `"plugin": [${AS_ITEM}],`
const AS_FILE = `{ "plugin": [${AS_ITEM}] }\n`

/** A file that cannot be changed costs the UI on 1.x, and is no reason to fail. */
export function setUiListed(path: string, listed: boolean): { written: string[]; problems: string[] } {
  try {
    const before = existsSync(path) ? readFileSync(path, "utf8") : ""
    const after = listed ? withEntry(before) : withoutEntry(before)
    if (after === before) return { written: [], problems: [] }
    if (after || lstatSync(path).isSymbolicLink()) writeFileSync(path, after)
    else rmSync(path)
    return { written: [path], problems: [] }
  } catch (error) {
    const advice = listed ? `For the footer on OpenCode 1.x, add ${AS_ITEM} to` : `Take ${AS_ITEM} out of`
    return { written: [], problems: [`${path} was not changed (${messageOf(error)}). ${advice} its "plugin" list.`] }
  }
}

/** The entry is indented as the item that it precedes. OpenCode allows the trailing comma that this may leave. */
export function withEntry(text: string): string {
  const { value, problem } = parseConfig(text)
  if (problem) throw new Error(`it ${problem}`)
  if (value === undefined) return (text && `${text}\n`) + AS_FILE
  if (listIn(text).flat().includes(ENTRY)) return text
  const edits = [...text.matchAll(/[[{](\s*)/g)].map(({ 0: opening, 1: space, index }) => {
    const item = opening.startsWith("[") ? `${AS_ITEM},` : AS_KEY
    return text.slice(0, index + 1) + space + item + text.slice(index + 1)
  })
  return editThatLists([ENTRY, ...listIn(text)], text, edits)
}

export function withoutEntry(text: string): string {
  if (text.endsWith(AS_FILE)) return text.slice(0, -AS_FILE.length).replace(/\n$/, "")
  if (!listIn(text).includes(ENTRY)) return text
  // The second form is the item and its comma, with any comment between the two kept.
  const forms = [RegExp.escape(AS_KEY), String.raw`${RegExp.escape(AS_ITEM)}(?:((?:\s|/\*.*?\*/|//.*\n)*),)?`]
  const edits = [...forms.map((form) => `\\s*${form}`), ...forms]
    .flatMap((form) => [...text.matchAll(new RegExp(form, "g"))])
    .map(({ 0: found, 1: kept = "", index }) => text.slice(0, index) + kept + text.slice(index + found.length))
  const others = listIn(text).filter((entry) => entry !== ENTRY)
  return editThatLists(others, text, edits)
}

function meaningOf(text: string): Record<string, unknown> {
  const { value } = parseConfig(text)
  return isRecord(value) ? { plugin: [], ...value } : {}
}

const listIn = (text: string): unknown[] => [meaningOf(text).plugin].filter(Array.isArray).flat()

/** A match may lie in a comment, a string or another list. The parser tells which edit changes the right list alone. */
function editThatLists(plugin: unknown[], text: string, edits: string[]): string {
  const edit = edits.find((edit) => Bun.deepEquals(meaningOf(edit), { ...meaningOf(text), plugin }))
  if (edit === undefined) throw new Error('"plugin" is not a plain list')
  return edit
}
