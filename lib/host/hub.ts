// One hub for each directory joins the plugins loaded there, so that the order of loading, a reload and a second
// install change nothing: every hook reaches each guard once, in a fixed order.
import { processWide, remember } from "../base/records.ts"
import { messageOf, printable } from "../base/text.ts"
import type {
  Call,
  Deny,
  Draft,
  Guard,
  Outcome,
  PluginName,
  Refusal,
  Request,
  Session,
  Shaping,
  Usage,
} from "../core/contract.ts"
import { effectOf } from "../core/tools.ts"

/** The guard must count the budget line. A request is admitted in reverse, so tripwire judges it after any wait. */
const ORDER: PluginName[] = ["tripwire", "provider-concurrency", "context-guard"]

/** One loaded plugin's connection to the host. */
export interface Port {
  parentOf(id: string): Promise<string | undefined>
  show(text: string, root?: string): void
  models(): Promise<string[]>
}

export interface Member {
  name: PluginName
  guard: Guard
  hasOptions: boolean
  /** What each session is told at its start. */
  notices: string[]
  /** Why it could not load. */
  off?: string
  refresh?(): void
}

interface OpenCall {
  call: Call
  /** When the guards let it through. */
  running?: number
  child?: string
  denied?: Deny
  over: AbortController
}

/** Which hub last handled each session. On 2.x every directory receives every session's events. */
const owners = processWide("owners", () => new Map<string, { hub: Hub; session: Session }>())

const childOf = (parent: Session, id: string): Session => ({
  id,
  ancestors: [parent.id, ...parent.ancestors],
  root: parent.root,
})

export function hubFor(directory: string): Hub {
  return processWide(`hub ${directory}`, () => new Hub())
}

export class Hub {
  /** Calls that have started and not ended, by session and call id. */
  readonly #calls = new Map<string, OpenCall>()
  /** Each session's newest request, titles aside. */
  readonly requests = new Map<string, Request>()
  readonly #plugins = new Map<Port, Member[]>()
  readonly #kept = new Map<string, unknown>()
  readonly #progress = new Map<string, object>()
  readonly #said = new Set<string>()
  readonly #called = new Set<string>()
  #port?: Port
  #members: Member[] = []
  /** Called with each fault, to keep it for `guardrails doctor`. */
  onFault?: (name: PluginName, text: string) => void
  /** Called after each hook, to pass on trouble with the state file. */
  afterHook?: () => void

  /** Returns the function that leaves. */
  join(port: Port, members: Member[]): () => void {
    this.#plugins.set(port, members)
    this.#elect()
    return () => {
      this.#plugins.delete(port)
      this.#elect()
    }
  }

