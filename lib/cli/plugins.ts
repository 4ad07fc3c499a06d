// Tells a working plugin from an absent one, and finds its settings.
import { existsSync, readdirSync, statSync } from "node:fs"
import { join } from "node:path"
import { hostConfigDirectory, NESTED_CHECKOUT } from "../base/paths.ts"
import { isRecord } from "../base/records.ts"
import { RESTART } from "../base/restart.ts"
import { withoutPasswords } from "../base/secrets.ts"
import { v } from "../base/valibot.ts"
import { type ConfigOrigin, loadConfig } from "../config/layers.ts"
import type { PluginName } from "../core/contract.ts"
import { keysOf, PLUGINS, SPECS } from "../options.ts"
import type { LoadRecord } from "../store/loads.ts"
import type { RunningProcess } from "../store/reports.ts"
import { originFor } from "./origins.ts"

const NOT_LOADED =
  "The plugins have never loaded. Start OpenCode and send a prompt. If this stays, OpenCode does not find them, " +
  "or it is Desktop 1.x, where they cannot run."

export type Inspected = ReturnType<typeof inspectPlugin>

/** `known` is false when the loads could not be read. */
export function inspectPlugin(name: PluginName, directory: string, loads: LoadRecord[], known: boolean) {
  const load = loads.find(({ plugin }) => plugin === name)
  const origin = originFor(name, directory, loads)
  const { config, sources, problems, advice } = loadConfig(SPECS[name], origin)
  const off = wasRemoved(name, origin.configDirectory, load) ? "removed" : config.enabled ? undefined : "disabled"
  const failure = off || !known ? undefined : loads.length ? failureOf(name, load) : NOT_LOADED
  const working = failure ? (loads.length ? "failed" : "not loaded yet") : "ok"
  const unset = Object.fromEntries(keysOf(name).map((key) => [key, undefined]))
  const shown = JSON.parse(withoutPasswords(JSON.stringify(config)))
  const defaults = new Map(leaves(v.parse(SPECS[name].schema, {})))
  return {
    name,
    state: off ?? (known ? working : "unknown"),
    lastLoad: load ? { at: load.at, host: load.host, directory: load.place.directory, checkout: load.checkout } : null,
    settings: leaves({ ...unset, ...shown }).map(([key, value]) => ({
      key,
      value,
      source: sources.get(key) ?? "default",
      differs: sources.has(key) && !Bun.deepEquals(value, defaults.get(key)),
    })),
    problems: off === "removed" ? [] : [...(failure ? [failure] : []), ...problems],
    notes: off === "removed" ? [] : [...advice, ...outOfReach(origin)],
  }
}

const hasPluginFile = (folder: string, plugin: string): boolean => existsSync(join(folder, "plugins", `${plugin}.ts`))
const holdsClone = (folder: string): boolean => PLUGINS.some((plugin) => hasPluginFile(folder, plugin))

/** Deleting a plugin's file turns it off in a clone. The package has no such files, and only it is given options. */
function wasRemoved(name: PluginName, configDirectory: string, load?: LoadRecord): boolean {
  if (hasPluginFile(configDirectory, name)) return false
  if (!load) return holdsClone(configDirectory)
  return !load.place.options && [configDirectory, join(configDirectory, NESTED_CHECKOUT)].includes(load.checkout)
}

function failureOf(name: PluginName, load?: LoadRecord): string | undefined {
  if (!load) return `${name} has never loaded, though another of the three has. ${RESTART}`
  if (load.fault) return `${name} had a fault in its last run: ${load.fault}`
  return existsSync(load.checkout) ? undefined : `${name} last loaded from ${load.checkout}, which is gone.`
}

function outOfReach({ configDirectory, major }: ConfigOrigin): string[] {
  const isPassedOver =
    process.env.OPENCODE_CONFIG_DIR && holdsClone(configDirectory) && !holdsClone(hostConfigDirectory())
  if (major === 1 || !isPassedOver) return []
  return [`While OPENCODE_CONFIG_DIR is set, OpenCode 2.x does not load the clone in ${configDirectory}.`]
}

const leaves = (tree: object, prefix: string = ""): [key: string, value: unknown][] =>
  Object.entries(tree).flatMap(([key, value]) =>
    isRecord(value) && Object.keys(value).length ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  )

/** Says so if an OpenCode has loaded code that was updated since. */
export function oldCodeNotes(processes: RunningProcess[], [last]: LoadRecord[]): string[] {
  const old = processes.filter(({ checkout, loaded }) => changedSince(checkout, loaded))
  const names = [...new Set(old.map(({ host, pid }) => `${host}, process ${pid}`))].join("; ")
  if (names) return [`OpenCode (${names}) is running the old version of the plugins. ${RESTART}`]
  // The first release recorded neither the major version nor its process. The time of its load says nothing, as 2.x
  // loads the old code again when an update changes a file in plugins/.
  if (!last || last.place.major) return []
  return [`If OpenCode has been running since before the update, it runs the old version of the plugins. ${RESTART}`]
}

function changedSince(checkout: string, time: number): boolean {
  const lib = join(checkout, "lib")
  // A file from a package keeps the time that it was packed, so the time of its creation counts too.
  return (existsSync(lib) ? readdirSync(lib, { recursive: true, encoding: "utf8" }) : [])
    .filter((file) => file.endsWith(".ts"))
    .map((file) => statSync(join(lib, file)))
    .some(({ mtimeMs, birthtimeMs }) => Math.max(mtimeMs, birthtimeMs) > time)
}
