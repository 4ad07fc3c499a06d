const LEAST_THINKING_TOKENS = 1024

/** Lowers the output that a request asks for. The SDK adds a thinking budget to that, so the two share the room. */
export function limitOutput(
  params: { maxOutputTokens?: number; options: Record<string, unknown> },
  room: number = Infinity,
): void {
  const { maxOutputTokens: wanted, options } = params
  if (!wanted) return
  const key = options.thinking ? "thinking" : "reasoningConfig"
  const thinking = options[key] as { budgetTokens?: number } | undefined
  const asked = thinking?.budgetTokens ?? 0
  const budget = Math.min(asked, Math.max(Math.floor(room / 2), LEAST_THINKING_TOKENS))
  if (budget < asked) params.options = { ...options, [key]: { ...thinking, budgetTokens: budget } }
  params.maxOutputTokens = Math.min(wanted, Math.max(room - budget, Math.floor(room / 2)))
}
