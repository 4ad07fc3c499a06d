// What a provider's answers teach: its limits from refusals, and the estimate's error from the usage that it reports.
import { sum } from "../records.ts"
import type { Fit } from "./fit.ts"
import type { LimitName, Limits } from "./limits.ts"
import type { Complaint } from "./refusal.ts"

/** Usage this far below the estimate is a placeholder, or counts only what was not cached. */
const LEAST_CREDIBLE = 0.15
const RATIO = { least: 0.2, most: 4 }
/** The estimate can be a tenth too low, and new content need not be like the old. */
const FRESH = { leastRatio: 0.9, margin: 1.1 }

/** True tokens are `base` plus `ratio` for each estimated token of history. Stored as JSON. */
export interface Calibration {
  base: number
  ratio: number
  /** The estimate of the instructions and tools that `base` stands for. */
  fixed: number
}

/** `fixed` and `history` are the estimates of a request for which the provider counted `reported`. */
export function calibrate(earlier: Calibration | undefined, fixed: number, history: number, reported: number) {
  if (reported < (fixed + history) * LEAST_CREDIBLE) return earlier
  // While history is small, an error belongs to the instructions and tools, some of which the host never shows.
  const base = earlier?.base ?? fixed * Math.min(1, reported / (fixed + history))
  const fitted = history < Math.max(base, reported / 2) / 2 ? (earlier?.ratio ?? 1) : (reported - base) / history
  const ratio = Math.min(Math.max(fitted, RATIO.least), RATIO.most)
  return { base: Math.max(0, reported - ratio * history), ratio, fixed }
}

export function weigh(calibration: Calibration | undefined, fixed: number, extendsLast: boolean) {
  const ratio = calibration?.ratio ?? 1
  const fresh = Math.max(ratio, FRESH.leastRatio) * FRESH.margin
  if (!calibration) return { fixed, accepted: fresh, fresh }
  if (!extendsLast) return { fixed: fixed * fresh, accepted: ratio * FRESH.margin, fresh }
  return { fixed: calibration.base + Math.max(0, fixed - calibration.fixed) * fresh, accepted: ratio, fresh }
}

/** A request's size under each limit. */
export function sizesOf({ items, after }: Fit): Limits {
  const images = items.filter(({ form }) => form.media?.isImage)
  return {
    contextLimit: Math.ceil(after.tokens),
    maxBodyBytes: Math.ceil(after.bytes),
    maxImages: images.length,
    maxImageBytes: Math.max(0, ...images.map(({ form }) => form.media?.length ?? 0)),
    maxImagePixels: Math.max(0, ...images.map(({ side }) => side)),
    maxPdfPages: sum(items, ({ form }) => form.media?.pages ?? 0),
  }
}

export interface Lesson {
  name: LimitName
  /** The limit that the provider named. */
  named?: number
  /** A lower one to try, because none was named or the request seemed to be within it. */
  trial?: number
  /** Whether the trial is worth remembering if it succeeds. */
  lasting?: boolean
}

/**
 * `sent` are the refused request's sizes, with its output counted in `contextLimit`, and `passed` the largest that are
 * thought to pass. A trial goes `share` of the way from those to the refused size.
 */
export function lessonFrom(
  complaint: Complaint,
  sent: Limits,
  passed: Partial<Limits>,
  share: number,
): Lesson | undefined {
  const { name, value, passing } = complaint
  // Some providers count each page of a PDF as an image.
  if (name === "maxImages" && sent.maxPdfPages && sent.maxImages <= (value ?? 0)) {
    const pages = value === undefined ? undefined : value - sent.maxImages
    return lessonFrom({ name: "maxPdfPages", value: pages }, sent, passed, share)
  }
  const refused = sent[name]
  if (!refused) return undefined
  if (value !== undefined && value < refused) return { name, named: value }
  const good = (passed[name] ?? 0) < refused ? (passed[name] ?? 0) : 0
  const trial = Math.max(Math.floor(good + (refused - good) * share), refused > 1 ? 1 : 0)
  // Where the limit is named, it was the count that was wrong, and the usage of the next success corrects that.
  return { name, named: value, trial, lasting: value === undefined && !passing }
}
