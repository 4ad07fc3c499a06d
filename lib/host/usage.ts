import type { Usage } from "../core/contract.ts"

/** Both hosts report usage in this shape. */
interface Tokens {
  input: number
  output: number
  reasoning: number
  cache: { read: number; write: number }
}

export const usageOf = (cost: number, { input, output, reasoning, cache }: Tokens): Usage => ({
  cost,
  input,
  output: output + reasoning,
  cacheRead: cache.read,
  cacheWrite: cache.write,
})

/** The input of the last of `answers` that has a count. */
export function lastCounted(
  answers: { id: string; tokens?: Tokens }[],
): { tokens: number; answer: string } | undefined {
  const inputOf = (tokens?: Tokens): number => (tokens ? tokens.input + tokens.cache.read + tokens.cache.write : 0)
  return answers.map(({ id, tokens }) => ({ answer: id, tokens: inputOf(tokens) })).findLast(({ tokens }) => tokens)
}
