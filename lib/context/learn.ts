// What a refusal, or an answer, teaches about a session and its model.
// A limit that the error names is stored for the model. Any other is a guess, which never leaves its session.
import type { Excess, Failure, Format, Means } from "../core/contract.ts"
import type { LearnedLimit, SessionFit, Trial } from "../store/fits.ts"
import { fixedTokensIn } from "./body.ts"
import { sizesOf } from "./fit.ts"
import { LIMIT_OF } from "./item.ts"
import { countLimitOf, type LimitName, type Limits, outputReserve } from "./limits.ts"
import { calibrate, OVERCOUNT } from "./measure/meter.ts"
import { repair } from "./repair.ts"
import type { Fitted } from "./shape.ts"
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
/** No tokenizer counts less than this share of the fewest tokens that were sent. */
const LOW_SHARE = 0.75
/** No server's window is smaller, so less is a placeholder. */
const LEAST_WINDOW = 2000

export interface Recovery extends Pick<Means, "smaller" | "repairable" | "advice"> {
  /** The session's memory under which the next request is smaller, or mended. */
  memory?: SessionFit
  /** The limit that is tried. */
  name?: LimitName
}

/** `refused` is the request that failed, as it was fitted. */
export function recover(refused: Fitted, earlier: SessionFit, failure: Failure): Recovery {
  if (!failure.size) return repaired(earlier, failure)
  const { draft, limits, rooms, over, sentOver, output } = refused
  const { body, format } = failure
  const memory = body && format && draft.extendsLast ? withToolsOf(body, format, refused, earlier) : earlier
  const unseenTools = Math.max(0, (memory.fixedTokens ?? 0) - rooms.tokens.fixed)
  const sizes = sizesOf(refused)
  const { name, named } = limitMeant(failure.size, sizes, memory)
  const [size, inForce, isTokens] = [sizes[name], limits[name], name === "contextLimit"]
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
  // The request was sent over the known window, or had more tools than were counted. That window will do.
  if (isTokens && (sentOver || output.overbooked || unseenTools)) return trying({})
  if (named !== undefined) {
    const value = Math.floor(size * MISCOUNT_SHARE * (counted ? named / counted : MISCOUNT_SHARE))
    return trying({ value, named, hours })
  }
  const value = failure.size.name === "attachmentType" ? 0 : guess(name, size, refused, failure.canRetry)
  return value === undefined ? {} : trying({ value })
}

/** The error's words are not read, so that a refusal in any wording is recovered from. */
function repaired(memory: SessionFit, { kind, status, body, format, canRetry }: Failure): Recovery {
  if (kind !== "other" || (status !== 400 && status !== 422) || !body || !format || !canRetry) return {}
  const { repairs } = repair(body, format)
  if (!repairs.length) return {}
  return { repairable: true, memory: { ...memory, repairs: [...(memory.repairs ?? []), ...repairs] } }
}

/** 1.x shows no MCP tools to a plugin, so only a request's body tells their size. */
export function withToolsOf(body: string, format: Format, { rooms }: Fitted, memory: SessionFit): SessionFit {
  const fixedTokens = fixedTokensIn(body, format)
  return fixedTokens > rooms.tokens.fixed * OVERCOUNT.ascii ? { ...memory, fixedTokens } : memory
}

function limitMeant(
  excess: Excess,
  sizes: Limits,
  { largestAccepted }: SessionFit,
): { name: LimitName; named?: number } {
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
  const isStray = name === "contextLimit" && !counted && (value ?? 0) < (largestAccepted[name] ?? 0) / 2
  return { name, named: isStray ? undefined : value }
}

/** A size between the refused one and the largest that is known to be accepted, unless nothing is left to cut. */
function guess(name: LimitName, size: number, { rooms, memory }: Fitted, canRetry: boolean): number | undefined {
  const isTotal = name === "contextLimit" || name === "maxBodyBytes"
  const fixed = isTotal ? rooms[name === "contextLimit" ? "tokens" : "bytes"].fixed : 0
  if (isTotal && size < fixed + LEAST_TO_CUT[name]) return undefined
  const floor = name === "maxImagePixels" ? USUAL_PIXELS : fixed * FIXED_MARGIN
  const good = Math.max(fixed, ...[floor, memory.largestAccepted[name] ?? 0].filter((smaller) => smaller < size))
  const share = canRetry ? GUESS_SHARE.inTurn : GUESS_SHARE.nextPrompt
  return Math.max(Math.floor(good + (size - good) * share), size > 1 ? 1 : 0)
}

/** What the wire showed of a step. */
export interface OnWire {
  /** A later plugin may have pruned the request. */
  bodyChars?: number
  thinkingBudget?: number
}

/** The session's memory after an answer, for which the provider `reported` this many input tokens. */
export function afterAnswer(step: Fitted, earlier: SessionFit, reported: number, onWire: OnWire = {}): SessionFit {
  const { draft, config, fixed, after, output } = step
  if (draft.kind !== "step") return earlier
  const { bodyChars = 0, thinkingBudget } = onWire
  const leastSent = (fixed / OVERCOUNT.ascii + after.leastText) * Math.min(1, bodyChars / after.bytes)
  const isLow = reported < leastSent * LOW_SHARE
  // Low usage counts something other than what was sent, so it must not correct the estimate of that.
  const calibration = !isLow && !config.charsPerToken && calibrate(earlier.calibration, fixed, after.history, reported)
  const largestAccepted: SessionFit["largestAccepted"] = sizesOf(step)
  for (const [name, size] of Object.entries(earlier.largestAccepted)) {
    largestAccepted[name] = Math.max(largestAccepted[name] ?? 0, size)
  }
  return {
    ...earlier,
    ...(calibration && { calibration, fixedTokens: undefined }),
    // A thinking budget that the room has lowered already would change again with the room.
    ...(thinkingBudget === Math.floor((output.outputRoom ?? Infinity) / 2) && { outputHeld: true }),
    thinkingBudget,
    lastAcceptedId: draft.entries.at(-1)?.id,
    largestAccepted,
    lowUsage: isLow && reported >= LEAST_WINDOW,
  }
}

/** Sorts the trials that an answer has proved into limits to store for the model, and those that stay in the session. */
export function settleTrials({ draft, limits, over }: Fitted, memory: SessionFit, reported: number) {
  const proven: (LearnedLimit & { hours: number })[] = []
  const trials: SessionFit["trials"] = {}
  for (const [name, { value, named, hours }] of Object.entries(memory.trials)) {
    // A host's own retry is sent as it was, and a request that no cut made fit may still be above the limit.
    if (value !== undefined && (limits[name as LimitName] > value || (over && reported > value))) continue
    if (named !== undefined && hours) proven.push({ name, value: named, hours })
    // The stored limit takes over, unless our count of it is known to be too low and usage has not corrected that.
    const isStored = named !== undefined && (value === named || (name === "contextLimit" && memory.calibration))
    // A compaction ends every guess, so that a wrong one does not narrow the session for good.
    if (!isStored && draft.kind === "step") trials[name] = { value }
  }
  return { proven, trials }
}
