// Each budget's use against its limits.
import { BUDGET_NAMES, BUDGETS, type BudgetName, type Config } from "./config.ts"
import { repeatsIn } from "./loops.ts"
import type { Account, Tally } from "./tally.ts"

/** Sums of prices carry rounding errors. */
const EPSILON = 1e-9
/** Being at the limit of these is no stop, since the last one allowed has yet to do its work. Asking for more is. */
const REACHED_BY_ASKING: BudgetName[] = ["subagents", "retries"]

export interface Gauge {
  name: BudgetName
  used: number
  /** With what `/budget` has granted. Each is 0 when off. */
  warn: number
  hard: number
  tier: "ok" | "warn" | "hard"
}

/** The tally that holds a budget's count. */
export const holderOf = ({ own, root }: Account, name: BudgetName): Tally => (BUDGETS[name].scope ? root : own)

function usedOf({ own, root, spentToday }: Account, name: BudgetName): number {
  if (name === "dailyCost") return spentToday
  if (name === "repeats") return repeatsIn(own.trail)
  return name === "cost" || name === "tokens" || name === "subagents" ? root.tree[name] : own[name]
}

export function grantOf({ root, day }: Account, name: BudgetName): number {
  return name === "dailyCost" && root.grantDay !== day ? 0 : (root.grants[name] ?? 0)
}

export function gaugeOf(account: Account, config: Config, name: BudgetName, asking: BudgetName[] = []): Gauge {
  const holder = holderOf(account, name)
  const used = usedOf(account, name)
  const extra = grantOf(account, name) + (holder.base[name] ?? 0)
  const tiers = config.budgets[name]
  const [warn, hard] = [tiers.warn && tiers.warn + extra, tiers.hard && tiers.hard + extra]
  const spare = REACHED_BY_ASKING.includes(name) && !asking.includes(name) && !holder.denied.includes(name) ? 1 : 0
  const tier = hard && used + EPSILON >= hard + spare ? "hard" : warn && used + EPSILON >= warn ? "warn" : "ok"
  return { name, used, warn, hard, tier }
}

/** `asking` names the budgets that the request under judgement would draw on. */
export const gaugesOf = (account: Account, config: Config, asking: BudgetName[] = []): Gauge[] =>
  BUDGET_NAMES.map((name) => gaugeOf(account, config, name, asking))

export const reachedIn = (account: Account, config: Config, asking: BudgetName[] = []): Gauge[] =>
  gaugesOf(account, config, asking).filter((gauge) => gauge.tier === "hard")
