// How each thing that happens changes the tallies. The ledger applies these changes.
import type { Call } from "../core/contract.ts"
import type { Account, Change } from "../store/ledger.ts"
import type { Amounts, Tally } from "../store/tally.ts"
import { BUDGETS } from "./budgets.ts"
import type { Rules } from "./config.ts"
import { type Asked, drawsOnRetries, enforces, type Verdict } from "./gate.ts"
import { gaugeOf, reachedIn } from "./gauges.ts"
import { afterStep, endsInEmptyReply, noSteps, type Signature } from "./loops.ts"
import { clearStop } from "./report.ts"
import { type Charge, tokensOf } from "./spend.ts"

const REMEMBERED_READS = 200
const REMEMBERED_FILES = 200

/** The counts that only grow, by budget. */
export function totalsOf({ steps, edits, tools, compactions, minutes, tree }: Tally): Amounts {
  return { steps, edits, tools, compactions, minutes, cost: tree.cost, tokens: tree.tokens, subagents: tree.subagents }
}

/** Starts the counts of the user's prompt with this number, except those that hold the session stopped. */
export function prompt(account: Account, rules: Rules, number: number): Change {
  const { stop, handedOff, resuming } = account.own
  const stopped = enforces(rules) && (stop || handedOff || rules.onHard === "block")
  const kept = [...resuming, ...(stopped ? reachedIn(account, rules).map(({ name }) => name) : [])]
  return ({ own }) => {
    Object.assign(own, { prompt: number, justCompressed: undefined })
    const totals = Object.entries({ ...totalsOf(own), reads: own.reads })
    Object.assign(own.atPrompt, Object.fromEntries(totals.filter(([name]) => !kept.includes(name))))
    if (!kept.includes("reads")) own.readCountsAtPrompt = { ...own.readCounts }
    if (!kept.includes("repeats")) own.recentSteps = noSteps()
  }
}

/** A request is let through, which ends any stop. */
export function request(
  asked: Asked,
  { action, startsSubagent, reached }: Exclude<Verdict, { action: "deny" }>,
  rules: Rules,
): Change {
  return (tallies) => {
    const { own, root } = tallies
    clearStop(tallies)
    Object.assign(own, { started: true, resuming: [], handedOff: action === "last-step" || undefined })
    if (startsSubagent) {
      root.tree.subagents++
      root.denied = root.denied.filter((name) => name !== "subagents")
    }
    if (drawsOnRetries(asked, rules)) own.retries++
    own.denied = own.denied.filter((name) => name !== "retries")
    if (asked.retry) return
    own.retries = 0
    own[asked.kind === "step" ? "steps" : "compactionsWithoutProgress"]++
    // `reads` is of the last step alone, and stays only while it blocks tools.
    if (!(enforces(rules) && reached.includes("reads"))) own.reads = own.atPrompt.reads = 0
    const step = asked.kind === "step" ? 1 : 0
    own.stepsPast = reached.length ? own.stepsPast + step : 0
    root.tree.stepsPast = reached.some((name) => BUDGETS[name].scope) ? (root.tree.stepsPast ?? 0) + step : 0
    if (reached.length) return
    // The model is told of a hard limit each time that it is reached anew.
    own.nudgesSent = own.nudgesSent.filter((key) => !key.endsWith(" hard"))
  }
}

/** A request was answered, which ends its run of retries. */
export const answered: Change = ({ own }) => {
  own.retries = 0
}

/** Compactions that the user asks for one after another are no stall, and an empty reply that ends the work no loop. */
export const idle: Change = ({ own }) => {
  if (own.stop) return
  own.compactionsWithoutProgress = 0
  if (endsInEmptyReply(own.recentSteps)) own.recentSteps = noSteps()
}

export function step(account: Account, rules: Rules, calls: (Signature | undefined)[]): Change {
  // A loop that has reached its limit stays on record, or the next step that differs would lift the stop.
  const isHeld = enforces(rules) && gaugeOf(account, rules, "repeats").tier === "hard"
  return ({ own }) => {
    own.retries = 0
    if (!isHeld) own.recentSteps = afterStep(own.recentSteps, calls)
    // The model is told of each new loop before it can be stopped for it.
    if (!own.recentSteps.repeats) own.nudgesSent = own.nudgesSent.filter((key) => key !== "repeats warn")
  }
}

export const charge =
  (usage: Charge): Change =>
  ({ own, root: { tree } }) => {
    own.cost += usage.cost
    own.tokensIn += usage.input
    own.tokensOut += usage.output
    own.cacheRead += usage.cacheRead
    own.cacheWrite += usage.cacheWrite
    own.estimates += usage.estimates
    tree.cost += usage.cost
    tree.tokens += tokensOf(usage)
    tree.estimates = (tree.estimates ?? 0) + usage.estimates
  }

/** `read` is the hash of the range and version of the file that the call reads. */
export const call =
  ({ effect }: Pick<Call, "effect">, rules: Rules, read?: string): Change =>
  (tallies) => {
    const { own } = tallies
    own.tools++
    own.compactionsWithoutProgress = 0
    if (effect === "edit") own.edits++
    if (effect === "compress") {
      compaction(tallies)
      // After work it is housekeeping. It stays in the total, and a default limit counts from one later.
      const isExcused = !own.justCompressed && !rules.setByUser.includes("compactions")
      if (isExcused) for (const start of [own.atPrompt, own.atReset]) start.compactions = (start.compactions ?? 0) + 1
    }
    own.justCompressed = effect === "compress" || undefined
    if (read) countRead(own, read)
  }

function countRead(tally: Tally, read: string): void {
  const { readCounts } = tally
  const count = (readCounts[read] ?? 0) + 1
  // The newest goes last.
  delete readCounts[read]
  readCounts[read] = count
  for (const oldest of Object.keys(readCounts).slice(0, -REMEMBERED_READS)) delete readCounts[oldest]
  // A gauge shows a total less its `atPrompt`. `reads` is a maximum and no sum, so `atPrompt` is set to make that hold.
  const inPrompt = Math.max(tally.reads - (tally.atPrompt.reads ?? 0), count - (tally.readCountsAtPrompt[read] ?? 0))
  tally.reads = Math.max(tally.reads, count)
  tally.atPrompt.reads = tally.reads - inPrompt
}

/** A call has done some work, so to read the same file again is no loop. */
export const progress =
  (files: string[]): Change =>
  ({ own }) => {
    endRunOfReads(own)
    own.files = [...own.files.filter((file) => !files.includes(file)), ...files].slice(-REMEMBERED_FILES)
  }

export function endRunOfReads(tally: Tally): void {
  Object.assign(tally, { reads: 0, readCounts: {}, readCountsAtPrompt: {} })
  tally.atPrompt.reads = 0
}

/** What was read is gone from the model's context, so reading it again is no waste. */
export const compaction: Change = ({ own }) => {
  own.compactions++
  Object.assign(own, { readCounts: {}, readCountsAtPrompt: {} })
}
