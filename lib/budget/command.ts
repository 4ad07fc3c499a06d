// `/budget`, and `guardrails grant`, which does the same from a shell.
import { closest } from "../base/text.ts"
import { type Account, type Change, findSession, Ledger, type SessionKey } from "../store/ledger.ts"
import type { State } from "../store/state.ts"
import { BUDGET_NAMES, BUDGETS, type BudgetName } from "./budgets.ts"
import { type Rules, rulesOf, spec } from "./config.ts"
import { endRunOfReads, totalsOf } from "./counts.ts"
import { stopOf } from "./gate.ts"
import { BACKSTOP, gaugeOf, gaugesOf } from "./gauges.ts"
import { noSteps } from "./loops.ts"
import { clearStop, recordStop, reportOf } from "./report.ts"
import { type ConfigIn, viewOf, viewText } from "./view.ts"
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
  if (args.toLowerCase() === "reset") return reset(account, rules)
  if (args.toLowerCase() === "off") {
    const text = "The budgets are off for this session, until /budget reset. The daily caps still apply."
    return { text, change: ({ root }) => Object.assign(root, { off: true }) }
  }
  const [, word = "cost", digits] = args.match(/^(?:([a-z]+)\s*)?\+\s*\$?(\d*\.?\d+)$/i) ?? []
  if (!digits) return refuse(`${JSON.stringify(args.slice(0, 60))} is not understood. ${USAGE}`)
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
  const limit = limitText(name, (backstop ? hard / BACKSTOP : hard) + added)
  return {
    text: `The ${name} limit is now ${limit} for ${rules.perPrompt.includes(name) ? "each prompt of " : ""}this session.`,
    change(tallies) {
      const { own } = tallies
      raise(name, added, account.day)(tallies)
      if (tier === "hard") own.resuming.push(name)
      if (name === "compactions") own.compactionsWithoutProgress = 0
    },
  }
}

const raise =
  (name: BudgetName, amount: number, day: string): Change =>
  ({ root }) => {
    if (name === "dailyCost" && root.grantDay !== day) Object.assign(root, { grantDay: day }).grants.dailyCost = 0
    root.grants[name] = (root.grants[name] ?? 0) + amount
  }

function reset(account: Account, rules: Rules): Plan {
  const { used, hard, tier } = gaugeOf(account, rules, "dailyCost")
  return {
    text: "This session has a fresh allowance.",
    change(tallies) {
      Object.assign(tallies.root, { off: undefined, grants: { dailyCost: tallies.root.grants.dailyCost } })
      // The day's cap is every session's, so it gives way only if it is what stops this one.
      if (tier === "hard") raise("dailyCost", used - hard + rules.budgets.dailyCost.hard, account.day)(tallies)
    },
    changeEach({ own }) {
      endRunOfReads(own)
      Object.assign(own, { atReset: totalsOf(own), recentSteps: noSteps(), compactionsWithoutProgress: 0 })
      Object.assign(own, { retries: 0, denied: [], resuming: [] })
    },
  }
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
  const { text, change, changeEach } = planFor(before, rules, args)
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

/** The same for a stored session, by the config of its directory. A subagent stands for its root. */
export function grantTo(state: State, id: string, args: string, configIn: ConfigIn): Answer {
  const stored = findSession(state, id)
  if (!stored) return { ok: false, text: `Nothing changed: there is no session ${JSON.stringify(id.slice(0, 60))}.` }
  const { root, directory } = stored
  return runCommand(new Ledger(state, directory), { id: root, ancestors: [] }, rulesOf(configIn(directory)), args)
}
