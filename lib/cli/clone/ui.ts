// 1.x loads the terminal UI's part only if a config file lists it.
import { existsSync, lstatSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { messageOf } from "../../base/text.ts"
import { configDirectory, isNested, shimFor, writeNew } from "./clone.ts"
import { withEntry, withoutEntry } from "./plugin-list.ts"

/** 1.x merges this with tui.json, which is left to the user: 1.x writes to that one, and 2.x imports its plugins. */
export const UI_CONFIG = "tui.jsonc"
const UI_FILE = "plugins/guardrails-ui/tui.ts"
const ENTRY = `./${UI_FILE}`

/** A file that cannot be changed costs the UI on 1.x, and is no reason to fail. */
function edit(change: (text: string) => string, advice: string): { written: string[]; problems: string[] } {
  const path = join(configDirectory, UI_CONFIG)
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

export const listUi = () =>
  edit((text) => withEntry(text, ENTRY), `For the footer on OpenCode 1.x, add "${ENTRY}" to its "plugin" list.`)

/** Returns what went wrong. */
export const unlistUi = (): string[] =>
  edit((text) => withoutEntry(text, ENTRY), `Take "${ENTRY}" out of its "plugin" list.`).problems

/** The `install` and `update` of version 0.1.0 know nothing of the UI, so a nested clone connects it when it loads. */
export function connectMissingUi(): void {
  if (!isNested || existsSync(join(configDirectory, UI_FILE))) return
  try {
    writeNew(shimFor(UI_FILE))
    listUi()
  } catch {
    // The directory is read-only, or another process was first. The guards work without the UI.
  }
}
