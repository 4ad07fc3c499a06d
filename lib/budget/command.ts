// `/budget`, and `guardrails grant`, which does the same from a shell.
import { closest } from "../base/text.ts"
import { type Account, type Change, findSession, Ledger, type SessionKey } from "../store/ledger.ts"
import type { State } from "../store/state.ts"
import { BUDGET_NAMES, BUDGETS, type BudgetName } from "./budgets.ts"
import { type Rules, spec } from "./config.ts"
import { endRunOfReads, totalsOf } from "./counts.ts"
import { stopOf } from "./gate.ts"
import { BACKSTOP, gaugeOf, gaugesOf, isPeriodic, periodEnd, reachedIn } from "./gauges.ts"
import { noSteps } from "./loops.ts"
import { clearStop, recordStop, reportOf } from "./report.ts"
import { type ConfigIn, rulesFor, viewOf, viewText } from "./view.ts"
import { limitText } from "./wording.ts"

const USAGE = "Use /budget, /budget +5 (dollars), /budget steps +50 (any other limit), /budget reset or /budget off."
const LARGEST_GRANT = 1e12
const TIERS_ABOVE = { ok: ["warn", "hard"], warn: ["hard"], hard: [] }

/** What a command does. Without a `change`, it does nothing but answer. */
interface Plan {
  text: string
  change?: Change
  /** For each session of the tree. */
  changeEach?: Change
  /** For the budgets of a period, which are the whole machine's. */
  ceilings?: [BudgetName, number][]
}

export interface Answer {
  /** False if the arguments asked for something that was not done. */
  ok: boolean
  text: string
}

const refuse = (why: string): Plan => ({ text: `Nothing changed: ${why}` })

function planFor(account: Account, rules: Rules, args: string): Plan {
  if (!args)
    return { text: account.root.off ? "Budget, off for this session" : `Budget, with onHard "${rules.onHard}"` }
  if (args.toLowerCase() === "reset") return RESET
  if (args.toLowerCase() === "off") {
    const text = "The budgets are off for this session, until /budget reset. The daily caps still apply."
    return { text, change: ({ root }) => Object.assign(root, { off: true }) }
  }
  const [, word, digits] = args.match(/^(?:([a-z]+)\s*)?\+\s*\$?(\d*\.?\d+)$/i) ?? []
  if (!digits) return refuse(`${JSON.stringify(args.slice(0, 60))} is not understood. ${USAGE}`)
  if (!word) {
    const stopping = reachedIn(account, rules).flatMap(({ name }) => (BUDGETS[name].unit === "dollars" ? name : []))
    const names: BudgetName[] = stopping.length ? stopping : ["cost"]
    const plans = names.map((name) => grant(account, rules, name, Number(digits)))
    const ceilings = plans.flatMap((plan) => plan.ceilings ?? [])
    const text = plans.map((plan) => plan.text).join("\n")
    return plans.find(({ change }) => !change) ?? { text, change: plans[0]?.change, ceilings }
  }
  const name = BUDGET_NAMES.find((candidate) => candidate.toLowerCase() === word.toLowerCase())
  if (name) return grant(account, rules, name, Number(digits))
  const meant = closest(word, BUDGET_NAMES)
  return refuse(`there is no budget "${word.slice(0, 60)}". ${meant ? `Did you mean "${meant}"?` : USAGE}`)
}

function grant(account: Account, rules: Rules, name: BudgetName, amount: number): Plan {
  const { used, hard, tier, backstop } = gaugeOf(account, rules, name)
  const { unit } = BUDGETS[name]
  if (!hard) return refuse(`${name} has no hard limit.`)
  if (name === "teamDailyCost") return refuse(`${name} is the whole team's, so only ${spec.file} can raise it.`)
  if (!amount || amount > LARGEST_GRANT || !(unit || Number.isInteger(amount))) {
    return refuse(`expected ${unit ? "an amount" : "a whole number"} above 0 and up to 10^12.`)
  }
  // The last step may have passed the limit, and the whole amount is still there to use.
  const over = Math.max(0, used - hard)
  const added = amount + (backstop ? Math.ceil(over / BACKSTOP) : over)
  const limit = (backstop ? hard / BACKSTOP : hard) + added
  const isNow = `The ${name} limit is now ${limitText(name, limit)} for`
  if (isPeriodic(name))
    return { text: `${isNow} every session, until midnight.`, change() {}, ceilings: [[name, limit]] }
  return {
    text: `${isNow} ${rules.perPrompt.includes(name) ? "each prompt of " : ""}this session.`,
    change({ own, root }) {
      if (unit === "dollars") root.ceilings = { ...root.ceilings, [name]: limit }
      else root.grants[name] = (root.grants[name] ?? 0) + added
      if (tier === "hard") own.resuming.push(name)
      if (name === "compactions") own.compactionsWithoutProgress = 0
    },
  }
}

const RESET: Plan = {
  text: "This session has a fresh allowance. The daily caps still apply.",
  change({ root }) {
    Object.assign(root, { off: undefined, ceilings: undefined, grants: { dailyCost: root.grants.dailyCost } })
  },
  changeEach({ own }) {
    endRunOfReads(own)
    Object.assign(own, { atReset: totalsOf(own), recentSteps: noSteps(), compactionsWithoutProgress: 0 })
    Object.assign(own, { retries: 0, denied: [], resuming: [] })
  },
}

/** `spentByTeam` is unset without a team's server. */
export function runCommand(
  ledger: Ledger,
  session: SessionKey,
  rules: Rules,
  typed: string,
  spentByTeam?: number,
): Answer {
  // A command that is copied from a stop can hold invisible characters.
  const args = typed.replace(/\p{Cf}/gu, "").trim()
  const read = (key: SessionKey = session): Account => ({ ...ledger.read(key), spentByTeam })
  const before = read()
  const { rootId } = before
  const { text, change, changeEach, ceilings = [] } = planFor(before, rules, args)
  for (const [name, dollars] of ceilings) ledger.setCeiling(name, dollars, periodEnd(name, rules))
  if (change) {
    ledger.add(session, change)
    const tree = ledger.tree(rootId)
    for (const [id, { stop: wasStopped }] of tree) {
      const key = { id, ancestors: id === rootId ? [] : [rootId] }
      if (changeEach) ledger.add(key, changeEach)
      if (!wasStopped) continue
      const account = read(key)
      const stop = stopOf(account, rules)
      const report = stop && reportOf(stop, account, rules, tree.values(), ledger.directory)
      ledger.add(key, report ? recordStop(stop, report) : clearStop)
    }
    // A tier that the change has moved out of reach is news again when it is reached.
    const left = gaugesOf(read(), rules).flatMap(({ name, tier }) =>
      TIERS_ABOVE[tier].map((above) => `${name} ${above}`),
    )
    ledger.save(session, ({ root }) => {
      root.noticesSent = root.noticesSent.filter((key) => !left.some((tier) => key.startsWith(tier)))
    })
  }
  return { ok: !!change || !args, text: `${text}\n${viewText(viewOf(read(), rules))}` }
}

/** The same for a stored session, by the rules that it ran under. A subagent stands for its root. */
export function grantTo(state: State, id: string, args: string, configIn: ConfigIn): Answer {
  const stored = findSession(state, id)
  if (!stored) return { ok: false, text: `Nothing changed: there is no session ${JSON.stringify(id.slice(0, 60))}.` }
  const { root, directory } = stored
  const [ledger, session] = [new Ledger(state, directory), { id: root, ancestors: [] }]
  return runCommand(ledger, session, rulesFor(ledger.read(session), directory, configIn), args)
}
