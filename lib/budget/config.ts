import { resolve } from "node:path"
import type { InferOutput } from "valibot"
import { ownValue } from "../base/records.ts"
import { closest } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import {
  flag,
  modelName,
  name,
  number,
  oneOf,
  option,
  teamOption,
  teamVariables,
  unset,
  whole,
} from "../config/fields.ts"
import type { ConfigSpec, Loaded } from "../config/layers.ts"
import { isSameTool, WORKING_TOOLS } from "../core/tools.ts"
import type { Run } from "../store/ledger.ts"
import { BUDGET_NAMES, BUDGETS, type Budget, type BudgetName, isWhole } from "./budgets.ts"

const PREFIX = "OPENCODE_TRIPWIRE_"
/** What `onHard` can be, the strictest first. */
const MODES = ["abort", "handoff", "block", "inject", "off"] as const

function tiers(budget: Budget) {
  const { warn, hard, counts } = budget
  const amount = isWhole(budget) ? whole(0) : number(0)
  const entries = {
    warn: option(amount, warn, "Where the model is asked to reach a checkpoint. 0 is off."),
    hard: option(amount, hard, "Where onHard applies. 0 is off."),
  }
  return option(v.object(entries), {}, `Counts ${counts}.`)
}

const allTiers = Object.fromEntries(BUDGET_NAMES.map((budget) => [budget, tiers(BUDGETS[budget])]))
const price = (tokens: string) => unset(number(0), `US dollars for a million ${tokens}.`)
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
const COMMAND = "a list of a program and its arguments"
const activityPer = unset(
  oneOf("prompt", "session"),
  "What steps, edits, tools, reads, compactions and subagents are counted over. If unset, a default limit counts per prompt, and one that you set per session.",
)
const budgetLine = unset(
  oneOf("step", "tier", "off"),
  'When the model is shown its budget. If unset, "tier" for Claude models and "step" for others.',
)

const schema = v.object({
  enabled: option(flag, true, "Set to false to turn tripwire off."),
  budgets: option(v.object(allTiers as Record<BudgetName, ReturnType<typeof tiers>>), {}, "The limits."),
  activityPer,
  budgetLine,
  onHard: option(
    oneOf(...MODES),
    "abort",
    "At a hard limit: stop, stop after a last word, block tools, tell the model, or only count.",
  ),
  onStop: option(
    v.array(v.string(COMMAND), COMMAND),
    [],
    "A program and its arguments, run at each stop with the report on stdin. A project cannot set it.",
  ),
  stallSeconds: option(
    number(0, 86_400),
    900,
    "A stream with nothing but keep-alives for this long is ended and retried. 0 is off.",
  ),
  blockTools: option(v.array(name(TOOL_LIST), TOOL_LIST), WORKING_TOOLS, 'The tools that fail under "block".'),
  prices: option(
    v.record(modelName, prices),
    {},
    "Prices by provider/model. Yours win over any other cost, field by field. A project's serve only a model that has none.",
  ),
  listPrices: option(flag, false, "Count a model that has no cost at its maker's list price."),
  log: option(log, {}, "The usage log."),
  team: teamOption,
})

export type Config = InferOutput<typeof schema>

export type Rules = Config & {
  /** A hard limit stops or blocks something. */
  enforces: boolean
  /** The budgets that have a limit, or that the model is shown anyway. Only these are measured at each step. */
  inUse: BudgetName[]
  /** The budgets that count from the user's last prompt. */
  perPrompt: BudgetName[]
  /** The budgets whose hard limit is no default. */
  setByUser: BudgetName[]
  /** The `prices` that no project set. */
  userPrices: Config["prices"]
  /** The variables of tripwire's own that apply. The team's are left out, as they may hold a password. */
  variables: string[]
}

const isSet = (sources: Map<string, string>, key: string): boolean => (sources.get(key) ?? "default") !== "default"

