// What to try after a refusal. A refusal only suggests a limit, so nothing here reaches another session.
import type { Refusal } from "../core/contract.ts"
import type { SessionFit, Trial } from "../store/fits.ts"
import { sizesOf } from "./fit/attachments.ts"
import { LIMIT_OF } from "./fit/item.ts"
import type { Fitted } from "./fitter.ts"
import { outputReserve } from "./limits/limits.ts"
import { countLimitOf, type LimitName, type Limits } from "./limits/names.ts"
import type { Complaint } from "./refusal.ts"

/** How long a proven limit is remembered. A guess far below the refused size is probably far below the limit too. */
const HOURS = { named: 7 * 24, perMinute: 24, closeGuess: 24, wideGuess: 1 }
const MAX_TRIES = 6
/** After a refusal of a request that seemed to meet the limit, the session aims this much lower. */
const MISCOUNT_SHARE = 0.8
/** How far towards a refused size to try next. Where each try costs the user a prompt, the first has to succeed. */
const TRIAL_SHARE = { inTurn: 1 / 2, nextPrompt: 1 / 8 }
/** Guesses stay this far above what cannot be cut for as long as they can. */
const FIXED_MARGIN = 1.5
/** A request with less than this to cut was not refused for its size. */
const LEAST_TO_CUT = { contextLimit: 500, maxBodyBytes: 2000 }
/** Every provider takes an image of this size. */
const USUAL_PIXELS = 1024
/** An error that cannot be read may be an overflow under these. */
const OVERFLOW_STATUSES = [400, 422, 500]
const STALE_THINKING = /signature.{0,20}thinking|bound to a different/i

export interface Refused {
  shaped: Fitted
  memory: SessionFit
  refusal: Refusal
  /** The largest size below `refused` that the model has accepted in any session. */
  largestPassed(name: LimitName, refused: number): number
}

export type NextTry =
  /** The error is not about size. `unexplained`: the request may have been too large all the same. */
  | { action: "ignore"; unexplained: boolean }
  /** Claude has refused thinking that a cut made stale without our knowing, as in a fork. */
  | { action: "without-thinking"; entries: string[] }
  /** The same request, as the error may pass. */
  | { action: "repeat" }
  | { action: "smaller"; name: LimitName; trial: Trial }
  /** The instructions and tools leave no room in a window that the provider has confirmed. */
  | { action: "unfit" }
  | { action: "give-up" }

export function nextTry(complaint: Complaint | undefined, refused: Refused): NextTry {
  if (!complaint) return otherError(refused)
  const { shaped, memory } = refused
  const { refusals = 0, passed, trials } = memory
  const sizes = sizesOf(shaped.items, shaped.after)
  const limit = limitMeant(complaint, sizes)
  const { name } = limit
  if (!sizes[name] || refusals >= MAX_TRIES) return { action: "give-up" }
  // A size that has just been accepted is refused for some other reason, unless the error names a limit.
  const passing = complaint.passing || (limit.value === undefined && sizes[name] <= (passed[name] ?? 0))
  if (passing && !refusals) return { action: "repeat" }
  if (shaped.over && name === LIMIT_OF[shaped.over] && (limit.value ?? Infinity) >= shaped.job.limits[name]) {
    return { action: limit.value === undefined && trials[name] ? "give-up" : "unfit" }
  }
  const trial = trialFor({ ...complaint, ...limit }, sizes[name], refused)
  return trial ? { action: "smaller", name, trial: { refused: sizes[name], ...trial } } : { action: "give-up" }
}

function otherError({ shaped, refusal: { status = 400, text } }: Refused): NextTry {
  const { draft, plan, waived } = shaped
  const isCut = plan.omitted.length || Object.keys(plan.amounts).length || plan.withoutThinking
  const entries = draft.entries.flatMap(({ id, signed }) => (signed ? id : []))
  const sentThinking = draft.entries.some(
    ({ signed, omitted, withoutThinking }) => signed && !omitted && !withoutThinking,
  )
  if (isCut && sentThinking && STALE_THINKING.test(text)) return { action: "without-thinking", entries }
  return { action: "ignore", unexplained: waived.length > 0 && OVERFLOW_STATUSES.includes(status) }
}

