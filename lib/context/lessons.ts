// What a refusal teaches about a limit.
import { sum } from "../base/records.ts"
import type { Fit } from "./fit/fit.ts"
import type { LimitName, Limits } from "./limits/limits.ts"
import type { Complaint } from "./refusal.ts"

/** How long a limit is remembered. A guess far below the refused size is probably far below the limit too. */
export const HOURS = { named: 7 * 24, closeGuess: 24, wideGuess: 1 }
const MISCOUNT_SHARE = 0.8

/** A lower limit for one session to try. Stored as JSON. */
export interface Trial {
  value: number
  /** A guess is remembered for `hours` once it succeeds. After a miscount, it holds until the count is corrected. */
  cause: "guess" | "miscount" | "load"
  hours?: number
}

export interface Lesson {
  name: LimitName
  /** The limit that the provider named. */
  named?: number
  trial?: Trial
}

export interface Evidence {
  /** The refused request's sizes. */
  sent: Limits
  /** The largest sizes that this session has had accepted. */
  accepted: Partial<Limits>
  /** The largest size below `refused` that is thought to pass. */
  passes(name: LimitName, refused: number): number
  /** How far to go from that towards the refused size. */
  share: number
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

export function lessonFrom(complaint: Complaint, evidence: Evidence): Lesson | undefined {
  const { name, counted, passing } = complaint
  const { sent, accepted, passes, share } = evidence
  // Some providers count each page of a PDF as an image.
  if (name === "maxImages" && sent.maxPdfPages && sent.maxImages <= (complaint.value ?? 0)) {
    return lessonFrom({ name: "maxPdfPages", value: complaint.value && complaint.value - sent.maxImages }, evidence)
  }
  const refused = sent[name]
  if (!refused) return undefined
  // A number far below what has just been accepted is something else, such as an error's code.
  const named = (complaint.value ?? 0) < (accepted[name] ?? 0) / 2 ? undefined : complaint.value
  if (named !== undefined && named < refused) return { name, named }
  if (named !== undefined) {
    const value = Math.floor(refused * MISCOUNT_SHARE * (counted ? named / counted : MISCOUNT_SHARE))
    return { name, named, trial: { value, cause: "miscount" } }
  }
  const good = passes(name, refused)
  const value = Math.max(Math.floor(good + (refused - good) * share), refused > 1 ? 1 : 0)
  if (passing) return { name, trial: { value, cause: "load" } }
  return { name, trial: { value, cause: "guess", hours: value < refused / 2.5 ? HOURS.wideGuess : HOURS.closeGuess } }
}
