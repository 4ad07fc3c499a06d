// Every budget is one entry in the table below. The config, the gauges, the commands and the texts follow from it.
import { type Account, localDay, type Plan, type Tally } from "../store/ledger.ts"

/** A stretch of the calendar, at whose end a budget starts again. */
export interface Period {
  name: string
  /** How long a grant lasts, in words. */
  until: string
  firstDay(): string
  end(): Date
}

export const DAY: Period = {
  name: "day",
  until: "midnight",
  firstDay: () => localDay(),
  end: () => new Date(new Date().setHours(24, 0, 0, 0)),
}

export const UTC_DAY: Period = { ...DAY, end: () => new Date(new Date().setUTCHours(24, 0, 0, 0)) }

const MONTH: Period = {
  name: "month",
  until: "the month ends",
  firstDay: () => `${localDay().slice(0, 8)}01`,
  end: (now = new Date()) => new Date(now.getFullYear(), now.getMonth() + 1),
}

export const isAhead = (time: number = Infinity): boolean => time > Date.now()

/** What the tree knows of the plan that this session now draws on, until the window resets. */
export function planOf({ own, root }: Account, provider: string = own.provider): Plan | undefined {
  const { quota, grant } = root.plans[provider] ?? {}
  return quota && isAhead(quota.resetAt) ? { quota, grant: isAhead(grant?.until) ? grant : undefined } : undefined
}

export interface Budget {
  warn: number
  hard: number
  counts: string
  /** Whose use it limits. A team's cannot be granted, as no one member may raise it. */
  scope: "session" | "tree" | "machine" | "team"
  /** Unset where the scope is wider than a tree: such a budget counts the spend in its `period`. */
  total?(account: Account): number
  period?: Period
  /** The default is a whole number of things. */
  unit?: "dollars" | "minutes" | "tokens"
  /** It counts from the user's last prompt: always, or as `activityPer` says. */
  perPrompt?: "always" | "activity"
  /** Set for a count of things in a row, which starts again at zero and not from a noted total. */
  clear?(tally: Tally): void
  /** The last one allowed has yet to do its work, so it stops nothing until one more is requested. */
  stopsOnRequest?: boolean
  /** The effect of the tool calls that it counts. */
  calls?: "any" | "edit" | "compress"
  /** When the model's budget line has it. By default, once it reaches a tier. */
  inLine?: "always" | "if limited"
  /** Without a limit it has no bar. */
  hiddenIfOff?: boolean
}

// biome-ignore format: each entry has its limits and meaning first, and then how it is counted
const budgets = {
  cost: { warn: 5, hard: 12, counts: "US dollars, with subagents", scope: "tree",
    unit: "dollars", inLine: "always", total: ({ root }) => root.tree.cost },
  steps: { warn: 40, hard: 120, counts: "model turns", scope: "session",
    perPrompt: "activity", inLine: "always", total: ({ own }) => own.steps },
  edits: { warn: 10, hard: 50, counts: "calls that edit or write files", scope: "session",
    perPrompt: "activity", inLine: "always", calls: "edit", total: ({ own }) => own.edits },
  tools: { warn: 80, hard: 250, counts: "tool calls", scope: "session",
    perPrompt: "activity", calls: "any", total: ({ own }) => own.tools },
  compactions: { warn: 2, hard: 4, counts: "compactions of the history", scope: "session",
    perPrompt: "activity", inLine: "always", calls: "compress", total: ({ own }) => own.compactions },
  reads: { warn: 2, hard: 5, counts: "reads of the same range of an unchanged file", scope: "session",
    perPrompt: "activity", total: ({ own }) => own.reads,
    clear: (tally) => Object.assign(tally, { reads: 0, readCounts: {} }) },
  repeats: { warn: 3, hard: 20, counts: "steps in a row that bring nothing new", scope: "session",
    perPrompt: "always", total: ({ own }) => own.recentSteps.repeats,
    clear: (tally) => Object.assign(tally, { recentSteps: { hashes: [], repeats: 0 } }) },
  retries: { warn: 10, hard: 20, counts: "retries of one request in a row", scope: "session",
    stopsOnRequest: true, total: ({ own }) => own.retries, clear: (tally) => Object.assign(tally, { retries: 0 }) },
  subagents: { warn: 40, hard: 100, counts: "subagents started, at any depth", scope: "tree",
    perPrompt: "activity", stopsOnRequest: true, total: ({ root }) => root.tree.subagents },
  tokens: { warn: 0, hard: 0, counts: "tokens in and out, cached too, with subagents", scope: "tree",
    unit: "tokens", inLine: "if limited", total: ({ root }) => root.tree.tokens },
  quota: { warn: 90, hard: 0, counts: "percent of the plan's fullest window", scope: "tree",
    total: (account) => planOf(account)?.quota.percent ?? 0 },
  dailyCost: { warn: 0, hard: 0, counts: "US dollars today, in all sessions", scope: "machine",
    unit: "dollars", period: DAY },
  monthlyCost: { warn: 0, hard: 0, counts: "US dollars this month, in all sessions", scope: "machine",
    unit: "dollars", period: MONTH },
  minutes: { warn: 0, hard: 0, counts: "minutes of work since the prompt", scope: "tree",
    unit: "minutes", perPrompt: "always", inLine: "if limited", hiddenIfOff: true, total: ({ root }) => root.minutes },
  teamDailyCost: { warn: 0, hard: 0, counts: "US dollars this UTC day, in the team", scope: "team",
    unit: "dollars", period: DAY, hiddenIfOff: true },
} satisfies Record<string, Budget>

export type BudgetName = keyof typeof budgets
export const BUDGETS: Record<BudgetName, Budget> = budgets
export const BUDGET_NAMES = Object.keys(BUDGETS) as BudgetName[]

export const isWhole = ({ unit }: Budget): boolean => unit !== "dollars" && unit !== "minutes"

/** The tally that holds a budget's count. */
export const holderOf = ({ own, root }: Account, { scope }: Budget): Tally => (scope === "session" ? own : root)
