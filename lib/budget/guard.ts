// tripwire's hooks, in the order in which a step meets them. Each reads the session's tallies from the ledger, and
// gate.ts measures them against the table in budgets.ts and decides. counts.ts and spend.ts say what is counted,
// watch.ts follows answers and time, and text.ts and stop.ts have the words.
import { expandPath, jsonLines } from "../base/paths.ts"
import { remember } from "../base/records.ts"
import { digest, isClaude, providerOf } from "../base/text.ts"
import type {
  CreateGuard,
  Deny,
  Draft,
  Guard,
  Host,
  LastStep,
  Model,
  Quota,
  Request,
  Session,
} from "../core/contract.ts"
import { deny } from "../core/contract.ts"
import { checkNames } from "../core/names.ts"
import { mayDoWork } from "../core/tools.ts"
import { ledgerOf } from "../store/ledger.ts"
import type { TeamSpend } from "../store/redis/spend.ts"
import { BUDGETS, planOf } from "./budgets.ts"
import { runCommand, viewOf } from "./command.ts"
import { loosenings, type Rules, rulesOf, sharedLimits, spec, variablesOf } from "./config.ts"
import * as count from "./counts.ts"
import type { Standing, Stop } from "./gate.ts"
import { gaugeOf, judgeRequest, limitsAgainst, msLeft, reachedIn, standingOf } from "./gate.ts"
import { EMPTY_REPLY, readSignature, signatureOf } from "./loops.ts"
import { runOnStop } from "./on-stop.ts"
import { spending } from "./spend.ts"
import { failureReport, isAlone, reasonFor, recordStop } from "./stop.ts"
import { budgetLine, callRefusalText, noticesFor, nudgeFor, quotaText } from "./text.ts"
import { type Activity, type Clock, type Context, countTime, watchAnswer } from "./watch.ts"

const COMMAND = { name: "budget", description: "Show the budget, or raise it: +5, steps +50, reset, off" }
/** Holds the id of an agent's session and those of its ancestors, so that a run which it starts joins its tree. */
const PARENT_VARIABLE = "OPENCODE_GUARDRAILS_PARENT"
/** A stop waits this long for the user's program, so that `opencode run` can still print its failure. */
const PROGRAM_WAIT_MS = 2000
/** A step's other calls and its usage come within this time, and what they reach belongs in the same notice. */
const SAME_STEP_MS = 100
/** 1.x loads its list prices beside a process's first request, so they get this long to come. */
const LIST_PRICES_MS = 3000

type Admission = Deny | LastStep | undefined

/** Makes the guard from its config, refuses prompts while that has a mistake, and tells of a project that loosens it. */
export const tripwire: CreateGuard = (host) => {
  const loaded = host.configure(spec)
  const { config, user, mistakes, isLastGood } = loaded
  const hooks = budgetHooks(host, rulesOf(loaded))
  if (!config.enabled) hooks.closing?.()
  const off = `tripwire is off. To turn it on, set "enabled" in ${spec.file}, and unset OPENCODE_TRIPWIRE_DISABLED.`
  const guard: Guard = config.enabled ? hooks : { command: { ...COMMAND, run: () => off } }
  const loosened = loosenings(config, user).join("; ")
  const checkPrices = checkNames(host, spec.file, config.enabled ? Object.keys(config.prices) : [])
  /** The sessions whose last prompt met a mistake. Work that was under way goes on with the last good config. */
  const refused = host.keep("refused", () => new Set<string>())
  const why = `a mistake in the config could hide a limit. Mend it and try again, after a restart if it is in a variable or opencode.json.\n${mistakes.join("\n")}`
  return {
    ...guard,
    command: mistakes.length ? { ...COMMAND, run: () => `Nothing changed, as ${why}` } : guard.command,
    prompted(session) {
      if (mistakes.length) return void refused.add(session.id)
      refused.delete(session.id)
      guard.prompted?.(session)
    },
    admit(request) {
      const { session } = request
      if (mistakes.length && (!isLastGood || refused.has(session.id)))
        return deny("bad-config", `Nothing was sent, as ${why}`)
      // The user is told at a request and not at start-up, when there may be nobody to read it.
      if (loosened && host.state.recordOnce(`loosened ${session.root} ${digest(loosened)}`)) {
        host.notify(`This project's config loosens your limits: ${loosened}.`, session)
      }
      // A host that cannot list its models must not keep the request from being judged.
      checkPrices(session).catch(() => undefined)
      return guard.admit?.(request)
    },
  }
}

