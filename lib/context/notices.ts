// What the user is told.
import { grouped, plural } from "../base/text.ts"
import type { Fit } from "./fit/fit.ts"
import type { Lesson } from "./lessons.ts"
import { type LimitName, UNITS } from "./limits/limits.ts"
import type { Shaped } from "./shape.ts"

/** Such as "1 text shortened, 2 attachments left out". Empty if nothing is lost. */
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

function learnedText({ learned }: Shaped): string {
  const limits = Object.entries(learned).map(([name, value]) => `${grouped(value)} ${UNITS[name as LimitName]}`)
  return limits.length ? ` Learned from its refusals: ${limits.join(", ")}. "guardrails forget" clears that.` : ""
}

export const firstCutText = (shaped: Shaped): string =>
  `To fit ${shaped.subject.model}: ${describeCuts(shaped)}. Your stored history is whole.${learnedText(shaped)}`

export function unfitText(shaped: Shaped): string {
  const { over = "tokens", after, job, subject } = shaped
  const limit = over === "tokens" ? job.limits.contextLimit : job.limits.maxBodyBytes
  const { fixed, ceiling } = job.rooms[over]
  return (
    `No cut makes this request fit ${subject.model}. Of its ${grouped(limit)} ${over}, ${grouped(ceiling)} are for input. ` +
    `Instructions and tools take about ${grouped(fixed)}, and the least of the conversation ${grouped(after[over] - fixed)}. ` +
    `Use a model with a larger window, or fewer MCP servers and shorter instruction files.${learnedText(shaped)}`
  )
}

export function refusedText(model: string, { name, named, trial }: Lesson, retried: boolean): string {
  const limit = `${named === undefined ? "Trying" : "Its limit is"} ${grouped(named ?? trial?.value ?? 0)} ${UNITS[name]}`
  const next = retried ? "" : " If the session has stopped, send any message: it will be cut to fit."
  return `${model} refused a request as too large. ${limit}.${next}`
}
