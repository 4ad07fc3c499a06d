// Fits one request: works out its limits, has fit/ find the cuts, and decides how much output it may ask for.
import { sum } from "../base/records.ts"
import type { Draft, Shaping } from "../core/contract.ts"
import { ANY_CONFIG, type LearnedLimit, type SessionFit } from "../store/fits.ts"
import { type Config, UNSET } from "./config.ts"
import { fileFor } from "./copies.ts"
import { type Fit, fit, type Job, type Size } from "./fit.ts"
import { byteRoom, configuredLimits, limitsFor, outputReserve, tokenRoom, usualOutput } from "./limits.ts"
import { calibrate, Meter, weigh } from "./measure/meter.ts"
import { keptForHead, omissionNote } from "./measure/placeholders.ts"
import type { Served } from "./server.ts"

const LAST_RESORT = { minString: 600, keepString: 200 }
const UNSEEN_CHARS_PER_TOKEN = 4
/** The most bytes that one character can take in JSON inside JSON. */
const WORST_BYTES_PER_CHAR = 7
/** Usage that another session recorded may be of a request that was cut. This much of the estimate shows it was not. */
const LEAST_INHERITED = 0.7
const LEAST_OUTPUT_TOKENS = 256
/** These makers sign thinking in Claude's format too, but take it after a change, and some refuse a call without it. */
const OTHER_MAKERS = /kimi|moonshot|deepseek|minimax|glm|qwen|mimo|gemini|gpt/i

/** A request, and all that is known before it is fitted. */
export interface Unfitted {
  draft: Draft
  config: Config
  memory: SessionFit
  learned: LearnedLimit[]
  served?: Served
  /** Notes name a copy of what they replace. */
  withCopies: boolean
}

export interface Fitted extends Unfitted, Job, Fit {
  planKey: string
  /** The uncorrected estimate of the instructions and tools. */
  fixed: number
  output: Pick<Shaping, "outputRoom" | "leastOutput"> & {
    /** The usual output is asked for, though the estimate leaves no room for it, as the estimate may be too high. */
    overbooked?: boolean
    /** The limit stays the same for as long as the plan key does. */
    held?: boolean
  }
}

/** `lastMeter` has measured the turn's earlier requests under this config. */
export async function fitRequest(request: Unfitted, lastMeter?: Meter): Promise<Fitted> {
  const { draft, config, memory, learned, served, withCopies } = request
  const { session, entries, model, kind, extendsLast } = draft
  const { targetRatio, minString, keepString, charsPerToken, saveCuts } = config
  const { images, worstBytes } = survey(draft)
  const limits = limitsFor(config, model, images, [
    { contextLimit: served?.window },
    ...learned.map(({ name, value }) => ({ [name]: value })),
    ...Object.entries(memory.trials).map(([name, { value }]) => ({ [name]: value })),
  ])
  const exactBytes = worstBytes > limits.maxBodyBytes / 2
  // A closure here would keep this request's history alive for as long as the meter.
  const copies = withCopies ? fileFor.bind(undefined, session.id) : undefined
  const settings = { model: model.name, charsPerToken, exactBytes, fileFor: copies, shortNotes: memory.shortNotes }
  const meter = lastMeter?.settings.exactBytes === exactBytes ? lastMeter : new Meter(settings)
  const { texts, unseenChars } = draft.fixed()
  const forms = texts.map((text, index) => meter.text({ kind: "text", key: `fixed ${index}`, text, sealed: true }))
  const fixed = sum(forms, (form) => form.tokens) + unseenChars / (charsPerToken ?? UNSEEN_CHARS_PER_TOKEN)
  const bytes = byteRoom(limits.maxBodyBytes, sum(forms, (form) => form.bytes) + unseenChars)
  // After a compaction, or a change of the limits or of an option that shapes cuts, the old cuts may not be needed.
  const options = [targetRatio, minString, keepString, charsPerToken, saveCuts]
  const planKey = [entries[0]?.id, ...Object.values(limits), ...options].join()
  const sameKey = memory.planKey === planKey || memory.planKey === ANY_CONFIG
  const floorAt = (defaults: typeof LAST_RESORT) => ({
    minString: minString ?? defaults.minString,
    keep: keptForHead(keepString ?? defaults.keepString),
  })
  const names = `${model.name} ${model.id}`

  async function fitBy({ calibration, lastAcceptedId, plan, fixedTokens = 0 }: SessionFit): Promise<Fitted> {
    const weights = charsPerToken ? { fixed, accepted: 1, fresh: 1 } : weigh(calibration, fixed, extendsLast)
    const accepted = entries.findLastIndex((entry) => entry.id === lastAcceptedId) + 1
    // A summary is the last chance for turns that were left out, which is worth more than the provider's cache.
    const reusable = kind === "step" || (extendsLast && (kind === "title" || !plan.omitted.length))
    const keepsCuts = reusable && sameKey && (accepted > 0 || !lastAcceptedId)
    const uncuttable = Math.max(weights.fixed, extendsLast ? fixedTokens : 0)
    const tokens = tokenRoom(config, limits.contextLimit, model, kind, uncuttable)
    const job: Job = {
      entries,
      earlier: plan,
      keepsCuts,
      meter,
      limits,
      rooms: { tokens, bytes },
      // A summary is asked of older history, most of which the provider has counted.
      accepted: accepted || (kind === "compaction" && lastAcceptedId ? entries.length : 0),
      settled: keepsCuts && accepted > 0,
      weights,
      floors: { usual: floorAt(UNSET), last: floorAt(LAST_RESORT) },
      bindsThinking: /claude/i.test(names) || !OTHER_MAKERS.test(names),
      // No cut helps where the instructions alone are too many, and a server that truncates keeps more than a cut would.
      mayGoOver: (size) => (truncates(request) ? uncuttable >= tokens.ceiling : mayFit(request, size, tokens.ceiling)),
    }
    const fitted = { ...request, ...job, ...(await fit(job)), planKey, fixed }
    return { ...fitted, output: outputFor(fitted, sameKey && memory.outputHeld) }
  }

  const fitted = await fitBy(memory)
  const fitsAsItIs = fitted.before.tokens <= fitted.rooms.tokens.ceiling || fitted.sentOver
  if (memory.lastAcceptedId || !extendsLast || fitsAsItIs) return fitted
  const inherited = await inheritedCount(draft, meter, fixed)
  return inherited ? fitBy({ ...memory, ...inherited }) : fitted
}

