import { existsSync, lstatSync, realpathSync } from "node:fs"
import { dirname, isAbsolute, join, relative, sep } from "node:path"
import type { GenericSchema } from "valibot"
import { expandPath } from "../paths.ts"
import { valueAt } from "../records.ts"
import { v } from "../valibot.ts"
import { readConfigFile } from "./file.ts"
import { check, nest, type Rejection, type Setting } from "./settings.ts"

export interface ConfigSpec<T> {
  schema: GenericSchema<unknown, T>
  /** The file's name in the config directory. */
  file: string
  /** Present if a project may have the file too. */
  project?: {
    /** The key that names a log, which a project must keep inside itself. */
    logKey: string
    /** Why a project may not set `key` to `value`, given the user's own config. */
    forbids?(key: string, value: unknown, user: T): string | undefined
  }
  /** Settings from the environment, each with its variable's name. A `reason` rejects the variable. */
  variables?(env: Record<string, string | undefined>): ({ source: string } & (Setting | Rejection))[]
  /** The main limits in a few words, for when a file had to be skipped. */
  summary(config: T): string
}

/** Where one plugin's config comes from. */
export interface Place {
  configDirectory: string
  /** The root of the project, and the folder in it where OpenCode runs. */
  worktree: string
  directory: string
  options?: unknown
  /** What is already known to be wrong with the options. */
  problems?: string[]
}

export interface Loaded<T> {
  config: T
  /** The config as it would be without the project's files. */
  user: T
  /** For each dotted key that is not at its default, the layer that set it. */
  sources: Map<string, string>
  problems: string[]
}

const MAX_PROBLEMS = 20

export function loadConfig<T>(spec: ConfigSpec<T>, place: Place, env = process.env): Loaded<T> {
  const settings: (Setting & { source: string; project: boolean })[] = []
  const problems = [...(place.problems ?? [])]
  const skipped: string[] = []
  const parse = (chosen: Setting[]): T => v.parse(spec.schema, nest(chosen))
  const user = (): T => parse(settings.filter((setting) => !setting.project))
  const defaults = parse([])

  function reject(source: string, { path, reason }: Rejection): void {
    if (!path.length) skipped.push(`${source} is skipped: ${reason}.`)
    else problems.push(`${source}: ignoring "${path.join(".")}": ${reason}`)
    // A map replaces the default one, so a bad entry has to be handed its default.
    const value = valueAt(defaults, path)
    if (typeof value === "number") settings.unshift({ path, value, source: "default", project: false })
  }

  function add(source: string, layer: unknown, veto?: (setting: Setting) => string | undefined): void {
    for (const result of check(spec.schema, layer)) {
      const reason = "reason" in result ? result.reason : veto?.(result)
      if (reason) reject(source, { path: result.path, reason })
      else settings.push({ ...(result as Setting), source, project: Boolean(veto) })
    }
  }

  function addFile(path: string, veto?: (setting: Setting) => string | undefined): void {
    const { value, problem } = readConfigFile(path)
    if (problem) skipped.push(`${path} is skipped: it ${problem}.`)
    else add(path, value, veto)
  }

  function addVariables(): void {
    for (const variable of spec.variables?.(env) ?? []) {
      if ("reason" in variable) problems.push(`Ignoring ${variable.source}: ${variable.reason}`)
      else add(variable.source, nest([variable]))
    }
  }

  add("plugin options in opencode.json", place.options)
  addFile(join(place.configDirectory, spec.file))
  addVariables()
  const { project } = spec
  const own = user()
  for (const folder of project ? new Set([place.worktree, place.directory]) : []) {
    if (join(folder, ".opencode") === place.configDirectory) continue
    addFile(join(folder, ".opencode", spec.file), ({ path, value }) => {
      const key = path.join(".")
      if (key !== project?.logKey) return project?.forbids?.(key, value, own)
      if (isInside(place.worktree, expandPath(String(value), place.directory))) return undefined
      return `expected a path inside the project, got ${JSON.stringify(value)}`
    })
  }

  // The environment was read early, to judge the project by, but it has the last word.
  const fromVariable = (setting: { source: string }): number => Number(setting.source in env)
  settings.sort((a, b) => fromVariable(a) - fromVariable(b))
  const config = parse(settings)
  const more = problems.length - MAX_PROBLEMS
  return {
    config,
    user: own,
    sources: new Map(settings.map(({ path, source }) => [path.join("."), source])),
    problems: [
      ...skipped.map((problem) => `${problem} These limits apply: ${spec.summary(config)}.`),
      ...problems.slice(0, MAX_PROBLEMS),
      ...(more > 0 ? [`${more} more keys are ignored too.`] : []),
    ],
  }
}

/** Loads a plugin's config, and tells the user what is wrong with it. */
export function configFor<T>(spec: ConfigSpec<T>, host: Place & { notifyOnce(text: string): void }): Loaded<T> {
  const loaded = loadConfig(spec, host)
  for (const problem of loaded.problems) host.notifyOnce(problem)
  return loaded
}

/** Follows symbolic links, which a repo can hold. One that leads nowhere yet could lead anywhere. */
function isInside(root: string, path: string): boolean {
  try {
    if (!existsSync(path)) return !lstatSync(path, { throwIfNoEntry: false }) && isInside(root, dirname(path))
    const route = relative(realpathSync(root), realpathSync(path))
    return route.split(sep)[0] !== ".." && !isAbsolute(route)
  } catch {
    return false
  }
}
