// `/budget`, `guardrails grant` and `guardrails status`, and the view of a session that they and the terminal UI show.
import { bar, closest, plural } from "../base/text.ts"
import type { Loaded } from "../config/layers.ts"
import type { BudgetView, GaugeView } from "../core/contract.ts"
import { type Ledger, ledgerOf, localDay, type StopReport, type StoredSession } from "../store/ledger.ts"
import type { State } from "../store/state.ts"
import { BUDGET_NAMES, BUDGETS, isAhead, isWhole, planOf } from "./budgets.ts"
import { bearsOnLimits, type Config, rulesOf, spec } from "./config.ts"
import * as count from "./counts.ts"
import { EPSILON, type Gauge, gaugeOf, grantKey, reachedIn, type Standing, standingOf, stopOf } from "./gate.ts"
import { budgetOf, recordStop } from "./stop.ts"
import { dollars, limitText, quotaText, reading } from "./text.ts"

const USAGE = "Use /budget, /budget +5 (dollars), /budget steps +50 (any other limit), /budget reset or /budget off."
const LARGEST_GRANT = 1e12
const TIERS_ABOVE = { ok: ["warn", "hard"], warn: ["hard"], hard: [] }

/** `ok` is false if the arguments asked for something that was not done. */
export type Reply = { ok: boolean; text: string }
type ConfigIn = (directory: string, env?: typeof process.env) => Loaded<Config>

const refuse = (why: string): Reply => ({ ok: false, text: `Nothing changed: ${why}` })

const plansIn = (ledger: Ledger) => ledger.quotas().map((quota) => ({ ...quota, reading: quotaText(quota) }))

export const planRow = ({ provider, reading }: { provider: string; reading: string }): string =>
  `${provider}: ${reading}`

export function runCommand(before: Standing, typed: string): Reply {
  const { ledger, rootId, directory } = before
  const now = (): Standing => standingOf(ledger.read(before), before)
  // A command that is copied from a stop can hold invisible characters.
  const args = typed.replace(/\p{Cf}/gu, "").trim()
  const { ok, text } = carryOut(before, args)
  if (ok && args) {
    for (const account of ledger.tree(rootId).filter(({ own }) => own.stop)) {
      const standing = standingOf(account, before)
      const stop = stopOf(standing)
      if (stop) recordStop(standing, stop)
      else ledger.change(account, directory, ({ own }) => Object.assign(own, { stop: null }))
    }
    // A tier that the change has moved out of reach is news again when it is reached.
    const ahead = now().gauges.flatMap(({ name, tier }) => TIERS_ABOVE[tier].map((above) => `${name} ${above}`))
    ledger.change(before, directory, ({ root }) => {
      root.noticesSent = root.noticesSent.filter((key) => !ahead.some((tier) => key.startsWith(tier)))
    })
    ledger.commit()
  }
  const plans = plansIn(ledger).filter(({ provider }) => provider !== before.own.provider || !planOf(before))
  return { ok, text: [text, viewText(viewOf(now())), ...plans.map(planRow)].join("\n") }
}

function carryOut(standing: Standing, args: string): Reply {
  const { ledger, rules, root, rootId, directory } = standing
  const capsStay = "The daily and monthly caps still apply."
  if (!args) return { ok: true, text: `Budget, ${root.off ? "off for this session" : `with onHard "${rules.onHard}"`}` }
  if (args.toLowerCase() === "reset") {
    for (const account of ledger.tree(rootId)) ledger.change(account, directory, count.reset)
    return { ok: true, text: `This session has a fresh allowance. ${capsStay}` }
  }
  if (args.toLowerCase() === "off") {
    ledger.change(standing, directory, ({ root }) => Object.assign(root, { off: true }))
    return { ok: true, text: `The budgets are off for this session, until /budget reset. ${capsStay}` }
  }
  const [, word, digits] = args.match(/^(?:([a-z]+)\s*)?\+\s*\$?(\d*\.?\d+)$/i) ?? []
  if (!digits) return refuse(`${JSON.stringify(args.slice(0, 60))} is not understood. ${USAGE}`)
  const named = BUDGET_NAMES.find((name) => name.toLowerCase() === word?.toLowerCase())
  if (word && !named) {
    const meant = closest(word, BUDGET_NAMES)
    return refuse(`there is no budget "${word.slice(0, 60)}". ${meant ? `Did you mean "${meant}"?` : USAGE}`)
  }
  // A bare amount is for the dollar budgets that stop the session.
  const stopping = reachedIn(standing).filter(({ name }) => BUDGETS[name].unit === "dollars")
  // A subagent may be stopped by the plan of another provider than its root's.
  const byPlan =
    named === "quota" && ledger.tree(rootId).find(({ own }) => own.stop?.gauges.some(({ name }) => name === named))
  const served = byPlan ? standingOf(byPlan, standing) : standing
  const gauges = named || !stopping.length ? [gaugeOf(served, named ?? "cost")] : stopping
  const objection = gauges.map((gauge) => objectionTo(gauge, Number(digits))).find(Boolean)
  if (objection) return refuse(objection)
  return {
    ok: true,
    text: gauges.map((gauge) => grant(served, gauge, Number(digits))).join("\n"),
  }
}

