// What a session tries after a refusal for size, and what an answer then proves.
// A limit that the error names is stored for the model. Any other is a guess, which never leaves its session.
import type { Excess, Failure, Means } from "../core/contract.ts"
import type { LearnedLimit, SessionFit, Trial } from "../store/fits.ts"
import { fixedTokensIn } from "./body.ts"
import { sizesOf } from "./fit/attachments.ts"
import { LIMIT_OF } from "./fit/item.ts"
import type { Fitted } from "./fitter.ts"
import { outputReserve } from "./limits/limits.ts"
import { countLimitOf, type LimitName, type Limits } from "./limits/names.ts"
import { OVERCOUNT } from "./measure/meter.ts"
import { unfitText } from "./wording.ts"

/** How long a named limit is stored. */
const HOURS = { usual: 7 * 24, perMinute: 24 }
/** After a refusal of a request that seemed to meet the limit, the session aims this much lower. */
const MISCOUNT_SHARE = 0.8
/** How far towards a refused size to try next. Where each try costs the user a prompt, the first has to succeed. */
const GUESS_SHARE = { inTurn: 1 / 2, nextPrompt: 1 / 8 }
/** Guesses stay this far above what cannot be cut for as long as they can. */
const FIXED_MARGIN = 1.5
/** A request with less than this to cut was not refused for its size. */
const LEAST_TO_CUT = { contextLimit: 500, maxBodyBytes: 2000 }
/** Every provider takes an image of this size. */
const USUAL_PIXELS = 1024
const STALE_THINKING = /signature.{0,20}thinking|bound to a different/i

export interface Recovery extends Pick<Means, "smaller" | "advice"> {
  /** The session's memory under which the next request is smaller. */
  memory?: SessionFit
  /** The limit that is tried. */
  name?: LimitName
}

/** `refused` is the request that failed, as it was fitted. */
export function recover(refused: Fitted, earlier: SessionFit, failure: Failure): Recovery {
  if (!failure.size) return withoutThinking(refused, earlier, failure)
  const { draft, job, over, waived, output } = refused
  const memory = failure.body && draft.extendsLast ? withToolsOf(failure.body, refused, earlier) : earlier
  const unseenTools = Math.max(0, (memory.fixedTokens ?? 0) - job.rooms.tokens.fixed)
  const sizes = sizesOf(refused.items, refused.after)
  const { name, named } = limitMeant(failure.size, sizes, memory)
  const [size, inForce, isTokens] = [sizes[name], job.limits[name], name === "contextLimit"]
  if (!size) return {}
  if (over && name === LIMIT_OF[over] && (named ?? Infinity) >= inForce) {
    // A guess that leaves no room says nothing about the model.
    return named === undefined && memory.trials[name] ? {} : { advice: unfitText(refused, memory.fixedTokens) }
  }

  const { counted, perMinute } = failure.size
  // The input alone may be inside the named window, and exceed it together with the output that was asked for.
  const asked = isTokens ? size + unseenTools + 2 * outputReserve(inForce, draft.model, draft.kind) : size
  const smaller = named !== undefined && (counted ?? asked) > named ? "named" : "guess"
  const hours = perMinute ? HOURS.perMinute : HOURS.usual
  const trying = (trial: Trial): Recovery => ({
    smaller,
    name,
    memory: { ...memory, trials: { ...memory.trials, [name]: trial } },
  })

  if (named !== undefined && named < Math.min(inForce, asked)) return trying({ value: named, named, hours })
  // The request was let past the known window, or had more tools than were counted. That window will do.
  if (isTokens && (waived || output.overbooked || unseenTools)) return trying({})
  if (named !== undefined) {
    const value = Math.floor(size * MISCOUNT_SHARE * (counted ? named / counted : MISCOUNT_SHARE))
    return trying({ value, named, hours })
  }
  const value = failure.size.name === "attachmentType" ? 0 : guess(name, size, refused, failure.canRetry)
  return value === undefined ? {} : trying({ value })
}

