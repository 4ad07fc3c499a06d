// Follows work while it runs: each answer for a stall, for repetition without end and for its cost, and each tree of
// sessions for its time.
import { remember } from "../base/records.ts"
import type { Deny, Flight, Host, Model, Retry, Session, Watcher } from "../core/contract.ts"
import { deny } from "../core/contract.ts"
import type { Account } from "../store/ledger.ts"
import type { Rules } from "./config.ts"
import { gaugeOf, msLeft, type Standing, type Stop, stopOf } from "./gate.ts"
import { endlessDetector, type Signature } from "./loops.ts"
import { type spending, wireReport } from "./spend.ts"

/** This much of an answer is kept, to estimate its tokens by. */
const SAMPLE_CHARS = 2000
const HANDOFF_CHARS = 8000
/** Silence is counted in ticks of a timer, not read from a clock, so that time asleep is no stall. */
const TICK_SECONDS = 1
const LONGEST_TIMER_MS = 2 ** 31 - 1

/** What is kept in memory of one session, until it is idle. */
export interface Activity {
  session: Session
  /** The signatures of the current step's calls. */
  calls: (Signature | undefined)[]
  /** The current step's answer holds nothing but reasoning and white space so far. */
  isEmpty?: boolean
  /** Its last answer was cut for repeating itself without end. */
  wasEndless?: boolean
  /** The model of the last request that was let through. Unset until the session has worked. */
  model?: Model
  /** The model of its newest request costs nothing. */
  isFree?: boolean
  /** A hard limit was already reached when that request left. */
  overBudget?: boolean
  /** The end of the text of its last step's answer, if that step was past a hard limit. */
  handoff?: string
  waitingForUser?: boolean
  /** The budget lines that it has sent, by the key of the text that each follows. */
  lines?: Map<string, string>
  /** The totals last written to the usage log. */
  logged?: string
}

/** The clock of one tree. The time before `since` is counted already. */
export type Clock = { since: number; timer?: Timer }

/** What the guard shares with its watchers. */
export interface Context {
  host: Host
  rules: Rules
  activities: Map<string, Activity>
  clocks: Map<string, Clock>
  spend: ReturnType<typeof spending>
  standing(session: Session): Standing
  change(session: Session, change: (account: Account) => void): void
  stop(session: Session, stop: Stop): { denial: Deny }
  log(session: Session): void
}

export function watchAnswer(context: Context, flight: Flight): Watcher {
  const { host, rules, activities, spend } = context
  const { request, format } = flight
  const { session, kind } = request
  const activity = kind === "title" ? undefined : activities.get(session.id)
  const isEndless = { text: endlessDetector(), reasoning: endlessDetector() }
  let sample = ""
  let contentChars = 0
  let silentSeconds = 0
  let foundEndless = false
  let timer: Timer | undefined
  if (activity && format) activity.isEmpty = true

  function askAgain(message: string): Retry {
    host.notify(`${message}, so its answer was ended, to be asked for again.`, session)
    return { action: "retry", message }
  }

  function tick(): void {
    // The host may have stopped reading until the user answers.
    silentSeconds = activity?.waitingForUser ? 0 : silentSeconds + TICK_SECONDS
    if (silentSeconds <= rules.stallSeconds) return
    clearInterval(timer)
    flight.end(askAgain(`The model sent nothing for ${rules.stallSeconds} s`))
  }

  function judgeEndless(): Deny | Retry | undefined {
    const { hard } = gaugeOf(context.standing(session), "repeats")
    if (!hard || !rules.enforces) return undefined
    if (!activity) return deny("hard-limit", "The answer repeats itself without end.")
    if (!activity.wasEndless) {
      activity.wasEndless = true
      return askAgain("The model repeated itself without end")
    }
    // The stop's report has to include what this answer cost.
    spend.charge(request, { wire: wireReport(request, { how: "cut", contentChars }, sample) })
    // An endless answer never ends its step, so it counts as all the repeats that are allowed.
    const recentSteps = { hashes: [], repeats: hard, what: "an answer that repeats itself without end" }
    context.change(session, ({ own }) => Object.assign(own, { recentSteps }))
    return context.stop(session, { code: "hard-limit", gauges: [gaugeOf(context.standing(session), "repeats")] }).denial
  }

  return {
    responded() {
      // The wire reports no events for a format that it cannot read, so silence there proves nothing.
      if (format && rules.stallSeconds) timer = setInterval(tick, TICK_SECONDS * 1000).unref()
    },
    event() {
      silentSeconds = 0
    },
    content({ kind, text }) {
      contentChars += text.length
      if (sample.length < SAMPLE_CHARS) sample += text.slice(0, SAMPLE_CHARS)
      if (activity?.isEmpty && kind !== "reasoning" && text.trim()) activity.isEmpty = false
      if (activity?.overBudget && kind === "text" && request.kind === "step")
        activity.handoff = ((activity.handoff ?? "") + text).slice(-HANDOFF_CHARS)
      if (foundEndless || kind === "call" || !isEndless[kind](text)) return
      foundEndless = true
      const reason = judgeEndless()
      if (reason) flight.end(reason)
    },
    ended(ending) {
      clearInterval(timer)
      if (activity && ending.how === "complete") activity.wasEndless = false
      // An outage is no empty reply.
      if (activity && (ending.how === "refused" || !ending.status)) activity.isEmpty = false
      // For a format that the wire cannot read, the host's count is better than a guess, but it gives none for a title.
      const wire = format || kind === "title" ? wireReport(request, ending, sample) : undefined
      if (!wire) return
      spend.charge(request, { wire })
      if (!activities.has(session.id)) context.log(session)
    },
  }
}

/**
 * Counts the time that a tree has worked since the last call, and sets the timer that interrupts it at the limit. Call
 * it when work or a wait for the user begins or ends, and before judging. Returns the milliseconds left.
 */
export function countTime(context: Context, { root: id }: Session): number {
  const { host, rules, activities, clocks } = context
  if (!rules.inUse.includes("minutes") && !clocks.has(id)) return Infinity
  const root = { id, root: id, ancestors: [] }
  const working = () => [...activities.values()].filter(({ session }) => session.root === id)
  const now = performance.now()
  const clock = remember(clocks, id, (): Clock => ({ since: now }))
  const minutes = (now - clock.since) / 60_000
  if (minutes) context.change(root, ({ own }) => Object.assign(own, { minutes: own.minutes + minutes }))
  clock.since = now

  // A session whose subagent waits for the user is waiting too.
  const waiting = working().flatMap(({ session, waitingForUser }) =>
    waitingForUser ? [session.id, ...session.ancestors] : [],
  )
  const isRunning = working().some(({ session }) => !waiting.includes(session.id))
  if (!isRunning) clocks.delete(id)
  const left = isRunning ? msLeft(context.standing(root)) : Infinity
  // A timer that is overdue stays, since it has yet to interrupt whatever hangs.
  if (left <= 0) return left
  clearTimeout(clock.timer)
  if (left < Infinity) clock.timer = setTimeout(interrupt, Math.min(left + 1, LONGEST_TIMER_MS)).unref()
  return left

  function interrupt(): void {
    // A grant may have moved the limit since the timer was set.
    const stop = countTime(context, root) <= 0 && stopOf(context.standing(root))
    if (!stop) return
    const { denial } = context.stop(root, stop)
    for (const { session } of working()) host.interrupt(session, denial)
  }
}
