// One pipeline for each directory joins the host's adapter to the guards. Its methods stand in the order in which a
// prompt runs: prompted, shape, admit, watch, failed, startCall, endCall, reported, stopped.
import { keep } from "../base/process.ts"
import { printable, providerOf } from "../base/text.ts"
import { isWireOn } from "../config/opencode.ts"
import { type End, forgetActivity, recordSession, recordSight, type Sight } from "../store/diagnostics.ts"
import { sharedState } from "../store/state.ts"
import type { Call, Draft, Format, Guard, Outcome, Remedy, Shaping, Snapshot } from "./contract.ts"
import { afterFailure, type Failure, type HostPlan, lastWord, type Means } from "./failure.ts"
import { Guards, isDenial, signed } from "./guards.ts"
import type { Deny, Ending, Flight, Model, Request, Retry, Session, Usage, Watcher } from "./request.ts"
import {
  childOf,
  inputTokensOf,
  type OpenCall,
  TrackedRequest,
  type TrackedSession,
  track,
  trackedSessions,
} from "./session.ts"

/** The hosts never say that a title has ended. One that the wire has not seen by now is taken to be over. */
const UNSEEN_TITLE_MS = 10_000

/** A failure as an adapter reports it. Without `host`, the host has yet to say what it plans. */
export type Failed = Omit<Failure, "canRetry"> & { host?: HostPlan }

/** All the guards' watchers of one flight, as one. */
export interface Observer extends Required<Omit<Watcher, "ended">> {
  /** `cause` is how it failed, or why a guard ended it. Returns what is to be done about that. */
  ended(ending: Ending, cause?: Failed | Deny | Retry): Promise<Remedy | undefined>
}

export const pipelineFor = (directory: string): Pipeline => keep(`pipeline ${directory}`, () => new Pipeline(directory))

export class Pipeline {
  readonly guards = new Guards()
  readonly state = sharedState()
  /** Each hears that some session's snapshot may have changed. */
  readonly listeners = new Set<() => void>()
  /** Whether the wire saw each provider's last request. */
  readonly #sights = new Map<string, Sight>()

  constructor(readonly directory: string) {}

  /** Runs one of the host's hooks, and passes on any trouble with the state file. */
  async hook<T>(name: string, work: () => Promise<T> | T): Promise<T | undefined> {
    this.guards.hooksCalled.add(name)
    const result = await this.guards.contain(work)
    for (const problem of this.state.problems) this.guards.notifyOnce("guardrails", problem)
    return result
  }

