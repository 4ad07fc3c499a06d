// What plugins are not told of OpenCode's config, read from the same folders, files and variables as each version reads.
// Nothing here needs valibot, so it also works when that could not be installed.
import { readFileSync } from "node:fs"
import { homedir } from "node:os"
import { dirname, join, resolve } from "node:path"
import { expandPath, foldersUpFrom, globalConfigDirectory, isInside, repositoryOf } from "../base/paths.ts"
import { isRecord, valueAt } from "../base/records.ts"
import { type Parsed, parseConfig, readConfigFile } from "./file.ts"

export type Environment = Record<string, string | undefined>

/** Where OpenCode runs. */
export interface Workplace {
  /** OpenCode's major version. */
  major?: 1 | 2
  /** The root of the project, and the folder in it where OpenCode was started. */
  worktree: string
  directory: string
}

/** A folder or file that holds config. */
export interface Place {
  path: string
  ofProject: boolean
}

/** The folders that may hold a plugin's file, the lowest layer first. `own` is the install's config directory. */
export function configFolders(own: string, workplace: Workplace, env: Environment, inProject: boolean): Place[] {
  const { major } = workplace
  const ofUser = (path: string): Place => ({ path, ofProject: false })
  const roots = inProject && readsProjectConfig(workplace, env) ? projectFolders(workplace) : []
  const project = roots.map((root) => ({ path: join(root, ".opencode"), ofProject: true }))
  if (!env.OPENCODE_CONFIG_DIR) return distinct([ofUser(own), ...project])

  const path = resolve(env.OPENCODE_CONFIG_DIR)
  const chosen = { path, ofProject: path !== own && belongsToProject(path, workplace) }
  const global = globalConfigDirectory()
  const others = project.filter((folder) => folder.path !== path)
  if (major !== 2) return distinct([ofUser(global), ofUser(own), ...others, chosen])
  return distinct([chosen, ...(own === global ? [] : [ofUser(own)]), ...others])
}

/** As OpenCode reads `.opencode/`: at home, and from the repository's root, or else the disk's, down to where it runs. */
function projectFolders({ worktree, directory }: Workplace): string[] {
  const above = foldersUpFrom(directory).reverse()
  const root = repositoryOf(directory)
  const folders = root ? above.slice(above.indexOf(root)) : above
  return [...[homedir(), worktree].filter((folder) => !folders.includes(folder)), ...folders]
}

const distinct = (folders: Place[]): Place[] =>
  folders.filter(({ path }, index) => folders.findIndex((other) => other.path === path) === index)

function readsProjectConfig({ major }: Workplace, env: Environment): boolean {
  const disabled = (major === 2 && env.OPENCODE_CONFIG_PROJECT_DISABLE) || env.OPENCODE_DISABLE_PROJECT_CONFIG
  return !/^(1|true)$/i.test(disabled ?? "")
}

/** A variable may name a folder inside the project, whose files are then still the project's. A home is no project. */
const belongsToProject = (folder: string, { worktree }: Workplace): boolean =>
  folder !== globalConfigDirectory() && isInside(worktree, folder) && !isInside(worktree, homedir())

export const isWireOn = (): boolean => !/^(0|false|off|no)$/i.test(process.env.OPENCODE_GUARDRAILS_WIRE?.trim() ?? "")

type HostConfig = Parsed & Place

export type Options = Record<string, unknown>

export interface Ownership<T = Options> {
  /** The options stand in the project's opencode.json, and are trusted no more than its other files. */
  projectOptions?: boolean
  /** The user's own options, which OpenCode dropped for the project's. */
  userOptions?: T
}

/** Keys of options that no other plugin is likely to have. */
const OWN_KEYS = ["budgets", "context-guard", "tripwire", "provider-concurrency"]

