// Which file a plugin reads in each folder, and which it passes over.
import { existsSync, readdirSync, realpathSync } from "node:fs"
import { join } from "node:path"
import type { GenericSchema } from "valibot"
import { NESTED_CHECKOUT } from "../base/paths.ts"
import { closest } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import { isPresent, readConfigFile } from "./file.ts"
import { configFolders, type Environment } from "./folders.ts"
import type { ConfigOrigin, ConfigSpec } from "./layers.ts"
import { checkLayer, toObject } from "./settings.ts"

export interface Found {
  /** The lowest layer first. */
  used: { path: string; ofProject: boolean }[]
  /** Names each file that seems meant for the plugin, but has the wrong name or place. */
  strays: string[]
  /** Names a file that one of OpenCode's variables hides. */
  advice: string[]
}

export function findFiles<T>(spec: ConfigSpec<T>, origin: ConfigOrigin, env: Environment): Found {
  const names = [spec.file, spec.file.endsWith("c") ? spec.file.slice(0, -1) : `${spec.file}c`]
  const pathsIn = (folder: string): string[] => names.map((name) => join(folder, name))
  const saysSomething = (path: string): boolean => !repeatsDefaults(spec.schema, path)
  const folders = configFolders(origin.configDirectory, origin, env, Boolean(spec.project))
  const found: Found = { used: [], strays: [], advice: [] }

  for (const { path: folder, ofProject } of folders) {
    const present = pathsIn(folder).filter(isPresent)
    const [path, other] = present.length > 1 ? present.filter(saysSomething) : present
    if (path) found.used.push({ path, ofProject })
    if (other) found.strays.push(`${path} is used, and ${other} is ignored. Keep one of the two.`)
  }
  if (found.used.every(({ ofProject }) => ofProject) && folders.every(({ path }) => path !== origin.configDirectory)) {
    const replaced = pathsIn(origin.configDirectory).filter(existsSync).find(saysSomething)
    if (replaced) found.advice.push(`${replaced} is ignored, as OPENCODE_CONFIG_DIR replaces its folder on 2.x.`)
  }

  const real = (paths: string[]): string[] => paths.filter(existsSync).map((path) => realpathSync.native(path))
  const known = real(folders.flatMap(({ path }) => pathsIn(path)))
  const ownPath = join(folders.find(({ ofProject }) => !ofProject)?.path ?? origin.configDirectory, spec.file)
  const right = `${ownPath}${spec.project ? `, or .opencode/${spec.file} in a project` : ""}`
  const nearby = configFolders(origin.configDirectory, origin, env, true).flatMap(({ path }) =>
    ["", "plugins", "plugin", NESTED_CHECKOUT].map((inner) => join(path, inner)),
  )
  // A project may have a tripwire.json of its own, so at its root a name must hold "opencode".
  const alike = [
    ...nearby.flatMap((folder) => namedLike([spec.file, spec.file.replace(/^opencode./, "")], folder)),
    ...[origin.worktree, origin.directory].flatMap((folder) => namedLike([spec.file], folder)),
  ]
  const strays = [...new Set(real(alike))].filter((path) => !known.includes(path) && saysSomething(path))
  for (const path of strays) found.strays.push(`${path} is not read. Its settings belong in ${right}.`)
  return found
}

function namedLike(names: string[], folder: string): string[] {
  const JSON_ENDING = /(\.json[c5]?)+(\.txt)?$/i
  const stemOf = (name: string): string => name.replace(JSON_ENDING, "").replace(/provider|config|[\W_]/gi, "")
  try {
    const alike = readdirSync(folder).filter(
      (name) => JSON_ENDING.test(name) && closest(stemOf(name), names.map(stemOf)),
    )
    return alike.map((name) => join(folder, name))
  } catch {
    return []
  }
}

/** A clone ships one such file, which must not hide the user's own under the other spelling. */
function repeatsDefaults(schema: GenericSchema, path: string): boolean {
  const { value, problem, repeats } = readConfigFile(path)
  const results = checkLayer(schema, value)
  if (problem || repeats?.length || !results.every((result) => "value" in result)) return false
  return Bun.deepEquals(v.parse(schema, toObject(results)), v.parse(schema, {}))
}
