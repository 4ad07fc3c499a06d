// Follows one answer as it comes: for a stall, for a sentence without end, and for what it costs.
import type { Deny, Flight, Host, Watcher } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import type { Rules } from "./config.ts"
import { enforces } from "./gate.ts"
import { gaugeOf } from "./gauges.ts"
import { repeatedSentence } from "./loops.ts"
import { memoryOf } from "./memory.ts"
import type { Recorder } from "./recorder.ts"
import { repetitionDetector } from "./repetition.ts"
import { wireReport } from "./spend.ts"

/** This much of an answer is kept, to estimate its tokens by. */
const SAMPLE_CHARS = 2000

export function watchAnswer(host: Host, rules: Rules, record: Recorder, flight: Flight): Watcher {
  const { ledger, activities } = memoryOf(host)
  const { request, format } = flight
  const { session, kind } = request
  const activity = kind === "title" ? undefined : activities.get(session.id)
  const stallMs = rules.stallSeconds * 1000
  const repeats = { text: repetitionDetector(), reasoning: repetitionDetector() }
  let sample = ""
  let contentChars = 0
  let heardAt = 0
  let timer: Timer | undefined
  if (activity && format) activity.silent = true

  function awaitContent(): void {
    // The host may have stopped reading until the user answers.
    if (activity?.waitingForUser) heardAt = performance.now()
    const left = heardAt + stallMs - performance.now()
    timer = left > 0 ? setTimeout(awaitContent, left).unref() : undefined
    if (timer) return
    const message = `The model sent no content for ${rules.stallSeconds} s`
    host.notify(`${message}, so its answer was ended, to be asked for again.`, session)
    flight.end({ action: "retry", message })
  }

  function denyLoop(): Deny | undefined {
    const { hard } = gaugeOf(record.accountOf(session), rules, "repeats")
    if (!hard || !enforces(rules)) return undefined
    if (kind === "title") return deny("hard-limit", "The title repeats one sentence without end.")
    // The stop's report has to include what this answer cost.
    record.charge(request, { early: wireReport(request, { how: "cut", contentChars }, sample) })
    ledger.add(session, ({ own }) => Object.assign(own, { recentSteps: repeatedSentence(hard) }))
    const account = record.accountOf(session)
    const gauges = [gaugeOf(account, rules, "repeats")]
    return record.stop(session, { code: "hard-limit", gauges, alone: account.own !== account.root }).denial
  }

  return {
    responded() {
      heardAt = performance.now()
      // The wire reports no content for a format that it cannot read, so silence there proves nothing.
      if (format && stallMs) awaitContent()
    },
    content({ kind, text }) {
      if (!text) return
      heardAt = performance.now()
      contentChars += text.length
      if (sample.length < SAMPLE_CHARS) sample += text.slice(0, SAMPLE_CHARS)
      if (activity?.silent && kind !== "reasoning" && text.trim()) activity.silent = false
      const denial = kind !== "call" && repeats[kind](text) && denyLoop()
      if (denial) flight.end(denial)
    },
    ended(ending) {
      clearTimeout(timer)
      // For a format that the wire cannot read, the host's count is better than a guess, but it gives none for a title.
      const wire = format || kind === "title" ? wireReport(request, ending, sample) : undefined
      if (!wire) return
      record.charge(request, { wire })
      if (!activities.has(session.id)) record.log(session)
    },
  }
}