function budgetHooks(host: Host, rules: Rules): Guard {
  const { state, directory, isService } = host
  const ledger = ledgerOf(state)
  const activities = host.keep("activities", () => new Map<string, Activity>())
  const clocks = host.keep("clocks", () => new Map<string, Clock>())
  const writeLog = jsonLines(expandPath(rules.log.path, directory), host.notifyOnce)
  const [variables, limits] = [variablesOf(rules), sharedLimits(rules)]
  const storedCaps = rules.setByUser.filter(
    (name) => rules.enforces && rules.budgets[name].hard && !BUDGETS[name].clear,
  )
  /** The sessions that began here while the state file could not be written. This process has all their counts. */
  const inMemory = host.keep("counted in memory", () => new Set<string>())
  let listPricesDue: number | undefined
  let team: TeamSpend | undefined
  const teamLoaded =
    rules.enabled && rules.team.redisUrl
      ? import("../store/redis/spend.ts").then(({ teamSpend }) => (team = teamSpend(rules.team, state)))
      : undefined
  const cappedTeam = rules.inUse.some((name) => BUDGETS[name].scope === "team") ? teamLoaded : undefined
  const spend = spending(host, rules, (cost) => (team ? team.add(cost) : teamLoaded?.then((team) => team.add(cost))))
  const change: Context["change"] = (session, apply) => ledger.change(session, directory, apply)
  const context: Context = { host, rules, activities, clocks, spend, standing, change, stop, log }
  const activityOf = (session: Session) => remember(activities, session.id, (): Activity => ({ session, calls: [] }))
  // Claude distrusts a line inside a tool's result, and signs its thinking over all that came before it.
  const lineMode = (model: Model) => rules.budgetLine ?? (isClaude(model) ? "tier" : "step")

  // Work that cost nothing is not handed off by a model that costs money.
  const hasWorked = ({ model, isFree }: Activity): boolean => !!model && (!!isFree || !spend.isFree(model))

  function standing(session: Session, isFree = activities.get(session.id)?.isFree): Standing {
    const spentByTeam = cappedTeam && team?.today()
    return standingOf(ledger.read(session), { ledger, rules, directory, isFree, spentByTeam })
  }

  /** Runs `work`, after asking for the team's spend if a budget needs that. */
  const withTeamSpend = <T>(work: () => T): T | Promise<Awaited<T>> =>
    cappedTeam ? (cappedTeam.then((team) => team.refresh()).then(work) as Promise<Awaited<T>>) : work()

  /** Notes that the session is about to send a request, which starts its clock. */
  function beginWork({ session, model }: Pick<Request, "session" | "model">): [Activity, Standing] {
    const activity = activityOf(session)
    activity.isFree = spend.isFree(model)
    change(session, ({ own }) => Object.assign(own, { provider: providerOf(model.name) }))
    countTime(context, session)
    const now = standing(session)
    if (!session.ancestors.length || now.own.prompt === now.root.prompt) return [activity, now]
    // A subagent learns only here that the user has sent another prompt.
    change(session, (account) => count.prompt(account, now, now.root.prompt))
    return [activity, standing(session)]
  }

  /** The budget line with the nudge that is due, which is recorded as sent. */
  function takeNudge(session: Session, now: Standing): string | undefined {
    const nudge = nudgeFor(now)
    if (nudge) change(session, ({ own }) => own.nudgesSent.push(...nudge.keys))
    return nudge && `${budgetLine(now)}\n${nudge.text}`
  }

  /** Where steps get no line, the last step of a handoff is still told what it is for. */
  function newLine(draft: Draft): string | undefined {
    const isEveryStep = lineMode(draft.model) === "step"
    if (!isEveryStep && rules.onHard !== "handoff") return undefined
    const [activity, now] = beginWork(draft)
    const { action } = judgeRequest(now, { kind: "step", retry: false }, hasWorked(activity))
    if (action === "deny" || (action === "allow" && !isEveryStep)) return undefined
    return takeNudge(draft.session, now) ?? (isEveryStep ? budgetLine(now) : undefined)
  }

  /** Every line is sent again where it first stood, so that each request extends the last. */
  function appendLines(draft: Draft): undefined {
    const { session, kind, entries } = draft
    // A question beside the work repeats the lines, and starts no work.
    const activity: Pick<Activity, "lines"> =
      kind === "title" ? (activities.get(session.id) ?? {}) : activityOf(session)
    activity.lines ??= ledger.lines(session.id)
    const { lines } = activity
    const newest = entries.at(-1)?.appendTo
    const line = kind === "step" && newest && !lines.has(newest.key) && newLine(draft)
    if (line) {
      lines.set(newest.key, line)
      ledger.addLine(session.id, newest.key, line)
    }
    if (lines.size) for (const { appendTo } of entries) if (appendTo) appendTo.suffix = lines.get(appendTo.key)
  }

  /** Until the list prices come, a model that has one seems free, and would pass a period's cap that is reached. */
  function awaitsListPrices({ session, model }: Request): boolean {
    if (!rules.listPrices || !spend.isFree(model)) return false
    listPricesDue ??= performance.now() + LIST_PRICES_MS
    return (
      performance.now() < listPricesDue && reachedIn(standing(session, false)).some(({ name }) => BUDGETS[name].period)
    )
  }

  function admit(request: Request): Promise<Admission> | Admission {
    const { session, kind, model, signal } = request
    const needsFile = (name: keyof typeof BUDGETS) => BUDGETS[name].period || !inMemory.has(standing(session).rootId)
    const unheld = state.unwritable && storedCaps.find(needsFile)
    if (unheld) {
      const cause = `${state.path}, which cannot be written (${state.unwritable}).`
      return deny("hard-limit", `Nothing was sent, as your ${unheld} limit needs the state file ${cause}`)
    }
    if (awaitsListPrices(request)) return Bun.sleep(LIST_PRICES_MS / 50).then(() => admit(request))
    if (kind === "title") {
      const now = standing(session, spend.isFree(model))
      const verdict = judgeRequest(now, request, false)
      return verdict.action === "deny"
        ? deny("hard-limit", `Nothing was sent. ${reasonFor(verdict.stop, now.own, false)}`)
        : undefined
    }
    if (signal.aborted) return deny("hard-limit", "The request ended while it waited for those before it.")
    const [activity, now] = beginWork(request)
    if (kind === "step" && !session.ancestors.length) {
      const run = { binary: process.execPath, directory, flags: host.runFlags(request), variables, limits, isService }
      change(session, ({ own }) => Object.assign(own, { run }))
    }
    warn(session, now)
    const verdict = judgeRequest(now, request, hasWorked(activity))
    if (verdict.action === "deny") {
      const { denial, program } = stop(session, verdict.stop)
      const withFailure = (failure: unknown) =>
        failure ? { ...denial, message: `${denial.message}\n${failure}` } : denial
      return program ? Promise.race([program, Bun.sleep(PROGRAM_WAIT_MS)]).then(withFailure) : denial
    }
    const turn = spend.waitFor(request, now)
    if (turn) return turn.then(() => withTeamSpend(() => admit(request)))
    spend.sent(request, now.rootId)
    change(session, (account) => count.request(account, request, verdict, rules))
    // These count for the whole tree, so its other processes have to see them at once.
    if (verdict.drawsOn === "subagents" || verdict.reached.length) ledger.commit()
    Object.assign(activity, { model, overBudget: verdict.reached.length > 0, isEmpty: false, handoff: undefined })
    // A subagent's last words are its result, so its parent gets those and no error.
    return verdict.action === "last-step" && !session.ancestors.length ? { action: "last-step" } : undefined
  }

  function warn(session: Session, now: Standing): void {
    for (const { text, keys } of noticesFor(now)) {
      change(session, ({ root }) => root.noticesSent.push(...keys))
      host.notify(text, session)
    }
  }

  function noteQuota({ session, model, kind }: Request, quota: Quota): void {
    // A title's answer can come before the session's first request has left, which must go out.
    if (kind === "title") return
    const provider = providerOf(model.name)
    if (quota.overage && !planOf(ledger.read(session), provider)?.quota.overage)
      host.notify(`Your ${provider} plan is used up, and further use is billed: ${quotaText(quota)}.`, session)
    change(session, (account) => count.quota(account, model, quota))
    ledger.setQuota(provider, quota)
    warn(session, standing(session))
    ledger.commit()
  }

  /** `program` is set if this starts the user's `onStop`, and resolves to its failure, if it fails. */
  function stop(session: Session, reason: Stop): { denial: Deny; program?: Promise<string | undefined> } {
    const now = standing(session)
    // A stop of the whole tree comes to each of its sessions, and is the root's to tell of.
    const isNew = !now.own.stop && (now.own === now.root || isAlone(now, reason))
    const report = recordStop(now, reason, activities.get(session.id)?.handoff?.trim())
    return { denial: deny(reason.code, report.text), program: isNew ? startProgram(session, report) : undefined }
  }

  function startProgram(session: Session, report: { directory: string }): Promise<string | undefined> | undefined {
    if (!rules.onStop.length) return undefined
    const program = runOnStop({ command: rules.onStop, report, session }, host.configDirectory)
    void program.then((failure) => failure && host.notify(failure, session))
    return program
  }

  /** Writes the session's totals to the usage log, if its steps are a multiple of `every`. */
  function log(session: Session, every: number = 1): void {
    if (!rules.log.enabled) return
    const { own, ancestors } = ledger.read(session)
    const { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions } = own
    const totals = { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions }
    const activity = activities.get(session.id) ?? { logged: undefined }
    if (steps % every || activity.logged === JSON.stringify(totals)) return
    activity.logged = JSON.stringify(totals)
    const notes = { parentID: ancestors[0] ?? null, estimatedRequests: own.estimates || undefined }
    writeLog({ sessionID: session.id, directory, ...totals, ...notes })
  }

  return {
    interrupts: rules.budgets.minutes.hard > 0,

    prompted(session) {
      countTime(context, session)
      // A service has the variables of whichever client started it, which say nothing of this prompt.
      const chain = (isService ? undefined : process.env[PARENT_VARIABLE]?.split(",").filter(Boolean)) ?? []
      change(session, ({ own }) => Object.assign(own, { launchedBy: chain.includes(session.id) ? [] : chain }))
      const now = standing(session)
      // The prompt of a run that an agent started is not the user's.
      change(session, (account) => count.prompt(account, now, now.root.prompt + (now.own === now.root ? 1 : 0)))
    },

    shape(draft) {
      if (!draft.extendsLast) return undefined
      if (state.unwritable && draft.entries.every(({ role, pinned }) => role === "user" && !pinned))
        inMemory.add(draft.session.id)
      // The line announces a handoff, which the team's spend can bring about.
      return rules.onHard === "handoff" ? withTeamSpend(() => appendLines(draft)) : appendLines(draft)
    },

    admit: (request) => withTeamSpend(() => admit(request)),

    watch: (flight) => ({ ...watchAnswer(context, flight), quota: (quota) => noteQuota(flight.request, quota) }),

    assess({ session }) {
      countTime(context, session)
      const clockMs = msLeft(standing(session))
      return clockMs < Infinity ? { clockMs } : undefined
    },

    failed({ session }, { delayMs: ms = 0, words }, next) {
      if (next.action !== "stop") return undefined
      const gauges = [gaugeOf(standing(session), "minutes")]
      return stop(session, { code: "long-wait", gauges, wait: { ms, words } }).denial
    },

    toolStarting(call) {
      const { session, tool } = call
      const { model, overBudget } = activities.get(session.id) ?? {}
      const now = standing(session)
      const limits = limitsAgainst(now, call, overBudget)
      if (limits.length || (rules.enforces && now.own.handedOff))
        return deny("hard-limit", callRefusalText(tool, limits, now))
      change(session, ({ own }) => count.call(own, call, rules, readSignature(call)))
      // Only a notice that is given while a call starts is sure to reach the next step.
      if (!model || lineMode(model) !== "tier" || !nudgeFor(standing(session))) return undefined
      return Bun.sleep(SAME_STEP_MS).then(() => {
        const notice = takeNudge(session, standing(session))
        return void (notice && host.tellModel(session, notice))
      })
    },

    shellVariables: (session) => ({ [PARENT_VARIABLE]: [session.id, ...ledger.read(session).ancestors].join() }),

    waitingForUser(session, waitingForUser) {
      Object.assign(activities.get(session.id) ?? {}, { waitingForUser })
      countTime(context, session)
    },

    toolEnded(call, outcome) {
      const { session, tool, writes = [] } = call
      activities.get(session.id)?.calls.push(signatureOf(call, outcome))
      if (mayDoWork(tool) && !outcome.failed && !outcome.denied)
        change(session, ({ own }) => count.progress(own, writes))
    },

    requestEnded(request, usage) {
      const { session, kind } = request
      const activity = activities.get(session.id)
      spend.charge(request, { host: usage })
      if (!activity) return log(session)
      const now = standing(session)
      const calls = activity.calls.splice(0)
      if (!calls.length && activity.isEmpty) calls.push(EMPTY_REPLY)
      warn(session, now)
      change(session, ({ own }) => {
        // The host also reports a try that failed after some tokens were billed.
        if (request.outcome !== "failed") own.retries = 0
        if (kind === "step") count.step(own, now, calls)
      })
      if (kind === "step") log(session, rules.log.every)
    },

    compacted(session) {
      change(session, ({ own }) => count.compaction(own))
      ledger.forgetLines(session.id)
      activities.get(session.id)?.lines?.clear()
    },

    sessionEnded(session, _, providerError) {
      const activity = activities.get(session.id)
      if (activity) change(session, count.idle)
      // A subagent's error is a result for its parent, which goes on.
      if (providerError && !ledger.read(session).ancestors.length) {
        startProgram(session, failureReport(standing(session), providerError))
      } else if (rules.onHard === "block" && activity?.overBudget) {
        // Work that wraps up under "block" was cut short all the same, so it is reported as any stop is.
        const now = standing(session)
        const gauges = reachedIn(now)
        if (now.own === now.root && !now.own.stop && gauges.length) stop(session, { code: "hard-limit", gauges })
      }
      if (activity?.model) log(session)
      activities.delete(session.id)
      countTime(context, session)
      ledger.commit()
    },

    sessionDeleted: (id) => ledger.forget(id),

    closing() {
      for (const { timer } of clocks.values()) clearTimeout(timer)
      clocks.clear()
      activities.clear()
      ledger.commit()
    },

    snapshot: (session) => ({ budget: viewOf(standing(session)) }),
    command: { ...COMMAND, run: (session, args) => runCommand(standing(session), args).text },
  }
}
