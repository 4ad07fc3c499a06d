// What plugins are not told of OpenCode's own config, read from its files.
import { join } from "node:path"
import { globalConfigDirectory } from "../base/paths.ts"
import { valueAt } from "../base/records.ts"
import { readConfigFile } from "./file.ts"
import type { ConfigOrigin } from "./layers.ts"

type Project = Pick<ConfigOrigin, "worktree" | "directory">

const configsIn = (...folders: string[]): unknown[] =>
  folders.flatMap((folder) => ["json", "jsonc"].map((type) => readConfigFile(join(folder, `opencode.${type}`)).value))

const projectConfigs = ({ worktree, directory }: Project): unknown[] =>
  [worktree, directory].flatMap((folder) =>
    folder === globalConfigDirectory() ? [] : configsIn(folder, join(folder, ".opencode")),
  )

export function compactsByItself(project: Project): boolean {
  const configs = [...configsIn(globalConfigDirectory()), ...projectConfigs(project)]
  return (
    configs.map((config) => valueAt(config, ["compaction", "auto"])).findLast((auto) => auto !== undefined) !== false
  )
}

export function areProjectOptions(options: object, project: Project): boolean {
  const entries = projectConfigs(project).flatMap((config) =>
    [valueAt(config, ["plugin"]), valueAt(config, ["plugins"])].flat(),
  )
  return entries.some((entry) => Bun.deepEquals(Array.isArray(entry) ? entry[1] : valueAt(entry, ["options"]), options))
}
