// Merges a plugin's defaults, options, files and variables, and says what is wrong with each.
import type { GenericSchema } from "valibot"
import { expandPath, isInside } from "../base/paths.ts"
import { valueAt } from "../base/records.ts"
import { v } from "../base/valibot.ts"
import { readConfigFile } from "./file.ts"
import { findFiles } from "./find.ts"
import type { Environment, Workplace } from "./folders.ts"
import { checkLayer, type Rejection, type Setting, toObject } from "./settings.ts"

export interface ConfigSpec<T> {
  schema: GenericSchema<unknown, T>
  /** The file's name in the config directory. It is found as `.json` or `.jsonc`. */
  file: string
  /** Dotted keys that a project can never set, nor any key below them. */
  userOnly?: string[]
  /** Present if a project's `.opencode/` may have the file too. */
  project?: {
    /** The key that names a log, which a project must keep inside itself. */
    logKey: string
    /** Why a project may not set `key` to `value`, given the user's own config. */
    forbids?(key: string, value: unknown, user: T): string | undefined
  }
  /** Settings from the environment, each with its variable's name. A `reason` rejects the variable. */
  variables?(env: Environment): ({ source: string } & (Setting | Rejection))[]
  /** What is valid but unlikely to be meant. */
  advise?(config: T, sources: Map<string, string>): string[]
  /** The main limits in a few words, for when a file had to be skipped. */
  summary(config: T): string
}

/** Where one plugin's config comes from. It is stored with each load, for `guardrails doctor`. */
export interface ConfigOrigin extends Workplace {
  configDirectory: string
  options?: unknown
  /** The options stand in the project's opencode.json, and are trusted no more than its other files. */
  projectOptions?: boolean
  /** The user's own options, which OpenCode dropped for the project's. */
  userOptions?: unknown
  /** What is already known to be wrong with the options. */
  problems?: string[]
}

export interface Loaded<T> {
  config: T
  /** The config as it would be without the project's layers. */
  user: T
  /** For each dotted key that a layer sets, the highest such layer. */
  sources: Map<string, string>
  /** What was ignored. */
  problems: string[]
  /** What is worth telling the user, though it is no error. */
  advice: string[]
  /** Every path that was looked at. */
  files: string[]
  /** The variables that apply. */
  variables: string[]
}

interface Layer {
  source: string
  ofProject: boolean
  results: (Setting | Rejection)[]
}

const MAX_PROBLEMS = 20
const OPTIONS = "plugin options in opencode.json"

export function loadConfig<T>(spec: ConfigSpec<T>, origin: ConfigOrigin, env: Environment = process.env): Loaded<T> {
  const layerOf = (source: string, content: unknown, ofProject: boolean = false): Layer => ({
    source,
    ofProject,
    results: checkLayer(spec.schema, content),
  })
  const files = findFiles(spec, origin, env)
  const variables = spec.variables?.(env) ?? []
  const unchecked = [
    layerOf(OPTIONS, origin.projectOptions ? origin.userOptions : origin.options),
    layerOf(`the project's ${OPTIONS}`, origin.projectOptions ? origin.options : undefined, true),
    ...files.used.map(({ path, ofProject }) => {
      const { value, problem } = readConfigFile(path)
      const layer = layerOf(path, value, ofProject)
      return problem ? { ...layer, results: [{ path: [], reason: `it ${problem}` }] } : layer
    }),
    ...variables.flatMap((variable) => ("reason" in variable ? [] : layerOf(variable.source, toObject([variable])))),
  ]
  const user = merge(
    spec,
    unchecked.filter(({ ofProject }) => !ofProject),
  )
  const layers = unchecked.map((layer) => (layer.ofProject ? restrict(layer, spec, origin, user) : layer))
  const config = layers.some(({ ofProject, results }) => ofProject && results.length) ? merge(spec, layers) : user
  const sources = new Map(
    layers.flatMap((layer) => settingsOf(layer).map(({ path }) => [path.join("."), layer.source] as const)),
  )

  const rejections = layers.flatMap((layer) => rejectionsOf(layer).map((rejection) => ({ ...rejection, ...layer })))
  const problems = [
    ...rejections
      .filter(({ path }) => !path.length)
      .map(({ source, reason }) => `${source} is skipped: ${reason}. These limits apply: ${spec.summary(config)}.`),
    ...(origin.problems ?? []),
    ...variables.flatMap((variable) => ("reason" in variable ? `Ignoring ${variable.source}: ${variable.reason}` : [])),
    ...rejections
      .filter(({ path }) => path.length)
      .map(({ source, path, reason }) => `${source}: ignoring "${path.join(".")}": ${reason}`),
  ]
  const more = problems.splice(MAX_PROBLEMS).length
  return {
    config,
    user,
    sources,
    problems: more ? [...problems, `${more} more keys are ignored too.`] : problems,
    advice: [...files.advice, ...(spec.advise?.(config, sources) ?? [])],
    files: files.candidates,
    variables: variables.map(({ source }) => source).filter((source) => [...sources.values()].includes(source)),
  }
}

const settingsOf = ({ results }: Layer): Setting[] => results.filter((result) => "value" in result)
const rejectionsOf = ({ results }: Layer): Rejection[] => results.filter((result) => "reason" in result)

function merge<T>({ schema }: ConfigSpec<T>, layers: Layer[]): T {
  const rejections = layers.flatMap(rejectionsOf)
  const defaults = rejections.length ? v.parse(schema, {}) : undefined
  // A map replaces the default one, so an ignored entry of it has to be given its default here.
  const fallbacks = rejections
    .map(({ path }) => ({ path, value: valueAt(defaults, path) }))
    .filter(({ value }) => typeof value === "number")
  return v.parse(schema, toObject([...fallbacks, ...layers.flatMap(settingsOf)]))
}

/** Turns each setting that a project may not make into a rejection. */
function restrict<T>(layer: Layer, spec: ConfigSpec<T>, origin: ConfigOrigin, user: T): Layer {
  function reasonAgainst({ path, value }: Setting): string | undefined {
    const key = path.join(".")
    if (spec.userOnly?.some((only) => `${key}.`.startsWith(`${only}.`))) return "only your own config can set it"
    if (key !== spec.project?.logKey) return spec.project?.forbids?.(key, value, user)
    if (isInside(origin.worktree, expandPath(String(value), origin.directory))) return undefined
    return `expected a path inside the project, got ${JSON.stringify(value)}`
  }
  const results = layer.results.map((result) => {
    const reason = "value" in result && reasonAgainst(result)
    return reason ? { path: result.path, reason } : result
  })
  return { ...layer, results }
}
