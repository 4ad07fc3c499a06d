// Finds where each plugin reads its config, and tells a working plugin from an absent one.
import { existsSync, readdirSync, statSync } from "node:fs"
import { dirname, join } from "node:path"
import * as paths from "../base/paths.ts"
import { isRecord } from "../base/records.ts"
import { withoutSecrets } from "../base/secrets.ts"
import { RESTART } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import { type ConfigOrigin, loadConfig } from "../config/layers.ts"
import { hostConfigs, optionsOfUser, pluginEntries, type Workplace } from "../config/opencode.ts"
import type { PluginName } from "../core/contract.ts"
import { keysOf, PLUGINS, SPECS, split } from "../options.ts"
import type { LoadRecord, RunningProcess } from "../store/diagnostics.ts"
import { readTeam, type TeamReport } from "../store/redis/spend.ts"
import { UI_FILE } from "./ui-entry.ts"

const NOT_LOADED = "The plugins have not loaded yet. They do at OpenCode's next prompt, except in Desktop 1.x."
const NOT_INSTALLED =
  'OpenCode will not find the plugins in this folder. Run "guardrails install", or list the package in opencode.json.'

export type Inspected = ReturnType<typeof inspectPlugin>

/** `hasState` is false when the state file, which records the loads, could not be read. */
export function inspectPlugin(name: PluginName, directory: string, loads: LoadRecord[], hasState: boolean) {
  const load = loads.find(({ plugin }) => plugin === name)
  const origin = originFor(name, directory, loads)
  const { config, sources, problems, advice } = loadConfig(SPECS[name], origin)
  const off = wasFileDeleted(name, origin.configDirectory, load) ? "removed" : config.enabled ? undefined : "disabled"
  const isNew = hasState && !loads.length
  const failure = off
    ? undefined
    : (removalByProject(name, origin) ?? (loads.length ? failureOf(name, load) : undefined))
  const working = failure ? "failed" : isNew ? "not loaded yet" : "ok"
  const notFound = hasState && !isInstalled(origin, load) ? NOT_INSTALLED : undefined
  const unset = Object.fromEntries(keysOf(name).map((key) => [key, undefined]))
  const shown = JSON.parse(withoutSecrets(config))
  const defaults = new Map(leaves(v.parse(SPECS[name].schema, {})))
  return {
    name,
    state: off ?? (hasState ? working : "unknown"),
    lastLoad: load ? { at: load.at, host: load.host, directory: load.place.directory, checkout: load.checkout } : null,
    settings: leaves({ ...unset, ...shown }).map(([key, value]) => ({
      key,
      value,
      source: sources.get(key) ?? "default",
      differs: sources.has(key) && !Bun.deepEquals(value, defaults.get(key)),
    })),
    problems:
      off === "removed" ? [] : [failure ?? notFound ?? [], problems, missingProgram(shown.onStop, origin)].flat(),
    notes: off === "removed" ? [] : [...(isNew && !notFound ? [NOT_LOADED] : []), ...advice, ...cloneNotes(origin)],
  }
}

const hasPluginFile = (folder: string, plugin: string): boolean => existsSync(join(folder, "plugins", `${plugin}.ts`))
const holdsClone = (folder: string): boolean => PLUGINS.some((plugin) => hasPluginFile(folder, plugin))
const usesClone = (origin: ConfigOrigin): boolean =>
  [origin.configDirectory, paths.hostConfigDirectory()].some(holdsClone)

const entriesIn = (workplace: Workplace) =>
  hostConfigs(workplace).flatMap((config) => pluginEntries(config).map(({ spec }) => ({ ...config, spec })))

/** An entry need not name the package. Then only a load in this very folder, or OpenCode's node_modules, tells of it. */
function isInstalled(origin: ConfigOrigin, load?: LoadRecord): boolean {
  const isFetched = load ? load.place.directory === origin.directory : paths.checkout.includes("node_modules")
  const isOurs = ({ spec, path }: { spec: string; path: string }): boolean =>
    spec.includes("guardrails") || paths.expandPath(spec, dirname(path)).includes(load?.checkout ?? paths.checkout)
  return usesClone(origin) || entriesIn(origin).some((entry) => isFetched || isOurs(entry))
}

/** Names each entry of one of the three separate plugins, whose options never reach ours. */
export const separateEntries = (workplace: Workplace): string[] =>
  entriesIn(workplace).flatMap(({ spec, path }) => {
    const name = PLUGINS.find((name) =>
      new RegExp(`^(?!-).*(opencode-${name}(?![\\w-])|/${name}(@|\\.git|$))`).test(spec),
    )
    if (!name) return []
    const file = join(paths.hostConfigDirectory(), SPECS[name].file)
    return `${path} lists the separate ${name} plugin, which this one replaces. Move its options to ${file}, and delete the entry.`
  })

/** On 2.x the entry "-id" or "-*" removes a plugin, and a later "id" or "*" brings it back. 1.x has no such entry. */
function removalByProject(name: PluginName, origin: ConfigOrigin): string | undefined {
  const id = usesClone(origin) ? name : "opencode-guardrails"
  const last = entriesIn(origin).findLast(({ spec }) => [id, "*"].includes(spec.replace(/^-/, "")))
  if (origin.major === 1 || !last?.ofProject || !last.spec.startsWith("-")) return undefined
  return `${last.path} removes ${name} with the entry "${last.spec}", so OpenCode 2.x runs this project without it.`
}

