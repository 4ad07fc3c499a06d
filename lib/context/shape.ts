// Fits one draft: gathers the job from config and memory, and writes the result into the draft.
import type { Draft } from "../host/types.ts"
import { sum } from "../records.ts"
import { digest, plural } from "../text.ts"
import { type Config, UNSET } from "./config.ts"
import { type Fit, fit, type Job, noPlan } from "./fit.ts"
import { weigh } from "./lessons.ts"
import { byteRoom, type Limits, limitsFor, tokenRoom } from "./limits.ts"
import type { Memory } from "./memory.ts"
import { Meter, type MeterSettings } from "./meter.ts"
import { keptForHead, omissionNote } from "./notes.ts"

const LAST_RESORT = { minString: 600, keepString: 200 }
const UNSEEN_CHARS_PER_TOKEN = 4
const LEAST_OUTPUT_TOKENS = 256
/** The most bytes that one character can take in JSON inside JSON. */
const WORST_BYTES_PER_CHAR = 7

export interface Shaped extends Fit {
  job: Job
  terms: string
  /** The uncorrected estimate of the instructions and tools. */
  fixed: number
}

export interface Setting {
  config: Config
  memory: Memory
  learned: Partial<Limits>
  /** That of the session's last request, whose measurements can be used again. */
  meter?: Meter
  fileFor?: MeterSettings["fileFor"]
}

export async function planDraft(
  draft: Draft,
  { config, memory, learned, meter: last, fileFor }: Setting,
): Promise<Shaped> {
  const { entries, model, kind, extendsLast } = draft
  const pieces = entries.flatMap((entry) => entry.pieces)
  const images = sum(pieces, (piece) => Number(piece.kind === "media" && piece.mime.startsWith("image/")))
  const limits = limitsFor(config, model, images, [learned, memory.trials])
  const { texts, unseenChars } = draft.fixed()

  const worstBytes = sum(pieces, (piece) =>
    piece.kind === "text" ? piece.text.length * WORST_BYTES_PER_CHAR : piece.base64.length,
  )
  const exactBytes = worstBytes > limits.maxBodyBytes / 2
  const { charsPerToken } = config
  const reusable = last?.settings.exactBytes === exactBytes && last.settings.model === model.name
  const meter = reusable ? last : new Meter({ model: model.name, charsPerToken, exactBytes, fileFor })

  const forms = texts.map((text, index) => meter.text({ kind: "text", key: `fixed ${index}`, text, sealed: true }))
  const fixed = sum(forms, (form) => form.tokens) + unseenChars / (charsPerToken ?? UNSEEN_CHARS_PER_TOKEN)
  const weights = charsPerToken ? { fixed, accepted: 1, fresh: 1 } : weigh(memory.calibration, fixed, extendsLast)

  // After a compaction, a revert or a change of limits, the old cuts may no longer be needed.
  const terms = digest(JSON.stringify([limits, config, entries[0]?.id]))
  const accepted = entries.findLastIndex((entry) => entry.id === memory.through) + 1
  const sameTerms = extendsLast && terms === memory.terms && (accepted > 0 || !memory.through)
  const floorAt = (defaults: typeof LAST_RESORT) => ({
    minString: config.minString ?? defaults.minString,
    keep: keptForHead(config.keepString ?? defaults.keepString),
  })
  const job: Job = {
    entries,
    plan: sameTerms ? memory.plan : noPlan(),
    meter,
    limits,
    rooms: {
      tokens: tokenRoom(config, limits.contextLimit, model, kind, weights.fixed),
      bytes: byteRoom(limits.maxBodyBytes, sum(forms, (form) => form.bytes) + unseenChars),
    },
    // A summary is asked of older history, most of which the provider has counted.
    accepted: accepted || (kind === "compaction" && memory.through ? entries.length : 0),
    settled: sameTerms && accepted > 0,
    weights,
    floors: { usual: floorAt(UNSET), last: floorAt(LAST_RESORT) },
  }
  // A ceiling that the user chose keeps the host from compacting, so there is no use in waiting for that.
  if (config.targetRatio) job.plan = { ...job.plan, deep: true }
  return { ...(await fit(job)), job, terms, fixed }
}

/** `historyFile` names the copy of the entries that are left out. */
export function applyTo(draft: Draft, { plan, items, after, job }: Shaped, historyFile?: string): void {
  for (const { piece, form } of items) if (form.replacement !== undefined) piece.replacement = form.replacement
  const omitted = new Set(plan.omitted)
  for (const entry of draft.entries) entry.omitted = omitted.has(entry.id)
  const count = sum(draft.entries, (entry) => Number(entry.omitted))
  const carrier = count ? draft.entries.find((entry) => !entry.omitted && entry.carrier)?.carrier : undefined
  if (carrier) carrier.replacement = `${carrier.replacement ?? carrier.text}\n\n${omissionNote(count, historyFile)}`
  draft.outputRoom = Math.max(LEAST_OUTPUT_TOKENS, Math.floor(job.limits.contextLimit - after.tokens))
}

/** Such as "1 text cut, 2 attachments left out". Empty if nothing is lost. */
export function describeCuts({ plan, items }: Fit): string {
  const changed = items.filter(
    ({ piece, amount, form }) => amount !== undefined || (piece.kind === "media" && !form.media),
  )
  const media = changed.filter(({ piece }) => piece.kind === "media")
  const scaled = media.filter(({ form }) => form.media).length
  const counts: [number, string, string][] = [
    [changed.length - media.length, "text", "shortened"],
    [scaled, "image", "scaled down"],
    [media.length - scaled, "attachment", "left out"],
    [plan.omitted.length, "older message", "left out"],
  ]
  return counts.flatMap(([count, noun, fate]) => (count ? `${plural(count, noun)} ${fate}` : [])).join(", ")
}
