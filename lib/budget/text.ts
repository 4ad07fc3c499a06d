// Amounts in words, and what the model and the user are told while a session works. Each is told of a tier once.
import { grouped } from "../base/text.ts"
import type { Quota } from "../core/contract.ts"
import type { Tally } from "../store/ledger.ts"
import { DAY_MS } from "../store/schema.ts"
import { BUDGETS, type BudgetName, isWhole } from "./budgets.ts"
import { EPSILON, type Gauge, isShared, reachedIn, type Standing } from "./gate.ts"

/** `keys` is what to record as told, such as `steps warn`. */
type Message = { text: string; keys: string[] }

const SUGGESTED_DOLLARS = 5
const SUGGESTED_PERCENT = 10
const FINAL_ANSWER = "Give your final answer: what is done, and what is left."

export const dollars = (amount: number): string => `$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`

function amountText(name: BudgetName, amount: number): string {
  if (name === "quota") return `${Math.floor(amount)}%`
  if (isWhole(BUDGETS[name])) return grouped(amount)
  return BUDGETS[name].unit === "dollars" ? dollars(amount) : String(Number(amount.toFixed(2)))
}

export const limitText = (name: BudgetName, limit: number): string => amountText(name, limit).replace(/\.00$/, "")

/** Such as `5h 62% · resets 14:30`. A reset that is a day or more away has its date in place of its time. */
export function quotaText({ percent, window, resetAt, overage }: Quota): string {
  const used = `${window} ${amountText("quota", percent)}${overage ? " in overage" : ""}`
  if (!resetAt) return used
  const [date, time] = new Date(resetAt).toLocaleString("sv").split(" ")
  return `${used} · resets ${resetAt - Date.now() < DAY_MS ? time?.slice(0, 5) : date}`
}

/** Such as `$2.10/$12`. */
export function reading({ name, used, hard, quota }: Gauge): string {
  if (quota) return quotaText(quota)
  return hard ? `${amountText(name, used)}/${limitText(name, hard)}` : amountText(name, used)
}

const named = (gauge: Gauge): string => `${gauge.name} ${reading(gauge)}`
const names = (gauges: Gauge[]): string => gauges.map((gauge) => gauge.name).join(", ")

/** Such as `steps 5/5 (model turns)`. */
export function explained(gauge: Gauge, { recentSteps }: Tally): string {
  const counts = gauge.name === "repeats" ? `a loop: ${recentSteps.what}` : BUDGETS[gauge.name].counts
  const limit = gauge.quota && gauge.hard ? `, limited to ${limitText(gauge.name, gauge.hard)}` : ""
  return `${named(gauge)} (${counts}${limit}${gauge.scale > 1 ? ", over all prompts" : ""})`
}

export const hardLimitOf = (gauges: Gauge[], tally: Tally): string =>
  `the hard limit of ${gauges.map((gauge) => explained(gauge, tally)).join(" and ")}`

/** The arguments of `/budget` that lift these limits, one command each. */
export const grantsFor = (gauges: Gauge[]): string[] =>
  gauges.flatMap(({ name, hard, scale }) => {
    const { scope, unit } = BUDGETS[name]
    if (scope === "team") return []
    if (name === "quota") return `${name} +${SUGGESTED_PERCENT}`
    if (unit !== "dollars") return `${name} +${Math.ceil(hard / scale / 2)}`
    // A bare amount lifts every dollar budget that is reached, and the next command would lift one of them again.
    return gauges.some((other) => BUDGETS[other.name].period)
      ? `${name} +${SUGGESTED_DOLLARS}`
      : `+${SUGGESTED_DOLLARS}`
  })

export const commandsFor = (grants: string[]): string => grants.map((grant) => `/budget ${grant}`).join(" and ")

/** For a model to read, which cannot lift a limit itself. */
export const userCanLift = (grants: string[]): string =>
  grants.length ? ` The user can lift this with ${commandsFor(grants)}.` : ""

