// What a file in plugins/ exports. Nothing imported here needs valibot, so a failed install can still be reported.

import type { Plugin } from "@opencode/plugin"
import type { PluginInput } from "@opencode-ai/plugin"
import { checkout, cloneConfigDirectory } from "../base/paths.ts"
import { messageOf } from "../base/text.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import { areProjectOptions } from "../config/opencode-json.ts"
import type { CreateGuard, PluginName } from "../core/contract.ts"
import { recordFault, recordLoad } from "../store/loads.ts"
import { sharedState } from "../store/state.ts"
import { type Hub, hubFor, type Member } from "./hub.ts"

export type Loaders = Partial<Record<PluginName, () => Promise<CreateGuard>>>

/** How an install differs from a clone. */
export interface Install {
  configDirectory?: string
  /** A plugin's share of the options in opencode.json. */
  split?(options: Record<string, unknown>, plugin: PluginName): Promise<Pick<ConfigOrigin, "options" | "problems">>
}

/** What an adapter knows of its host before any guard exists. */
export interface Site {
  hub: Hub
  version: string
  directory: string
  worktree: string
  options?: Record<string, unknown>
  retriesInTurn: boolean
  /** This process serves clients whose own variables it cannot see. */
  isService: boolean
}

export type Load = (site: Site) => Promise<Member[]>

export function definePlugin(id: string, loaders: Loaders, install: Install = {}) {
  const load: Load = (site) => loadGuards(site, loaders, install)
  return {
    id,
    async server(input: PluginInput, options?: Record<string, unknown>) {
      return (await import("./v1/hooks.ts")).connect(hubFor(input.directory), input, options, load)
    },
    async setup(context: Plugin.Context) {
      // 1.x calls this too, with a context that can do nothing.
      if (!context.session) return undefined
      return (await import("./v2/hooks.ts")).connect(hubFor(context.location.directory), context, load)
    },
  }
}

async function loadGuards(site: Site, loaders: Loaders, install: Install): Promise<Member[]> {
  const { hub, directory, version, options = {} } = site
  const state = sharedState()
  // Outside a repository the hosts name the root of the file system.
  const worktree = site.worktree === "/" ? directory : site.worktree
  const hasOptions = Object.keys(options).length > 0
  const members: Member[] = []

  hub.onFault = (name, fault) => recordFault(state, name, version, directory, fault)
  hub.afterHook = () => {
    for (const problem of state.problems) hub.notifyOnce("guardrails", problem)
  }

  for (const [name, loader] of Object.entries(loaders) as [PluginName, () => Promise<CreateGuard>][]) {
    const place: ConfigOrigin = {
      configDirectory: install.configDirectory ?? cloneConfigDirectory(),
      worktree,
      directory,
    }
    const member: Member = { name, guard: {}, hasOptions, notices: [] }
    let fault: string | undefined
    try {
      const create = await loader()
      if (hasOptions) {
        Object.assign(place, (await install.split?.(options, name)) ?? { options })
        place.projectOptions = areProjectOptions(options, place)
      }
      const { startGuard } = await import("./member.ts")
      startGuard(member, create, place, site, state)
    } catch (error) {
      fault = messageOf(error)
      member.off = `The guards are OFF and this session is not protected: ${fault}`
      member.notices = [member.off]
    }
    members.push(member)
    if (hasOptions || !hub.servesWithOptions(name)) {
      recordLoad(state, { plugin: name, host: version, checkout, place, fault, at: Date.now() })
    }
  }
  state.pruneDaily()
  return members
}
