// Merges a plugin's defaults, options, files and variables, and says what is wrong with each.
import { existsSync, readdirSync, realpathSync } from "node:fs"
import { join } from "node:path"
import type { GenericSchema } from "valibot"
import { expandPath, isInside, NESTED_CHECKOUT } from "../base/paths.ts"
import { valueAt } from "../base/records.ts"
import { closest, modelOf } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import { checkLayer, type Rejection, type Setting, toObject } from "./fields.ts"
import { isPresent, readConfigFile } from "./file.ts"
import { configFolders, type Environment, type Ownership, type Place, type Workplace } from "./opencode.ts"

/** A setting from the environment, with its variable's name. A `reason` rejects the variable. */
type Variable = { source: string } & (Setting | Rejection)

export interface ConfigSpec<T> {
  schema: GenericSchema<unknown, T>
  /** The file's name in the config directory. It is found as `.json` or `.jsonc`. */
  file: string
  /** Set if a mistake in this config refuses prompts. It lists the top keys whose bad values are only a notice. */
  harmless?: string[]
  /** Dotted keys that a project can never set, nor any key below them. */
  userOnly?: string[]
  /** Present if a project's `.opencode/` may have the file too. */
  project?: {
    /** The key that names a log, which a project must keep inside itself. */
    logKey: string
    /** Why a project may not set `key` to `value`, given the user's own config. */
    forbids?(key: string, value: unknown, user: T): string | undefined
  }
  variables?(env: Environment): Variable[]
  /** What is valid but unlikely to be meant. */
  advise?(config: T, sources: Map<string, string>): string[]
}

/** Where one plugin's config comes from. It is stored with each load, for `guardrails doctor`. */
export interface ConfigOrigin extends Workplace, Ownership<unknown> {
  configDirectory: string
  options?: unknown
  /** What is already known to be wrong with the options. */
  problems?: string[]
  /** Those of them that could hide one of this plugin's limits. */
  mistakes?: string[]
  /** What to say of each provider or model that a config names and the host was found not to have. */
  unknownNames?: Record<string, string>
}

export interface Loaded<T> {
  config: T
  /** The config as it would be without the project's layers. */
  user: T
  /** For each dotted key that a layer sets, the highest such layer. */
  sources: Map<string, string>
  /** All that is wrong. */
  problems: string[]
  /** The problems that could hide a limit. */
  mistakes: string[]
  /** The files have mistakes, so this is the last good config of the running process. */
  isLastGood?: boolean
  /** What is worth telling the user, though it is no error. */
  advice: string[]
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

export function loadConfig<T extends { enabled: boolean }>(
  spec: ConfigSpec<T>,
  origin: ConfigOrigin,
  env: Environment = process.env,
): Loaded<T> {
  const files = findFiles(spec, origin, env)
  const variables = spec.variables?.(env) ?? []
  const unrestricted = readLayers(spec.schema, origin, files.used, variables)
  const userLayers = unrestricted.filter(({ ofProject }) => !ofProject)
  const user = merge(spec, userLayers)
  const layers = unrestricted.map((layer) => (layer.ofProject ? restrict(layer, spec, origin, user) : layer))
  const config = layers.some(({ ofProject, results }) => ofProject && results.length) ? merge(spec, layers) : user
  const sources = new Map(
    layers.flatMap((layer) => settingsOf(layer).map(({ path }) => [path.join("."), layer.source] as const)),
  )

  // A mistake cannot hide a limit of a plugin that is off. It still counts if it could be an attempt to turn the plugin
  // on, or if a project turned the plugin off and the mistake could hide a cap of the user's that forbids that.
  const off = config.enabled ? undefined : layers.findLast(({ source }) => source === sources.get("enabled"))
  const isWhileOff = (layer: Layer, { path }: Rejection): boolean => {
    if (!off || variables.some(({ source }) => source === off.source)) return Boolean(off)
    return path[0] !== "enabled" && layer.ofProject === off.ofProject && layers.indexOf(layer) <= layers.indexOf(off)
  }
  const faults = layers.flatMap((layer) =>
    rejectionsOf(layer).map((rejection) => {
      const { path, reason, kind } = rejection
      // A brace in the wrong place can put a key that holds limits inside a harmless one.
      const isMisplaced = path.slice(1).some((key) => /^(budgets|onHard|prices)$/i.test(key))
      const couldHide = kind ? kind === "repeated" : isMisplaced || !spec.harmless?.includes(path[0] ?? "")
      const isMistake = couldHide && !isWhileOff(layer, rejection)
      const isIgnored = !(isMistake && spec.harmless) && kind !== "repeated"
      const what = path.length ? `: ${isIgnored ? "ignoring " : ""}"${path.join(".")}"` : isIgnored ? " is skipped" : ""
      return { isMistake, text: `${layer.source}${what}: ${reason}` }
    }),
  )
  const mistakes = faults.flatMap(({ isMistake, text }) => (isMistake ? text : []))
  const problems = [...(origin.problems ?? []), ...faults.map(({ text }) => text), ...files.strays]
  const more = problems.splice(MAX_PROBLEMS).length
  // A name is the key of a map, or an entry in a list of fallbacks.
  const namesIn = ({ path, value }: Setting) => [path[1], ...(Array.isArray(value) ? value.map(modelOf) : [])]
  const named = new Set(layers.flatMap(settingsOf).flatMap(namesIn))
  const unknown = Object.entries(origin.unknownNames ?? {}).flatMap(([name, text]) => (named.has(name) ? text : []))
  return {
    config,
    user,
    sources,
    problems: more ? [...problems, `${more} more keys are wrong too.`] : problems,
    mistakes: [...((!off && origin.mistakes) || []), ...mistakes].slice(0, MAX_PROBLEMS),
    advice: [...files.advice, ...unknown, ...(spec.advise?.(config, sources) ?? [])],
    variables: variables.map(({ source }) => source).filter((source) => [...sources.values()].includes(source)),
  }
}

/** The lowest layer first. */
function readLayers(schema: GenericSchema, origin: ConfigOrigin, files: Place[], variables: Variable[]): Layer[] {
  const layerOf = (source: string, ofProject: boolean, results: Layer["results"]) => ({ source, ofProject, results })
  const { options, projectOptions, userOptions } = origin
  return [
    layerOf(OPTIONS, false, checkLayer(schema, projectOptions ? userOptions : options)),
    layerOf(`the project's ${OPTIONS}`, true, projectOptions ? checkLayer(schema, options) : []),
    ...files.map(({ path, ofProject }) => layerOf(path, ofProject, checkFile(schema, path))),
    ...variables.map(({ source, ...result }) =>
      layerOf(source, false, "reason" in result ? [result] : checkLayer(schema, toObject([result]))),
    ),
  ]
}

function checkFile(schema: GenericSchema, path: string): Layer["results"] {
  const { value, problem, repeats = [] } = readConfigFile(path)
  if (problem) return [{ path: [], reason: `it ${problem}` }]
  return [...checkLayer(schema, value), ...repeats.map((repeat) => ({ ...repeat, kind: "repeated" as const }))]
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
    if ([user, v.parse(spec.schema, {})].some((config) => valueAt(config, path) === value)) return undefined
    if (isInside(origin.worktree, expandPath(String(value), origin.directory))) return undefined
    return `expected a path inside the project, got ${JSON.stringify(value)}`
  }
  const results = layer.results.map((result) => {
    const reason = "value" in result && reasonAgainst(result)
    return reason ? { path: result.path, reason, kind: "forbidden" as const } : result
  })
  return { ...layer, results }
}

