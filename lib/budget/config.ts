import type { InferOutput } from "valibot"
import { ownValue } from "../base/records.ts"
import { closest } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import { flag, modelName, name, number, oneOf, option, whole } from "../config/fields.ts"
import type { ConfigSpec } from "../config/layers.ts"
import { isSameTool, WORKING_TOOLS } from "../core/tools.ts"

interface Budget {
  warn: number
  hard: number
  counts: string
  /** Whose use it limits. The default is one session's. */
  scope?: "tree" | "machine"
  dollars?: boolean
}

const budgets = {
  cost: { warn: 5, hard: 12, counts: "US dollars, with subagents", scope: "tree", dollars: true },
  steps: { warn: 40, hard: 120, counts: "model turns" },
  edits: { warn: 10, hard: 50, counts: "calls that edit or write files" },
  tools: { warn: 80, hard: 250, counts: "tool calls" },
  compactions: { warn: 2, hard: 4, counts: "compactions of the history" },
  reads: { warn: 2, hard: 5, counts: "reads of the same range of an unchanged file" },
  repeats: { warn: 3, hard: 5, counts: "turns of a loop of the same calls with the same results" },
  retries: { warn: 10, hard: 20, counts: "retries of one request in a row" },
  subagents: { warn: 40, hard: 100, counts: "subagents started, at any depth", scope: "tree" },
  tokens: { warn: 0, hard: 0, counts: "tokens in and out, cached too, with subagents", scope: "tree" },
  dailyCost: { warn: 0, hard: 0, counts: "US dollars today, in all sessions", scope: "machine", dollars: true },
} satisfies Record<string, Budget>

export type BudgetName = keyof typeof budgets
export const BUDGETS: Record<BudgetName, Budget> = budgets
export const BUDGET_NAMES = Object.keys(BUDGETS) as BudgetName[]

/** Strictest first. */
const MODES = ["abort", "block", "inject", "off"] as const
const PREFIX = "OPENCODE_TRIPWIRE_"

function tiers({ warn, hard, counts, dollars }: Budget) {
  const amount = dollars ? number(0) : whole(0)
  const entries = {
    warn: option(amount, warn, "Where the model is asked to reach a checkpoint. 0 is off."),
    hard: option(amount, hard, "Where onHard applies. 0 is off."),
  }
  return option(v.object(entries), {}, `Counts ${counts}.`)
}

const allTiers = Object.fromEntries(BUDGET_NAMES.map((budget) => [budget, tiers(BUDGETS[budget])]))
const price = (tokens: string) => option(number(0), 0, `US dollars for a million ${tokens}.`)
const prices = v.object({
  input: price("input tokens"),
  output: price("output tokens"),
  cacheRead: price("tokens read from the cache"),
  cacheWrite: price("tokens written to the cache"),
})
const log = v.object({
  enabled: option(flag, false, "Write the usage log."),
  path: option(name("a path"), "~/.config/opencode/opencode-tripwire.sessions.jsonl", "The JSON Lines file."),
  every: option(whole(1), 1, "Write a line every this many steps, and when the session stops working."),
})
const TOOL_LIST = "a list of tool names"

const schema = v.object({
  enabled: option(flag, true, "Set to false to turn tripwire off."),
  budgets: option(v.object(allTiers as Record<BudgetName, ReturnType<typeof tiers>>), {}, "The limits."),
  onHard: option(oneOf(...MODES), "abort", "At a hard limit: stop, block tools, tell the model, or only count."),
  blockTools: option(v.array(name(TOOL_LIST), TOOL_LIST), WORKING_TOOLS, 'The tools that fail under "block".'),
  prices: option(v.record(modelName, prices), {}, "Prices by provider/model, for models that report no cost."),
  log: option(log, {}, "The usage log."),
})

export type Config = InferOutput<typeof schema>

export const variableFor = (budget: BudgetName): string =>
  `${PREFIX}${budget.replace(/[A-Z]/g, "_$&").toUpperCase()}_HARD`

