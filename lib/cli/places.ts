// Where a plugin would read its config. Only OpenCode knows the options in opencode.json, so those come from its loads.
import type { Database } from "bun:sqlite"
import { existsSync } from "node:fs"
import { dirname, join } from "node:path"
import { globalConfigDirectory } from "../base/paths.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import type { LoadRecord } from "../store/loads.ts"

/** The newest first. */
export const readLoads = (db: Database): LoadRecord[] =>
  db
    .query<LoadRecord & { place: string }, []>("SELECT * FROM loads ORDER BY at DESC")
    .all()
    .map((row) => ({ ...row, place: JSON.parse(row.place) }))

/** A directory where OpenCode has not run gets the options of the plugin's last load. */
export function placeFor(plugin: string, directory: string, loads: LoadRecord[]): ConfigOrigin {
  const own = loads.filter((load) => load.plugin === plugin)
  const here = own.find(({ place }) => place.directory === directory)
  if (here) return here.place
  const configDirectory = (own[0] ?? loads[0])?.place.configDirectory ?? globalConfigDirectory()
  return { configDirectory, directory, worktree: repositoryOf(directory) ?? directory, options: own[0]?.place.options }
}

function repositoryOf(directory: string): string | undefined {
  if (existsSync(join(directory, ".git"))) return directory
  return dirname(directory) === directory ? undefined : repositoryOf(dirname(directory))
}
