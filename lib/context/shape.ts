// Fits one draft: gathers the job from config and memory, and writes the result into the draft.

import { sum } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Draft, Piece } from "../core/contract.ts"
import { learnedLimits, type Memory, recall, type Subject } from "../store/fits.ts"
import type { State } from "../store/state.ts"
import { type Config, UNSET } from "./config.ts"
import { type Fit, fit, type Job, noPlan } from "./fit/fit.ts"
import { byteRoom, type Limits, limitsFor, tokenRoom } from "./limits/limits.ts"
import { calibrate, weigh } from "./measure/calibration.ts"
import { Meter, type MeterSettings } from "./measure/meter.ts"
import { keptForHead, omissionNote } from "./measure/placeholders.ts"

const LAST_RESORT = { minString: 600, keepString: 200 }
const UNSEEN_CHARS_PER_TOKEN = 4
const LEAST_OUTPUT_TOKENS = 256
/** The most bytes that one character can take in JSON inside JSON. */
const WORST_BYTES_PER_CHAR = 7
/** Usage that another session recorded may be of a request that was cut. This much of the estimate shows it was not. */
const LEAST_INHERITED = 0.7

export interface Shaped extends Fit {
  draft: Draft
  job: Job
  subject: Subject
  learned: Partial<Limits>
  memory: Memory
  terms: string
  /** The uncorrected estimate of the instructions and tools. */
  fixed: number
}

export interface Setting {
  config: Config
  state: State
  /** That of the session's last request, whose measurements can be used again. */
  meter?: Meter
  fileFor?: MeterSettings["fileFor"]
}

export async function planDraft(draft: Draft, setting: Setting): Promise<Shaped> {
  const { config, state } = setting
  const { session, entries, model, kind, extendsLast } = draft
  const memory = recall(state, session.id, model.name)
  const subject = { model: model.name, basis: digest(JSON.stringify(limitsFor(config, model))) }
  const learned = learnedLimits(state, subject)
  const trials = Object.fromEntries(Object.entries(memory.trials).map(([name, { value }]) => [name, value]))
  const pieces = entries.flatMap((entry) => entry.pieces)
  const images = sum(pieces, (piece) => Number(piece.kind === "media" && piece.mime.startsWith("image/")))
  const limits = limitsFor(config, model, images, [learned, trials])

  const meter = meterFor(pieces, model.name, limits, setting)
  const { texts, unseenChars } = draft.fixed()
  const forms = texts.map((text, index) => meter.text({ kind: "text", key: `fixed ${index}`, text, sealed: true }))
  const fixed = sum(forms, (form) => form.tokens) + unseenChars / (config.charsPerToken ?? UNSEEN_CHARS_PER_TOKEN)
  const bytes = byteRoom(limits.maxBodyBytes, sum(forms, (form) => form.bytes) + unseenChars)
  // After a compaction, a revert or a change of limits, the old cuts may no longer be needed.
  const terms = digest(JSON.stringify([limits, config, entries[0]?.id]))
  const floorAt = (defaults: typeof LAST_RESORT) => ({
    minString: config.minString ?? defaults.minString,
    keep: keptForHead(config.keepString ?? defaults.keepString),
  })

  async function fitBy({ calibration, through, plan }: Memory): Promise<Shaped> {
    const weights = config.charsPerToken ? { fixed, accepted: 1, fresh: 1 } : weigh(calibration, fixed, extendsLast)
    const accepted = entries.findLastIndex((entry) => entry.id === through) + 1
    // A summary is the last chance for turns that were left out, which is worth more than the provider's cache.
    const reusable = kind === "step" || (extendsLast && !plan.omitted.length)
    const holds = reusable && terms === memory.terms && (accepted > 0 || !through)
    const job: Job = {
      entries,
      plan: holds ? plan : noPlan(),
      meter,
      limits,
      rooms: { tokens: tokenRoom(config, limits.contextLimit, model, kind, weights.fixed), bytes },
      // A summary is asked of older history, most of which the provider has counted.
      accepted: accepted || (kind === "compaction" && through ? entries.length : 0),
      settled: holds && accepted > 0,
      weights,
      floors: { usual: floorAt(UNSET), last: floorAt(LAST_RESORT) },
    }
    return { ...(await fit(job)), draft, job, subject, learned, memory, terms, fixed }
  }

  const shaped = await fitBy(memory)
  if (memory.through || !extendsLast || shaped.before.tokens <= shaped.job.rooms.tokens.ceiling) return shaped

  // A fork, a change of model or a new install has no correction of its own yet, and would cut history that fits.
  const counted = await draft.counted()
  const answered = entries.slice(
    0,
    Math.max(
      0,
      entries.findIndex((entry) => entry.id === counted?.answer),
    ),
  )
  let history = 0
  for (const piece of answered.flatMap((entry) => entry.pieces)) {
    history += (piece.kind === "text" ? meter.text(piece) : await meter.media(piece)).tokens
  }
  if (!counted || !history || counted.tokens < (fixed + history) * LEAST_INHERITED) return shaped
  return fitBy({
    ...memory,
    through: answered.at(-1)?.id,
    calibration: calibrate(undefined, fixed, history, counted.tokens),
  })
}

function meterFor(pieces: Piece[], model: string, limits: Limits, { config, meter, fileFor }: Setting): Meter {
  const worstBytes = sum(pieces, (piece) =>
    piece.kind === "text" ? piece.text.length * WORST_BYTES_PER_CHAR : piece.base64.length,
  )
  const exactBytes = worstBytes > limits.maxBodyBytes / 2
  if (meter?.settings.exactBytes === exactBytes && meter.settings.model === model) return meter
  return new Meter({ model, charsPerToken: config.charsPerToken, exactBytes, fileFor })
}

/** `historyFile` names the copy of the entries that are left out. */
export function applyTo({ draft, plan, items }: Shaped, historyFile?: string): void {
  for (const { piece, form } of items) if (form.replacement !== undefined) piece.replacement = form.replacement
  const omitted = new Set(plan.omitted)
  for (const entry of draft.entries) entry.omitted = omitted.has(entry.id)
  const count = sum(draft.entries, (entry) => Number(entry.omitted))
  const appendTo = count ? draft.entries.find((entry) => !entry.omitted && entry.appendTo)?.appendTo : undefined
  if (appendTo) appendTo.replacement = `${appendTo.replacement ?? appendTo.text}\n\n${omissionNote(count, historyFile)}`
}

export const outputRoomOf = ({ job, after }: Shaped): number =>
  Math.max(LEAST_OUTPUT_TOKENS, Math.floor(job.limits.contextLimit - after.tokens))