  /** Of two installs of a plugin, the one with options serves, else the newer one that loaded. */
  #elect(): void {
    this.#port = [...this.#plugins.keys()].at(-1) ?? this.#port
    const all = [...this.#plugins.values()].flat()
    this.#members = ORDER.flatMap((name) => {
      const named = all.filter((member) => member.name === name)
      const loaded = named.filter((member) => !member.off)
      return loaded.findLast((member) => member.hasOptions) ?? loaded.at(-1) ?? named.at(-1) ?? []
    })
  }

  servesWithOptions(name: PluginName): boolean {
    return this.#members.some((member) => member.name === name && member.hasOptions)
  }

  /** Every plugin registers every hook, and only the leader acts on them. */
  leads(port: Port): boolean {
    return this.#port === port
  }

  get guards(): Guard[] {
    return this.#members.map((member) => member.guard)
  }

  get off(): string | undefined {
    return this.#members.find((member) => member.off)?.off
  }

  keep<T>(name: string, create: () => T): T {
    return remember(this.#kept, name, create) as T
  }

  /** An adapter's notes on where a session stands between hooks. */
  progress<T>(id: string): Partial<T> {
    return remember(this.#progress, id, () => ({}))
  }

  models(): Promise<string[]> {
    return this.#port?.models() ?? Promise.resolve([])
  }

  notify(from: string, text: string, session?: Session): void {
    this.#port?.show(printable(`${from}: ${text}`), session?.root)
  }

  /** Once for each `key`, which is by default once in this process. */
  notifyOnce(from: string, text: string, session?: Session, key: string = text): void {
    if (!this.#port || this.#said.has(key)) return
    this.#said.add(key)
    this.notify(from, text, session)
  }

  /** The user has spoken in a session, so edits to config apply from here, and there is someone to tell of them. */
  async prompted(id: string): Promise<Session> {
    const session = await this.session(id)
    for (const member of session.root === id ? this.#members : []) {
      member.refresh?.()
      for (const text of member.notices) this.notifyOnce(member.name, text, session, id + text)
    }
    return session
  }

  /** Call when `hook` must have run. If it has not, the guards that use any of `methods` are said to be off. */
  expect(hook: string, methods: (keyof Guard)[], session?: Session): void {
    if (this.#called.has(hook)) return
    for (const { name, guard } of this.#members) {
      if (!methods.some((method) => guard[method])) continue
      this.#fault(name, `This OpenCode does not call "${hook}", so ${name} is OFF, wholly or in part.`, session)
    }
  }

  /** Tools that a provider runs itself pass no hook, so only the host's own prove one missing. */
  toolRan(hook: string, tool: string, session: Session): void {
    if (effectOf(tool) !== "other") this.expect(hook, ["toolStarting"], session)
  }

  #fault(name: PluginName, text: string, session?: Session): void {
    if (!this.#said.has(text)) this.onFault?.(name, text)
    this.notifyOnce(name, text, session)
  }

  hook<T>(name: string, work: () => Promise<T> | T): Promise<T | undefined> {
    this.#called.add(name)
    return this.safely(work)
  }

  /** Runs an adapter's work. A fault in it is reported, and the request passes. */
  async safely<T>(work: () => Promise<T> | T): Promise<T | undefined> {
    try {
      return await work()
    } catch (error) {
      this.notifyOnce("guardrails", `A fault let a request pass unguarded: ${messageOf(error)}`)
      return undefined
    } finally {
      this.afterHook?.()
    }
  }

  /** The session of a hook, which this hub now owns. */
  async session(id: string): Promise<Session> {
    const session = owners.get(id)?.session ?? (await this.#trace(id))
    owners.set(id, { hub: this, session })
    return session
  }

  async #trace(id: string): Promise<Session> {
    const parentID = await this.#port?.parentOf(id)
    if (!parentID) return { id, ancestors: [], root: id }
    return childOf(owners.get(parentID)?.session ?? (await this.#trace(parentID)), id)
  }

  /** The session of an event, if it is this hub's. */
  owned(id: string): Session | undefined {
    const owner = owners.get(id)
    return owner?.hub === this ? owner.session : undefined
  }

  #tell<T>(session: Session | undefined, action: (guard: Guard) => T): (T | undefined)[] {
    return this.#members.map((member) => {
      try {
        return action(member.guard)
      } catch (error) {
        return this.#failed(member, error, session)
      }
    })
  }

  /** Returns the first refusal. */
  async #ask(members: Member[], session: Session, question: (guard: Guard) => unknown): Promise<string | undefined> {
    for (const member of members) {
      try {
        const reason = await question(member.guard)
        if ((reason as Deny)?.action === "deny") return printable(`${member.name}: ${(reason as Deny).message}`)
      } catch (error) {
        this.#failed(member, error, session)
      }
    }
    return undefined
  }

  #failed({ name }: Member, error: unknown, session?: Session): undefined {
    this.#fault(name, `A fault in ${name} let a request pass unguarded: ${messageOf(error)}`, session)
  }

  async shape(draft: Draft): Promise<Shaping> {
    const shaping = {}
    await this.#ask(this.#members, draft.session, async (guard) => Object.assign(shaping, await guard.shape?.(draft)))
    return shaping
  }

  admit(asked: Omit<Request, "watchable" | "signal" | "size">): Promise<string | undefined> {
    const request = {
      ...asked,
      watchable: false,
      signal: new AbortController().signal,
      size: () => ({ inputTokens: 0, outputTokens: 0 }),
    }
    if (request.kind !== "title") this.requests.set(request.session.id, request)
    return this.#ask(this.#members.toReversed(), request.session, (guard) => guard.admit?.(request))
  }

  refused(id: string, refusal: Refusal): boolean {
    const request = this.requests.get(id)
    return !!request && this.#tell(request.session, (guard) => guard.refused?.(request, refusal)).some(Boolean)
  }

  requestEnded(id: string, usage: Usage): void {
    const request = this.requests.get(id)
    if (request) this.#tell(request.session, (guard) => guard.requestEnded?.(request, usage))
  }

  compacted(session: Session): void {
    this.#tell(session, (guard) => guard.compacted?.(session))
  }

  async toolStarting(asked: Omit<Call, "signal">): Promise<string | undefined> {
    const over = new AbortController()
    const call = { ...asked, signal: over.signal }
    const open: OpenCall = { call, over }
    // Some models repeat an id, and calls inside 2.x's `execute` carry its own. Only the first can be followed to its
    // end, so the subagent of another is judged at its first request.
    if (remember(this.#calls, `${call.session.id} ${call.id}`, () => open) !== open) call.delegation = undefined
    const reason = await this.#ask(
      this.#members,
      call.session,
      async (guard) => (open.denied = await guard.toolStarting?.(call)),
    )
    if (!reason) open.running = Date.now()
    return reason
  }

  callsOf(id: string): OpenCall[] {
    return [...this.#calls.values()].filter(({ call }) => call.session.id === id)
  }

  childStarted(session: Session, id: string, child: string): void {
    const open = this.#calls.get(`${session.id} ${id}`)
    if (!open?.call.delegation || open.child) return
    open.child = child
    // A child that fails before its first hook must still be seen to end.
    if (!owners.has(child)) owners.set(child, { hub: this, session: childOf(session, child) })
    this.#tell(session, (guard) => guard.childStarted?.(open.call, child))
  }

  toolEnded(session: Session, id: string, ending: Omit<Outcome, "durationMs" | "failed">): void {
    const open = this.#calls.get(`${session.id} ${id}`)
    if (!open) return
    this.#calls.delete(`${session.id} ${id}`)
    const outcome = {
      ...ending,
      failed: false,
      denied: open.denied,
      durationMs: open.running ? Date.now() - open.running : 0,
    }
    this.#tell(session, (guard) => guard.toolEnded?.(open.call, outcome))
    open.over.abort()
  }

  /** An abort may end a session's calls late, or never. */
  sessionEnded(session: Session, aborted?: boolean): void {
    for (const { call } of this.callsOf(session.id)) this.toolEnded(session, call.id, { result: "", background: false })
    this.#tell(session, (guard) => guard.sessionEnded?.(session, aborted))
  }

  sessionDeleted(id: string): void {
    const session = this.owned(id)
    if (session) this.sessionEnded(session)
    for (const map of [this.requests, this.#progress]) map.delete(id)
    if (session) owners.delete(id)
    this.#tell(undefined, (guard) => guard.sessionDeleted?.(id))
  }

  /** The answer to a slash command, if a guard offers it. */
  async command(name: string, id: string, args: string): Promise<string | undefined> {
    const session = await this.prompted(id)
    const command = this.guards.find((guard) => guard.command?.name === name)?.command
    return command && printable(command.run(session, args))
  }
}
