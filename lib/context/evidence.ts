// What an answer proves: the limits that were on trial, the estimate's error, and whether the server kept it all.
import { isLocal } from "../base/local.ts"
import { sum } from "../base/records.ts"
import type { Usage } from "../core/contract.ts"
import type { LearnedLimit, SessionFit } from "../store/fits.ts"
import { sizesOf } from "./fit/attachments.ts"
import type { Item } from "./fit/item.ts"
import type { LimitName } from "./limits/names.ts"
import { calibrate } from "./measure/calibration.ts"
import { OVERCOUNT } from "./measure/meter.ts"
import type { Shaped } from "./shape.ts"

/** Usage below this share of the fewest tokens that were sent shows that some were dropped. */
const KEPT_SHARE = 0.75
/** No server's window is smaller, so less is a placeholder. */
const LEAST_WINDOW = 2000
/** After Ollama has dropped part of a request that seemed to fit, the session aims this much lower. */
const MISCOUNT_SHARE = 0.8

export interface Answer {
  shaped: Shaped
  usage: Usage
  /** The length of the body that left, if the wire saw it. A later plugin may have pruned it. */
  bodyChars?: number
  thinkingBudget?: number
  outputRoom?: number
}

export interface Evidence {
  memory: SessionFit
  proven: { limit: LearnedLimit; hours: number }[]
  /** The provider has taken more tokens than the window that was learned. */
  windowDisproved: boolean
  /** The server reported far fewer tokens than were sent. */
  truncated: boolean
}

export function afterAnswer(answer: Answer, earlier: SessionFit): Evidence {
  const { shaped, usage, thinkingBudget, outputRoom = Infinity } = answer
  const { draft, known, job, items, fixed, over } = shaped
  const reported = usage.input + usage.cacheRead + usage.cacheWrite
  const isStep = draft.kind === "step"
  const truncated = isStep && wasTruncated(answer, reported)
  const history = sum(items, (item) => item.size("tokens") / item.weight)
  const mayCalibrate = isStep && !truncated && !known.config.charsPerToken
  const calibration = mayCalibrate ? calibrate(earlier.calibration, fixed, history, reported) : undefined
  const memory: SessionFit = { ...earlier, trials: {}, refusals: undefined, unexplainedRefusals: undefined }

  const proven: Evidence["proven"] = []
  for (const [name, { hours, ...trial }] of Object.entries(earlier.trials)) {
    const { value, named, cause, refused } = trial
    // A host's own retry is sent as it was, and a request that no cut made fit may still be above the limit.
    const inside = job.limits[name as LimitName] <= value && (!over || reported <= value)
    const guessed = cause === "guess"
    if (inside && hours) proven.push({ limit: { name, value: named ?? value, guessed, refused }, hours })
    const lasts = cause === "miscount" ? !(calibration && name === "contextLimit") : !hours
    if (inside && lasts) memory.trials[name] = trial
  }

  if (isStep) Object.assign(memory, { lastAcceptedId: draft.entries.at(-1)?.id, thinkingBudget })
  // A budget that the room has lowered already would change again with the room.
  if (isStep && thinkingBudget === Math.floor(outputRoom / 2)) memory.outputHeldFor = shaped.planKey
  if (calibration) Object.assign(memory, { calibration, fixedTokens: undefined })
  if (truncated) Object.assign(memory, afterTruncation(shaped, memory, reported))
  else if (isStep) memory.passed = largest(memory.passed, sizesOf(items, shaped.after))
  memory.mostReported = Math.max(memory.mostReported ?? 0, reported)
  const window = known.learned.find(({ name, guessed }) => name === "contextLimit" && !guessed)
  return { memory, proven, truncated, windowDisproved: reported > (window?.value ?? Infinity) }
}

/** `unproven`: a smaller request was tried in this turn, and got no answer. */
export function afterTurn(memory: SessionFit, unproven: boolean): SessionFit {
  if (unproven) return { ...memory, trials: {}, refusals: undefined }
  // Where a host cannot try again in the same turn, the trials wait for the next prompt.
  if (memory.refusals) return memory
  const lasting = Object.entries(memory.trials).filter(([, { cause }]) => cause === "miscount" || cause === "suspect")
  return { ...memory, trials: Object.fromEntries(lasting) }
}

/** `tokens` is the size of the instructions and tools in a request's body. 1.x shows no MCP tools before that. */
export const withBodyFixed = (memory: SessionFit, { job }: Shaped, tokens: number): SessionFit =>
  tokens > job.rooms.tokens.fixed * OVERCOUNT.ascii ? { ...memory, fixedTokens: tokens } : memory

const largest = (earlier: Record<string, number>, sizes: Record<string, number>): Record<string, number> =>
  Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, Math.max(earlier[name] ?? 0, size)]))

function wasTruncated({ shaped, bodyChars }: Answer, reported: number): boolean {
  const { draft, known, items, fixed, after } = shaped
  const refusesInstead = known.served && !/Ollama|LM Studio/.test(known.served.server)
  if (!bodyChars || reported < LEAST_WINDOW || refusesInstead || !isLocal(draft.model.baseURL)) return false
  // Many chat templates leave out earlier reasoning, and servers price attachments in their own ways.
  const leastOf = ({ piece, form }: Item): number => (piece.kind === "text" && !piece.reasoning ? form.leastTokens : 0)
  const fresh = items.filter((item) => item.fresh)
  // Some servers count only what they had not cached.
  const onlyFresh =
    reported >= sum(fresh, leastOf) * KEPT_SHARE &&
    reported <= sum(fresh, (item) => item.size("tokens")) + LEAST_WINDOW / 4
  const sent = (fixed / OVERCOUNT.ascii + sum(items, leastOf)) * Math.min(1, bodyChars / after.bytes)
  return !onlyFresh && reported < sent * KEPT_SHARE
}

function afterTruncation({ known, job, after, waived, over }: Shaped, memory: SessionFit, reported: number) {
  const { keptTokens, mostReported = 0, trials } = memory
  const wasFitted = !over && !waived.includes("contextLimit")
  if (known.served) {
    // The window is known, so the estimate was too low. Below half of it, the usage must mean something else.
    const value = Math.floor(Math.min(after.tokens, job.limits.contextLimit) * MISCOUNT_SHARE)
    const miscounted = wasFitted && value > known.served.window / 2
    return miscounted ? { trials: { ...trials, contextLimit: { value, cause: "miscount" } } } : {}
  }
  // Usage that is short even for a request inside the kept size is no sign of a window.
  if (keptTokens === 0 || (keptTokens && wasFitted)) return { keptTokens: 0 }
  // The steps before may have been truncated a little, and their usage has skewed the calibration.
  return { keptTokens: Math.max(reported, mostReported), calibration: undefined }
}
