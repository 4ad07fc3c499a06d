// What one request costs. The wire reports it when the answer ends, and the host may do so again after the tools.
import { estimateTokens } from "../base/estimate.ts"
import type { Ending, Model, Request, Tokens, Usage } from "../core/contract.ts"
import { EPSILON } from "./gauges.ts"

const KINDS = ["input", "output", "cacheRead", "cacheWrite"] as const

/** US dollars for a million tokens of each kind. */
export type Prices = Tokens

export interface Charge extends Usage {
  /** How many requests in it were counted by estimate. */
  estimates: number
}

/** What has been heard of one request's usage. */
export interface Reports {
  /** An estimate of an answer that is about to be cut short. */
  early?: Charge
  wire?: Charge
  host?: Usage
}

const NOTHING: Charge = { cost: 0, input: 0, output: 0, cacheRead: 0, cacheWrite: 0, estimates: 0 }

export const tokensOf = (usage: Tokens): number => usage.input + usage.output + usage.cacheRead + usage.cacheWrite

/** What the wire saw of a request's usage, made whole by estimate. `sample` is the start of the answer's content. */
export function wireReport({ model, size }: Request, ending: Ending, sample: string): Charge | undefined {
  const { how, status = Infinity, usage, contentChars } = ending
  const stated = usage && (usage.cost || tokensOf(usage)) ? usage : undefined
  if (stated && how === "complete") return { ...stated, estimates: 0 }
  // A provider bills only for a request that it has begun to answer.
  if (!stated && !contentChars && (status >= 300 || how === "refused")) return undefined
  const output = sample ? Math.ceil((estimateTokens(sample) * contentChars) / sample.length) : 0
  // Some providers state the input at the start, and the output only at the end.
  if (stated && (ending.finish || stated.output >= output)) return { ...stated, estimates: 0 }
  const tokens = { ...(stated ?? { ...NOTHING, input: size().inputTokens }), output }
  return { ...tokens, cost: Math.max(stated?.cost ?? 0, model.costOf(tokens)), estimates: 1 }
}

/** The best account of a request. A cost that the provider states wins, then the host's, then the user's prices. */
export function chargeFor({ early, wire = early, host }: Reports, model: Model, prices: Prices | undefined): Charge {
  const tokens = host && tokensOf(host) ? { ...host, estimates: 0 } : (wire ?? NOTHING)
  // The wire fills in the list price where no cost is stated, so only one that differs from it is the provider's.
  const stated = wire && !wire.estimates && Math.abs(wire.cost - model.costOf(wire)) > EPSILON ? wire.cost : 0
  const priced = prices ? KINDS.reduce((cost, kind) => cost + (tokens[kind] * prices[kind]) / 1e6, 0) : 0
  return { ...tokens, cost: stated || host?.cost || tokens.cost || priced }
}

/** What must be added to `charged` to make it `due`, if anything. */
export function correction(charged: Charge, due: Charge): Charge | undefined {
  const keys = Object.keys(NOTHING) as (keyof Charge)[]
  const change = { ...NOTHING }
  for (const key of keys) change[key] = due[key] - charged[key]
  return keys.some((key) => Math.abs(change[key]) > EPSILON) ? change : undefined
}