export function budgetLine({ gauges }: Standing): string {
  const isShown = ({ name, hard, tier }: Gauge): boolean =>
    tier !== "ok" || BUDGETS[name].inLine === "always" || (BUDGETS[name].inLine === "if limited" && hard > 0)
  return `[BUDGET] ${gauges.filter(isShown).map(named).join(" · ")}`
}

/** One nudge for the model, which joins all the budgets that have reached a tier since the last. */
export function nudgeFor(standing: Standing): Message | undefined {
  const { own, gauges, rules } = standing
  const untold = (tier: string, some: Gauge[]) => some.filter(({ name }) => !own.nudgesSent.includes(`${name} ${tier}`))
  const atHard = rules.onHard === "abort" || rules.onHard === "off" ? [] : reachedIn(standing)
  const atWarn = gauges.filter(({ used, warn }) => warn && used + EPSILON >= warn)
  const [reached, warned] = [untold("hard", atHard), untold("warn", atWarn)]
  const keys = [...reached.map(({ name }) => `${name} hard`), ...warned.map(({ name }) => `${name} warn`)]
  const next = rules.onHard === "handoff" ? "This is your last step, and no tool will run" : "Start nothing new"
  if (reached.length) return { text: `Hard limit reached (${names(reached)}). ${next}. ${FINAL_ANSWER}`, keys }
  // A model that must wrap up is not told that it may go on.
  return warned.length && !atHard.length ? { text: warningText(warned, own), keys } : undefined
}

function warningText(gauges: Gauge[], { recentSteps }: Tally): string {
  const others = gauges.filter(({ name }) => name !== "repeats")
  const checkpoint =
    `Warning (${names(others)}): reach a checkpoint. Finish the current piece of work and note what is left. ` +
    "After that you may go on with the task."
  const loop =
    `Warning (repeats): your last steps brought nothing new (${recentSteps.what}). ` +
    "Try another way. If you are waiting for something, sleep a few seconds between checks."
  return [others.length && checkpoint, others.length < gauges.length && loop].filter(Boolean).join("\n")
}

export function callRefusalText(tool: string, gauges: Gauge[], { own, rules }: Standing): string {
  if (own.handedOff) return `"${tool}" did not run: a hard limit is reached, and this was the last step.`
  const lift = userCanLift(grantsFor(gauges))
  if (rules.onHard !== "block") return `"${tool}" did not run, at ${hardLimitOf(gauges, own)}.${lift}`
  return `"${tool}" is blocked at ${hardLimitOf(gauges, own)}. ${FINAL_ANSWER}${lift}`
}

/** The notices for the user. Where a hard limit stops the session, the stop tells of it. */
export function noticesFor({ own, root, gauges, rules: { onHard } }: Standing): Message[] {
  return gauges.flatMap((gauge) => {
    const { name, tier } = gauge
    if (tier === "ok" || (tier === "hard" && onHard !== "block" && onHard !== "inject")) return []
    // Overage has a notice of its own.
    if (tier === "warn" && gauge.quota?.overage) return []
    const ofSubagent = !isShared(gauge) && own !== root
    const keys = [
      [name, tier, ofSubagent, gauge.quota && own.provider, BUDGETS[name].period?.firstDay()].filter(Boolean).join(" "),
    ]
    if (keys.every((key) => root.noticesSent.includes(key))) return []
    const subject = `${ofSubagent ? "A subagent is at" : "Now at"} ${explained(gauge, own)}`
    if (tier === "warn") return { text: `${subject}, the warning level. /budget shows more.`, keys }
    const effect = onHard === "block" ? "Tools that do work are blocked" : "Nothing is stopped"
    const raise = grantsFor([gauge]).map((grant) => ` /budget ${grant} raises it.`)
    return { text: `${subject}, the hard limit. ${effect}.${raise}`, keys }
  })
}
