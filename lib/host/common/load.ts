// Loads a plugin's guards. Nothing imported here at once needs valibot, so a failed install can still be reported.
import { dirname } from "node:path"
import { checkout, cloneConfigDirectory } from "../../base/paths.ts"
import { messageOf } from "../../base/text.ts"
import type { ConfigOrigin } from "../../config/layers.ts"
import { whoseOptions } from "../../config/opencode-json.ts"
import type { CreateGuard, PluginName } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { LoadedGuard } from "../../core/roster.ts"
import { recordFault, recordLoad } from "../../store/loads.ts"
import { recordProcess } from "../../store/reports.ts"
import { sharedState } from "../../store/state.ts"
import { recordRunning } from "./activity.ts"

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
  const state = sharedState()
  // Outside a repository the hosts name the root of the file system.
  const worktree = dirname(info.worktree) === info.worktree ? directory : info.worktree
  const hasOptions = Object.keys(options).length > 0
  const guards: LoadedGuard[] = []

  pipeline.notices.onFault = (name, fault) => recordFault(state, name, version, directory, fault)
  pipeline.afterHook = () => {
    for (const problem of state.problems) pipeline.notices.sendOnce("guardrails", problem)
  }

  for (const [name, loader] of Object.entries(entry.loaders) as [PluginName, () => Promise<CreateGuard>][]) {
    const place: ConfigOrigin = { configDirectory, worktree, directory, major }
    const loaded: LoadedGuard = { name, guard: {}, hasOptions, notices: [] }
    let fault: string | undefined
    try {
      const create = await loader()
      // A project's entry with no options can still have displaced the user's.
      if (entry.split) Object.assign(place, await entry.split(options, name, place))
      else if (hasOptions) Object.assign(place, { options }, whoseOptions(options, place))
      const { startGuard } = await import("./guard-host.ts")
      startGuard(loaded, create, { pipeline, origin: place, state, ...info })
    } catch (error) {
      fault = messageOf(error)
      loaded.off = `The guards are OFF and this session is not protected: ${fault}`
      loaded.notices = [loaded.off]
    }
    guards.push(loaded)
    if (hasOptions || !pipeline.roster.servesWithOptions(name)) {
      recordLoad(state, { plugin: name, host: version, checkout, place, fault, at: Date.now() })
    }
  }
  recordProcess(state, { host: version, checkout })
  recordRunning(pipeline)
  state.pruneDaily()
  return guards
}
