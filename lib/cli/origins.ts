// Where a plugin would read its config. Only OpenCode knows which options it gave, so those come from recorded loads.
import { existsSync } from "node:fs"
import { join } from "node:path"
import { foldersUpFrom, globalConfigDirectory } from "../base/paths.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import type { LoadRecord } from "../store/loads.ts"

/** A directory where OpenCode has not run gets the user's own options from the plugin's last load. */
export function originFor(plugin: string, directory: string, loads: LoadRecord[]): ConfigOrigin {
  const own = loads.filter((load) => load.plugin === plugin).map(({ place }) => place)
  const here = own.find((origin) => origin.directory === directory)
  if (here) return here
  const [last] = own
  const { configDirectory = globalConfigDirectory(), major } = last ?? loads[0]?.place ?? {}
  const worktree = foldersUpFrom(directory).find((folder) => existsSync(join(folder, ".git"))) ?? directory
  const options = last?.projectOptions ? last.userOptions : last?.options
  return { configDirectory, major, directory, worktree, options }
}
