// What an answered step tells of its session: the sizes that pass, and the estimate's error.
import { sum } from "../base/records.ts"
import type { SessionFit } from "../store/fits.ts"
import { sizesOf } from "./fit/attachments.ts"
import type { Item } from "./fit/item.ts"
import type { Fitted } from "./fitter.ts"
import { calibrate } from "./measure/calibration.ts"
import { OVERCOUNT } from "./measure/meter.ts"

/** No tokenizer counts less than this share of the fewest tokens that were sent. */
const LOW_SHARE = 0.75
/** No server's window is smaller, so less is a placeholder. */
const LEAST_WINDOW = 2000

/** What the wire showed of a step. */
export interface OnWire {
  /** A later plugin may have pruned the request. */
  bodyChars: number
  thinkingBudget?: number
}

/** `reported` is the provider's count of the input. */
export function afterAnswer(step: Fitted, earlier: SessionFit, reported: number, onWire?: OnWire): SessionFit {
  const { draft, known, items, fixed, after, output, planKey } = step
  if (draft.kind !== "step") return earlier
  const { bodyChars = 0, thinkingBudget } = onWire ?? {}
  const isLow = reported < leastSent(step) * Math.min(1, bodyChars / after.bytes) * LOW_SHARE
  const history = sum(items, (item) => item.size("tokens") / item.weight)
  // Low usage counts something other than what was sent, so it must not correct the estimate of that.
  const calibration = !isLow && !known.config.charsPerToken && calibrate(earlier.calibration, fixed, history, reported)
  const sizes = Object.entries(sizesOf(items, after))
  return {
    ...earlier,
    ...(calibration && { calibration, fixedTokens: undefined }),
    // A budget that the room has lowered already would change again with the room.
    ...(thinkingBudget === Math.floor((output.outputRoom ?? Infinity) / 2) && { outputHeldFor: planKey }),
    thinkingBudget,
    lastAcceptedId: draft.entries.at(-1)?.id,
    passed: Object.fromEntries(sizes.map(([name, size]) => [name, Math.max(earlier.passed[name] ?? 0, size)])),
    lowUsage: isLow && reported >= LEAST_WINDOW,
  }
}

function leastSent({ items, fixed }: Fitted): number {
  // Many chat templates leave out earlier reasoning, and servers price attachments in their own ways.
  const leastOf = ({ piece, form }: Item): number => (piece.kind === "text" && !piece.reasoning ? form.leastTokens : 0)
  return fixed / OVERCOUNT.ascii + sum(items, leastOf)
}