function objectionTo({ name, hard, quota }: Gauge, amount: number): string | undefined {
  const whole = isWhole(BUDGETS[name])
  if (!hard) return `${name} has no hard limit.`
  if (name === "quota" && !quota) return "this session has no figure of a plan, so quota does not stop it."
  if (BUDGETS[name].scope === "team") return `${name} is the whole team's, so only ${spec.file} can raise it.`
  if (amount && amount <= LARGEST_GRANT && (!whole || Number.isInteger(amount))) return undefined
  return `expected ${whole ? "a whole number" : "an amount"} above 0 and up to 10^12.`
}

function grant(standing: Standing, gauge: Gauge, amount: number): string {
  const { ledger, rules, directory } = standing
  const { name, used, hard, tier, scale, quota } = gauge
  const { period, unit } = BUDGETS[name]
  // The last step may have exceeded the limit, and the whole amount is still there to use.
  const over = Math.max(0, used - hard)
  const added = amount + (scale > 1 ? Math.ceil(over / scale) : over)
  const ceiling = hard / scale + added
  const isNow = `The ${name} limit is now ${limitText(name, ceiling)} for`
  if (period) {
    const before = ledger.grantFor(grantKey(name)) ?? { added: 0, ceiling: 0 }
    // Sessions can have different limits. Each gets the amount on top of its own, or of the spend once that is reached.
    const isFromSpend = Math.max(used, before.ceiling) + EPSILON >= hard
    ledger.setGrant(grantKey(name), { added: before.added + amount, ceiling: isFromSpend ? ceiling : before.ceiling })
    return `The ${name} limit is now ${limitText(name, ceiling)}. The grant serves every session, until ${period.until}.`
  }
  if (quota) {
    const grant = { added: 0, ceiling, until: quota.resetAt, overage: quota.overage }
    ledger.change(standing, directory, ({ own, root }) =>
      Object.assign(root.plans, { [own.provider]: { quota, grant } }),
    )
    return `${isNow} this session's use of ${standing.own.provider}, until the window resets.`
  }
  ledger.change(standing, directory, ({ own, root }) => {
    const before = root.grants[name]?.added ?? 0
    root.grants[name] = unit === "dollars" ? { added: before, ceiling } : { added: before + added, ceiling: 0 }
    if (tier === "hard") own.resuming.push(name)
    if (name === "compactions") own.compactionsWithoutProgress = 0
  })
  const isPerPrompt = rules.perPrompt.includes(name) && name !== "repeats"
  return `${isNow} ${isPerPrompt ? "each prompt of " : ""}this session.`
}

/** A stored session goes by the variables that it ran with, and not by those of the shell that asks. */
function storedStanding(state: State, id: string, directory: string, configIn: ConfigIn): Standing {
  const ledger = ledgerOf(state)
  const account = ledger.read({ id, ancestors: [] })
  const { run } = account.root
  const others = Object.entries(process.env).filter(([name]) => !run || !bearsOnLimits(name))
  const rules = rulesOf(configIn(directory, { ...Object.fromEntries(others), ...run?.variables }))
  return standingOf(account, { ledger, rules, directory })
}

/** `/budget` from a shell. A subagent stands for its root. */
export function grantTo(state: State, id: string, args: string, configIn: ConfigIn): Reply {
  const stored = ledgerOf(state).find(id)
  if (!stored) return refuse(`there is no session ${JSON.stringify(id.slice(0, 60))}.`)
  return runCommand(storedStanding(state, stored.root, stored.directory, configIn), args)
}