const PATH_VARIABLES = ["XDG_CONFIG_HOME", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG"]
/** These say which config files are read. */
const FILE_VARIABLES = [...PATH_VARIABLES, "OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_CONFIG_PROJECT_DISABLE"]

export const bearsOnLimits = (name: string): boolean => name.startsWith(PREFIX) || FILE_VARIABLES.includes(name)

const enforces = (onHard: Config["onHard"]): boolean => onHard !== "inject" && onHard !== "off"

export function rulesOf({ config, user, sources, variables }: Loaded<Config>): Rules {
  const setByUser = BUDGET_NAMES.filter((budget) => isSet(sources, `budgets.${budget}.hard`))
  const perPrompt = BUDGET_NAMES.filter((budget) => {
    if (BUDGETS[budget].perPrompt !== "activity") return BUDGETS[budget].perPrompt
    return config.activityPer ? config.activityPer === "prompt" : !setByUser.includes(budget)
  })
  const inUse = BUDGET_NAMES.filter(
    (budget) => config.budgets[budget].warn || config.budgets[budget].hard || BUDGETS[budget].inLine === "always",
  )
  return {
    ...config,
    enforces: enforces(config.onHard),
    inUse,
    perPrompt,
    setByUser,
    userPrices: user.prices,
    variables: variables.filter(bearsOnLimits),
  }
}

export function sharedLimits({ budgets, onHard }: Rules): Run["limits"] {
  const shared = BUDGET_NAMES.filter((name) => BUDGETS[name].scope === "tree")
  return { hard: Object.fromEntries(shared.map((name) => [name, budgets[name].hard])), onHard }
}

/** A run that an agent starts may read other files, and goes by its tree's limits unless it is given lower ones. */
export function underLimits(rules: Rules, shared: NonNullable<Run["limits"]>): Rules {
  const [budgets, onHard] = [{ ...rules.budgets }, shared.onHard as Config["onHard"]]
  for (const [name, hard = 0] of Object.entries(shared.hard) as [BudgetName, number?][]) {
    const isOwnLower = rules.setByUser.includes(name) && isHigher(hard, budgets[name].hard)
    if (!isOwnLower) budgets[name] = { ...budgets[name], hard }
  }
  const inUse = BUDGET_NAMES.filter((name) => rules.inUse.includes(name) || budgets[name].hard)
  return { ...rules, budgets, inUse, onHard, enforces: enforces(onHard) }
}

/** The variables that a resumed run needs to have the same limits. */
export function variablesOf({ variables }: Rules): Run["variables"] {
  const { env } = process
  const settingOf = (name: string, value: string) => [name, PATH_VARIABLES.includes(name) ? resolve(value) : value]
  return Object.fromEntries(
    [...variables, ...FILE_VARIABLES].flatMap((name) => (env[name] ? [settingOf(name, env[name])] : [])),
  )
}

export const variableFor = (budget: BudgetName): string =>
  `${PREFIX}${budget.replace(/[A-Z]/g, "_$&").toUpperCase()}_HARD`

/** Text that is not of the expected kind is passed on as it is, for the schema to name. */
const asFlag = (text: string): unknown =>
  ownValue({ 1: true, true: true, 0: false, false: false }, text.toLowerCase()) ?? text
const asOpposite = (text: string): unknown => (asFlag(text) === text ? text : !asFlag(text))

const VARIABLES: Record<string, [key: string, read?: (text: string) => unknown]> = {
  ...Object.fromEntries(BUDGET_NAMES.map((budget) => [variableFor(budget), [`budgets.${budget}.hard`]])),
  [`${PREFIX}DAILYCOST_HARD`]: ["budgets.dailyCost.hard"],
  [`${PREFIX}DISABLED`]: ["enabled", asOpposite],
  [`${PREFIX}ON_HARD`]: ["onHard"],
  [`${PREFIX}LOG`]: ["log.enabled", asFlag],
  [`${PREFIX}LOG_PATH`]: ["log.path"],
  [`${PREFIX}LOG_EVERY`]: ["log.every"],
}

const ownVariables: NonNullable<ConfigSpec<Config>["variables"]> = (env) =>
  Object.keys(env).flatMap((source) => {
    const text = source.startsWith(PREFIX) && env[source]?.trim()
    if (!text) return []
    const [key, read = String] = ownValue(VARIABLES, source) ?? []
    if (key) return { source, path: key.split("."), value: read(text) }
    const meant = closest(source, Object.keys(VARIABLES))
    const path = source.startsWith(`${PREFIX}LOG`) ? ["log"] : []
    return { source, path, reason: `unknown variable; ${meant ? `did you mean ${meant}?` : "unset it"}` }
  })

const isHigher = (limit: number, than: number): boolean => than > 0 && (limit === 0 || limit > than)
const isLaxer = (mode: unknown, than: Config["onHard"]): boolean =>
  MODES.indexOf(mode as Config["onHard"]) > MODES.indexOf(than)

/** The cap of a period reaches beyond the project, so a project may not raise it, nor reach the same end another way. */
function forbids(key: string, value: unknown, user: Config): string | undefined {
  const evades =
    (key === "enabled" && !value) ||
    (key === "onHard" && isLaxer(value, user.onHard)) ||
    (key === "blockTools" && user.onHard === "block") ||
    (key === "listPrices" && user.listPrices && !value)
  const cap = BUDGET_NAMES.find((budget) => {
    const { hard } = user.budgets[budget]
    const raises = key === `budgets.${budget}.hard` && isHigher(value as number, hard)
    return BUDGETS[budget].period && hard && (evades || raises)
  })
  return cap && user.enabled ? `a project cannot loosen your ${cap} cap of $${user.budgets[cap].hard}` : undefined
}

function advise({ budgets, team }: Config, sources: Map<string, string>): string[] {
  const advice = BUDGET_NAMES.flatMap((budget) => {
    const { warn, hard } = budgets[budget]
    if (!hard || warn <= hard || !isSet(sources, `budgets.${budget}.warn`)) return []
    return `budgets.${budget}.warn (${warn}) is above its hard limit (${hard}), so no warning comes before the limit.`
  })
  if (!budgets.teamDailyCost.hard || team.redisUrl) return advice
  return [...advice, "budgets.teamDailyCost is set and team.redisUrl is not, so it caps only this machine's day."]
}

/** How a project's config is laxer than the user's own. */
export function loosenings(config: Config, user: Config): string[] {
  if (!user.enabled) return []
  if (!config.enabled) return ["tripwire is off"]
  const raised = BUDGET_NAMES.filter((budget) => isHigher(config.budgets[budget].hard, user.budgets[budget].hard))
  const unblocked = user.blockTools.filter((tool) => !config.blockTools.some((other) => isSameTool(tool, other)))
  return [
    ...raised.map((budget) => `${budget} ${user.budgets[budget].hard} → ${config.budgets[budget].hard || "off"}`),
    ...(config.activityPer === "prompt" && user.activityPer !== "prompt" ? ["activityPer prompt"] : []),
    ...(isLaxer(config.onHard, user.onHard) ? [`onHard ${user.onHard} → ${config.onHard}`] : []),
    ...(config.onHard === "block" && unblocked.length ? [`not blocked: ${unblocked.join(", ")}`] : []),
    ...(user.listPrices && !config.listPrices ? ["listPrices off"] : []),
  ]
}

export const spec: ConfigSpec<Config> = {
  schema,
  file: "opencode-tripwire.jsonc",
  project: { logKey: "log.path", forbids },
  harmless: Object.keys(schema.entries).filter(
    (key) => !["budgets", "onHard", "prices", "listPrices", "team", "enabled"].includes(key),
  ),
  userOnly: ["onStop", "team"],
  variables: (env) => [...ownVariables(env), ...teamVariables(env)],
  advise,
}
