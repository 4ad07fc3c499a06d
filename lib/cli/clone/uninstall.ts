// Removes what was shipped or written by `install`, as long as nobody has changed it since.
import { existsSync, lstatSync, readdirSync, rmdirSync, rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { checkout, stateDirectory, toolOutputDirectory } from "../../base/paths.ts"
import { RESTART } from "../../base/text.ts"
import type { Report } from "../layout.ts"
import * as clone from "./clone.ts"
import { unlistUi } from "./ui.ts"

export function uninstall(): Report {
  clone.requireConfigClone()
  const { git } = clone
  // The .gitignore on disk may be the user's edit of an older one, which does not name the files shipped since.
  const ignored = git("show", "HEAD:.gitignore").map((pattern) => `--exclude=${pattern}`)
  const tracksOwnFiles = [...git("ls-files", "-ci", ...ignored), ...git("ls-files", "opencode.json*")].length
  if (tracksOwnFiles || clone.hasOwnCommits()) {
    throw new Error(
      `Nothing was removed: the git repository in ${checkout} holds commits, stashes or files of your own.`,
    )
  }

  const { intact, edited } = clone.shippedFiles()
  // Under a changed package.json, OpenCode manages node_modules, and other plugins may rely on what is in it.
  const fetched = edited.includes("package.json") ? [] : ["node_modules/valibot"]
  const inside = [...intact, ...fetched, "tests/node_modules", ".git"].map((file) => join(checkout, file))
  const outside = clone.isNested ? [...clone.shims(), clone.concurrencyCopy()] : []
  const removed = [...outside.filter(clone.isAsWritten).map(({ path }) => path), ...inside].filter(existsSync)
  for (const path of removed) {
    rmSync(path, { recursive: true })
    removeIfEmpty(dirname(path))
  }
  const unlisted = unlistUi()

  const candidates = clone.isNested
    ? [...outside.map(({ path }) => path), checkout]
    : edited.map((file) => join(checkout, file))
  const kept = candidates.filter(existsSync)
  const copies = [join(toolOutputDirectory(), "guardrails")].filter(existsSync)
  const lines = [
    ...unlisted,
    ...kept.map((path) => `Kept ${path}, which is not as it was shipped`),
    `Uninstalled. ${RESTART} Spending and learned limits stay in ${stateDirectory()}, which can be deleted.`,
    ...copies.map((folder) => `Copies of texts that were cut stay in ${folder}, which can be deleted too.`),
  ]
  return { data: { removed, kept, copies }, lines }
}

function removeIfEmpty(folder: string): void {
  if (folder === clone.configDirectory || !lstatSync(folder).isDirectory() || readdirSync(folder).length) return
  rmdirSync(folder)
  removeIfEmpty(dirname(folder))
}
