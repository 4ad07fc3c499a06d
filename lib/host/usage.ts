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

/** US dollars for a million tokens, from an input of more than `tier.size` if there is a tier. */
export interface Prices {
  tier?: { size: number }
  input?: number
  output?: number
  cache?: { read?: number; write?: number }
}

export function costBy(list: Prices[], { input, output, cacheRead, cacheWrite }: Omit<Usage, "cost">): number {
  const from = ({ tier }: Prices): number => tier?.size ?? -1
  const reached = list.filter((prices) => input + cacheRead + cacheWrite > from(prices))
  const [prices = {}] = reached.sort((a, b) => from(b) - from(a))
  const cached = cacheRead * (prices.cache?.read ?? 0) + cacheWrite * (prices.cache?.write ?? 0)
  return (input * (prices.input ?? 0) + output * (prices.output ?? 0) + cached) / 1e6
}
