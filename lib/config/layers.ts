import { existsSync, lstatSync, realpathSync } from "node:fs"
import { dirname, isAbsolute, join, relative, sep } from "node:path"
import type { GenericSchema } from "valibot"
import { expandPath } from "../base/paths.ts"
import { valueAt } from "../base/records.ts"
import { v } from "../base/valibot.ts"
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
export interface ConfigOrigin {
  configDirectory: string
  /** The root of the project, and the folder in it where OpenCode runs. */
  worktree: string
  directory: string
  options?: unknown
  /** The options stand in the project's opencode.json, and are trusted no more than its other files. */
  projectOptions?: boolean
  /** What is already known to be wrong with the options. */
  problems?: string[]
}

export interface Loaded<T> {
  config: T
  /** The config as it would be without the project's say. */
  user: T
  /** For each dotted key that is not at its default, the layer that set it. */
  sources: Map<string, string>
  problems: string[]
  /** Those that were looked for, and the variables that apply. */
  files: string[]
  variables: string[]
}

type Sourced = Setting & { source: string }
type Veto = (setting: Setting) => string | undefined

const MAX_PROBLEMS = 20
const OPTIONS = "plugin options in opencode.json"

export function loadConfig<T>(spec: ConfigSpec<T>, place: ConfigOrigin, env = process.env): Loaded<T> {
  const problems = [...(place.problems ?? [])]
  const skipped: string[] = []
  const files: string[] = []
  const fallbacks: Sourced[] = []
  const parse = (...layers: Sourced[][]): T => v.parse(spec.schema, nest(layers.flat()))

  function layer(source: string, content: unknown, veto?: Veto): Sourced[] {
    return check(spec.schema, content).flatMap((result) => {
      const { path } = result
      const reason = "reason" in result ? result.reason : veto?.(result)
      if (!reason) return { ...(result as Setting), source }
      if (path.length) problems.push(`${source}: ignoring "${path.join(".")}": ${reason}`)
      else skipped.push(`${source} is skipped: ${reason}.`)
      // A map replaces the default one, so a bad entry has to be handed its default.
      const value = valueAt(parse(), path)
      if (typeof value === "number") fallbacks.push({ path, value, source: "default" })
      return []
    })
  }

  function file(folder: string, veto?: Veto): Sourced[] {
    const path = join(folder, spec.file)
    if (files.includes(path)) return []
    files.push(path)
    const { value, problem } = readConfigFile(path)
    if (problem) skipped.push(`${path} is skipped: it ${problem}.`)
    return layer(path, value, veto)
  }

  const ownOptions = place.projectOptions ? [] : layer(OPTIONS, place.options)
  const ownFile = file(place.configDirectory)
  const variables = (spec.variables?.(env) ?? []).flatMap((variable) => {
    if (!("reason" in variable)) return layer(variable.source, nest([variable]))
    problems.push(`Ignoring ${variable.source}: ${variable.reason}`)
    return []
  })
  const user = parse(fallbacks, ownOptions, ownFile, variables)

  const veto: Veto = ({ path, value }) => {
    const key = path.join(".")
    if (key !== spec.project?.logKey) return spec.project?.forbids?.(key, value, user)
    if (isInside(place.worktree, expandPath(String(value), place.directory))) return undefined
    return `expected a path inside the project, got ${JSON.stringify(value)}`
  }
  const options = place.projectOptions ? layer(`the project's ${OPTIONS}`, place.options, veto) : ownOptions
  const folders = spec.project ? [place.worktree, place.directory] : []
  const project = folders.flatMap((folder) => file(join(folder, ".opencode"), veto))

  const settings = [fallbacks, options, ownFile, project, variables].flat()
  const config = parse(settings)
  const more = problems.length - MAX_PROBLEMS
  return {
    config,
    user,
    sources: new Map(settings.map(({ path, source }) => [path.join("."), source])),
    problems: [
      ...skipped.map((problem) => `${problem} These limits apply: ${spec.summary(config)}.`),
      ...problems.slice(0, MAX_PROBLEMS),
      ...(more > 0 ? [`${more} more keys are ignored too.`] : []),
    ],
    files,
    variables: variables.map(({ source }) => source),
  }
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