/** The server drops what does not fit, and answers as if all were well. */
export const truncates = ({ served }: Unfitted): boolean => served?.server === "Ollama"

/**
 * A cut loses content, while a refusal that is recovered from costs a moment. So a step that the provider might count
 * as `tokens` or fewer is left for it to judge, unless the user has set the window or the way to count.
 */
function mayFit(request: Unfitted, { leastTokens }: Size, tokens: number): boolean {
  const { draft, config, served, learned, memory } = request
  const isSet = config.targetRatio ?? config.charsPerToken ?? configuredLimits(config, draft.model.name).contextLimit
  const isStated = draft.model.context || served || learned.some(({ name }) => name === "contextLimit")
  const mayRiskRefusal = draft.reshapeable && !memory.trials.contextLimit && !truncates(request)
  // Low usage can mean a proxy that compresses requests, which may bring one of any size inside the window.
  const least = memory.lowUsage ? 0 : leastTokens
  return draft.kind === "step" && !isSet && Boolean(isStated) && mayRiskRefusal && least <= tokens
}

function outputFor(fitted: Omit<Fitted, "output">, wasHeld?: boolean): Fitted["output"] {
  const { draft, memory, limits, before, after, over, sentOver } = fitted
  const { thinkingBudget = 0 } = memory
  const window = limits.contextLimit
  const left = Math.floor(window - after.tokens)
  if (over) return { outputRoom: Math.max(LEAST_OUTPUT_TOKENS, left) }
  if (truncates(fitted) && sentOver) return {}

  const reserve = outputReserve(window, draft.model, draft.kind)
  const wanted = usualOutput(draft.model) + thinkingBudget
  const overbooked = left < wanted && after.tokens === before.tokens && mayFit(fitted, after, window - wanted)
  const room = overbooked ? wanted : Math.max(left, reserve)
  if (!thinkingBudget || draft.kind !== "step") return { outputRoom: room, overbooked }

  // Both hosts give thinking at most half of the room, and each change of its budget voids the provider's cache. So
  // once the room is too small, it drops to the reserve, which every later step has too.
  if (wasHeld || room < 2 * thinkingBudget) return { outputRoom: reserve, leastOutput: reserve, held: true }
  return { outputRoom: room, leastOutput: 2 * thinkingBudget, overbooked }
}

/** A fork, a change of model or a new install has no correction of its own yet, and would cut history that fits. */
async function inheritedCount(draft: Draft, meter: Meter, fixed: number): Promise<Partial<SessionFit> | undefined> {
  const counted = await draft.counted()
  const answer = draft.entries.findIndex((entry) => entry.id === counted?.answer)
  if (!counted || answer < 1) return undefined
  const answered = draft.entries.slice(0, answer)
  let history = 0
  for (const piece of answered.flatMap((entry) => entry.pieces)) {
    history += (piece.kind === "text" ? meter.text(piece) : await meter.media(piece)).tokens
  }
  if (!history || counted.tokens < (fixed + history) * LEAST_INHERITED) return undefined
  return { lastAcceptedId: answered.at(-1)?.id, calibration: calibrate(undefined, fixed, history, counted.tokens) }
}

function survey({ entries }: Draft): { images: number; worstBytes: number } {
  let [images, worstBytes] = [0, 0]
  for (const { pieces } of entries) {
    for (const piece of pieces) {
      worstBytes += piece.kind === "text" ? piece.text.length * WORST_BYTES_PER_CHAR : piece.base64.length
      if (piece.kind === "media" && piece.mime.startsWith("image/")) images++
    }
  }
  return { images, worstBytes }
}

/** Writes the cuts into the draft. `historyFile` names the copy of the entries that are left out. */
export function applyCuts({ draft, plan, items }: Fitted, historyFile?: string): void {
  for (const { piece, form } of items) if (form.replacement !== undefined) piece.replacement = form.replacement
  const [omitted, withoutThinking] = [new Set(plan.omitted), new Set(plan.withoutThinking)]
  let count = 0
  for (const entry of omitted.size || withoutThinking.size ? draft.entries : []) {
    entry.omitted = omitted.has(entry.id)
    entry.withoutThinking = withoutThinking.has(entry.id)
    if (entry.omitted) count++
  }
  const appendTo = count ? draft.entries.find((entry) => !entry.omitted && entry.appendTo)?.appendTo : undefined
  if (appendTo) appendTo.replacement = `${appendTo.replacement ?? appendTo.text}\n\n${omissionNote(count, historyFile)}`
}
