// The plugins loaded in one directory. The order of loading, a reload and a second install change nothing here:
// one connection to the host serves them all, and each guard is on the list once.
import type { Guard, PluginName } from "./contract.ts"
import type { Deny } from "./decision.ts"
import type { Tracked } from "./sessions.ts"

/** context-guard comes after tripwire, as it must count the budget line. */
const ORDER: PluginName[] = ["tripwire", "provider-concurrency", "context-guard"]

/** What the pipeline needs of the host. */
export interface HostClient {
  parentOf(id: string): Promise<string | undefined>
  /** Shows the user a notice, in the root session if there is one. */
  show(text: string, root?: string): void
  /** Every `provider/model`. */
  models(): Promise<string[]>
  /** Stops a session that is stuck outside any request. */
  abort(tracked: Tracked, reason: Deny): void
}

export interface LoadedGuard {
  name: PluginName
  guard: Guard
  hasOptions: boolean
  /** What each session is told at its start. */
  notices: string[]
  /** Why it could not load. */
  off?: string
  /** Makes the guard anew, if its config has changed. */
  refresh?(): void
}

export interface LoadedPlugin {
  id: string
  client: HostClient
  guards: LoadedGuard[]
  /** Registers the hooks, on a host where that can wait until the plugin leads. */
  attach?(): Promise<void>
}

export class Roster {
  /** In the order that they are called. */
  serving: LoadedGuard[] = []
  /** The leader's, which still answers for the last one to leave. */
  client?: HostClient
  #plugins: LoadedPlugin[] = []
  #leader?: LoadedPlugin

  /** Returns the function that leaves. */
  async join(plugin: LoadedPlugin): Promise<() => Promise<void>> {
    this.#plugins.push(plugin)
    // In a reload the old plugins outlive the start of the new ones, so the new leader takes over with no gap.
    await this.#elect(this.#leader?.id === plugin.id ? plugin : (this.#leader ?? plugin))
    return () => {
      this.#plugins = this.#plugins.filter((other) => other !== plugin)
      return this.#elect(this.#leader === plugin ? this.#plugins.at(-1) : this.#leader)
    }
  }

  /** Only the leader acts on the host's hooks. */
  leads(client: HostClient): boolean {
    return this.#leader?.client === client
  }

  servesWithOptions(name: PluginName): boolean {
    return this.serving.some((loaded) => loaded.name === name && loaded.hasOptions)
  }

  /** Of two installs of a plugin, the one with options serves, else the newer one that loaded. */
  async #elect(leader?: LoadedPlugin): Promise<void> {
    const all = this.#plugins.flatMap((plugin) => plugin.guards)
    this.serving = ORDER.flatMap((name) => {
      const named = all.filter((loaded) => loaded.name === name)
      const working = named.filter((loaded) => !loaded.off)
      return working.findLast((loaded) => loaded.hasOptions) ?? working.at(-1) ?? named.at(-1) ?? []
    })
    if (leader === this.#leader) return
    this.#leader = leader
    this.client = leader?.client ?? this.client
    await leader?.attach?.()
  }
}
