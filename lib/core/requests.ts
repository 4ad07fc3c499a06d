// Takes a request past the guards: its content, its admission, its flight, and the host's account of it.
import { estimateTokens } from "../base/estimate.ts"
import { sum } from "../base/records.ts"
import { type Asked, Attempt } from "./attempt.ts"
import type { Deny, Remedy, Retry } from "./decision.ts"
import type { Draft, Shaping } from "./draft.ts"
import type { Content, Ending, Flight, Refusal, Watcher } from "./flight.ts"
import { type Guards, isDenial, signed } from "./guards.ts"
import type { Request, RequestKind, Usage } from "./request.ts"
import type { Tracked } from "./sessions.ts"

/** The hosts never say that a title has ended. One that the wire has not seen by now is taken to be over. */
const UNSEEN_TITLE_MS = 10_000
const UNSEEN_CHARS_PER_TOKEN = 4
const ATTACHMENT_TOKENS = 1500
/** When guards differ, the first of these wins. */
const REMEDIES: Remedy["action"][] = ["deny", "surface", "reshape", "resend"]

/** All the guards' watchers of one flight, as one. */
export interface Observer extends Required<Omit<Watcher, "ended">> {
  /** `cause` is the provider's error, or why a guard ended the flight. Returns what is to be done about it. */
  ended(ending: Ending, cause?: Refusal | Deny | Retry): Promise<Remedy | Retry | undefined>
}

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
    const attempt = new Attempt({ ...asked, session, retry })
    const remedy = before?.verdict?.remedy
    const edited = remedy?.action === "resend" ? remedy.body : undefined
    if (retry && remedy?.action !== "reshape") attempt.body = edited ?? before?.body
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
      content: (content) => tell(tellContent, content),
      ended: async (ending, cause) => {
        Object.assign(attempt, { stage: ending.how === "complete" ? "answered" : "failed", flight: undefined })
        tell((watcher) => watcher.ended?.(ending), ending)
        if (cause && "action" in cause) attempt.verdict = { remedy: cause }
        else if (cause) await this.refused(tracked, attempt, cause)
        if (tracked.work === attempt) tracked.advance({ type: cause ? "failed" : "answered" })
        attempt.close()
        this.changed(tracked)
        return attempt.verdict?.remedy
      },
    }
  }

  /** Tells the guards of a provider's error, unless they have heard of it, and returns what they want done. */
  async refused({ session }: Tracked, attempt: Attempt, refusal: Refusal): Promise<Remedy | Retry | undefined> {
    if (attempt.verdict) return attempt.verdict.remedy
    attempt.verdict = {}
    const answers = this.guards.roster.serving.map((loaded) =>
      this.guards.ask(session, (guard) => guard.refused?.(attempt.request, refusal), [loaded]),
    )
    const wanted = (await Promise.all(answers)).flat().filter(({ action }) => refusal.remedies?.includes(action))
    attempt.verdict.remedy = REMEDIES.flatMap((action) => wanted.filter((one) => one.action === action))[0]
    return attempt.verdict.remedy
  }

  /** The host has accounted for the session's newest step or summary. */
  reported(tracked: Tracked, usage: Usage): void {
    const { work, life } = tracked
    const empty = Object.values(usage).every((amount) => !amount)
    // An empty report of a request that is to be sent again is no step.
    if (!work || (empty && life.phase === "retrying")) return
    tracked.advance({ type: "reported" })
    this.guards.tell(tracked.session, (guard) => guard.requestEnded?.(work.request, usage))
    this.changed(tracked)
  }
}

/** Made once, as it runs for every event of a stream. */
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