/** Today's spend by the config in `directory`, and the budgets and stops of these sessions. */
export function budgetStatus(state: State, configIn: ConfigIn, directory: string, roots: StoredSession[]) {
  const ledger = ledgerOf(state)
  const today = gaugeOf(storedStanding(state, "", directory, configIn), "dailyCost")
  const sessions = roots.map(({ root: id, directory, updated }) => {
    const standing = storedStanding(state, id, directory, configIn)
    // The limit that stopped a session may have been changed since.
    const gauges = allGauges({ ...standing, gauges: (standing.own.stop?.gauges ?? []) as Gauge[] })
    const stops = ledger.tree(id).flatMap(({ id, own }) => (own.stop ? { session: id, ...stopFacts(own.stop) } : []))
    return { id, directory, updated, gauges: gauges.map(asTotals), stops, view: viewOf({ ...standing, gauges }) }
  })
  return { today: { ...asTotals(today), reading: reading(today) }, plans: plansIn(ledger), sessions }
}

/** For scripts, `used` is the session's total, and each limit is the total at which it is reached. */
function asTotals({ name, used, warn, hard, tier, earlier, quota }: Gauge) {
  return { name, used: used + earlier, warn: warn && warn + earlier, hard: hard && hard + earlier, tier, quota }
}

const allGauges = (standing: Standing): Gauge[] =>
  BUDGET_NAMES.map((name) => standing.gauges.find((gauge) => gauge.name === name) ?? gaugeOf(standing, name))

const stopText = ({ report, onStopFailure }: StopReport): string => [report, onStopFailure].filter(Boolean).join("\n")

const stopFacts = (stop: StopReport) => ({
  code: stop.code ?? null,
  budget: budgetOf(stop.gauges) as string | null,
  reason: stopText(stop),
  handoff: stop.handoff ?? null,
})

export function viewOf(standing: Standing): BudgetView {
  const { own, root, rules, ledger, spentByTeam } = standing
  const gauges = allGauges(standing).flatMap((gauge) => {
    const { name, used, warn, hard, tier, quota } = gauge
    const { scope, unit, hiddenIfOff } = BUDGETS[name]
    // The command line does not ask the team's server, and this machine's spend must not pass for the team's.
    const isUnknown = scope === "team" && rules.team.redisUrl && spentByTeam === undefined && tier !== "hard"
    if (isUnknown || (hiddenIfOff && !warn && !hard)) return []
    // A plan's figure takes the place of a cost of nothing.
    if (name === "quota" ? !quota : name === "cost" && !used && planOf(standing)) return []
    const isEstimate = root.tree.estimates && used && scope === "tree" && (unit === "dollars" || unit === "tokens")
    return { name, used, warn, hard, tier, quota, reading: `${isEstimate ? "~" : ""}${reading(gauge)}` }
  })
  // A stop by a plan alone ends when its window resets.
  const [first, ...others] = (own.stop?.gauges ?? []) as Gauge[]
  const stop = others.length || isAhead(first?.quota?.resetAt) ? own.stop : undefined
  return {
    gauges,
    ownCost: root.cost,
    subagentCost: Math.max(0, root.tree.cost - root.cost),
    todayCost: ledger.spentSince(localDay()),
    equivalentCost: root.equivalent || undefined,
    subagents: root.tree.subagents,
    stop: stop
      ? { id: stop.id, prompt: stop.prompt, report: stopText(stop), summary: stop.summary, grants: stop.grants }
      : undefined,
  }
}

export function gaugeRow({ name, used, hard, tier, reading, quota }: GaugeView): string {
  const state = { ok: "", warn: "  warning", hard: "  LIMIT" }[tier]
  return `${hard || quota ? bar(used, hard || 100) : "no limit  "}  ${name.padEnd(11)} ${reading}${state}`
}

export const gaugeRows = (gauges: GaugeView[], equivalentCost?: number): string[] =>
  gauges
    .map(gaugeRow)
    .concat(equivalentCost ? `≈${dollars(equivalentCost)} at list prices, for models with no cost` : [])

function viewText({ gauges, ownCost, subagentCost, todayCost, equivalentCost, subagents, stop }: BudgetView): string {
  const split = `This session ${dollars(ownCost)} · ${plural(subagents, "subagent")} ${dollars(subagentCost)}`
  return [
    ...gaugeRows(gauges, equivalentCost),
    `${split} · today ${dollars(todayCost)}`,
    ...(stop ? [stop.report] : []),
  ].join("\n")
}
