// What the hosts know of usage and prices.
import { keep } from "../base/process.ts"
import { type Tokens as Counts, inputOf, type Model, type Rates, type Usage } from "../core/contract.ts"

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
  const counted = answers.map(({ id, tokens }) => ({ answer: id, tokens: tokens ? inputOf(usageOf(0, tokens)) : 0 }))
  return counted.findLast(({ tokens }) => tokens)
}

/** US dollars for a million tokens, from an input of more than `tier.size` if there is a tier. */
export interface Prices {
  tier?: { size: number }
  input?: number
  output?: number
  cache?: { read?: number; write?: number }
}

export function costBy(list: Prices[], tokens: Counts, rates?: Rates): number {
  const { input, output, cacheRead, cacheWrite, cacheWriteHour = 0 } = tokens
  const from = ({ tier }: Prices): number => tier?.size ?? -1
  const reached = list.filter((prices) => inputOf(tokens) > from(prices))
  const [prices = {}] = reached.sort((a, b) => from(b) - from(a))
  const cached =
    cacheRead * (rates?.cacheRead ?? prices.cache?.read ?? 0) +
    (cacheWrite - cacheWriteHour) * (rates?.cacheWrite ?? prices.cache?.write ?? 0)
  // Anthropic bills what it caches for an hour at twice the price of input.
  const sent = (input + 2 * cacheWriteHour) * (rates?.input ?? prices.input ?? 0)
  return (sent + cached + output * (rates?.output ?? prices.output ?? 0)) / 1e6
}

/** Alibaba is last, as it also serves other makers' models. */
const MAKERS = "openai anthropic google xai deepseek mistral moonshotai zai minimax xiaomi cohere alibaba".split(" ")

/** The host hands over its catalogue when it has built it, which on 1.x is after the first prompt. */
export const catalogue = keep("catalogue", (): { find?(provider: string, model: string): Prices[] | undefined } => ({}))

function listPrices(id: string): Prices[] {
  const name = id.slice(id.lastIndexOf("/") + 1)
  const listed = MAKERS.map((maker) => catalogue.find?.(maker, name)).find(Boolean)
  if (!listed || listed.some(({ input, output }) => input || output)) return listed ?? []
  // On 1.x a zero in opencode.json replaces the maker's price. OpenCode's own provider has a copy.
  return catalogue.find?.("opencode", name) ?? []
}

export const pricing = (list: Prices[], id: string = ""): Pick<Model, "costOf" | "listCostOf"> => ({
  costOf: (tokens, rates) => costBy(list, tokens, rates),
  listCostOf: (tokens, rates) => costBy(listPrices(id), tokens, rates),
})
