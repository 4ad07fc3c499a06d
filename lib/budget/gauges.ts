// Each budget's use against its limits.
import type { GaugeView } from "../core/contract.ts"
import type { Account, Tallies } from "../store/ledger.ts"
import type { Tally } from "../store/tally.ts"
import { BUDGET_NAMES, BUDGETS, type BudgetName } from "./budgets.ts"
import type { Rules } from "./config.ts"

/** Sums of prices carry rounding errors. */
export const EPSILON = 1e-9
/** A budget that counts per prompt allows the whole session this many times its limit. */
export const BACKSTOP = 10
/** Being at the limit of these is no stop, since the last one allowed has yet to do its work. Asking for more is. */
const REACHED_BY_ASKING: BudgetName[] = ["subagents", "retries"]

/** Its limits include what `/budget` has granted. */
export interface Gauge extends Omit<GaugeView, "reading"> {
  name: BudgetName
  /** The part of the session's total that `used` leaves out, as it came before a reset or the prompt. */
  earlier: number
  /** It shows the whole session against the backstop, which is nearer than the prompt's limit. */
  backstop?: boolean
}

/** The tally that holds a budget's count. */
export const holderOf = ({ own, root }: Tallies, name: BudgetName): Tally => (BUDGETS[name].scope ? root : own)

function totalOf({ own, root, spentToday, spentByTeam }: Account, name: BudgetName): number {
  if (name === "dailyCost") return spentToday
  if (name === "teamDailyCost") return spentByTeam ?? spentToday
  if (name === "repeats") return own.recentSteps.repeats
  if (name === "minutes") return root.minutes
  return name === "cost" || name === "tokens" || name === "subagents" ? root.tree[name] : own[name]
}

function grantOf({ root, day, ceilings }: Account, name: BudgetName, hard: number): number {
  const added = name === "dailyCost" && root.grantDay !== day ? 0 : (root.grants[name] ?? 0)
  return Math.max(added, hard && (ceilings[name] ?? root.ceilings?.[name] ?? 0) - hard)
}

/** It limits what all sessions spend in a period, and starts again when that ends. */
export const isPeriodic = (name: BudgetName): boolean => BUDGETS[name].scope === "day"

export function periodEnd(name: BudgetName, { team }: Rules): Date {
  const now = new Date()
  return new Date(name === "teamDailyCost" && team.redisUrl ? now.setUTCHours(24, 0, 0, 0) : now.setHours(24, 0, 0, 0))
}

/** `asking` names the budgets that the request under judgement would draw on. */
export function gaugeOf(account: Account, rules: Rules, name: BudgetName, asking: BudgetName[] = []): Gauge {
  const { atReset, atPrompt, denied } = holderOf(account, name)
  const total = totalOf(account, name)
  const tiers = account.root.off && !isPeriodic(name) ? { warn: 0, hard: 0 } : rules.budgets[name]
  const granted = grantOf(account, name, tiers.hard)
  // One more makes the limit unreachable, until a request asks for it or has been denied it.
  const spare = REACHED_BY_ASKING.includes(name) && !asking.includes(name) && !denied.includes(name) ? 1 : 0

  function since(earlier: number, scale: number = 1): Gauge {
    const used = Math.max(0, total - earlier)
    const [warn, hard] = [tiers.warn && (tiers.warn + granted) * scale, tiers.hard && (tiers.hard + granted) * scale]
    const tier = hard && used + EPSILON >= hard + spare ? "hard" : warn && used + EPSILON >= warn ? "warn" : "ok"
    return { name, used, warn, hard, tier: account.isFree && isPeriodic(name) ? "ok" : tier, earlier }
  }

  const reset = atReset[name] ?? 0
  if (!rules.perPrompt.includes(name)) return since(reset)
  const prompt = since(Math.max(reset, atPrompt[name] ?? 0))
  const session = since(reset, BACKSTOP)
  const isNearer = BUDGETS[name].activity && prompt.hard && session.hard - session.used < prompt.hard - prompt.used
  return isNearer ? { ...session, backstop: true } : prompt
}

export const gaugesOf = (account: Account, rules: Rules, asking: BudgetName[] = []): Gauge[] =>
  BUDGET_NAMES.map((name) => gaugeOf(account, rules, name, asking))

export const reachedIn = (account: Account, rules: Rules, asking: BudgetName[] = []): Gauge[] =>
  gaugesOf(account, rules, asking).filter((gauge) => gauge.tier === "hard")
