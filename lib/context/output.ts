// How much output a request may ask for.
import type { Shaping } from "../core/contract.ts"
import { outputReserve, usualOutput } from "./limits/limits.ts"
import { leastTokens, providerJudges, type Shaped, truncates } from "./shape.ts"

const LEAST_OUTPUT_TOKENS = 256

export interface Output extends Pick<Shaping, "outputRoom" | "leastOutput"> {
  /** The usual output is asked for, though the estimate leaves no room for it, as the estimate may be too high. */
  overbooked?: boolean
  /** The limit stays the same for as long as the plan key does. */
  held?: boolean
}

export function outputFor(shaped: Shaped): Output {
  const { draft, known, job, items, before, after, over, waived, planKey } = shaped
  const { thinkingBudget = 0, outputHeldFor } = known.memory
  const window = job.limits.contextLimit
  const left = Math.floor(window - after.tokens)
  if (over) return { outputRoom: Math.max(LEAST_OUTPUT_TOKENS, left) }
  if (truncates(known) && waived) return {}

  const reserve = outputReserve(window, draft.model, draft.kind)
  const wanted = usualOutput(draft.model) + thinkingBudget
  const uncut = after.tokens === before.tokens
  const overbooked =
    left < wanted && uncut && providerJudges(draft, known) && leastTokens(known, job, items) + wanted <= window
  const room = overbooked ? wanted : Math.max(left, reserve)
  if (!thinkingBudget || draft.kind !== "step") return { outputRoom: room, overbooked }

  // Both hosts give thinking at most half of the room, and each change of its budget voids the provider's cache. So
  // once the room is too small, it drops to the reserve, which every later step has too.
  const held = outputHeldFor === planKey || room < 2 * thinkingBudget
  if (held) return { outputRoom: reserve, leastOutput: reserve, held }
  return { outputRoom: room, leastOutput: 2 * thinkingBudget, overbooked }
}