function missingProgram([program]: string[] = [], { configDirectory: cwd }: ConfigOrigin): string[] {
  if (!program || Bun.which(program.startsWith("~") ? paths.expandPath(program, cwd) : program, { cwd })) return []
  return [`The onStop program "${program}" is not found, or is not executable.`]
}

/** Deleting a plugin's file turns it off in a clone. The package has no such files, and only it is given options. */
function wasFileDeleted(name: PluginName, configDirectory: string, load?: LoadRecord): boolean {
  if (hasPluginFile(configDirectory, name)) return false
  if (!load) return holdsClone(configDirectory)
  return !load.place.options && [configDirectory, join(configDirectory, paths.NESTED_CHECKOUT)].includes(load.checkout)
}

function failureOf(name: PluginName, load?: LoadRecord): string | undefined {
  if (!load) return `${name} has never loaded, though another of the three has. ${RESTART}`
  if (load.fault) return `${name} had a fault in its last run: ${load.fault}`
  return existsSync(load.checkout) ? undefined : `${name} last loaded from ${load.checkout}, which is gone.`
}

/** Says which parts of a clone OpenCode will not find. */
function cloneNotes({ configDirectory, major }: ConfigOrigin): string[] {
  if (!holdsClone(configDirectory)) return []
  if (major !== 1 && process.env.OPENCODE_CONFIG_DIR && !holdsClone(paths.hostConfigDirectory()))
    return [`While OPENCODE_CONFIG_DIR is set, OpenCode 2.x does not load the clone in ${configDirectory}.`]
  const hasUi = (folder: string): boolean => existsSync(join(configDirectory, folder, UI_FILE))
  return hasUi(paths.NESTED_CHECKOUT) && !hasUi(".")
    ? ['The terminal UI is not connected. Run "guardrails install".']
    : []
}

/** Each value in a tree, under its dotted key. */
const leaves = (tree: object, prefix: string = ""): [key: string, value: unknown][] =>
  Object.entries(tree).flatMap(([key, value]) =>
    isRecord(value) && Object.keys(value).length ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  )

/** Says so if an OpenCode has loaded code that was updated since. */
export function oldCodeNotes(processes: RunningProcess[]): string[] {
  const old = processes.filter(({ checkout, loaded }) => changedSince(checkout, loaded))
  const names = [...new Set(old.map(({ host, pid }) => `${host}, process ${pid}`))].join("; ")
  return names ? [`OpenCode (${names}) is running the old version of the plugins. ${RESTART}`] : []
}

function changedSince(checkout: string, time: number): boolean {
  const lib = join(checkout, "lib")
  // A file from a package keeps the time that it was packed, so the time of its creation counts too.
  return (existsSync(lib) ? readdirSync(lib, { recursive: true, encoding: "utf8" }) : [])
    .filter((file) => file.endsWith(".ts"))
    .map((file) => statSync(join(lib, file)))
    .some(({ mtimeMs, birthtimeMs }) => Math.max(mtimeMs, birthtimeMs) > time)
}

/**
 * Only OpenCode knows which options it gave, so they come from the recorded loads. A directory where OpenCode has not run
 * gets the user's own options from the plugin's last load.
 */
export function originFor(plugin: PluginName, directory: string, loads: LoadRecord[]): ConfigOrigin {
  const own = loads.filter((load) => load.plugin === plugin).map(({ place }) => place)
  const here = own.find((origin) => origin.directory === directory)
  if (here) return here
  const [last] = own
  const { configDirectory = paths.globalConfigDirectory(), major } = last ?? loads[0]?.place ?? {}
  const worktree = paths.repositoryOf(directory) ?? directory
  const origin = { configDirectory, major, directory, worktree }
  if (last) return { ...origin, options: last.projectOptions ? last.userOptions : last.options }
  // Before its first load, the package's options are read from opencode.json. A clone is given none.
  return hasPluginFile(configDirectory, plugin) ? origin : withOptionsOnDisk(origin, plugin)
}

const withOptionsOnDisk = (origin: ConfigOrigin, plugin: PluginName): ConfigOrigin => ({
  ...origin,
  ...split(optionsOfUser(hostConfigs(origin)), plugin),
})

/** Asks the server of each team that the user's config names. */
export function readTeams(directory: string, loads: LoadRecord[]): Promise<TeamReport[]> {
  const teams = (["provider-concurrency", "tripwire"] as const).flatMap((plugin) => {
    const origin = originFor(plugin, directory, loads)
    // Options are recorded without their passwords.
    const { team } = loadConfig(SPECS[plugin], origin.options ? withOptionsOnDisk(origin, plugin) : origin).user
    return team?.redisUrl ? team : []
  })
  const distinct = new Map(teams.map((team) => [`${team.redisUrl} ${team.prefix}`, team]))
  return Promise.all([...distinct.values()].map(readTeam))
}
