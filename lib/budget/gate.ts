// Measures a session against its limits, and decides on each request and tool call. It changes nothing. A stop is not a
// flag but follows from the counts, so it holds through any restart and ends when the limit is raised.
import type { Call, GaugeView, Request } from "../core/contract.ts"
import { isSameTool } from "../core/tools.ts"
import type { Account, Ledger } from "../store/ledger.ts"
import { BUDGETS, type Budget, type BudgetName, holderOf, planOf } from "./budgets.ts"
import { type Rules, underLimits } from "./config.ts"
import { endsInEmptyReply } from "./loops.ts"

/** Sums of prices carry rounding errors. */
export const EPSILON = 1e-9
/** A budget that counts per prompt allows the whole session this many times its limit. */
const ALL_PROMPTS = 10
export const STALLED_COMPACTIONS = 3
/** Under "block", a session has this many steps past a limit to wrap up. Its tree shares those of a shared limit. */
const STEPS_PAST = 20
/** The most that a session may run past its time to wrap up. */
const GRACE_MINUTES = 2

/** One budget's use against its limits, which include what `/budget` has granted. */
export interface Gauge extends Omit<GaugeView, "reading"> {
  name: BudgetName
  /** The part of the session's total that `used` leaves out, as it came before a reset or the prompt. */
  earlier: number
  /** How many prompts' allowances the limits span: 1, unless the limit over all prompts is the nearer one. */
  scale: number
}

/** `spentByTeam` is unset without a team's server. `isFree` says that the session's model costs nothing. */
type Sources = { ledger: Ledger; rules: Rules; directory: string; spentByTeam?: number; isFree?: boolean }

/** All that a session is judged by: its tallies, and a gauge for each budget in use. */
export type Standing = Account & Sources & { gauges: Gauge[] }

export interface Stop {
  code: "hard-limit" | "stalled-compaction" | "long-wait"
  /** The budgets that stop it. */
  gauges: Gauge[]
  /** The stop is an ancestor's. */
  inherited?: boolean
  /** For a long wait: how long the provider asks for, and its words. */
  wait?: { ms: number; words: string }
}

/** `drawsOn` is the budget of which the request takes one more, and `reached` those at their limit though it may go. */
export type Allowed = { action: "allow" | "last-step"; drawsOn?: "subagents" | "retries"; reached: Gauge[] }
type Denied = { action: "deny"; stop: Stop }

export const grantKey = (name: BudgetName): string => `${name} ${BUDGETS[name].period?.firstDay()}`

export function gaugeOf(account: Account & Sources, name: BudgetName): Gauge {
  const { root, ledger, rules, spentByTeam, isFree } = account
  const budget = BUDGETS[name]
  const { period } = budget
  const { atReset, atPrompt, denied } = holderOf(account, budget)
  const ofTeam = budget.scope === "team" ? spentByTeam : undefined
  const total = ofTeam ?? (period ? ledger.spentSince(period.firstDay()) : (budget.total?.(account) ?? 0))
  const limits = root.off && !period ? { warn: 0, hard: 0 } : rules.budgets[name]
  const plan = name === "quota" ? planOf(account) : undefined
  const grant = period ? ledger.grantFor(grantKey(name)) : (plan?.grant ?? root.grants[name])
  const granted = grant ? Math.max(grant.added, limits.hard && grant.ceiling - limits.hard) : 0

  const limit = limits.hard && limits.hard + granted
  const atStart = atReset[name] ?? 0
  const inPrompt = rules.perPrompt.includes(name) ? Math.max(atStart, atPrompt[name] ?? 0) : atStart
  const isSessionNearer = budget.perPrompt === "activity" && limit && atStart + limit * ALL_PROMPTS < inPrompt + limit
  const [earlier, scale] = isSessionNearer ? [atStart, ALL_PROMPTS] : [inPrompt, 1]

  const [used, warn, hard] = [
    Math.max(0, total - earlier),
    limits.warn && (limits.warn + granted) * scale,
    limit * scale,
  ]
  const stopsAt = budget.stopsOnRequest && !denied.includes(name) ? hard + 1 : hard
  // Only a grant that was made in overage agrees to pay for it.
  const isReached = used + EPSILON >= stopsAt || (plan?.quota.overage && !plan.grant?.overage)
  const tier = hard && isReached ? "hard" : warn && used + EPSILON >= warn ? "warn" : "ok"
  return { name, used, warn, hard, tier: isFree && period ? "ok" : tier, earlier, scale, quota: plan?.quota }
}

export function standingOf(account: Account, sources: Sources): Standing {
  const { own, above, root } = account
  const isLaunched = own.launchedBy.length || above.some(({ launchedBy }) => launchedBy.length)
  const rules = isLaunched && root.run?.limits ? underLimits(sources.rules, root.run.limits) : sources.rules
  const standing: Standing = { ...sources, ...account, rules, gauges: [] }
  standing.gauges = rules.inUse.map((name) => gaugeOf(standing, name))
  return standing
}

export const reachedIn = ({ gauges }: Standing): Gauge[] => gauges.filter(({ tier }) => tier === "hard")

export const isShared = ({ name }: Gauge): boolean => BUDGETS[name].scope !== "session"

/** A step is counted as it leaves, and the last one allowed still has its calls and retries to make. */
const holdsWithinStep = ({ name, used, hard }: Gauge): boolean => name !== "steps" || used > hard