/** The lowest layer first. It leaves out what an organisation supplies. */
export function hostConfigs(workplace: Workplace, env: Environment = process.env): HostConfig[] {
  const read = (path: string, ofProject: boolean): HostConfig => ({
    ...readConfigFile(path, (text) => substitute(text, dirname(path), env)),
    ofProject,
    path,
  })
  const readFolder = (folder: string, ofProject: boolean): HostConfig[] =>
    ["opencode.json", "opencode.jsonc"].map((name) => read(join(folder, name), ofProject))

  const global = globalConfigDirectory()
  const [chosen, file] = [env.OPENCODE_CONFIG_DIR, env.OPENCODE_CONFIG].map((path) => path && resolve(path))
  const inChosen = chosen ? readFolder(chosen, belongsToProject(chosen, workplace)) : []
  const inGlobal = () => [read(join(global, "config.json"), false), ...readFolder(global, false)]
  const isReplaced = chosen && workplace.major === 2
  const above = readsProjectConfig(workplace, env) ? foldersUpFrom(workplace.directory).reverse() : []
  const inProject = ["", ".opencode"].flatMap((inner) =>
    above.flatMap((outer) => {
      const folder = join(outer, inner)
      return folder === global || folder === chosen ? [] : readFolder(folder, outer !== homedir())
    }),
  )
  const inline = parseConfig(substitute(env.OPENCODE_CONFIG_CONTENT ?? "", workplace.directory, env))
  return [
    ...(isReplaced ? inChosen : inGlobal()),
    ...(file ? [read(file, belongsToProject(dirname(file), workplace))] : []),
    ...inProject,
    ...(isReplaced ? [] : inChosen),
    { ...inline, ofProject: false, path: "OPENCODE_CONFIG_CONTENT" },
  ]
}

/** OpenCode replaces `{env:NAME}` and `{file:path}` in the text, before it parses it. */
const substitute = (text: string, folder: string, env: Environment): string =>
  text
    .replace(/\{env:([^}]+)\}/g, (_, name) => env[name] ?? "")
    .replace(/\{file:([^}]+)\}/g, (reference, path) => {
      try {
        return JSON.stringify(readFileSync(expandPath(path, folder), "utf8").trim()).slice(1, -1)
      } catch {
        // OpenCode would not have started, unless the reference stands in a comment.
        return reference
      }
    })

export function compactsByItself(workplace: Workplace, env: Environment = process.env): boolean {
  const settings = hostConfigs(workplace, env).map(({ value }) => valueAt(value, ["compaction", "auto"]))
  return settings.findLast((auto) => auto !== undefined) !== false
}

/** 1.x writes an entry as a spec or `[spec, options]`, and 2.x as a spec or `{ package, options }`. */
export const pluginEntries = ({ value }: Parsed): { spec: string; options: Options }[] =>
  ["plugin", "plugins"]
    .flatMap((key) => valueAt(value, [key]) ?? [])
    .map((entry) => (isRecord(entry) ? [entry.package, entry.options] : [entry].flat()))
    .map(([spec, options]) => ({ spec: String(spec), options: isRecord(options) ? options : {} }))

/** OpenCode gives a plugin the options of its last entry alone, and does not say whose entry that is. */
export function whoseOptions(given: Options, workplace: Workplace, env: Environment = process.env): Ownership {
  const configs = hostConfigs(workplace, env)
  const mayBeProjects = configs.some((config) => config.ofProject && (config.problem || pluginEntries(config).length))
  const isBare = !Object.keys(given).length
  const userOptions = mayBeProjects ? optionsOfUser(configs, given) : (isBare && namedOptions(configs)) || given
  return Bun.deepEquals(userOptions, given) ? {} : { projectOptions: true, userOptions }
}

const entriesOfUser = (configs: HostConfig[]) => configs.filter(({ ofProject }) => !ofProject).flatMap(pluginEntries)

/** Those of the entries that name the package. `opencode plugin add` appends one with none. */
function namedOptions(configs: HostConfig[]): Options | undefined {
  const named = entriesOfUser(configs).filter(({ spec }) => /opencode-guardrails(?!-[a-z])/.test(spec))
  return (named.findLast(({ options }) => Object.keys(options).length) ?? named.at(-1))?.options
}

export function optionsOfUser(configs: HostConfig[], given: Options = {}): Options {
  const entries = entriesOfUser(configs)
  // A path or URL need not hold the package's name, and then the entry is known by its options.
  const own =
    entries.findLast(({ options }) => OWN_KEYS.some((key) => key in options)) ??
    entries.findLast(({ options }) => Bun.deepEquals(options, given))
  return namedOptions(configs) ?? own?.options ?? {}
}
