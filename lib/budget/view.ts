// Where a session stands, for the terminal UI, `/budget` and `guardrails status`.
import { digest, plural } from "../base/text.ts"
import type { Loaded } from "../config/layers.ts"
import type { BudgetView, StopView } from "../core/contract.ts"
import { type Account, Ledger, recentRoots } from "../store/ledger.ts"
import type { State } from "../store/state.ts"
import type { Tally } from "../store/tally.ts"
import { type Config, isOwnVariable, type Rules, rulesOf } from "./config.ts"
import { type Gauge, gaugeOf, gaugesOf, reachedIn } from "./gauges.ts"
import { dollars, gaugeRow, grantsFor, reading } from "./wording.ts"

export type ConfigIn = (directory: string, env?: typeof process.env) => Loaded<Config>

/** A stored session goes by the variables that it ran with, and not by those of the shell that asks. */
export function rulesFor({ root: { run } }: Account, directory: string, configIn: ConfigIn): Rules {
  const others = Object.entries(process.env).filter(([name]) => !run || !isOwnVariable(name))
  return rulesOf(configIn(directory, { ...Object.fromEntries(others), ...run?.variables }))
}

const factsOf = ({ stop, stopFacts }: Tally): Tally["stopFacts"] =>
  stop && stopFacts?.textHash === digest(stop) ? stopFacts : undefined

const stopText = ({ stop, onStopFailure }: Tally): string => [stop, onStopFailure].filter(Boolean).join("\n")

function stopIn(account: Account, rules: Rules): StopView | undefined {
  const { stop } = account.own
  if (!stop) return undefined
  const { id, grants } = factsOf(account.own) ?? { id: digest(stop), grants: grantsFor(reachedIn(account, rules)) }
  return { id, report: stopText(account.own), summary: stop.split("\n", 2).join("\n"), grants }
}

/** The limit that stopped a session may have come from a variable, or have been changed since. */
function gaugesAtStop(account: Account, rules: Rules): Gauge[] {
  const stopping = (factsOf(account.own)?.gauges ?? []) as Gauge[]
  return gaugesOf(account, rules).map((gauge) => stopping.find(({ name }) => name === gauge.name) ?? gauge)
}

export function viewOf(account: Account, rules: Rules, gauges: Gauge[] = gaugesOf(account, rules)): BudgetView {
  const { root, spentToday } = account
  // The command line does not ask the team's server here, and this machine's spend must not pass for the team's.
  const isTeamUnknown = rules.team.redisUrl && account.spentByTeam === undefined
  const inUse = gauges.filter(({ name, warn, hard, tier }) => {
    if (name === "teamDailyCost" && isTeamUnknown) return tier === "hard"
    return warn || hard || (name !== "minutes" && name !== "teamDailyCost")
  })
  return {
    gauges: inUse.map((gauge) => {
      const { name, used, warn, hard, tier } = gauge
      const isEstimate = root.tree.estimates && (name === "cost" || name === "tokens") && used
      return { name, used, warn, hard, tier, reading: `${isEstimate ? "~" : ""}${reading(gauge)}` }
    }),
    ownCost: root.cost,
    subagentCost: Math.max(0, root.tree.cost - root.cost),
    todayCost: spentToday,
    subagents: root.tree.subagents,
    stop: stopIn(account, rules),
  }
}

export function viewText({ gauges, ownCost, subagentCost, todayCost, subagents, stop }: BudgetView): string {
  const split = `This session ${dollars(ownCost)} · ${plural(subagents, "subagent")} ${dollars(subagentCost)}`
  return [...gauges.map(gaugeRow), `${split} · today ${dollars(todayCost)}`, ...(stop ? [stop.report] : [])].join("\n")
}

/** For scripts, `used` is the session's total, and each limit is the total at which it is reached. */
function asTotals({ name, used, warn, hard, tier, earlier }: Gauge) {
  return { name, used: used + earlier, warn: warn && warn + earlier, hard: hard && hard + earlier, tier }
}

/** The day's spending by the config in `directory`, and the `count` sessions that worked last. */
export function budgetStatus(state: State, configIn: ConfigIn, directory: string, count: number) {
  const ledger = new Ledger(state, directory)
  const today = gaugeOf(ledger.read({ id: "", ancestors: [] }), rulesOf(configIn(directory)), "dailyCost")
  const sessions = recentRoots(state, count).map(({ id, directory, updated }) => {
    const account = ledger.read({ id, ancestors: [] })
    const rules = rulesFor(account, directory, configIn)
    const gauges = gaugesAtStop(account, rules)
    const stops = [...ledger.tree(id)].flatMap(([session, tally]) =>
      tally.stop ? { session, reason: stopText(tally) } : [],
    )
    return { id, directory, updated, gauges: gauges.map(asTotals), stops, view: viewOf(account, rules, gauges) }
  })
  return { today: { ...asTotals(today), reading: reading(today) }, sessions }
}