  /** The session of a hook, which this directory now owns. */
  async claim(id: string): Promise<TrackedSession> {
    return track(trackedSessions.get(id)?.session ?? (await this.#trace(id)), this.directory)
  }

  /** The session of an event, if it is this directory's. */
  owned(id: string): TrackedSession | undefined {
    const tracked = trackedSessions.get(id)
    return tracked?.directory === this.directory ? tracked : undefined
  }

  sessions(): TrackedSession[] {
    return [...trackedSessions.values()].filter(({ directory }) => directory === this.directory)
  }

  async #trace(id: string): Promise<Session> {
    const known = trackedSessions.get(id)?.session
    const parent = known ? undefined : await this.guards.connected?.client.parentOf(id)
    return known ?? (parent ? childOf(await this.#trace(parent), id) : { id, ancestors: [], root: id })
  }

  prompted(tracked: TrackedSession): void {
    const { session, request } = tracked
    // A prompt that is queued behind unfinished work does not end that work.
    tracked.midTask &&= !!request && (request.called || request.outcome !== "answered")
    this.#greet(tracked)
    if (!session.ancestors.length) this.guards.tell(session, (guard) => guard.prompted?.(session))
  }

  /** The model for a new prompt, if that is not the one that was chosen. */
  async route({ session }: TrackedSession, chosen: string): Promise<string | undefined> {
    return (await this.guards.ask(session, (guard) => guard.route?.(session, chosen)))[0]
  }

  /** The user has spoken in a session, so edits to config apply from here, and there is someone to tell of them. */
  #greet({ session, noticesSent }: TrackedSession): void {
    if (session.ancestors.length) return
    this.guards.tell(session, (_, loaded) => {
      loaded.refresh?.()
      for (const text of loaded.notices) this.guards.notifyOnce(loaded.name, text, session, noticesSent)
    })
  }

  setWorking(tracked: TrackedSession, working: boolean, end?: End): void {
    const { id, root } = tracked.session
    if (id === root && tracked.working !== working) recordSession(this.state, id, { running: working, end })
    tracked.working = working
  }

  /** Lets the guards change a request's content. */
  async shape(tracked: TrackedSession, draft: Draft): Promise<Shaping> {
    const request = draft.kind === "title" ? undefined : tracked.prepare(draft.kind, true)
    if (request) this.setWorking(tracked, true)
    const shaping = Object.assign({}, ...(await this.guards.ask(draft.session, (guard) => guard.shape?.(draft))))
    if (request) request.shaped = { ...shaping, draft }
    else tracked.titleTokens = inputTokensOf(draft)
    return shaping
  }

  /** Returns the request, or why it must not be sent. `failedTitle` is a title that is about to be sent again. */
  async admit(
    tracked: TrackedSession,
    { kind, agent, model, variant }: Pick<Request, "kind" | "agent" | "model" | "variant">,
    failedTitle?: TrackedRequest,
  ): Promise<TrackedRequest | Deny> {
    const { session } = tracked
    const request = kind === "title" ? new TrackedRequest(session, kind, failedTitle) : tracked.prepare(kind, false)
    Object.assign(request, { agent, model, variant, judged: true })
    if (kind === "title") {
      request.inputTokens = tracked.titleTokens
      tracked.titles = [...tracked.titles.filter(({ signal }) => !signal.aborted), request]
    } else {
      this.setWorking(tracked, true)
      tracked.error = undefined
    }
    // In reverse, so that tripwire judges a request after any wait.
    const decisions = await this.guards.ask(
      session,
      (guard) => (request.signal.aborted || tracked.interruption ? undefined : guard.admit?.(request)),
      this.guards.serving.toReversed(),
    )
    const denial = tracked.interruption ?? decisions.find(isDenial)
    request.lastStep = !denial && (request.lastStep || decisions.length > 0)
    request.denial = denial
    if (request.retry) recordSession(this.state, session.root, { until: null })
    if (denial) request.close()
    else if (!request.signal.aborted) request.outcome = "sent"
    if (kind === "title") setTimeout(() => request.seen || request.close(), UNSEEN_TITLE_MS).unref()
    this.changed()
    return denial ?? request
  }

  /** The body to send in place of the host's, if there is one. */
  rewrite(request: TrackedRequest, body: string, format?: Format): string | undefined {
    const ask = (guard: Guard) => format && guard.rewrite?.(request, request.body ?? body, format)
    return this.guards.tell(request.session, ask).at(-1) ?? request.body
  }

  /** The wire has the request in sight, and tells the guards of its answer through what this returns. */
  watch(request: TrackedRequest, flight: Flight): Observer {
    const { guards } = this
    const { session } = request
    Object.assign(request, { seen: true, flight })
    this.#noteSight(request.model, flight.format ? "seen" : "unreadable")
    const watchers = guards.tell(session, (guard, loaded) => {
      const watcher = guard.watch?.({ ...flight, end: (reason) => flight.end(signed(loaded, reason)) })
      return watcher && { loaded, watcher }
    })
    function tell(action: (watcher: Watcher) => unknown): void {
      for (const { loaded, watcher } of watchers) guards.contain(() => action(watcher), loaded, session)
    }
    return {
      responded: (status, headers) => tell((watcher) => watcher.responded?.(status, headers)),
      event: () => tell((watcher) => watcher.event?.()),
      content: (content) => tell((watcher) => watcher.content?.(content)),
      quota: (quota) => tell((watcher) => watcher.quota?.(quota)),
      ended: async (ending, cause) => {
        Object.assign(request, { outcome: cause ? "failed" : "answered", finish: ending.finish, flight: undefined })
        tell((watcher) => watcher.ended?.(ending))
        this.changed()
        if (cause && !("action" in cause)) return this.failed(request, cause)
        if (isDenial(cause)) request.denial = cause
        request.decision = cause && Promise.resolve(cause)
        request.close()
        return cause
      },
    }
  }

  /** A provider is expected to be seen by the wire until one of its requests is not. */
  isSeen({ name }: Model): boolean {
    return isWireOn() && (this.#sights.get(providerOf(name)) ?? "seen") === "seen"
  }

  #noteSight({ name }: Model, sight: Sight): void {
    this.#sights.set(providerOf(name), sight)
    recordSight(this.state, providerOf(name), sight)
  }

  /** Decides what follows a failure, once. The request holds its slot until then, as its queue may have to pause. */
  async failed(request: TrackedRequest, { host, ...failure }: Failed): Promise<Remedy | undefined> {
    request.outcome = "failed"
    request.failure ??= failure
    if (!request.seen && failure.status) this.#noteSight(request.model, isWireOn() ? "missed" : "off")
    // A title is left to the host.
    if (request.kind === "title") return void request.close()
    if (host) request.decision ??= this.#decide(request, { ...request.failure, canRetry: host.triesLeft > 0 }, host)
    return request.decision
  }

  async #decide(request: TrackedRequest, failure: Failure, host: HostPlan): Promise<Remedy | undefined> {
    const { session, tries } = request
    const known = await this.guards.ask(session, (guard) => guard.assess?.(request, failure))
    const means: Means = Object.assign({}, ...known)
    const model = request.model.name
    const midTask = Boolean(trackedSessions.get(session.root)?.midTask)
    const standing = { ...host, tries, model, midTask, now: Date.now() }
    const next = afterFailure(failure, standing, means)
    // Only the newest body is of use, and each can be large.
    const tried = { failure: { ...failure, body: undefined }, model, retries: host.retries, next, at: standing.now }
    request.tries = [...tries, tried]
    const answer = (await this.guards.ask(session, (guard) => guard.failed?.(request, failure, next))).at(-1)
    request.close()
    if (isDenial(answer)) {
      request.denial = answer
      return answer
    }
    const waitMs = next.action === "wait" ? next.ms : next.action === "host" && host.retries && failure.delayMs
    if (waitMs) recordSession(this.state, session.root, { until: standing.now + waitMs })
    request.body = answer?.body ?? request.body
    if (next.action === "fail") return lastWord(failure, standing, means)
    if (next.action === "retry") return { action: "retry", message: failure.words }
    if (next.model) return this.guards.contain(() => this.#switch(session, next.model as string))
    return ["smaller", "repair", "wait"].includes(next.action) ? { action: "again" } : undefined
  }

  async #switch(session: Session, choice: string): Promise<Remedy> {
    await this.guards.connected?.client.switchModel(await this.claim(session.id), choice)
    return { action: "again" }
  }

  /** Returns why the call must not run. */
  async startCall(tracked: TrackedSession, asked: Omit<Call, "signal">): Promise<Deny | undefined> {
    const { request, calls, session } = tracked
    tracked.midTask = true
    if (request) request.called = true
    // Where the wire cannot see the answer end, its first call is the best sign of that.
    if (request?.outcome === "sent" && !request.seen) answered(request)
    const over = new AbortController()
    const first = calls.get(asked.id)
    // Some models repeat an id, and calls inside 2.x's `execute` carry its own. Only the first can be followed to its
    // end, so the subagent of another is judged at its first request.
    const call = { ...asked, ...(first && { delegation: undefined }), signal: first?.call.signal ?? over.signal }
    const open: OpenCall = { call, over }
    if (!first) calls.set(call.id, open)
    const [denial] = await this.guards.ask(session, (guard) => guard.toolStarting?.(call))
    open.denied = denial ?? tracked.interruption
    if (!open.denied) open.since = performance.now()
    this.changed()
    return open.denied
  }

  childStarted({ calls, session }: TrackedSession, id: string, child: string): void {
    const open = calls.get(id)
    if (!open?.call.delegation || open.child) return
    open.child = child
    // A child that fails before its first hook must still be seen to end.
    if (!trackedSessions.has(child)) track(childOf(session, child), this.directory)
    this.guards.tell(session, (guard) => guard.childStarted?.(open.call, child))
  }

  endCall({ calls, session }: TrackedSession, id: string, ending: Omit<Outcome, "durationMs" | "denied">): void {
    const open = calls.get(id)
    if (!open) return
    calls.delete(id)
    const { call, since, denied } = open
    const outcome = { ...ending, denied, durationMs: since === undefined ? 0 : performance.now() - since }
    this.guards.tell(session, (guard) => guard.toolEnded?.(call, outcome))
    open.over.abort("over")
    this.changed()
  }

  /** The host has put a permission or a question to the user, or has had the answer. */
  question({ session, questions }: TrackedSession, id: string, open: boolean): void {
    const waited = questions.size > 0
    questions[open ? "add" : "delete"](id)
    const waits = questions.size > 0
    if (waits !== waited) this.guards.tell(session, (guard) => guard.waitingForUser?.(session, waits))
  }

  shellVariables({ session }: TrackedSession): Record<string, string> {
    return Object.assign({}, ...this.guards.tell(session, (guard) => guard.shellVariables?.(session)))
  }

  /** The host has accounted for a step or summary. That can come late, when the next one has yet to be answered. */
  reported(tracked: TrackedSession, usage?: Usage): void {
    const { request: newest, previous, session } = tracked
    const isLate = !newest || newest.outcome === "unsent" || (newest.flight && previous?.isUnreported)
    const request = isLate ? previous : newest
    const isEmpty = Object.values(usage ?? {}).every((amount) => !amount)
    // An empty report of a request that is to be sent again is no step.
    if (!request || (isEmpty && request.outcome === "failed")) return
    request.reported = true
    tracked.midTask ||= !isEmpty
    if (!request.seen) this.#noteSight(request.model, isWireOn() ? "missed" : "off")
    if (request.outcome === "sent") answered(request)
    if (usage) this.guards.tell(session, (guard) => guard.requestEnded?.(request, usage))
    this.changed()
  }

  compacted({ session }: TrackedSession): void {
    this.guards.tell(session, (guard) => guard.compacted?.(session))
  }

  /** Ends whatever the session is doing. The reason stands until the session is idle. */
  interrupt(tracked: TrackedSession, reason: Deny): void {
    if (!tracked.working || tracked.interruption) return
    tracked.interruption = reason
    for (const request of [tracked.request, ...tracked.titles]) request?.flight?.end(reason)
    tracked.request?.close()
    for (const { over } of tracked.calls.values()) over.abort(reason)
    this.guards.connected?.client.abort(tracked, reason)
  }

  /** The session has stopped working, for now. An abort may end its questions and calls late, or never. */
  stopped(tracked: TrackedSession, aborted?: boolean): void {
    const { session, working, questions, calls } = tracked
    if (!working && !calls.size && !questions.size && !session.ancestors.length) return
    const end = tracked.end(aborted)
    const providerError = tracked.midTask && end?.code === "provider-error" ? end.reason : undefined
    this.setWorking(tracked, false, end)
    tracked.retire()
    tracked.interruption = tracked.error = undefined
    for (const id of [...questions]) this.question(tracked, id, false)
    for (const id of [...calls.keys()]) this.endCall(tracked, id, { result: "", failed: true, background: false })
    this.guards.tell(session, (guard) => guard.sessionEnded?.(session, aborted, providerError))
    this.changed()
  }

  titled({ id, parentID, title }: { id: string; parentID?: string; title?: string }): void {
    if (title && !parentID) recordSession(this.state, id, { title })
  }

  deleted(id: string): void {
    const tracked = this.owned(id)
    if (tracked) this.stopped(tracked)
    for (const title of tracked?.titles ?? []) title.close()
    if (tracked) trackedSessions.delete(id)
    this.guards.tell(undefined, (guard) => guard.sessionDeleted?.(id))
    forgetActivity(this.state, id)
  }

  /** The answer to a slash command, if a guard offers it. */
  command(tracked: TrackedSession, name: string, args: string): string | undefined {
    this.#greet(tracked)
    const command = this.guards.serving.find(({ guard }) => guard.command?.name === name)?.guard.command
    const answer = command && printable(command.run(tracked.session, args))
    this.changed()
    return answer
  }

  async snapshot(id: string): Promise<Snapshot> {
    const session = await this.#trace(id)
    return Object.assign({}, ...this.guards.tell(session, (guard) => guard.snapshot?.(session)))
  }

  changed(): void {
    for (const listener of this.listeners) listener()
  }
}

function answered(request: TrackedRequest): void {
  request.outcome = "answered"
  request.close()
}
