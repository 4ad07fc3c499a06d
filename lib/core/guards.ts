// The guards that are loaded in one directory, and how they are called. The order of loading, a reload and a second
// install change nothing: one plugin is connected to the host for them all, and each guard is called once.
import { messageOf, printable } from "../base/text.ts"
import type { Deny, Guard, PluginName, Session } from "./contract.ts"
import type { TrackedSession } from "./session.ts"

/** context-guard comes after tripwire, as it must count the budget line. */
const ORDER: PluginName[] = ["tripwire", "provider-concurrency", "context-guard"]
const NOTICES_REMEMBERED = 1000

/** What the core needs of the host. */
export interface HostClient {
  parentOf(id: string): Promise<string | undefined>
  /** Shows the user a notice, in the root session if there is one. */
  show(text: string, root?: string): void
  /** Every `provider/model`. */
  models(): Promise<string[]>
  /** Gives the session's next step to `provider/model#variant`. A variant that the model lacks is left out. */
  switchModel(tracked: TrackedSession, choice: string): Promise<void>
  /** Stops a session that is stuck outside any request. */
  abort(tracked: TrackedSession, reason: Deny): void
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
  /** Records the load for `guardrails doctor`, with its fault if it has one. */
  record?(fault?: string): void
}

export interface LoadedPlugin {
  id: string
  client: HostClient
  guards: LoadedGuard[]
  /** Registers the host's hooks. */
  connect?(): Promise<void>
}

type Action<T> = (guard: Guard, loaded: LoadedGuard) => T

export class Guards {
  /** In the order that they are called. */
  serving: LoadedGuard[] = []
  /** The plugin whose hooks act. It stays set after the last has left, so that notices can still be shown. */
  connected?: LoadedPlugin
  #plugins: LoadedPlugin[] = []
  readonly #sent = new Set<string>()
  readonly hooksCalled = new Set<string>()

  /** Returns the function that leaves. In a reload the old plugin leaves only after the new one has taken over. */
  async join(plugin: LoadedPlugin): Promise<() => Promise<void>> {
    const takesOver = !this.#plugins.length || this.connected?.id === plugin.id
    await this.#update([...this.#plugins, plugin], takesOver ? plugin : undefined)
    return () => {
      const rest = this.#plugins.filter((other) => other !== plugin)
      const staying = rest.flatMap(({ guards }) => guards.map(({ name }) => name))
      for (const loaded of plugin.guards.filter(({ name }) => !staying.includes(name)))
        this.call(loaded, undefined, (guard) => guard.closing?.())
      return this.#update(rest, this.connected === plugin ? rest.at(-1) : undefined)
    }
  }

  /** Of two installs of a plugin, the one with options serves, else the newer one that loaded. */
  async #update(plugins: LoadedPlugin[], toConnect?: LoadedPlugin): Promise<void> {
    this.#plugins = plugins
    this.serving = ORDER.flatMap((name) => {
      const named = plugins.flatMap(({ guards }) => guards).filter((loaded) => loaded.name === name)
      const working = named.filter((loaded) => !loaded.off)
      return working.findLast((loaded) => loaded.hasOptions) ?? working.at(-1) ?? named.at(-1) ?? []
    })
    this.connected = toConnect ?? this.connected
    await toConnect?.connect?.()
  }

  any(flag: keyof Guard): boolean {
    return this.serving.some(({ guard }) => guard[flag])
  }

  /** Tells each guard something, and returns the answers that they give. */
  tell<T>(session: Session | undefined, action: Action<T | undefined>): T[] {
    return this.serving.flatMap((loaded) => this.call(loaded, session, action) ?? [])
  }

  /** Asks one guard after another, as each may wait, until one denies. */
  async ask<T>(session: Session, question: Action<Promise<T | undefined> | T | undefined>, order = this.serving) {
    const answers: T[] = []
    for (const loaded of order) {
      const answer = await this.call(loaded, session, question)
      if (answer) answers.push(signed(loaded, answer))
      if (isDenial(answer)) break
    }
    return answers
  }

  call<T>(loaded: LoadedGuard, session: Session | undefined, action: Action<T>): T | undefined {
    return this.contain(() => action(loaded.guard, loaded), loaded, session)
  }

  /** The one catch. A fault in a guard or an adapter is reported, stops nothing, and leaves the others working. */
  contain<T>(work: () => T, loaded?: LoadedGuard, session?: Session): T | undefined {
    const report = (error: unknown) =>
      this.#fault(
        loaded,
        `A fault${loaded ? ` in ${loaded.name}` : ""} let a request pass unguarded: ${messageOf(error)}`,
        session,
      )
    try {
      const result = work()
      return result instanceof Promise ? (result.catch(report) as T) : result
    } catch (error) {
      return report(error)
    }
  }

  /** Call when `hook` must have run. If it has not, the guards that have `method` are said to be off. */
  expectHook(hook: string, method: keyof Guard, session?: Session): void {
    for (const loaded of this.hooksCalled.has(hook) ? [] : this.serving) {
      const text = `This OpenCode does not call "${hook}", so ${loaded.name} is OFF, wholly or in part.`
      if (loaded.guard[method]) this.#fault(loaded, text, session)
    }
  }

  #fault(loaded: LoadedGuard | undefined, text: string, session?: Session): undefined {
    if (!this.#sent.has(text)) loaded?.record?.(text)
    this.notifyOnce(loaded?.name ?? "guardrails", text, session)
  }

  notify(from: string, text: string, session?: Session): void {
    this.connected?.client.show(printable(`${from}: ${text}`), session?.root)
  }

  /** Sends a text that `sent` does not hold yet. By default, that is once in this directory. */
  notifyOnce(from: string, text: string, session?: Session, sent: Set<string> = this.#sent): void {
    if (!this.connected || sent.has(text)) return
    if (sent.size >= NOTICES_REMEMBERED) sent.clear()
    sent.add(text)
    this.notify(from, text, session)
  }
}

export const isDenial = (answer: unknown): answer is Deny => (answer as Deny | undefined)?.action === "deny"

/** A decision's message names the guard that made it, and is safe to print. */
export function signed<T>({ name }: Pick<LoadedGuard, "name">, answer: T): T {
  const { action, message } = answer as Partial<Deny>
  return action && message ? { ...answer, message: printable(`${name}: ${message}`) } : answer
}
