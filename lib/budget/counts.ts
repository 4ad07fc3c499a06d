// How each thing that happens changes the tallies.
import { providerOf } from "../base/text.ts"
import type { Call, Model, Quota, Request } from "../core/contract.ts"
import { mayDoWork } from "../core/tools.ts"
import type { Account, Tally } from "../store/ledger.ts"
import { BUDGET_NAMES, BUDGETS, holderOf, planOf } from "./budgets.ts"
import type { Rules } from "./config.ts"
import { type Allowed, isShared, reachedIn, type Standing } from "./gate.ts"
import { afterStep, endsInEmptyReply, type Signature } from "./loops.ts"

const REMEMBERED_READS = 200
const REMEMBERED_FILES = 200

/** Starts the counts of the user's prompt with this number, except those that hold the session stopped. */
export function prompt(account: Account, standing: Standing, number: number): void {
  const { own } = account
  const { rules } = standing
  const isStopped = rules.enforces && (own.stop || own.handedOff || rules.onHard === "block")
  const kept = [...own.resuming, ...(isStopped ? reachedIn(standing).map(({ name }) => name) : [])]
  Object.assign(own, { prompt: number, lastCallCompressed: false })
  for (const name of BUDGET_NAMES) {
    const budget = BUDGETS[name]
    if (!budget.perPrompt || kept.includes(name) || holderOf(account, budget) !== own) continue
    if (!budget.clear) own.atPrompt[name] = budget.total?.(account)
    else if (rules.perPrompt.includes(name)) budget.clear(own)
  }
}

export function reset(account: Account): void {
  const { own } = account
  for (const name of BUDGET_NAMES) {
    BUDGETS[name].clear?.(own)
    // A plan's use is the provider's count, which nothing here can start again.
    if (name !== "quota") own.atReset[name] = BUDGETS[name].total?.(account)
  }
  Object.assign(own, { compactionsWithoutProgress: 0, denied: [], resuming: [], grants: {}, off: false })
  for (const plan of Object.values(own.plans)) delete plan?.grant
}

export function quota(account: Account, model: Model, quota: Quota): void {
  const { root } = account
  const provider = providerOf(model.name)
  const before = planOf(account, provider)
  // After a reset, the warning is news again.
  if (!before && root.plans[provider]) root.noticesSent = root.noticesSent.filter((key) => !key.startsWith("quota "))
  root.plans[provider] = { ...before, quota }
}

/** A request is let through, which ends any stop. */
export function request({ own, root }: Account, { kind, retry }: Request, verdict: Allowed, rules: Rules): void {
  const { action, drawsOn, reached } = verdict
  Object.assign(own, { stop: null, started: true, resuming: [], handedOff: action === "last-step" })
  own.denied = own.denied.filter((name) => name !== "retries")
  if (drawsOn === "retries") own.retries++
  if (drawsOn === "subagents") {
    root.tree.subagents++
    root.denied = root.denied.filter((name) => name !== drawsOn)
  }
  if (retry) return
  own.retries = 0
  own[kind === "step" ? "steps" : "compactionsWithoutProgress"]++
  // `reads` is of the last step alone, and stays only while it blocks tools.
  if (!rules.enforces || !reached.some(({ name }) => name === "reads")) own.reads = 0
  const step = kind === "step" ? 1 : 0
  own.stepsPast = reached.length ? own.stepsPast + step : 0
  root.tree.stepsPast = reached.some(isShared) ? root.tree.stepsPast + step : 0
  // The model is told of a hard limit each time that it is reached anew.
  if (!reached.length) own.nudgesSent = own.nudgesSent.filter((key) => !key.endsWith(" hard"))
}

export function step(own: Tally, standing: Standing, calls: (Signature | undefined)[]): void {
  // A loop that has reached its limit stays on record, or the next step that differs would lift the stop.
  if (standing.rules.enforces && reachedIn(standing).some(({ name }) => name === "repeats")) return
  own.recentSteps = afterStep(own.recentSteps, calls)
  // The model is told of each new loop before it can be stopped for it.
  if (!own.recentSteps.repeats) own.nudgesSent = own.nudgesSent.filter((key) => key !== "repeats warn")
}

/** `read` is the hash of the range and version of the file that the call reads. */
export function call(own: Tally, { tool, effect }: Call, rules: Rules, read?: string): void {
  own.tools++
  if (effect === "edit" || effect === "delegate" || !mayDoWork(tool)) own.tracedTools++
  own.compactionsWithoutProgress = 0
  if (effect === "edit") own.edits++
  if (effect === "compress") compaction(own)
  // To compress after other work is housekeeping. It stays in the total, and a default limit counts from one later.
  if (effect === "compress" && !own.lastCallCompressed && !rules.setByUser.includes("compactions")) {
    for (const start of [own.atPrompt, own.atReset]) start.compactions = (start.compactions ?? 0) + 1
  }
  own.lastCallCompressed = effect === "compress"
  if (!read) return
  const { [read]: before = 0, ...others } = own.readCounts
  own.readCounts = Object.fromEntries([...Object.entries(others), [read, before + 1]].slice(-REMEMBERED_READS))
  own.reads = Math.max(own.reads, before + 1)
}

/** A call has done some work, so to read the same file again is no loop. */
export function progress(own: Tally, files: string[]): void {
  BUDGETS.reads.clear?.(own)
  own.files = [...own.files.filter((file) => !files.includes(file)), ...files].slice(-REMEMBERED_FILES)
}

/** What was read is gone from the model's context, so reading it again is no waste. */
export function compaction(own: Tally): void {
  own.compactions++
  own.readCounts = {}
}

/** Compactions that the user asks for one after another are no stall, and an empty reply that ends the work no loop. */
export function idle({ own }: Account): void {
  if (own.stop) return
  own.compactionsWithoutProgress = 0
  if (endsInEmptyReply(own.recentSteps)) BUDGETS.repeats.clear?.(own)
}