/** Claude refuses thinking that a cut has made stale without our knowing, as in a fork. */
function withoutThinking({ draft, plan }: Fitted, memory: SessionFit, { text }: Failure): Recovery {
  const isCut = plan.omitted.length || Object.keys(plan.amounts).length || plan.withoutThinking
  const signed = draft.entries.filter((entry) => entry.signed)
  const sentThinking = signed.some((entry) => !entry.omitted && !entry.withoutThinking)
  if (!isCut || !sentThinking || !STALE_THINKING.test(text)) return {}
  const withoutThinking = signed.map(({ id }) => id)
  return { smaller: "guess", memory: { ...memory, plan: { ...memory.plan, withoutThinking } } }
}

/** 1.x shows no MCP tools to a plugin, so only a request's body tells their size. */
export function withToolsOf(body: string, { job }: Fitted, memory: SessionFit): SessionFit {
  const fixedTokens = fixedTokensIn(body)
  return fixedTokens > job.rooms.tokens.fixed * OVERCOUNT.ascii ? { ...memory, fixedTokens } : memory
}

function limitMeant(excess: Excess, sizes: Limits, { passed }: SessionFit): { name: LimitName; named?: number } {
  const { name, value, counted, type } = excess
  if (name === "attachmentType") {
    if (type) return { name: countLimitOf(type), named: 0 }
    const sent = (["maxRecordings", "maxDocuments", "maxImages"] as const).filter((count) => sizes[count])
    // Among several types of attachment, the one that is refused can only be guessed.
    return { name: sent[0] ?? "maxImages", named: sent.length === 1 ? 0 : undefined }
  }
  // Some providers count each page of a PDF as an image.
  if (name === "maxImages" && sizes.maxPdfPages && sizes.maxImages <= (value ?? 0)) {
    return { name: "maxPdfPages", named: value && value - sizes.maxImages }
  }
  // A lone number far below what the session has had accepted is something else, such as an error's code.
  const isStray = name === "contextLimit" && !counted && (value ?? 0) < (passed[name] ?? 0) / 2
  return { name, named: isStray ? undefined : value }
}

/** A size between the refused one and the largest that is known to pass, unless nothing is left to cut. */
function guess(name: LimitName, size: number, { job, known }: Fitted, canRetry: boolean): number | undefined {
  const isTotal = name === "contextLimit" || name === "maxBodyBytes"
  const fixed = isTotal ? job.rooms[name === "contextLimit" ? "tokens" : "bytes"].fixed : 0
  if (isTotal && size < fixed + LEAST_TO_CUT[name]) return undefined
  const floor = name === "maxImagePixels" ? USUAL_PIXELS : fixed * FIXED_MARGIN
  const good = Math.max(fixed, ...[floor, known.memory.passed[name] ?? 0].filter((smaller) => smaller < size))
  const share = canRetry ? GUESS_SHARE.inTurn : GUESS_SHARE.nextPrompt
  return Math.max(Math.floor(good + (size - good) * share), size > 1 ? 1 : 0)
}

/** After an answer that `reported` these input tokens: the named limits to store, and the session's own. */
export function settleTrials({ draft, job, over }: Fitted, memory: SessionFit, reported: number) {
  const proven: (LearnedLimit & { hours: number })[] = []
  const trials: SessionFit["trials"] = {}
  for (const [name, { value, named, hours }] of Object.entries(memory.trials)) {
    // A host's own retry is sent as it was, and a request that no cut made fit may still be above the limit.
    if (value !== undefined && (job.limits[name as LimitName] > value || (over && reported > value))) continue
    if (named !== undefined && hours) proven.push({ name, value: named, hours })
    // The stored limit takes over, unless our count of it is known to be too low and usage has not corrected that.
    const isStored = named !== undefined && (value === named || (name === "contextLimit" && memory.calibration))
    // A compaction ends every guess, so that a wrong one does not narrow the session for good.
    if (!isStored && draft.kind === "step") trials[name] = { value }
  }
  return { proven, trials }
}
