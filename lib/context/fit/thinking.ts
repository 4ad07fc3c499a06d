// Claude signs each thinking block together with everything before it, and refuses the block after any change there.
import type { Entry } from "../../core/contract.ts"
import type { Plan } from "../../store/fits.ts"

/** These makers sign in Claude's format too, but bind nothing, and some refuse a tool call without its thinking. */
const OTHER_MAKERS = /kimi|moonshot|deepseek|minimax|glm|qwen|mimo|gemini|gpt/i

export const bindsThinking = (model: string): boolean => /claude/i.test(model) || !OTHER_MAKERS.test(model)

/** The entries that must go without their thinking under `plan`, when the request before was sent under `earlier`. */
export function staleThinking(entries: Entry[], earlier: Plan, plan: Plan): string[] {
  const stale = new Set(earlier.withoutThinking)
  // The note about entries that are left out stands in the first message.
  let changed = !Bun.deepEquals(earlier.omitted, plan.omitted)
  for (const entry of entries) {
    if (changed && entry.signed) stale.add(entry.id)
    for (const piece of entry.pieces) {
      if (changed && entry.signed && piece.kind === "text" && piece.reasoning) stale.add(entry.id)
      changed ||= earlier.amounts[piece.key] !== plan.amounts[piece.key]
    }
  }
  return entries.flatMap(({ id }) => (stale.has(id) ? id : []))
}
