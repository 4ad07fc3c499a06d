// What `/budget` grants.
import { closest } from "../base/text.ts"
import { BUDGET_NAMES, BUDGETS, type BudgetName, type Config } from "./config.ts"
import { gaugeOf, grantOf } from "./gauges.ts"
import { noTrail } from "./loops.ts"
import type { Account, Tally } from "./tally.ts"
import { limitText } from "./wording.ts"

const USAGE = "Use /budget, /budget +5 (dollars), /budget steps +50 (any other limit) or /budget reset."
const LARGEST_GRANT = 1e12

/** Changes the account and the other tallies of its tree as `args` asks. Returns what to tell the user. */
export function applyCommand(account: Account, tree: Tally[], config: Config, args: string): string {
  const text = args.trim()
  if (!text) return `Budget, with onHard "${config.onHard}"`
  if (text.toLowerCase() === "reset") return reset(account, tree, config)
  const [, word = "cost", digits] = text.match(/^(?:([a-z]+)\s*)?\+\s*\$?(\d*\.?\d+)$/i) ?? []
  if (!digits) return `Nothing changed: ${JSON.stringify(text.slice(0, 60))} is not understood. ${USAGE}`
  const name = BUDGET_NAMES.find((candidate) => candidate.toLowerCase() === word.toLowerCase())
  if (name) return grant(account, config, name, Number(digits))
  const meant = closest(word, BUDGET_NAMES)
  return `Nothing changed: there is no budget "${word.slice(0, 60)}". ${meant ? `Did you mean "${meant}"?` : USAGE}`
}

function grant(account: Account, config: Config, name: BudgetName, amount: number): string {
  const { used, hard } = gaugeOf(account, config, name)
  if (!hard) return `Nothing changed: ${name} has no hard limit.`
  if (!amount || amount > LARGEST_GRANT || !(BUDGETS[name].dollars || Number.isInteger(amount))) {
    return `Nothing changed: expected ${BUDGETS[name].dollars ? "an amount" : "a whole number"} above 0 and up to 10^12.`
  }
  // The last step may have passed the limit, and the whole amount is still there to use.
  const added = Math.max(0, used - hard) + amount
  raise(account, name, grantOf(account, name) + added)
  if (name === "compactions") account.own.stalled = 0
  return `The ${name} limit is now ${limitText(name, hard + added)} for this session.`
}

function raise(account: Account, name: BudgetName, total: number): void {
  account.root.grants[name] = total
  if (name === "dailyCost") account.root.grantDay = account.day
}

function reset(account: Account, tree: Tally[], config: Config): string {
  const { root } = account
  const daily = gaugeOf(account, config, "dailyCost")
  root.grants = { dailyCost: root.grants.dailyCost }
  // The day's cap is every session's, so it gives way only if it is what stops this one.
  if (daily.tier === "hard") raise(account, "dailyCost", daily.used)
  for (const tally of tree) {
    const { steps, edits, tools, compactions } = tally
    const base = { steps, edits, tools, compactions, ...tally.tree }
    Object.assign(tally, { base, retries: 0, reads: 0, readCounts: {}, trail: noTrail(), stalled: 0, denied: [] })
  }
  return "This session has a fresh allowance."
}