/** The working time left until the session is interrupted. A mode that lets the model wrap up gives it time to. */
export function msLeft({ gauges, rules }: Standing): number {
  const { used = 0, hard } = gauges.find(({ name }) => BUDGETS[name].unit === "minutes") ?? {}
  if (!hard || !rules.enforces) return Infinity
  return (hard - used + (rules.onHard === "abort" ? 0 : Math.min(hard, GRACE_MINUTES))) * 60_000
}

const isStalled = ({ own, root }: Account): boolean =>
  own.compactionsWithoutProgress >= STALLED_COMPACTIONS && !root.off

/** Which of the limits that are reached end the session. Under "block" most leave it some steps to wrap up. */
function stopping(standing: Standing, reached: Gauge[], drawsOn?: BudgetName, isWithinStep?: boolean): Gauge[] {
  const { own, root, rules } = standing
  if (rules.onHard !== "block" || msLeft(standing) <= 0) return reached
  return reached.filter((gauge) => {
    const stepsPast = Math.max(own.stepsPast, isShared(gauge) ? root.tree.stepsPast : 0)
    // Blocking tools cannot end retries, a subagent that a command starts, or empty replies.
    const isUnblockable = gauge.name === drawsOn || (gauge.name === "repeats" && endsInEmptyReply(own.recentSteps))
    // A new session has nothing to wrap up, and a script that starts one after another would never be stopped.
    const isNew = BUDGETS[gauge.name].period && !root.tree.cost
    return isUnblockable || isNew || ((!isWithinStep || own.stop) && stepsPast >= STEPS_PAST)
  })
}

function stopAt(gauges: Gauge[], stalled: boolean): Stop | undefined {
  return gauges.length || stalled ? { code: gauges.length ? "hard-limit" : "stalled-compaction", gauges } : undefined
}

const ownStop = (standing: Standing): Stop | undefined =>
  stopAt(stopping(standing, reachedIn(standing)), !!standing.own.stop && isStalled(standing))

function inheritedStop(standing: Standing): Stop | undefined {
  const stopped = standing.above.filter((tally) => tally.stop)
  const stop = stopped.map((own) => ownStop(standingOf({ ...standing, own }, standing))).find(Boolean)
  return stop && { ...stop, inherited: true }
}

/** Why a session may send nothing, as things stand. */
export const stopOf = (standing: Standing): Stop | undefined =>
  standing.rules.enforces ? (ownStop(standing) ?? inheritedStop(standing)) : undefined

type Asked = Pick<Request, "kind" | "retry" | "notBefore">

/** `hasWorked` says that the session has sent a request since it was last idle, so there is work to hand off. */
export function judgeRequest(standing: Standing, request: Asked, hasWorked: boolean): Allowed | Denied {
  const { own, rules } = standing
  const { kind, retry } = request
  const drawsOn = budgetDrawnOn(standing, request)
  const isWithinStep = kind === "title" || (retry && kind === "step" && !own.handedOff)
  const reached = standing.gauges.flatMap((gauge): Gauge | [] => {
    if (gauge.name === drawsOn && gauge.hard && gauge.used >= gauge.hard) return { ...gauge, tier: "hard" }
    return gauge.tier === "hard" && (!isWithinStep || holdsWithinStep(gauge)) ? gauge : []
  })
  const allowed: Allowed = { action: "allow", drawsOn, reached }
  if (!rules.enforces) return allowed

  const stalls = kind === "compaction" && !retry && isStalled(standing)
  const stop = stopAt(stopping(standing, reached, drawsOn, isWithinStep), stalls) ?? inheritedStop(standing)
  if (!stop) return allowed
  if (!hasWorked || !mayHandOff(standing, request, allowed)) return { action: "deny", stop }
  // A summary or a retry that is under way comes before the last step.
  return kind === "step" && (!retry || own.handedOff) ? { ...allowed, action: "last-step" } : allowed
}

/** A subagent's first request counts as one subagent, and a repeated request as one retry. */
function budgetDrawnOn({ own, root, rules }: Standing, { kind, retry, notBefore }: Asked): Allowed["drawsOn"] {
  if (kind === "title") return undefined
  if (!retry) return own !== root && !own.started ? "subagents" : undefined
  // Our own later tries in an outage end at `waitMinutes`, so only a limit that the user set counts them.
  return notBefore === undefined || rules.setByUser.includes("retries") ? "retries" : undefined
}

/** A session at its limit gets one last step, unless it is stopped already or its model could not answer anyway. */
function mayHandOff(standing: Standing, { retry }: Asked, { drawsOn, reached }: Allowed): boolean {
  const { own, rules } = standing
  if (rules.onHard !== "handoff") return false
  const isTooLate = own.stop || inheritedStop(standing) || (own.handedOff && !retry) || msLeft(standing) <= 0
  const cannotAnswer = isStalled(standing) || reached.some(({ name }) => name === drawsOn)
  return !isTooLate && !cannotAnswer
}

/** The limits that refuse a call. `overBudget` says that one was reached when the step left, so not by its own cost. */
export function limitsAgainst(standing: Standing, { tool, effect }: Call, overBudget?: boolean): Gauge[] {
  const { enforces, onHard, blockTools } = standing.rules
  const refuses = ({ calls, perPrompt }: Budget): boolean => {
    // One step can make many calls, and must not carry a count past its cap.
    if (onHard !== "block") return calls === "any" || calls === effect
    return (overBudget || perPrompt === "activity") && blockTools.some((blocked) => isSameTool(blocked, tool))
  }
  return reachedIn(standing).filter((gauge) => enforces && holdsWithinStep(gauge) && refuses(BUDGETS[gauge.name]))
}
