// Loads a plugin's guards. Nothing imported here at once needs valibot, so a failed install can still be reported.
import { dirname, join } from "node:path"
import { checkout, cloneConfigDirectory } from "../base/paths.ts"
import { messageOf } from "../base/text.ts"
import { isPresent } from "../config/file.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import { configFolders, whoseOptions } from "../config/opencode.ts"
import { type CreateGuard, deny, type PluginName } from "../core/contract.ts"
import type { LoadedGuard } from "../core/guards.ts"
import type { Pipeline } from "../core/pipeline.ts"
import { recordLoad, recordProcess } from "../store/diagnostics.ts"

export type Loaders = Partial<Record<PluginName, () => Promise<CreateGuard>>>

/** A file in plugins/, or the package's entry. */
export interface PluginEntry {
  id: string
  loaders: Loaders
  configDirectory?: string
  /** A plugin's share of the options in opencode.json. */
  split?(options: Record<string, unknown>, plugin: PluginName, place: ConfigOrigin): Promise<Partial<ConfigOrigin>>
}

/** What an adapter knows of its host before any guard exists. */
export interface HostInfo {
  major: 1 | 2
  version: string
  directory: string
  worktree: string
  options?: Record<string, unknown>
  /** This process serves clients whose own variables it cannot see. */
  isService: boolean
}

export async function loadGuards(pipeline: Pipeline, entry: PluginEntry, info: HostInfo): Promise<LoadedGuard[]> {
  const { configDirectory = cloneConfigDirectory() } = entry
  const { major, directory, version, options = {} } = info
  const { state } = pipeline
  // Outside a repository the hosts name the root of the file system.
  const worktree = dirname(info.worktree) === info.worktree ? directory : info.worktree
  const hasOptions = Object.keys(options).length > 0
  const guards: LoadedGuard[] = []

  for (const [name, loader] of Object.entries(entry.loaders) as [PluginName, () => Promise<CreateGuard>][]) {
    const place: ConfigOrigin = { configDirectory, worktree, directory, major }
    const record = (fault?: string) =>
      recordLoad(state, { plugin: name, host: version, checkout, place, fault, at: Date.now() })
    const loaded: LoadedGuard = { name, guard: {}, hasOptions, notices: [], record }
    let fault: string | undefined
    try {
      const create = await loader()
      // A project's entry with no options can still have displaced the user's.
      if (entry.split) Object.assign(place, await entry.split(options, name, place))
      else if (hasOptions) Object.assign(place, { options }, whoseOptions(options, place))
      const { startGuard } = await import("./guard-host.ts")
      startGuard(loaded, create, pipeline, place, info.isService)
    } catch (error) {
      fault = messageOf(error)
      loaded.off = `The guards are OFF and this session is not protected: ${fault}`
      loaded.notices = [loaded.off]
      const refusal = deny("bad-config", `Nothing was sent, as your limits cannot be kept: ${fault}`)
      if (name === "tripwire" && maySetLimits(place, options)) loaded.guard = { admit: () => refusal }
    }
    guards.push(loaded)
    if (hasOptions || !pipeline.guards.serving.some((other) => other.name === name && other.hasOptions)) record(fault)
  }
  recordProcess(state, { host: version, checkout })
  state.pruneDaily()
  return guards
}

/** Whether tripwire has a config, told without the code that reads it. */
function maySetLimits(place: ConfigOrigin, options: object): boolean {
  const { env } = process
  if (/^(1|true)$/i.test(env.OPENCODE_TRIPWIRE_DISABLED ?? "")) return false
  const files = configFolders(place.configDirectory, place, env, true).map(({ path }) =>
    join(path, "opencode-tripwire"),
  )
  return (
    files.some((file) => isPresent(`${file}.jsonc`) || isPresent(`${file}.json`)) ||
    Object.keys(env).some((name) => /^OPENCODE_TRIPWIRE_.*_HARD$/.test(name) && env[name]) ||
    "budgets" in options ||
    "tripwire" in options
  )
}
