// Amounts in words, and what tripwire says while a session works. report.ts has what it says at a stop.
import { bar, grouped } from "../base/text.ts"
import type { GaugeView } from "../core/contract.ts"
import type { Tally } from "../store/tally.ts"
import { BUDGETS, type BudgetName } from "./budgets.ts"
import { type Rules, spec } from "./config.ts"
import type { CallRefusal } from "./gate.ts"
import { BACKSTOP, type Gauge, isPeriodic } from "./gauges.ts"

const ALWAYS_IN_LINE: BudgetName[] = ["cost", "steps", "edits", "compactions"]
const IN_LINE_IF_LIMITED: BudgetName[] = ["tokens", "minutes"]
const SUGGESTED_DOLLARS = 5
const FINAL_ANSWER = "Give your final answer: what is done, and what is left."

export const dollars = (amount: number): string => `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`

function amountText(name: BudgetName, amount: number): string {
  const { unit } = BUDGETS[name]
  return unit === "dollars" ? dollars(amount) : unit ? String(Number(amount.toFixed(2))) : grouped(amount)
}

export const limitText = (name: BudgetName, limit: number): string => amountText(name, limit).replace(/\.00$/, "")

/** Such as `$2.10/$12`. */
export const reading = ({ name, used, hard }: Gauge): string =>
  hard ? `${amountText(name, used)}/${limitText(name, hard)}` : amountText(name, used)

const named = (gauge: Gauge): string => `${gauge.name} ${reading(gauge)}`
const names = (gauges: Gauge[]): string => gauges.map((gauge) => gauge.name).join(", ")

/** Such as `steps 5/5 (model turns)`. */
export function explained(gauge: Gauge, { recentSteps }: Tally): string {
  const counts = gauge.name === "repeats" ? `a loop: ${recentSteps.what}` : BUDGETS[gauge.name].counts
  return `${named(gauge)} (${counts}${gauge.backstop ? ", over all prompts" : ""})`
}

export const hardLimitOf = (gauges: Gauge[], tally: Tally): string =>
  `the hard limit of ${gauges.map((gauge) => explained(gauge, tally)).join(" and ")}`

/** The limit itself, also where the gauge shows its backstop. */
export const limitOf = ({ hard, backstop }: Gauge): number => hard / (backstop ? BACKSTOP : 1)

/** The arguments of `/budget` that lift these limits, one command each. The team's cap has none. */
export const grantsFor = (gauges: Gauge[]): string[] =>
  gauges.flatMap((gauge) => {
    const { name } = gauge
    if (name === "teamDailyCost") return []
    const amount = BUDGETS[name].unit === "dollars" ? SUGGESTED_DOLLARS : Math.ceil(limitOf(gauge) / 2)
    // A bare amount lifts every dollar budget that is reached, and the next command would lift one of them again.
    return name === "cost" && !gauges.some((other) => isPeriodic(other.name)) ? `+${amount}` : `${name} +${amount}`
  })

export const commandsFor = (grants: string[]): string => grants.map((grant) => `/budget ${grant}`).join(" and ")

/** For a model to read, which cannot lift a limit itself. */
export const userCanLift = (grants: string[]): string =>
  grants.length ? ` The user can lift this with ${commandsFor(grants)}.` : ""

export function budgetLine(gauges: Gauge[]): string {
  const isShown = ({ name, hard, tier }: Gauge): boolean =>
    ALWAYS_IN_LINE.includes(name) || tier !== "ok" || (IN_LINE_IF_LIMITED.includes(name) && hard > 0)
  return `[BUDGET] ${gauges.filter(isShown).map(named).join(" · ")}`
}

export function nudgeText(gauges: Gauge[], { recentSteps }: Tally): string {
  const others = gauges.filter(({ name }) => name !== "repeats")
  const checkpoint =
    `Warning (${names(others)}): reach a checkpoint. Finish the current piece of work and note what is left. ` +
    "After that you may go on with the task."
  const loop =
    `Warning (repeats): your last steps brought nothing new (${recentSteps.what}). ` +
    "Try another way. If you are waiting for something, sleep a few seconds between checks."
  return [others.length && checkpoint, others.length < gauges.length && loop].filter(Boolean).join("\n")
}

export const wrapUpText = (gauges: Gauge[], { onHard }: Rules): string =>
  `Hard limit reached (${names(gauges)}). ` +
  `${onHard === "handoff" ? "This is your last step, and no tool will run" : "Start nothing new"}. ${FINAL_ANSWER}`

export function callRefusalText(tool: string, { why, gauges }: CallRefusal, tally: Tally): string {
  if (why === "handed-off") return `"${tool}" did not run: a hard limit is reached, and this was the last step.`
  const lift = userCanLift(grantsFor(gauges))
  if (why === "spent") return `"${tool}" did not run, at ${hardLimitOf(gauges, tally)}.${lift}`
  return `"${tool}" is blocked at ${hardLimitOf(gauges, tally)}. ${FINAL_ANSWER}${lift}`
}

export function warningText(gauge: Gauge, ofSubagent: boolean, tally: Tally, { onHard }: Rules): string {
  const subject = `${ofSubagent ? "A subagent is at" : "Now at"} ${explained(gauge, tally)}`
  if (gauge.tier === "warn") return `${subject}, the warning level. /budget shows more.`
  const effect = onHard === "block" ? "Tools that do work are blocked" : "Nothing is stopped"
  return [
    `${subject}, the hard limit. ${effect}.`,
    ...grantsFor([gauge]).map((grant) => `/budget ${grant} raises it.`),
  ].join(" ")
}

export const noCostText = (model: string): string =>
  `${model} reports no cost, so the dollar cap cannot trip. Set "prices" for it in ${spec.file}, or a "tokens" budget.`

export function gaugeRow({ name, used, hard, tier, reading }: GaugeView): string {
  const state = { ok: "", warn: "  warning", hard: "  LIMIT" }[tier]
  return `${hard ? bar(used, hard) : "no limit  "}  ${name.padEnd(11)} ${reading}${state}`
}
