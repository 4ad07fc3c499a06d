// What the user is told.
import { grouped, plural } from "../base/text.ts"
import type { Trial } from "../store/fits.ts"
import type { Fit } from "./fit.ts"
import { LIMIT_OF } from "./item.ts"
import { type LimitName, UNITS } from "./limits.ts"
import { FAULTS } from "./repair.ts"
import { HOW_TO_RAISE } from "./server.ts"
import type { Fitted } from "./shape.ts"

const SET_CONTEXT = `set the model's "limit.context" in opencode.json to match`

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

/** Where the limits come from, if not from the config. */
function sourcesText({ learned, served, draft, limits }: Fitted): string {
  const named = learned.map(({ name, value }) => `${grouped(value)} ${UNITS[name as LimitName]}`)
  const learnedText = named.length
    ? ` Learned from its refusals: ${named.join(", ")}. "guardrails forget" clears that.`
    : ""
  if (served?.window !== limits.contextLimit || served.window === draft.model.context) return learnedText
  const advice = `For more, ${HOW_TO_RAISE[served.server]}, and ${SET_CONTEXT}.`
  return ` ${served.server} serves it with a window of ${grouped(served.window)} tokens. ${advice}${learnedText}`
}

export const firstCutText = (fitted: Fitted): string =>
  `To fit ${fitted.draft.model.name}: ${describeCuts(fitted)}. Your stored history is whole.${sourcesText(fitted)}`

export function repairedText(model: string, repairs: string[] = []): string {
  const faults = Object.entries(FAULTS).filter(([fault]) => repairs.some((name) => name.startsWith(fault)))
  const found = faults.map(([, words]) => words).join(", ")
  return `${model} refused this session's history, and took it once this was mended or left out: ${found}. Your stored history is whole.`
}

/** `fixedTokens` is the size of the instructions and tools in the request's body, if that is known. */
export function unfitText(fitted: Fitted, fixedTokens: number = 0): string {
  const { over = "tokens", limits, rooms, draft } = fitted
  const limit = limits[LIMIT_OF[over]]
  const { ceiling, fixed } = rooms[over]
  const trueFixed = over === "tokens" ? Math.max(fixed, fixedTokens) : fixed
  const { named } = fitted.memory.trials[LIMIT_OF[over]] ?? {}
  const rest = trueFixed < ceiling ? `, and the least of the conversation ${grouped(fitted.after[over] - fixed)}` : ""
  // After a miscount, the provider's limit is the only figure that is known to be true.
  const figures =
    named && named !== limit
      ? `Instructions and tools, some of which OpenCode does not show, fill its ${grouped(named)} ${over}.`
      : `Of its ${grouped(limit)} ${over}, ${grouped(ceiling)} are for input. Instructions and tools take about ${grouped(trueFixed)}${rest}.`
  const advice = "Use a model with a larger window, or fewer MCP servers and shorter instruction files."
  return `No cut makes this request fit ${draft.model.name}. ${figures} ${advice}${sourcesText(fitted)}`
}

export const lowUsageText = (model: string, reported: number, sent: number): string =>
  `${model} reported ${grouped(reported)} input tokens for a request of about ${grouped(sent)}. Either a proxy compresses ` +
  "requests or leaves cached tokens out of its count, which is harmless, or the server drops what does not fit its window. " +
  `Nothing is cut for this. If it is the window, raise it, or set "limits": { "${model}": { "contextLimit": TOKENS } } ` +
  "in opencode-context-guard.jsonc."

/** For a host that cannot send the request again in the same turn. */
export function refusedText(model: string, name: LimitName, { value, named }: Trial): string {
  const size = named ?? value
  const limit =
    size === undefined ? "" : ` ${size === named ? "Its limit is" : "Trying"} ${grouped(size)} ${UNITS[name]}.`
  return `${model} refused a request as too large.${limit} If the session has stopped, send any message: it will be cut to fit.`
}
