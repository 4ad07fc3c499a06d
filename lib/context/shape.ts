// Fits one draft to what is known of its model and session, and writes the result into the draft.
import { sum } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Draft, Piece } from "../core/contract.ts"
import { type LearnedLimit, noPlan, type SessionFit } from "../store/fits.ts"
import { type Config, UNSET } from "./config.ts"
import { type Fit, fit, type Job } from "./fit/fit.ts"
import type { Item } from "./fit/item.ts"
import { bindsThinking, staleThinking } from "./fit/thinking.ts"
import { byteRoom, configuredLimits, hashable, limitsFor, tokenRoom } from "./limits/limits.ts"
import type { Limits } from "./limits/names.ts"
import type { Served } from "./limits/server.ts"
import { calibrate, weigh } from "./measure/calibration.ts"
import { Meter, type MeterSettings, OVERCOUNT } from "./measure/meter.ts"
import { keptForHead, omissionNote } from "./measure/placeholders.ts"

const LAST_RESORT = { minString: 600, keepString: 200 }
const UNSEEN_CHARS_PER_TOKEN = 4
/** The most bytes that one character can take in JSON inside JSON. */
const WORST_BYTES_PER_CHAR = 7
/** Usage that another session recorded may be of a request that was cut. This much of the estimate shows it was not. */
const LEAST_INHERITED = 0.7

export interface Knowledge {
  config: Config
  memory: SessionFit
  learned: LearnedLimit[]
  served?: Served
  /** The last request's meter, whose measurements can be used again. */
  meter?: Meter
  fileFor?: MeterSettings["fileFor"]
}

export interface Shaped extends Fit {
  draft: Draft
  known: Knowledge
  job: Job
  planKey: string
  /** The uncorrected estimate of the instructions and tools. */
  fixed: number
}

const valuesOf = (limits: [string, { value?: number }][]): Partial<Limits> =>
  Object.fromEntries(limits.map(([name, { value }]) => [name, value]))

export async function planDraft(draft: Draft, known: Knowledge): Promise<Shaped> {
  const { config, memory, learned, served } = known
  const { entries, model, kind, extendsLast } = draft
  const { images, worstBytes } = survey(draft)
  const limits = limitsFor(config, model, images, [
    { contextLimit: served?.window },
    valuesOf(learned.map((limit) => [limit.name, limit])),
    valuesOf(Object.entries(memory.trials)),
  ])
  const meter = meterFor(model.name, worstBytes > limits.maxBodyBytes / 2, known)
  const { texts, unseenChars } = draft.fixed()
  const forms = texts.map((text, index) => meter.text({ kind: "text", key: `fixed ${index}`, text, sealed: true }))
  const fixed = sum(forms, (form) => form.tokens) + unseenChars / (config.charsPerToken ?? UNSEEN_CHARS_PER_TOKEN)
  const bytes = byteRoom(limits.maxBodyBytes, sum(forms, (form) => form.bytes) + unseenChars)
  // After a compaction, a revert or a change of limits, the old cuts may no longer be needed.
  const planKey = digest(JSON.stringify([hashable(limits), config, entries[0]?.id]))
  const floorAt = (defaults: typeof LAST_RESORT) => ({
    minString: config.minString ?? defaults.minString,
    keep: keptForHead(config.keepString ?? defaults.keepString),
  })

  async function fitBy({ calibration, lastAcceptedId, plan, fixedTokens = 0 }: SessionFit): Promise<Shaped> {
    const weights = config.charsPerToken ? { fixed, accepted: 1, fresh: 1 } : weigh(calibration, fixed, extendsLast)
    const accepted = entries.findLastIndex((entry) => entry.id === lastAcceptedId) + 1
    // A summary is the last chance for turns that were left out, which is worth more than the provider's cache.
    const reusable = kind === "step" || (extendsLast && !plan.omitted.length)
    const holds = reusable && planKey === memory.planKey && (accepted > 0 || !lastAcceptedId)
    const tokens = tokenRoom(
      config,
      limits.contextLimit,
      model,
      kind,
      Math.max(weights.fixed, extendsLast ? fixedTokens : 0),
    )
    const job: Job = {
      entries,
      plan: holds ? plan : noPlan(),
      meter,
      limits,
      rooms: { tokens, bytes },
      // A summary is asked of older history, most of which the provider has counted.
      accepted: accepted || (kind === "compaction" && lastAcceptedId ? entries.length : 0),
      settled: holds && accepted > 0,
      weights,
      floors: { usual: floorAt(UNSET), last: floorAt(LAST_RESORT) },
      waive: (items) => goesWhole(draft, known, job, items),
    }
    return withoutStaleThinking({ ...(await fit(job)), draft, known, job, planKey, fixed })
  }

  const shaped = await fitBy(memory)
  const fitsAsItIs = shaped.before.tokens <= shaped.job.rooms.tokens.ceiling || shaped.waived
  if (memory.lastAcceptedId || !extendsLast || fitsAsItIs) return shaped
  const inherited = await inheritedCount(draft, meter, fixed)
  return inherited ? fitBy({ ...memory, ...inherited }) : shaped
}