interface Limit {
  name: LimitName
  value?: number
  /** Another type of attachment may be the one that is refused. */
  suspect?: boolean
}

function limitMeant({ name, value, type }: Complaint, sizes: Limits): Limit {
  if (name === "attachmentType") {
    if (type) return { name: countLimitOf(type), value: 0 }
    const sent = (["maxRecordings", "maxDocuments", "maxImages"] as const).filter((count) => sizes[count])
    return { name: sent[0] ?? "maxImages", value: 0, suspect: sent.length > 1 }
  }
  // Some providers count each page of a PDF as an image.
  if (name === "maxImages" && sizes.maxPdfPages && sizes.maxImages <= (value ?? 0)) {
    return { name: "maxPdfPages", value: value && value - sizes.maxImages }
  }
  return { name, value }
}

function trialFor(complaint: Omit<Complaint, "name"> & Limit, size: number, refused: Refused): Trial | undefined {
  const { name, value, counted, perMinute, suspect } = complaint
  const { shaped, memory } = refused
  const { draft, job, waived, known } = shaped
  if (suspect) return { value: 0, cause: "suspect" }
  const inForce = job.limits[name]
  const isTokens = name === "contextLimit"
  // A lone number far below what has just been accepted is something else, such as an error's code.
  const named = isTokens && !counted && (value ?? 0) < (memory.passed[name] ?? 0) / 2 ? undefined : value
  const hours = perMinute ? HOURS.perMinute : HOURS.named
  // The input alone may be inside the named window, which it passed together with the output that was asked for.
  const output = isTokens ? 2 * outputReserve(inForce, draft.model, draft.kind) : 0
  if (named !== undefined && named < Math.min(inForce, size + output)) return { value: named, cause: "named", hours }

  // The request went out above a limit that is known, or with more tools than were counted. That limit will do.
  const foundTools = isTokens && (memory.fixedTokens ?? 0) > job.rooms.tokens.fixed
  if (waived.includes(name) || (isTokens && shaped.output.overbooked) || foundTools) {
    const above = known.learned.find((limit) => limit.name === name && limit.value === inForce)?.refused ?? 0
    return size < above
      ? { value: inForce, cause: "guess", hours: HOURS.closeGuess }
      : { value: inForce, cause: "estimate" }
  }
  if (named === undefined) return guess(name, size, complaint.passing, refused)
  const lowered = Math.floor(size * MISCOUNT_SHARE * (counted ? named / counted : MISCOUNT_SHARE))
  return { value: lowered, cause: "miscount", named, hours }
}

function guess(name: LimitName, size: number, passing: boolean, { shaped, refusal, largestPassed }: Refused) {
  const { tokens, bytes } = shaped.job.rooms
  const isTotal = name === "contextLimit" || name === "maxBodyBytes"
  const fixed = isTotal ? (name === "contextLimit" ? tokens : bytes).fixed : 0
  if (isTotal && size < fixed + LEAST_TO_CUT[name]) return undefined
  const floor = name === "maxImagePixels" ? USUAL_PIXELS : fixed * FIXED_MARGIN
  const good = Math.max(largestPassed(name, size), floor < size ? floor : fixed)
  const share = TRIAL_SHARE[refusal.remedies?.length ? "inTurn" : "nextPrompt"]
  const value = Math.max(Math.floor(good + (size - good) * share), size > 1 ? 1 : 0)
  if (passing) return { value, cause: "load" } as const
  return { value, cause: "guess", hours: value < size / 2.5 ? HOURS.wideGuess : HOURS.closeGuess } as const
}
