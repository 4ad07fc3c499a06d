// One pipeline for each directory joins the host's adapter to the guards loaded there. This file has what concerns a
// session as a whole; requests.ts and calls.ts have the rest.
import { keep } from "../base/process.ts"
import { remember } from "../base/records.ts"
import { messageOf, printable } from "../base/text.ts"
import { Calls } from "./calls.ts"
import type { Deny } from "./decision.ts"
import { Guards } from "./guards.ts"
import { Notices } from "./notices.ts"
import { Requests } from "./requests.ts"
import { type LoadedGuard, Roster } from "./roster.ts"
import { Sessions, type Tracked } from "./sessions.ts"
import type { Snapshot } from "./snapshot.ts"

export const pipelineFor = (directory: string): Pipeline => keep(`pipeline ${directory}`, () => new Pipeline())

export class Pipeline {
  readonly roster = new Roster()
  readonly notices = new Notices(this.roster)
  readonly guards = new Guards(this.roster, this.notices)
  readonly sessions = new Sessions(async (id) => this.roster.client?.parentOf(id))
  readonly requests = new Requests(this.guards, ({ session }) => this.changed(session.root))
  readonly calls = new Calls(this.guards, ({ session }) => this.changed(session.root))
  /** Called after each hook, to pass on trouble with the state file. */
  afterHook?: () => void
  readonly #kept = new Map<string, unknown>()
  readonly #listeners = new Set<(root: string) => void>()

  /** Runs one of the host's hooks. */
  hook<T>(name: string, work: () => Promise<T> | T): Promise<T | undefined> {
    this.notices.hookCalled(name)
    return this.safely(work)
  }

  /** Runs an adapter's work. A fault in it is reported, and the request passes. */
  async safely<T>(work: () => Promise<T> | T): Promise<T | undefined> {
    try {
      return await work()
    } catch (error) {
      this.notices.sendOnce("guardrails", `A fault let a request pass unguarded: ${messageOf(error)}`)
      return undefined
    } finally {
      this.afterHook?.()
    }
  }

  /** A value that outlives a reload of the plugins. */
  keep<T>(name: string, create: () => T): T {
    return remember(this.#kept, name, create) as T
  }

  /** The user has spoken in a session, so edits to config apply from here, and there is someone to tell of them. */
  greet({ session, noticesSent }: Tracked): void {
    if (session.ancestors.length) return
    this.guards.tell(session, (_, loaded) => {
      loaded.refresh?.()
      for (const text of loaded.notices) this.notices.sendOnce(loaded.name, text, session, noticesSent)
    })
  }

  prompted(tracked: Tracked): void {
    const { session } = tracked
    tracked.midTask = false
    this.greet(tracked)
    if (!session.ancestors.length) this.guards.tell(session, (guard) => guard.prompted?.(session))
  }

  /** The answer to a slash command, if a guard offers it. */
  command(tracked: Tracked, name: string, args: string): string | undefined {
    this.greet(tracked)
    const command = this.roster.serving.find(({ guard }) => guard.command?.name === name)?.guard.command
    const answer = command && printable(command.run(tracked.session, args))
    this.changed(tracked.session.root)
    return answer
  }

  /** The host has put a permission or a question to the user, or has had the answer. */
  question({ session, questions }: Tracked, id: string, open: boolean): void {
    const waited = questions.size > 0
    if (open) questions.add(id)
    else questions.delete(id)
    const waits = questions.size > 0
    if (waits !== waited) this.guards.tell(session, (guard) => guard.waitingForUser?.(session, waits))
  }

  shellVariables({ session }: Tracked): Record<string, string> {
    return Object.assign({}, ...this.guards.tell(session, (guard) => guard.shellVariables?.(session)))
  }

  compacted({ session }: Tracked): void {
    this.guards.tell(session, (guard) => guard.compacted?.(session))
  }

  /** Ends whatever the session is doing. The reason stands until the session is idle. */
  interrupt(tracked: Tracked, reason: Deny): void {
    if (tracked.life.phase === "idle" || tracked.interruption) return
    tracked.interruption = reason
    for (const { flight } of [tracked.work ?? [], tracked.titles].flat()) flight?.end(reason)
    tracked.work?.close()
    for (const { over } of tracked.calls.values()) over.abort(reason)
    this.roster.client?.abort(tracked, reason)
  }

  /** The session has stopped working, for now. */
  stopped(tracked: Tracked, aborted?: boolean): void {
    const { session } = tracked
    tracked.advance({ type: "stopped" })
    Object.assign(tracked, { shaped: undefined, interruption: undefined, lastStep: false })
    if (tracked.work) tracked.work.body = undefined
    for (const id of [...tracked.questions]) this.question(tracked, id, false)
    this.calls.endAll(tracked)
    this.guards.tell(session, (guard) => guard.sessionEnded?.(session, aborted))
    this.changed(session.root)
  }

  deleted(id: string): void {
    const tracked = this.sessions.owned(id)
    if (tracked) this.stopped(tracked)
    for (const title of tracked?.titles ?? []) title.close()
    this.sessions.forget(id)
    this.guards.tell(undefined, (guard) => guard.sessionDeleted?.(id))
  }

  /** The host is unloading these guards, and may be about to exit. */
  closing(guards: LoadedGuard[]): void {
    for (const loaded of guards) this.guards.call(loaded, undefined, (guard) => guard.closing?.())
  }

  async snapshot(id: string): Promise<Snapshot> {
    const session = await this.sessions.describe(id)
    return Object.assign({}, ...this.guards.tell(session, (guard) => guard.snapshot?.(session)))
  }

  /** `listener` hears of each root session whose snapshot may have changed. Returns the function that ends that. */
  onChange(listener: (root: string) => void): () => void {
    this.#listeners.add(listener)
    return () => this.#listeners.delete(listener)
  }

  changed(root: string): void {
    for (const listener of this.#listeners) void this.safely(() => listener(root))
  }
}
