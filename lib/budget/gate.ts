// Decides on each request and tool call, and changes nothing. A stop is not a flag but follows from the counts, so it
// holds through any restart and ends when the limit is raised.

import type { Call, Request } from "../core/contract.ts"
import { isSameTool } from "../core/tools.ts"
import type { Account } from "../store/ledger.ts"
import { BUDGETS, type BudgetName } from "./budgets.ts"
import type { Rules } from "./config.ts"
import { type Gauge, gaugeOf, reachedIn } from "./gauges.ts"
import { endsInEmptyReply } from "./loops.ts"

export const STALLED_COMPACTIONS = 3
/** Under "block", a session has this many steps past a limit to wrap up. Its tree shares those of a shared limit. */
const STEPS_PAST = 20
/** The most that a session may run past its time to wrap up. */
const GRACE_MINUTES = 2

export interface Stop {
  code: "hard-limit" | "stalled-compaction" | "long-wait"
  /** The budgets that stop it. */
  gauges: Gauge[]
  /** Only this subagent is stopped, and the rest of its tree goes on. */
  alone?: boolean
  /** For a long wait: how long the provider asks for, and its words. */
  wait?: { ms: number; words: string }
}

export type Verdict =
  | { action: "deny"; stop: Stop }
  | {
      action: "allow" | "last-step"
      /** It is the first request of a subagent. */
      startsSubagent: boolean
      /** The budgets that are at their hard limit, though it may go. */
      reached: BudgetName[]
    }

export type Asked = Pick<Request, "kind" | "retry" | "notBefore">

export interface CallRefusal {
  why: "blocked" | "spent" | "handed-off"
  gauges: Gauge[]
}

export const enforces = ({ onHard }: Rules): boolean => onHard !== "inject" && onHard !== "off"

/** The working time left until the session is interrupted. A mode that lets the model wrap up gives it time to. */
export function msLeft(account: Account, rules: Rules): number {
  const { used, hard } = gaugeOf(account, rules, "minutes")
  if (!hard || !enforces(rules)) return Infinity
  return (hard - used + (rules.onHard === "abort" ? 0 : Math.min(hard, GRACE_MINUTES))) * 60_000
}

/** A step is counted as it leaves, and the last one allowed still has its calls and retries to make. */
function withoutCurrentStep(account: Account): Account {
  const { steps, stepsPast, tree } = account.own
  const own = { ...account.own, steps: steps - 1, stepsPast: stepsPast - 1, tree: { ...tree, stepsPast: 0 } }
  return { ...account, own, root: account.above.length ? account.root : own }
}

const isStalled = ({ own, root }: Account): boolean =>
  own.compactionsWithoutProgress >= STALLED_COMPACTIONS && !root.off

/** `asking` names the budgets that a request would draw on, and `compacting` says that it is for another summary. */
function ownStop(account: Account, rules: Rules, asking: BudgetName[], compacting: boolean): Stop | undefined {
  const { own, root } = account
  // Blocking tools cannot end retries, a subagent that a command starts, empty replies, or a model that never wraps up.
  const unblockable = endsInEmptyReply(own.recentSteps) ? [...asking, "repeats"] : asking
  const aborts = rules.onHard !== "block" || own.stepsPast >= STEPS_PAST || msLeft(account, rules) <= 0
  const isTreeOut = (root.tree.stepsPast ?? 0) >= STEPS_PAST
  const gauges = reachedIn(account, rules, asking).filter(
    ({ name }) => aborts || (isTreeOut && BUDGETS[name].scope) || unblockable.includes(name),
  )
  const alone = own !== root && gauges.every(({ name }) => !BUDGETS[name].scope)
  if (gauges.length) return { code: "hard-limit", gauges, alone }
  return compacting && isStalled(account) ? { code: "stalled-compaction", gauges, alone } : undefined
}

/** The stop of an ancestor, which stops this session too. */
function inheritedStop(account: Account, rules: Rules): Stop | undefined {
  const stopped = account.above.filter((tally) => tally.stop)
  const stop = stopped.map((own) => ownStop({ ...account, own }, rules, [], true)).find(Boolean)
  return stop && { ...stop, alone: false }
}

/** Why a session may send nothing, as things stand. */
export function stopOf(account: Account, rules: Rules): Stop | undefined {
  if (!enforces(rules)) return undefined
  return ownStop(account, rules, [], !!account.own.stop) ?? inheritedStop(account, rules)
}

/** Our own later tries in an outage end at `waitMinutes`, so only a limit that the user set counts them. */
export const drawsOnRetries = ({ kind, retry, notBefore }: Asked, rules: Rules): boolean =>
  retry && kind !== "title" && (notBefore === undefined || rules.setByUser.includes("retries"))

/** `hasWorked` says that the session has sent a request since it was last idle, so there is work to hand off. */
export function judgeRequest(account: Account, rules: Rules, request: Asked, hasWorked: boolean): Verdict {
  const { kind, retry } = request
  const { own, root } = account
  const startsSubagent = kind !== "title" && !retry && own !== root && !own.started
  const asking: BudgetName[] = startsSubagent ? ["subagents"] : drawsOnRetries(request, rules) ? ["retries"] : []
  const isPartOfStep = kind === "title" || (retry && kind === "step" && !own.handedOff)
  const judged = isPartOfStep ? withoutCurrentStep(account) : account
  const reached = reachedIn(judged, rules, asking).map(({ name }) => name)
  const allowed = { action: "allow", startsSubagent, reached } as const
  if (!enforces(rules)) return allowed

  const inherited = inheritedStop(account, rules)
  const stop = ownStop(judged, rules, asking, kind === "compaction" && !retry) ?? inherited
  if (!stop) return allowed
  const isTooLate = inherited || own.stop || (own.handedOff && !retry) || msLeft(account, rules) <= 0
  const cannotAnswer = isStalled(account) || asking.some((name) => reached.includes(name))
  const handsOff = rules.onHard === "handoff" && hasWorked && !isTooLate && !cannotAnswer
  if (!handsOff) return { action: "deny", stop }
  // A summary or a retry that is under way comes before the last step.
  return kind === "step" && (!retry || own.handedOff) ? { ...allowed, action: "last-step" } : allowed
}

/** The budgets that a call draws on. */
function drawnOn({ effect }: Pick<Call, "effect">): BudgetName[] {
  if (effect === "edit") return ["tools", "edits"]
  return effect === "compress" ? ["tools", "compactions"] : ["tools"]
}

/** `overBudget` says that a limit was already reached when the step left. What the step itself cost blocks nothing. */
export function judgeCall(
  account: Account,
  rules: Rules,
  call: Pick<Call, "tool" | "effect">,
  overBudget?: boolean,
): CallRefusal | undefined {
  if (!enforces(rules)) return undefined
  if (account.own.handedOff) return { why: "handed-off", gauges: [] }
  const reached = reachedIn(withoutCurrentStep(account), rules)
  if (rules.onHard === "block") {
    const gauges = reached.filter(({ name }) => overBudget || BUDGETS[name].activity)
    const listed = rules.blockTools.some((tool) => isSameTool(tool, call.tool))
    return listed && gauges.length ? { why: "blocked", gauges } : undefined
  }
  // One step can make many calls, and must not carry a count past its cap.
  const gauges = reached.filter(({ name }) => drawnOn(call).includes(name))
  return gauges.length ? { why: "spent", gauges } : undefined
}
