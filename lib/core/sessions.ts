// What is kept in memory for each session. Only the latest idle ones are kept, so a long-lived host does not grow.
import { keep } from "../base/process.ts"
import type { Attempt } from "./attempt.ts"
import type { Call } from "./contract.ts"
import type { Deny } from "./decision.ts"
import type { Draft, Shaping } from "./draft.ts"
import { advance, IDLE, type Input, isOpen, type Life } from "./lifecycle.ts"
import type { Session } from "./request.ts"

const IDLE_SESSIONS_KEPT = 100

export interface OpenCall {
  call: Call
  over: AbortController
  /** When the guards let it through, by `performance.now()`. */
  since?: number
  denied?: Deny
  child?: string
}

export class Tracked {
  life: Life = IDLE
  /** The newest step or summary, and the titles beside it. */
  work?: Attempt
  titles: Attempt[] = []
  /** The content of that step or summary, and what the guards asked for with it. */
  shaped?: Shaping & { draft: Draft }
  /** An estimate of a title's input. */
  titleTokens = 0
  /** Calls that have started and not ended, by id. */
  readonly calls = new Map<string, OpenCall>()
  /** The permissions and questions that the user has yet to answer. */
  readonly questions = new Set<string>()
  /** Why the next request is denied, whatever the guards say. */
  interruption?: Deny
  /** A guard allowed the step under way as the last one. */
  lastStep = false
  /** The user's newest prompt has had an answer. */
  midTask = false
  /** Messages that wait for a moment when they can be stored for the model. */
  readonly forModel: string[] = []
  /** The notices that the session has been given. */
  readonly noticesSent = new Set<string>()

  constructor(
    readonly session: Session,
    /** The sessions of the directory whose hook saw it last. On 2.x every directory gets every session's events. */
    public owner: Sessions,
  ) {}

  /** The only way that the phase changes. */
  advance(input: Input): void {
    this.life = advance(this.life, input)
    if (!isOpen(this.life)) this.work?.close()
  }
}

/** The least recently used first. */
const all = keep("sessions", () => new Map<string, Tracked>())

/** A session that any directory of this process has seen lately. */
export const findSession = (id: string): Tracked | undefined => all.get(id)

export class Sessions {
  constructor(readonly parentOf: (id: string) => Promise<string | undefined>) {}

  /** The session of a hook, which this directory now owns. */
  async claim(id: string): Promise<Tracked> {
    return this.#keep(all.get(id)?.session ?? (await this.#trace(id)))
  }

  /** A child that fails before its first hook must still be seen to end. */
  claimChild(parent: Session, id: string): void {
    if (!all.has(id)) this.#keep(childOf(parent, id))
  }

  /** The session of an event, if it is this directory's. */
  owned(id: string): Tracked | undefined {
    const tracked = all.get(id)
    return tracked?.owner === this ? tracked : undefined
  }

  list(): Tracked[] {
    return [...all.values()].filter(({ owner }) => owner === this)
  }

  /** Finds a session's ancestry without claiming it. */
  async describe(id: string): Promise<Session> {
    return all.get(id)?.session ?? this.#trace(id)
  }

  forget(id: string): void {
    if (this.owned(id)) all.delete(id)
  }

  async #trace(id: string): Promise<Session> {
    const parent = await this.parentOf(id)
    return parent ? childOf(await this.describe(parent), id) : { id, ancestors: [], root: id }
  }

  #keep(session: Session): Tracked {
    const tracked = all.get(session.id) ?? new Tracked(session, this)
    tracked.owner = this
    if (!all.delete(session.id)) dropOldest()
    all.set(session.id, tracked)
    return tracked
  }
}

const childOf = (parent: Session, id: string): Session => ({
  id,
  ancestors: [parent.id, ...parent.ancestors],
  root: parent.root,
})

function dropOldest(): void {
  const idle = [...all.values()].filter(
    ({ life, calls, titles }) => life.phase === "idle" && !calls.size && titles.every((title) => title.isOver),
  )
  for (const { session } of idle.slice(0, -IDLE_SESSIONS_KEPT)) all.delete(session.id)
}
