// Tells a working guard from an absent one.
import type { Database } from "bun:sqlite"
import { accessSync, constants, existsSync } from "node:fs"
import { dirname, join } from "node:path"
import { NESTED_CHECKOUT } from "../base/paths.ts"
import { isRecord } from "../base/records.ts"
import { grouped, messageOf } from "../base/text.ts"
import { loadConfig } from "../config/layers.ts"
import type { PluginName } from "../core/contract.ts"
import { keysOf, PLUGINS, SPECS } from "../options.ts"
import type { LoadRecord } from "../store/loads.ts"
import { statePath } from "../store/state.ts"
import { section, timeOf } from "./layout.ts"
import type { Report } from "./main.ts"
import { placeFor, readLoads } from "./places.ts"
import { type Learned, readLearned, withState } from "./stored.ts"

export function doctor(): Report {
  const directory = process.cwd()
  const { loads, learned, problem } = inspectState()
  const plugins = PLUGINS.map((name) => inspectPlugin(name, directory, loads, !problem))
  const problems = [...new Set([problem ?? [], ...plugins.map((plugin) => plugin.problems)].flat())]
  if (plugins.every(({ state }) => state === "removed")) problems.push("The files of all three plugins are gone.")
  const state = { path: statePath(), health: problem ? "unusable" : existsSync(statePath()) ? "sound" : "absent" }

  const lines = [
    ...plugins.flatMap(({ name, settings }) =>
      section(`Settings of ${name} in ${directory}`, settings.map(settingRow)),
    ),
    ...section("Learned limits", learned.map(learnedRow)),
    ...section("State file", [`${state.path}: ${state.health}`]),
    ...section("Plugins", plugins.map(pluginRow)),
    ...(problems.length ? section("Problems", problems).slice(0, -1) : ["No problems found."]),
  ]
  return { data: { directory, plugins, state, learned, problems }, lines, failed: problems.length > 0 }
}

function inspectState(): { loads: LoadRecord[]; learned: Learned[]; problem?: string } {
  try {
    return withState("readonly", (db) => {
      checkHealth(db)
      return { loads: readLoads(db), learned: readLearned(db) }
    })
  } catch (error) {
    return { loads: [], learned: [], problem: messageOf(error) }
  }
}

function checkHealth(db: Database): void {
  const verdict = db.query("PRAGMA quick_check(1)").values()[0]?.[0]
  if (verdict !== "ok") throw new Error(`it is corrupt: ${verdict}`)
  for (const path of [statePath(), dirname(statePath())].filter(existsSync)) accessSync(path, constants.W_OK)
}

/** `known` is false when the loads could not be read. */
function inspectPlugin(name: PluginName, directory: string, loads: LoadRecord[], known: boolean) {
  const load = loads.find(({ plugin }) => plugin === name)
  const place = placeFor(name, directory, loads)
  const { config, sources, problems } = loadConfig(SPECS[name], place)
  const off = wasRemoved(name, place.configDirectory, load) ? "removed" : config.enabled ? undefined : "disabled"
  const failure = off || !known ? undefined : failureOf(name, load)
  const unset = Object.fromEntries(keysOf(name).map((key) => [key, undefined]))
  return {
    name,
    state: off ?? (failure ? "failed" : known ? "ok" : "unknown"),
    lastLoad: load ? { at: load.at, host: load.host, directory: load.place.directory, checkout: load.checkout } : null,
    settings: leaves({ ...unset, ...config }).map(([key, value]) => ({
      key,
      value,
      source: sources.get(key) ?? "default",
    })),
    problems: off === "removed" ? [] : [...(failure ? [failure] : []), ...problems],
  }
}

/** Deleting a plugin's file turns it off in a clone. The package has no such files, and only it is given options. */
function wasRemoved(name: PluginName, configDirectory: string, load?: LoadRecord): boolean {
  const hasFile = (plugin: string): boolean => existsSync(join(configDirectory, "plugins", `${plugin}.ts`))
  if (hasFile(name)) return false
  if (!load) return PLUGINS.some(hasFile)
  return !load.place.options && [configDirectory, join(configDirectory, NESTED_CHECKOUT)].includes(load.checkout)
}

function failureOf(name: PluginName, load?: LoadRecord): string | undefined {
  if (!load) return `${name} has never loaded. Start OpenCode once; if this stays, OpenCode does not find the plugin.`
  if (load.fault) return `${name} had a fault in its last run: ${load.fault}`
  return existsSync(load.checkout) ? undefined : `${name} last loaded from ${load.checkout}, which is gone.`
}

const leaves = (tree: object, prefix: string = ""): [key: string, value: unknown][] =>
  Object.entries(tree).flatMap(([key, value]) =>
    isRecord(value) && Object.keys(value).length ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  )

type Inspected = ReturnType<typeof inspectPlugin>

const settingRow = ({ key, value, source }: Inspected["settings"][number]): string =>
  `${key.padEnd(26)} ${(JSON.stringify(value) ?? "unset").padEnd(9)} ${source}`

const learnedRow = ({ model, name, value, guessed, expires }: Learned): string =>
  `${model}  ${name} ${grouped(value)}, ${guessed ? "guessed" : "named by the provider"}, until ${timeOf(expires)}`

function pluginRow({ name, state, lastLoad: load }: Inspected): string {
  const history = load
    ? `loaded ${timeOf(load.at)} in OpenCode ${load.host} from ${load.checkout}`
    : "no load on record"
  return `${state.padEnd(8)} ${name.padEnd(20)}  ${history}`
}
