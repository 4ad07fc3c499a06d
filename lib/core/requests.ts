// Takes a request past the guards: its content, its admission, its flight, and the host's account of it.
import { estimateTokens } from "../base/estimate.ts"
import { sum } from "../base/records.ts"
import { printable } from "../base/text.ts"
import { type Asked, Attempt } from "./attempt.ts"
import { type Deny, deny, type Remedy, type Retry } from "./decision.ts"
import type { Draft, Shaping } from "./draft.ts"
import { afterFailure, type Failure, failureText, type HostPlan, type Means, type Standing } from "./failure.ts"
import type { Content, Ending, Flight, Watcher } from "./flight.ts"
import { type Guards, isDenial, signed } from "./guards.ts"
import type { Request, RequestKind, Usage } from "./request.ts"
import { findSession, type Tracked } from "./sessions.ts"

/** The hosts never say that a title has ended. One that the wire has not seen by now is taken to be over. */
const UNSEEN_TITLE_MS = 10_000
const UNSEEN_CHARS_PER_TOKEN = 4
const ATTACHMENT_TOKENS = 1500

/** All the guards' watchers of one flight, as one. */
export interface Observer extends Required<Omit<Watcher, "ended">> {
  /** `cause` is how it failed, or why a guard ended it. Returns what is to be done about that. */
  ended(ending: Ending, cause?: Failed | Deny | Retry): Promise<Remedy | undefined>
}

/** A failure as an adapter reports it. */
export type Failed = Omit<Failure, "canRetry"> & { host: HostPlan }

export class Requests {
  constructor(
    readonly guards: Guards,
    readonly changed: (tracked: Tracked) => void,
  ) {}

  async shape(tracked: Tracked, draft: Draft): Promise<Shaping> {
    const { kind } = draft
    if (kind !== "title") tracked.advance({ type: "shaped", kind })
    const shaping = Object.assign({}, ...(await this.guards.ask(draft.session, (guard) => guard.shape?.(draft))))
    if (kind === "title") tracked.titleTokens = inputTokensOf(draft)
    else tracked.shaped = { ...shaping, draft }
    return shaping
  }

  /** Returns the attempt, or why it must not be sent. `failed` is the attempt that the wire is about to repeat. */
  async admit(tracked: Tracked, asked: Asked, failed?: Attempt): Promise<Attempt | Deny> {
    const { session } = tracked
    const { kind } = asked
    const attempt = this.#begin(tracked, asked, failed)
    const { request } = attempt
    // In reverse, so that tripwire judges a request after any wait.
    const decisions = await this.guards.ask(
      session,
      (guard) => (attempt.isOver || tracked.interruption ? undefined : guard.admit?.(request)),
      this.guards.roster.serving.toReversed(),
    )
    const denial = tracked.interruption ?? decisions.find(isDenial)
    if (denial) attempt.close()
    else attempt.stage = "admitted"
    if (tracked.work === attempt) {
      tracked.advance({ type: denial ? "denied" : "admitted" })
      if (denial || !request.retry) tracked.lastStep = false
      tracked.lastStep ||= !denial && decisions.length > 0
    } else if (kind === "title") {
      setTimeout(() => attempt.stage === "admitted" && attempt.close(), UNSEEN_TITLE_MS).unref()
    }
    this.changed(tracked)
    return denial ?? attempt
  }

