// Which file a plugin reads in each folder, and which it passes over.
import { existsSync } from "node:fs"
import { join } from "node:path"
import type { GenericSchema } from "valibot"
import { v } from "../base/valibot.ts"
import { readConfigFile } from "./file.ts"
import { configFolders, type Environment } from "./folders.ts"
import type { ConfigOrigin, ConfigSpec } from "./layers.ts"

export interface Found {
  /** The lowest layer first. */
  used: { path: string; ofProject: boolean }[]
  candidates: string[]
  /** Names each file that is there and is not read. */
  advice: string[]
}

export function findFiles<T>(spec: ConfigSpec<T>, origin: ConfigOrigin, env: Environment): Found {
  const names = [spec.file, spec.file.endsWith("c") ? spec.file.slice(0, -1) : `${spec.file}c`]
  const pathsIn = (folder: string): string[] => names.map((name) => join(folder, name))
  const saysSomething = (path: string): boolean => !repeatsDefaults(spec.schema, path)
  const folders = configFolders(origin.configDirectory, origin, env, Boolean(spec.project))
  const found: Found = { used: [], candidates: folders.flatMap(({ path }) => pathsIn(path)), advice: [] }

  for (const { path: folder, ofProject } of folders) {
    const present = pathsIn(folder).filter(existsSync)
    const [path, other] = present.length > 1 ? present.filter(saysSomething) : present
    if (path) found.used.push({ path, ofProject })
    if (other) found.advice.push(`${path} is used, and ${other} is ignored. Keep one of the two.`)
  }
  if (found.used.every(({ ofProject }) => ofProject) && folders.every(({ path }) => path !== origin.configDirectory)) {
    const replaced = pathsIn(origin.configDirectory).filter(existsSync).find(saysSomething)
    if (replaced) found.advice.push(`${replaced} is ignored, as OPENCODE_CONFIG_DIR replaces its folder on 2.x.`)
  }
  return found
}

/** A clone ships one such file, which must not hide the user's own under the other spelling. */
function repeatsDefaults(schema: GenericSchema, path: string): boolean {
  const { value = {}, problem } = readConfigFile(path)
  return !problem && Bun.deepEquals(v.safeParse(schema, value).output, v.parse(schema, {}))
}