/** Which file a plugin reads in each folder, the lowest layer first, and what to say of those that it passes over. */
function findFiles<T>(spec: ConfigSpec<T>, origin: ConfigOrigin, env: Environment) {
  const names = [spec.file, spec.file.endsWith("c") ? spec.file.slice(0, -1) : `${spec.file}c`]
  const pathsIn = (folder: string): string[] => names.map((name) => join(folder, name))
  const changesDefaults = (path: string): boolean => !repeatsDefaults(spec.schema, path)
  const folders = configFolders(origin.configDirectory, origin, env, Boolean(spec.project))
  const found = { used: [] as Place[], strays: [] as string[], advice: [] as string[] }

  for (const { path: folder, ofProject } of folders) {
    const present = pathsIn(folder).filter(isPresent)
    const [path, other] = present.length > 1 ? present.filter(changesDefaults) : present
    if (path) found.used.push({ path, ofProject })
    if (other) found.strays.push(`${path} is used, and ${other} is ignored. Keep one of the two.`)
  }
  if (found.used.every(({ ofProject }) => ofProject) && folders.every(({ path }) => path !== origin.configDirectory)) {
    const replaced = pathsIn(origin.configDirectory).filter(existsSync).find(changesDefaults)
    if (replaced) found.advice.push(`${replaced} is ignored, as OPENCODE_CONFIG_DIR replaces its folder on 2.x.`)
  }

  const real = (paths: string[]): string[] => paths.filter(existsSync).map((path) => realpathSync.native(path))
  const known = real(folders.flatMap(({ path }) => pathsIn(path)))
  const ownPath = join(folders.find(({ ofProject }) => !ofProject)?.path ?? origin.configDirectory, spec.file)
  const right = `${ownPath}${spec.project ? `, or .opencode/${spec.file} in a project` : ""}`
  const nearby = configFolders(origin.configDirectory, origin, env, true).flatMap(({ path }) =>
    ["", "plugins", "plugin", NESTED_CHECKOUT].map((inner) => join(path, inner)),
  )
  const likely = [spec.file, spec.file.replace(/^opencode./, ""), spec.file.replace(".json", ".example.json")]
  // A project may have a tripwire.json of its own, so at its root a name must hold "opencode".
  const alike = [
    ...nearby.flatMap((folder) => namedLike(likely, folder)),
    ...[origin.worktree, origin.directory].flatMap((folder) => namedLike([spec.file], folder)),
  ]
  const strays = [...new Set(real(alike))].filter((path) => !known.includes(path) && changesDefaults(path))
  for (const path of strays) found.strays.push(`${path} is not read. Its settings belong in ${right}.`)
  return found
}

/** The JSON files in a folder whose names look like a misspelling of one of `names`. */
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
  const results = checkFile(schema, path)
  if (!results.every((result) => "value" in result)) return false
  return Bun.deepEquals(v.parse(schema, toObject(results)), v.parse(schema, {}))
}
