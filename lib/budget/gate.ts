// Decides on each request and tool call, and counts those that pass. A stop is not a flag but follows from the
// counts, so it holds through any restart and ends when the limit is raised.

import type { Call, Request } from "../core/contract.ts"
import { isSameTool } from "../core/tools.ts"
import type { BudgetName, Config } from "./config.ts"
import { gaugeOf, holderOf, reachedIn } from "./gauges.ts"
import { follow } from "./loops.ts"
import { type Account, countCall, drawnOn } from "./tally.ts"
import { blockedText, stalledText, stopText } from "./wording.ts"

const STALLED_COMPACTIONS = 3
const BLOCKED_STEPS = 20

const enforces = ({ onHard }: Config): boolean => onHard === "abort" || onHard === "block"

/** Whether a count that could fall again has to stay, because it is what holds the session. */
const holds = (account: Account, config: Config, name: BudgetName): boolean =>
  enforces(config) && gaugeOf(account, config, name).tier === "hard"

/** The last step allowed is counted as it leaves, and still has its calls to make. */
function duringStep(account: Account): Account {
  const own = { ...account.own, steps: account.own.steps - 1 }
  return { ...account, own, root: account.above.length ? account.root : own }
}

/** Why a session may send nothing. `asking` names the budgets that its request would draw on. */
export function stopOf(account: Account, config: Config, asking: BudgetName[] = []): string | undefined {
  if (!enforces(config)) return undefined
  // Blocking tools cannot end retries, a subagent that a command starts, or a model that never wraps up.
  const aborts = config.onHard === "abort" || account.own.blocked.steps >= BLOCKED_STEPS
  const stopping = reachedIn(account, config, asking).filter(({ name }) => aborts || asking.includes(name))
  if (stopping.length) return stopText(stopping, account)
  const stopped = account.above.filter((tally) => tally.stop)
  return stopped.map((own) => stopOf({ ...account, own, above: [] }, config)).find(Boolean)
}

export function admitRequest(account: Account, config: Config, request: Request): string | undefined {
  const { own, root } = account
  const { kind, retry } = request
  if (kind === "title") return stopOf(duringStep(account), config)

  const asking: BudgetName[] = retry ? ["retries"] : own !== root && !own.started ? ["subagents"] : []
  const stalled = enforces(config) && kind === "compaction" && !retry && own.stalled >= STALLED_COMPACTIONS
  own.stop = stopOf(retry && kind === "step" ? duringStep(account) : account, config, asking)
  own.stop ??= stalled ? stalledText(own.stalled) : undefined
  if (own.stop) {
    for (const { name } of reachedIn(account, config, asking)) {
      const { denied } = holderOf(account, name)
      if (asking.includes(name) && !denied.includes(name)) denied.push(name)
    }
    return own.stop
  }

  if (asking.includes("subagents")) {
    root.tree.subagents++
    root.denied = root.denied.filter((name) => name !== "subagents")
  }
  own.started = true
  own.retries = retry ? own.retries + 1 : 0
  own.denied = own.denied.filter((name) => name !== "retries")
  if (!retry) own[kind === "step" ? "steps" : "stalled"]++
  if (!holds(account, config, "reads")) own.reads = 0
  return undefined
}

export function admitCall(account: Account, config: Config, call: Pick<Call, "tool" | "effect">, read?: string) {
  const reached = reachedIn(duringStep(account), config)
  if (config.onHard === "block" && reached.length && config.blockTools.some((tool) => isSameTool(tool, call.tool))) {
    const { blocked, steps } = account.own
    if (blocked.last !== steps) account.own.blocked = { steps: blocked.steps + 1, last: steps }
    return blockedText(call.tool, reached)
  }
  // One step can make many calls, and must not carry a count past its cap.
  const spent = reached.filter(({ name }) => drawnOn(call).includes(name))
  if (config.onHard === "abort" && spent.length) return stopText(spent, account)
  if (!reached.length) account.own.blocked.steps = 0
  countCall(account.own, call, read)
  return undefined
}

/** `calls` are the signatures of the step's calls. */
export function endStep(account: Account, config: Config, calls: (string | undefined)[]): void {
  if (!holds(account, config, "repeats")) account.own.trail = follow(account.own.trail, calls)
}
