// Keeps what a provider's answers teach: limits from its refusals, and the estimate's error from its usage.

import { sum } from "../base/records.ts"
import type { Usage } from "../core/contract.ts"
import { largestPassed, learn, recall, store, unlearn } from "../store/fits.ts"
import type { State } from "../store/state.ts"
import { HOURS, type Lesson, lessonFrom, sizesOf, type Trial } from "./lessons.ts"
import { type LimitName, type Limits, outputReserve } from "./limits/limits.ts"
import { calibrate } from "./measure/calibration.ts"
import type { Complaint } from "./refusal.ts"
import type { Shaped } from "./shape.ts"

/** How far towards a refused size to try next. Where each try costs the user a prompt, the first has to succeed. */
const TRIAL_SHARE = { inTurn: 1 / 2, nextPrompt: 1 / 8 }
/** No trial goes below what cannot be cut, with this much to spare. */
const FIXED_MARGIN = 1.5
const USUAL_PIXELS = 1024

export function learnFromRefusal(
  state: State,
  shaped: Shaped,
  complaint: Complaint,
  inTurn: boolean,
): Lesson | undefined {
  const { draft, subject, job } = shaped
  const memory = recall(state, draft.session.id, subject.model)
  const sent = sizesOf(shaped)
  const window = job.limits.contextLimit
  // A window that is news may have been passed by the output that was asked for.
  if ((complaint.value ?? Infinity) < window) sent.contextLimit += 2 * outputReserve(window, draft.model, draft.kind)
  const least: Partial<Limits> = {
    contextLimit: job.rooms.tokens.fixed * FIXED_MARGIN,
    maxBodyBytes: job.rooms.bytes.fixed * FIXED_MARGIN,
    maxImagePixels: USUAL_PIXELS,
  }
  function passes(name: LimitName, refused: number): number {
    const floor = least[name] ?? 0
    return Math.max(largestPassed(state, subject.model, name, refused), floor < refused ? floor : 0)
  }
  const share = TRIAL_SHARE[inTurn ? "inTurn" : "nextPrompt"]
  const lesson = lessonFrom(complaint, { sent, accepted: memory.passed, passes, share })
  if (lesson?.named !== undefined) learn(state, subject, lesson.name, lesson.named, HOURS.named, false)
  if (lesson?.trial && !shaped.over) {
    memory.trials[lesson.name] = lesson.trial
    store(state, draft.session.id, subject.model, memory)
  }
  return lesson
}

export function learnFromStep(state: State, shaped: Shaped, usage: Usage): void {
  const { draft, subject, learned, items, fixed, job } = shaped
  const memory = recall(state, draft.session.id, subject.model)
  const reported = usage.input + usage.cacheRead + usage.cacheWrite
  const history = sum(items, (item) => item.size("tokens") / item.weight)
  const calibration = job.meter.settings.charsPerToken
    ? undefined
    : calibrate(memory.calibration, fixed, history, reported)
  if (reported > (learned.contextLimit ?? Infinity)) unlearn(state, subject.model, "contextLimit")

  for (const [name, size] of Object.entries(sizesOf(shaped)) as [LimitName, number][]) {
    memory.passed[name] = Math.max(memory.passed[name] ?? 0, size)
  }
  for (const [name, { value, cause, hours }] of Object.entries(memory.trials) as [LimitName, Trial][]) {
    if (hours) learn(state, subject, name, value, hours, true)
    if (cause !== "miscount" || (calibration && name === "contextLimit")) delete memory.trials[name]
  }
  memory.calibration = calibration ?? memory.calibration
  memory.through = draft.entries.at(-1)?.id
  store(state, draft.session.id, subject.model, memory)
}