/** Text that is not of the expected kind is passed on as it is, for the schema to name. */
const asNumber = (text: string): unknown => (/^-?\d*\.?\d+(e\d+)?$/.test(text) ? Number(text) : text)
const asFlag = (text: string): unknown =>
  ownValue({ 1: true, true: true, 0: false, false: false }, text.toLowerCase()) ?? text
const asOpposite = (text: string): unknown => (asFlag(text) === text ? text : !asFlag(text))

const VARIABLES: Record<string, [key: string, read: (text: string) => unknown]> = {
  ...Object.fromEntries(BUDGET_NAMES.map((budget) => [variableFor(budget), [`budgets.${budget}.hard`, asNumber]])),
  [`${PREFIX}DAILYCOST_HARD`]: ["budgets.dailyCost.hard", asNumber],
  [`${PREFIX}DISABLED`]: ["enabled", asOpposite],
  [`${PREFIX}ON_HARD`]: ["onHard", String],
  [`${PREFIX}LOG`]: ["log.enabled", asFlag],
  [`${PREFIX}LOG_PATH`]: ["log.path", String],
  [`${PREFIX}LOG_EVERY`]: ["log.every", asNumber],
}

const variables: ConfigSpec<Config>["variables"] = (env) =>
  Object.keys(env).flatMap((source) => {
    const text = source.startsWith(PREFIX) && env[source]?.trim()
    if (!text) return []
    const variable = ownValue(VARIABLES, source)
    if (variable) return { source, path: variable[0].split("."), value: variable[1](text) }
    const meant = closest(source, Object.keys(VARIABLES))
    return { source, path: [], reason: `unknown variable${meant ? `; did you mean ${meant}?` : ""}` }
  })

const isHigher = (limit: number, than: number): boolean => than > 0 && (limit === 0 || limit > than)
const isLaxer = (mode: unknown, than: Config["onHard"]): boolean =>
  MODES.indexOf(mode as Config["onHard"]) > MODES.indexOf(than)

/** The daily cap is the machine's, so a project may not raise it, nor reach the same end another way. */
function forbids(key: string, value: unknown, user: Config): string | undefined {
  const { hard } = user.budgets.dailyCost
  const lifts =
    (key === "budgets.dailyCost.hard" && isHigher(value as number, hard)) ||
    (key === "enabled" && !value) ||
    (key === "onHard" && isLaxer(value, user.onHard)) ||
    (key === "blockTools" && user.onHard === "block") ||
    key.startsWith("prices.")
  return hard && user.enabled && lifts ? `a project cannot loosen your dailyCost cap of $${hard}` : undefined
}

/** How a project's config is laxer than the user's own. */
export function loosenings(config: Config, user: Config): string[] {
  if (!user.enabled) return []
  if (!config.enabled) return ["tripwire is off"]
  const raised = BUDGET_NAMES.filter((budget) => isHigher(config.budgets[budget].hard, user.budgets[budget].hard))
  const unblocked = user.blockTools.filter((tool) => !config.blockTools.some((other) => isSameTool(tool, other)))
  const repriced = Object.keys(user.prices).filter((model) => !Bun.deepEquals(user.prices[model], config.prices[model]))
  return [
    ...raised.map((budget) => `${budget} ${user.budgets[budget].hard} → ${config.budgets[budget].hard || "off"}`),
    ...(isLaxer(config.onHard, user.onHard) ? [`onHard ${user.onHard} → ${config.onHard}`] : []),
    ...(config.onHard === "block" && unblocked.length ? [`not blocked: ${unblocked.join(", ")}`] : []),
    ...repriced.map((model) => `other prices for ${model}`),
  ]
}

export const spec: ConfigSpec<Config> = {
  schema,
  file: "opencode-tripwire.jsonc",
  project: { logKey: "log.path", forbids },
  variables,
  summary(config) {
    const limited = BUDGET_NAMES.filter((budget) => config.budgets[budget].hard)
    const limits = limited.map((budget) => `${budget} ${config.budgets[budget].hard}`)
    return config.enabled ? [...limits, `onHard ${config.onHard}`].join(", ") : "none, as tripwire is off"
  },
}