  #begin(tracked: Tracked, asked: Asked, failed?: Attempt): Attempt {
    const { session } = tracked
    const { kind } = asked
    const before = kind === "title" ? failed : tracked.work
    before?.close()
    if (kind !== "title") tracked.advance({ type: "requested", kind })
    const retry = kind === "title" ? Boolean(failed) : tracked.life.retry
    const tries = (retry && before?.tries) || []
    const { next, at = 0 } = tries.at(-1) ?? {}
    const notBefore = next?.action === "wait" ? at + next.ms : undefined
    const attempt = new Attempt({ ...asked, session, retry, notBefore })
    attempt.tries = tries
    if (retry) attempt.body = (before?.remedy?.action === "again" && before.remedy.body) || before?.body
    if (kind === "title") tracked.titles = [...tracked.titles.filter((title) => !title.isOver), attempt]
    else tracked.work = attempt
    return attempt
  }

  /** The wire has the attempt in sight. */
  watch(tracked: Tracked, attempt: Attempt, flight: Flight): Observer {
    const { guards } = this
    const { session } = tracked
    Object.assign(attempt, { stage: "flying", flight })
    const watchers = guards.tell(session, (guard, loaded) => {
      const watcher = guard.watch?.({ ...flight, end: (reason) => flight.end(signed(loaded, reason)) })
      return watcher && { loaded, watcher }
    })
    function tell<Fact>(action: (watcher: Watcher, fact: Fact) => unknown, fact: Fact): void {
      for (const { loaded, watcher } of watchers) {
        try {
          action(watcher, fact)
        } catch (error) {
          guards.notices.guardFailed(loaded.name, error, session)
        }
      }
    }
    return {
      responded: (status, headers) => tell((watcher) => watcher.responded?.(status, headers), status),
      event: () => tell(tellEvent, undefined),
      content: (content) => tell(tellContent, content),
      ended: async (ending, cause) => {
        Object.assign(attempt, { stage: ending.how === "complete" ? "answered" : "failed", flight: undefined })
        tell((watcher) => watcher.ended?.(ending), ending)
        if (cause && "action" in cause) attempt.remedy = cause
        else if (cause) await this.failed(tracked, attempt, cause)
        if (tracked.work === attempt) tracked.advance({ type: cause ? "failed" : "answered" })
        attempt.close()
        this.changed(tracked)
        return attempt.remedy
      },
    }
  }

  /** Decides what follows a failure, unless that is done, and has the guards do their part. A title is the host's. */
  async failed({ session }: Tracked, attempt: Attempt, { host, ...failed }: Failed): Promise<void> {
    const { request, tries } = attempt
    if (attempt.failure || attempt.remedy || request.kind === "title") return
    const failure = { ...failed, canRetry: host.triesLeft > 0 }
    attempt.failure = failure
    const known = await this.guards.ask(session, (guard) => guard.assess?.(request, failure))
    const means: Means = Object.assign({}, ...known)
    const standing = { ...host, tries, midTask: Boolean(findSession(session.root)?.midTask), now: Date.now() }
    const next = afterFailure(failure, standing, means)
    // Only the newest body is of use, and each can be large.
    attempt.tries = [...tries, { failure: { ...failure, body: undefined }, next, at: standing.now }]
    const [answer] = (await this.guards.ask(session, (guard) => guard.failed?.(request, failure, next))).slice(-1)
    if (next.action === "stop" && isDenial(answer)) attempt.remedy = answer
    if (next.action === "fail") attempt.remedy = lastWord(failure, standing, means)
    if (next.action === "smaller" || next.action === "wait") attempt.remedy = { ...answer, action: "again" }
  }

  /** The host has accounted for the session's newest step or summary. */
  reported(tracked: Tracked, usage: Usage): void {
    const { work, life } = tracked
    const empty = Object.values(usage).every((amount) => !amount)
    // An empty report of a request that is to be sent again is no step.
    if (!work || (empty && life.phase === "retrying")) return
    tracked.advance({ type: "reported" })
    tracked.midTask ||= !empty
    this.guards.tell(tracked.session, (guard) => guard.requestEnded?.(work.request, usage))
    this.changed(tracked)
  }
}

/** The host may yet recover from an overflow by a summary, so it gets such an error as the provider sent it. */
function lastWord(failure: Failure, standing: Standing, means: Means): Remedy {
  const { kind, status, text } = standing.tries[0]?.failure ?? failure
  const isOverflow = kind === "size" && failure.kind === "size" && !means.advice
  if (isOverflow && status && status < 500) return { action: "surface", status, text }
  return deny("provider-error", printable(failureText(failure, standing, means)))
}

// These are made once, as they run for every event of a stream.
const tellEvent = (watcher: Watcher): unknown => watcher.event?.()
const tellContent = (watcher: Watcher, content: Content): unknown => watcher.content?.(content)

/** A request's `size`, which is worked out only for a guard that asks. */
export const sizeOf =
  (tracked: Tracked, kind: RequestKind, outputTokens: number = 0): Request["size"] =>
  () => {
    const { shaped, titleTokens } = tracked
    return { inputTokens: kind === "title" ? titleTokens : shaped ? inputTokensOf(shaped.draft) : 0, outputTokens }
  }

function inputTokensOf({ entries, fixed }: Draft): number {
  const { texts, unseenChars } = fixed()
  const pieces = entries.flatMap((entry) => (entry.omitted ? [] : entry.pieces))
  const history = sum(pieces, (piece) => {
    const sent = piece.replacement ?? (piece.kind === "text" ? piece.text : piece)
    return typeof sent === "string" ? estimateTokens(sent) : ATTACHMENT_TOKENS
  })
  return Math.ceil(history + sum(texts, estimateTokens) + unseenChars / UNSEEN_CHARS_PER_TOKEN)
}
