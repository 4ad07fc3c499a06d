// Follows one answer as it comes: for a stall, for repetition without end, and for what it costs.
import type { Deny, Flight, Host, Retry, Watcher } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import type { Rules } from "./config.ts"
import { enforces } from "./gate.ts"
import { gaugeOf } from "./gauges.ts"
import { endlessAnswer, endlessDetector } from "./loops.ts"
import { memoryOf } from "./memory.ts"
import type { Recorder } from "./recorder.ts"
import { wireReport } from "./spend.ts"

/** This much of an answer is kept, to estimate its tokens by. */
const SAMPLE_CHARS = 2000
/** Silence is counted in ticks of a timer, not read from a clock, so that time asleep is no stall. */
const TICK_SECONDS = 1

export function watchAnswer(host: Host, rules: Rules, record: Recorder, flight: Flight): Watcher {
  const { ledger, activities } = memoryOf(host)
  const { request, format } = flight
  const { session, kind } = request
  const activity = kind === "title" ? undefined : activities.get(session.id)
  const isEndless = { text: endlessDetector(), reasoning: endlessDetector() }
  let sample = ""
  let contentChars = 0
  let silentSeconds = 0
  let foundEndless = false
  let timer: Timer | undefined
  if (activity && format) activity.silent = true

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
    const { hard } = gaugeOf(record.accountOf(session), rules, "repeats")
    if (!hard || !enforces(rules)) return undefined
    if (!activity) return deny("hard-limit", "The answer repeats itself without end.")
    if (!activity.endless) {
      activity.endless = true
      return askAgain("The model repeated itself without end")
    }
    // The stop's report has to include what this answer cost.
    record.charge(request, { early: wireReport(request, { how: "cut", contentChars }, sample) })
    ledger.add(session, ({ own }) => Object.assign(own, { recentSteps: endlessAnswer(hard) }))
    const account = record.accountOf(session)
    const gauges = [gaugeOf(account, rules, "repeats")]
    return record.stop(session, { code: "hard-limit", gauges, alone: account.own !== account.root }).denial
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
      if (activity?.silent && kind !== "reasoning" && text.trim()) activity.silent = false
      if (foundEndless || kind === "call" || !isEndless[kind](text)) return
      foundEndless = true
      const reason = judgeEndless()
      if (reason) flight.end(reason)
    },
    ended(ending) {
      clearInterval(timer)
      if (activity && ending.how === "complete") activity.endless = false
      // An outage is no empty reply.
      if (activity && (ending.how === "refused" || !ending.status)) activity.silent = false
      // For a format that the wire cannot read, the host's count is better than a guess, but it gives none for a title.
      const wire = format || kind === "title" ? wireReport(request, ending, sample) : undefined
      if (!wire) return
      record.charge(request, { wire })
      if (!activities.has(session.id)) record.log(session)
    },
  }
}
