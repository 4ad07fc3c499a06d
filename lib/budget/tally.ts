// What a session has used. A tally is stored as JSON, so its fields are part of the state file's format.
import type { Call, Usage } from "../core/contract.ts"
import type { BudgetName, Config } from "./config.ts"
import { noTrail, type Trail } from "./loops.ts"

const REMEMBERED_READS = 200

export type Amounts = Partial<Record<BudgetName, number>>

export interface Tally {
  steps: number
  cost: number
  tokensIn: number
  tokensOut: number
  cacheRead: number
  cacheWrite: number
  edits: number
  tools: number
  compactions: number
  /** Of the request under way. */
  retries: number
  /** The most that any range read in the last step has been read. */
  reads: number
  /** Reads since the last compaction, by hash, the least recent first. */
  readCounts: Record<string, number>
  trail: Trail
  /** Compactions begun since the session last got anything done. */
  stalled: number
  /** The steps in which a call was blocked: how many since a limit was reached, and the last of them. */
  blocked: { steps: number; last?: number }
  /** Whether a request of it has been let through. */
  started: boolean
  /** Budgets that refused one more at their limit. */
  denied: BudgetName[]
  /** What `/budget reset` has written off. */
  base: Amounts
  /** Why its last request was refused. */
  stop?: string
  /** The rest is kept for the whole tree, in its root's tally. */
  tree: { cost: number; tokens: number; subagents: number }
  grants: Amounts
  /** The day that a grant of dailyCost is for. */
  grantDay?: string
  /** The notices given, such as `steps warn`. */
  told: string[]
}

/** All that one session is judged by. For a root, `own` and `root` are the same object. */
export interface Account {
  own: Tally
  root: Tally
  /** Those of its ancestors. */
  above: Tally[]
  day: string
  spentToday: number
}

export const newTally = (): Tally => ({
  ...{ steps: 0, cost: 0, tokensIn: 0, tokensOut: 0, cacheRead: 0, cacheWrite: 0, edits: 0, tools: 0, compactions: 0 },
  ...{
    retries: 0,
    reads: 0,
    readCounts: {},
    trail: noTrail(),
    stalled: 0,
    blocked: { steps: 0 },
    started: false,
    denied: [],
    base: {},
  },
  ...{ tree: { cost: 0, tokens: 0, subagents: 0 }, grants: {}, told: [] },
})

export const tokensOf = (usage: Usage): number => usage.input + usage.output + usage.cacheRead + usage.cacheWrite

export function costOf(usage: Usage, price: Config["prices"][string] | undefined): number {
  if (usage.cost || !price) return usage.cost
  const kinds = ["input", "output", "cacheRead", "cacheWrite"] as const
  return kinds.reduce((cost, kind) => cost + (usage[kind] * price[kind]) / 1e6, 0)
}

export function countUsage(account: Account, usage: Usage): void {
  const { own, root } = account
  own.cost += usage.cost
  own.tokensIn += usage.input
  own.tokensOut += usage.output
  own.cacheRead += usage.cacheRead
  own.cacheWrite += usage.cacheWrite
  root.tree.cost += usage.cost
  root.tree.tokens += tokensOf(usage)
  account.spentToday += usage.cost
}

/** The budgets that a call draws on. */
export function drawnOn({ effect }: Pick<Call, "effect">): BudgetName[] {
  if (effect === "edit") return ["tools", "edits"]
  return effect === "compress" ? ["tools", "compactions"] : ["tools"]
}

/** `read` is the hash of the range and version of the file that the call reads. */
export function countCall(tally: Tally, { effect }: Pick<Call, "effect">, read?: string): void {
  tally.tools++
  tally.stalled = 0
  if (effect === "edit") tally.edits++
  if (effect === "compress") countCompaction(tally)
  if (!read) return
  const { [read]: earlier = 0, ...others } = tally.readCounts
  tally.readCounts = Object.fromEntries([...Object.entries(others).slice(1 - REMEMBERED_READS), [read, earlier + 1]])
  tally.reads = Math.max(tally.reads, earlier + 1)
}

/** What was read is gone from the model's context, so reading it again is no waste. */
export function countCompaction(tally: Tally): void {
  tally.compactions++
  tally.readCounts = {}
}
