// Where a plugin would read its config. Only OpenCode knows which options it gave, so those come from recorded loads.
import { existsSync } from "node:fs"
import { join } from "node:path"
import { foldersUpFrom, globalConfigDirectory } from "../base/paths.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import { hostConfigs, optionsOfUser } from "../config/opencode-json.ts"
import type { PluginName } from "../core/contract.ts"
import { split } from "../options.ts"
import type { LoadRecord } from "../store/loads.ts"

/** A directory where OpenCode has not run gets the user's own options from the plugin's last load. */
export function originFor(plugin: PluginName, directory: string, loads: LoadRecord[]): ConfigOrigin {
  const own = loads.filter((load) => load.plugin === plugin).map(({ place }) => place)
  const here = own.find((origin) => origin.directory === directory)
  if (here) return here
  const [last] = own
  const { configDirectory = globalConfigDirectory(), major } = last ?? loads[0]?.place ?? {}
  const worktree = foldersUpFrom(directory).find((folder) => existsSync(join(folder, ".git"))) ?? directory
  const origin = { configDirectory, major, directory, worktree }
  if (last) return { ...origin, options: last.projectOptions ? last.userOptions : last.options }
  // Before its first load, the package's options are read from opencode.json. A clone is given none.
  const isClone = existsSync(join(configDirectory, "plugins", `${plugin}.ts`))
  return isClone ? origin : { ...origin, ...split(optionsOfUser(hostConfigs(origin)), plugin) }
}
