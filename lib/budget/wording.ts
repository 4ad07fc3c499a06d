// What tripwire says to the model and the user. 1.x retries an error that says "rate limit", "too many requests",
// "terminated" or "try again", so no stop may.
import { bar, grouped, plural } from "../base/text.ts"
import { BUDGETS, type BudgetName, type Config, spec, variableFor } from "./config.ts"
import type { Gauge } from "./gauges.ts"
import type { Account } from "./tally.ts"

const ALWAYS_IN_LINE: BudgetName[] = ["cost", "steps", "edits", "compactions"]
const SUGGESTED_DOLLARS = 5
const STALL_CAUSE =
  "Most likely the instructions and tool definitions alone nearly fill the model's window: " +
  "use a model with a larger one, or fewer MCP servers and shorter instruction files."

export const dollars = (amount: number): string => `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`

export const limitText = (name: BudgetName, limit: number): string =>
  BUDGETS[name].dollars ? dollars(limit).replace(/\.00$/, "") : grouped(limit)

/** Such as `$2.10/$12`. */
export function reading({ name, used, hard }: Gauge): string {
  const amount = BUDGETS[name].dollars ? dollars(used) : grouped(used)
  return hard ? `${amount}/${limitText(name, hard)}` : amount
}

const named = (gauge: Gauge): string => `${gauge.name} ${reading(gauge)}`
const explained = (gauge: Gauge): string => `${named(gauge)} (${BUDGETS[gauge.name].counts})`
const names = (gauges: Gauge[]): string => gauges.map((gauge) => gauge.name).join(", ")

function commandFor({ name, hard }: Gauge): string {
  const amount = BUDGETS[name].dollars ? SUGGESTED_DOLLARS : Math.ceil(hard / 2)
  return name === "cost" ? `/budget +${amount}` : `/budget ${name} +${amount}`
}

const commandsFor = (reached: Gauge[]): string => reached.map(commandFor).join(" and ")

export function budgetLine(gauges: Gauge[], { onHard }: Config): string {
  const shown = gauges.filter(
    ({ name, hard, tier }) => ALWAYS_IN_LINE.includes(name) || tier !== "ok" || (name === "tokens" && hard),
  )
  const line = `[BUDGET] ${shown.map(named).join(" · ")}`
  const reached = onHard === "off" ? [] : gauges.filter((gauge) => gauge.tier === "hard")
  const warned = gauges.filter(({ used, warn }) => warn && used >= warn)
  if (reached.length)
    return `${line}\nHard limit reached (${names(reached)}). Start nothing new, and give your final answer.`
  if (!warned.length) return line
  return `${line}\nWarning (${names(warned)}): reach a checkpoint. Finish the current piece of work, and note what is left.`
}

export function stopText(reached: Gauge[], { own, root }: Account): string {
  const alone = own !== root && reached.every(({ name }) => !BUDGETS[name].scope)
  const cause = own.stalled > 1 && reached.some(({ name }) => name === "compactions") ? ` ${STALL_CAUSE}` : ""
  const variables = reached.map(({ name }) => variableFor(name)).join(" and ")
  return (
    `${alone ? "This subagent is stopped" : "Stopped"} at the hard limit of ${reached.map(explained).join(" and ")}.${cause} ` +
    `To go on, the user can type ${commandsFor(reached)}, or raise the limit in ${spec.file} or by ${variables}.`
  )
}

export const stalledText = (count: number): string =>
  `Stopped: the history was compacted ${count} times in a row with no progress. ${STALL_CAUSE} Then type /budget reset.`

export const blockedText = (tool: string, reached: Gauge[]): string =>
  `"${tool}" is blocked at the hard limit of ${reached.map(explained).join(" and ")}. ` +
  `Give your final answer: what is done, and what is left. The user can lift this with ${commandsFor(reached)}.`

export function warningText(gauge: Gauge, ofSubagent: boolean, { onHard }: Config): string {
  const subject = `${ofSubagent ? "A subagent is at" : "Now at"} ${explained(gauge)}`
  if (gauge.tier === "warn") return `${subject}, the warning level. /budget shows more.`
  const effect = onHard === "block" ? "Tools that do work are blocked" : "Nothing is stopped"
  return `${subject}, the hard limit. ${effect}. ${commandFor(gauge)} raises it.`
}

export const noCostText = (model: string): string =>
  `${model} reports no cost, so the dollar cap cannot trip. Set "prices" for it in ${spec.file}, or a "tokens" budget.`

export function gaugeRow(gauge: Gauge): string {
  const state = { ok: "", warn: "  warning", hard: "  LIMIT" }[gauge.tier]
  const meter = gauge.hard ? bar(gauge.used, gauge.hard) : "no limit  "
  return `${meter}  ${gauge.name.padEnd(11)} ${reading(gauge)}${state}`
}

export function report(gauges: Gauge[], { root, spentToday }: Account, stop?: string): string {
  const { cost, subagents } = root.tree
  const split = `This session ${dollars(root.cost)} · ${plural(subagents, "subagent")} ${dollars(Math.max(0, cost - root.cost))}`
  return [...gauges.map(gaugeRow), `${split} · today ${dollars(spentToday)}`, ...(stop ? [stop] : [])].join("\n")
}