/** The server drops what does not fit, and answers as if all were well. */
export const truncates = ({ served }: Knowledge): boolean => served?.server === "Ollama"

/** A cut loses content, while a refusal that is recovered from costs a moment. So a request that may fit goes whole. */
function goesWhole(draft: Draft, known: Knowledge, job: Job, items: Item[]): boolean {
  const { fixed, ceiling } = job.rooms.tokens
  // No cut helps where the instructions alone are too many, and such a server keeps more than a cut would.
  if (truncates(known)) return fixed >= ceiling
  return providerJudges(draft, known) && leastTokens(known, job, items) <= ceiling
}

/** The provider can be the judge of a step's tokens, unless the user has set the window or the way to count. */
export function providerJudges({ kind, model, reshapeable }: Draft, known: Knowledge): boolean {
  const { config, served, learned, memory } = known
  const isSet = config.targetRatio ?? config.charsPerToken ?? configuredLimits(config, model.name).contextLimit
  const isStated = model.context || served || learned.some(({ name }) => name === "contextLimit")
  const mayRiskRefusal = reshapeable && !memory.trials.contextLimit && !truncates(known)
  return kind === "step" && !isSet && Boolean(isStated) && mayRiskRefusal
}

/** The fewest tokens that the provider might count for the request. */
export function leastTokens({ memory }: Knowledge, { rooms, weights }: Job, items: Item[]): number {
  // A proxy that compresses requests may bring one of any size inside the window.
  if (memory.lowUsage) return 0
  const { fixed } = rooms.tokens
  const leastOf = (item: Item): number => (weights.counted && !item.fresh ? item.size("tokens") : item.form.leastTokens)
  return (weights.counted ? fixed : fixed / OVERCOUNT.ascii) + sum(items, leastOf)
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

function meterFor(model: string, exactBytes: boolean, { config, meter, memory, fileFor }: Knowledge): Meter {
  if (meter?.settings.exactBytes === exactBytes && meter.settings.model === model) return meter
  return new Meter({ model, charsPerToken: config.charsPerToken, exactBytes, fileFor, shortNotes: memory.shortNotes })
}

function withoutStaleThinking(shaped: Shaped): Shaped {
  const { draft, known, plan, items } = shaped
  const { entries, model } = draft
  if (!entries.some((entry) => entry.signed)) return shaped
  // A provider that has refused a signature binds its thinking, whatever the model is called.
  if (!known.memory.plan.withoutThinking && !bindsThinking(`${model.name} ${model.id}`)) return shaped
  const withoutThinking = staleThinking(entries, known.memory.plan, plan)
  if (!withoutThinking.length) return shaped
  const stale = new Set(withoutThinking)
  const isStale = (id: string, piece: Piece) => piece.kind === "text" && piece.reasoning && stale.has(id)
  return {
    ...shaped,
    plan: { ...plan, withoutThinking },
    items: items.filter(({ entry, piece }) => !isStale(entry.id, piece)),
  }
}

/** `historyFile` names the copy of the entries that are left out. */
export function applyTo({ draft, plan, items }: Shaped, historyFile?: string): void {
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
