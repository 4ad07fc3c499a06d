export interface Budget {
  warn: number
  hard: number
  counts: string
  /** Whose use it limits. The default is one session's. */
  scope?: "tree" | "day"
  /** The default is a whole number of things. */
  unit?: "dollars" | "minutes"
  /** It measures activity, which can be counted from the user's last prompt. */
  activity?: boolean
}

const budgets = {
  cost: { warn: 5, hard: 12, counts: "US dollars, with subagents", scope: "tree", unit: "dollars" },
  steps: { warn: 40, hard: 120, counts: "model turns", activity: true },
  edits: { warn: 10, hard: 50, counts: "calls that edit or write files", activity: true },
  tools: { warn: 80, hard: 250, counts: "tool calls", activity: true },
  compactions: { warn: 2, hard: 4, counts: "compactions of the history", activity: true },
  reads: { warn: 2, hard: 5, counts: "reads of the same range of an unchanged file", activity: true },
  repeats: { warn: 3, hard: 20, counts: "steps in a row that bring nothing new" },
  retries: { warn: 10, hard: 20, counts: "retries of one request in a row" },
  subagents: { warn: 40, hard: 100, counts: "subagents started, at any depth", scope: "tree", activity: true },
  tokens: { warn: 0, hard: 0, counts: "tokens in and out, cached too, with subagents", scope: "tree" },
  dailyCost: { warn: 0, hard: 0, counts: "US dollars today, in all sessions", scope: "day", unit: "dollars" },
  minutes: { warn: 0, hard: 0, counts: "minutes of work since the prompt", scope: "tree", unit: "minutes" },
  teamDailyCost: { warn: 0, hard: 0, counts: "US dollars this UTC day, in the team", scope: "day", unit: "dollars" },
} satisfies Record<string, Budget>

export type BudgetName = keyof typeof budgets
export const BUDGETS: Record<BudgetName, Budget> = budgets
export const BUDGET_NAMES = Object.keys(BUDGETS) as BudgetName[]

/** What `onHard` can be, the strictest first. */
export const MODES = ["abort", "handoff", "block", "inject", "off"] as const
