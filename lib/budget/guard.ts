// tripwire's hooks. Each reads the session's account, which gauges.ts measures against the limits, and asks gate.ts for
// a verdict. counts.ts says how that changes the tallies, the ledger stores them, and recorder.ts tells the user.
import { remember } from "../base/records.ts"
import type { Guard, Host, Request, Session } from "../core/contract.ts"
import { type Deny, deny, type LastStep } from "../core/decision.ts"
import { mayDoWork } from "../core/tools.ts"
import { workClock } from "./clock.ts"
import { runCommand } from "./command.ts"
import type { Rules } from "./config.ts"
import * as count from "./counts.ts"
import { judgeCall, judgeRequest, msLeft } from "./gate.ts"
import { gaugeOf, reachedIn } from "./gauges.ts"
import { budgetLines } from "./lines.ts"
import { EMPTY_REPLY, readSignature, signatureOf } from "./loops.ts"
import { type Activity, hasWorked, memoryOf, saveAndForget } from "./memory.ts"
import { nesting } from "./nesting.ts"
import { recorder } from "./recorder.ts"
import { viewOf } from "./view.ts"
import { watchAnswer } from "./watcher.ts"
import { callRefusalText } from "./wording.ts"

/** A stop waits this long for the user's program, so that `opencode run` can still print its failure. */
const PROGRAM_WAIT_MS = 2000

export function budgetGuard(host: Host, rules: Rules): Guard & { runBudget(session: Session, args: string): string } {
  const { ledger, activities } = memoryOf(host)
  const record = recorder(host, rules)
  const { accountOf, flights } = record
  const bookTime = workClock(host, rules, record)
  const lines = budgetLines(host, rules, record)
  const nested = nesting(host, ledger)

  /** Notes that the session is about to send a request, which starts its clock. */
  function beginWork({ session, model }: Pick<Request, "session" | "model">): Activity {
    const activity = remember(activities, session.id, (): Activity => ({ session, calls: [] }))
    activity.isFree = flights.isFree(model)
    bookTime(session)
    if (!session.ancestors.length) return activity
    // A subagent learns only here that the user has sent another prompt.
    const account = accountOf(session)
    const { prompt } = account.root
    if (account.own.prompt !== prompt) ledger.add(session, count.prompt(account, rules, prompt))
    return activity
  }

  function noteRun(request: Request): void {
    const { directory, isService } = host
    const variables = Object.fromEntries(rules.variables.map((name) => [name, process.env[name]]))
    const run = { binary: process.execPath, directory, flags: host.runFlags(request), variables, isService }
    ledger.add(request.session, ({ own }) => Object.assign(own, { run }))
  }

  function admit(request: Request): Promise<Deny | LastStep | undefined> | Deny | LastStep | undefined {
    const { session, signal } = request
    if (signal.aborted) return deny("hard-limit", "The request ended while it waited for those before it.")
    const activity = beginWork(request)
    if (request.kind === "step" && !session.ancestors.length) noteRun(request)
    const account = accountOf(session)
    record.warn(session, account)
    const verdict = judgeRequest(account, rules, request, hasWorked(activity))
    if (verdict.action === "deny") {
      const { denial, program } = record.stop(session, verdict.stop)
      if (!program) return denial
      return Promise.race([program, Bun.sleep(PROGRAM_WAIT_MS)]).then((failure) =>
        failure ? { ...denial, message: `${denial.message}\n${failure}` } : denial,
      )
    }
    const turn = flights.waitFor(request, account)
    if (turn) return turn.then(() => record.withTeamSpend(() => admit(request)))
    flights.add(request, account.rootId)
    ledger.add(session, count.request(request, verdict, rules))
    // These count for the whole tree, so the others have to see them at once.
    if (verdict.startsSubagent || verdict.reached.length) ledger.commit()
    Object.assign(activity, { model: request.model, overBudget: verdict.reached.length > 0, silent: false })
    // A subagent's last words are its result, so its parent gets those and no error.
    return verdict.action === "last-step" && !session.ancestors.length ? { action: "last-step" } : undefined
  }

  function admitTitle(request: Request): Deny | undefined {
    const account = { ...accountOf(request.session), isFree: flights.isFree(request.model) }
    const { action } = judgeRequest(account, rules, request, false)
    return action === "deny" ? deny("hard-limit", "No title is asked for at a hard limit.") : undefined
  }

  /** Work that wraps up under "block" was cut short all the same, so it is reported as any stop is. */
  function reportBlocked(session: Session): void {
    const account = accountOf(session)
    const gauges = reachedIn(account, rules)
    if (account.own !== account.root || account.own.stop || !gauges.length) return
    record.stop(session, { code: "hard-limit", gauges })
  }

  return {
    interrupts: rules.budgets.minutes.hard > 0,

    prompted(session) {
      bookTime(session)
      nested.place(session)
      const account = accountOf(session)
      const { own, root } = account
      // The prompt of a run that an agent started is not the user's.
      ledger.save(session, count.prompt(account, rules, own === root ? root.prompt + 1 : root.prompt))
    },

    shape(draft) {
      if (draft.kind === "title") return undefined
      const append = () => lines.appendTo(draft, beginWork(draft))
      // The line announces a handoff, which the team's spend can bring about.
      return rules.onHard === "handoff" ? record.withTeamSpend(append) : append()
    },

    admit: (request) => record.withTeamSpend(() => (request.kind === "title" ? admitTitle(request) : admit(request))),

    watch: (flight) => watchAnswer(host, rules, record, flight),

    assess({ session }) {
      bookTime(session)
      const clockMs = msLeft(accountOf(session), rules)
      return clockMs < Infinity ? { clockMs } : undefined
    },

    failed({ session }, { delayMs: ms = 0, words }, next) {
      if (next.action !== "stop") return undefined
      const account = accountOf(session)
      const gauges = [gaugeOf(account, rules, "minutes")]
      const alone = account.own !== account.root
      return record.stop(session, { code: "long-wait", gauges, alone, wait: { ms, words } }).denial
    },

    requestEnded(request, usage) {
      const { session, kind } = request
      const activity = activities.get(session.id)
      record.charge(request, { host: usage })
      if (!activity) return record.log(session)
      const account = accountOf(session)
      const calls = activity.calls.splice(0)
      if (!calls.length && activity.silent) calls.push(EMPTY_REPLY)
      ledger.add(session, kind === "step" ? count.step(account, rules, calls) : count.answered)
      record.warn(session, account)
      if (kind === "step") record.log(session, rules.log.every)
    },

    compacted(session) {
      ledger.add(session, count.compaction)
      ledger.forgetLines(session.id)
      delete activities.get(session.id)?.lines
    },

    toolStarting(call) {
      const { session } = call
      const activity = activities.get(session.id)
      const account = accountOf(session)
      const refusal = judgeCall(account, rules, call, activity?.overBudget)
      if (refusal) return deny("hard-limit", callRefusalText(call.tool, refusal, account.own))
      ledger.add(session, count.call(call, rules, readSignature(call)))
      nested.commandStarting(call)
      return activity && lines.tellOfTiers(activity)
    },

    toolEnded(call, outcome) {
      const { session, tool, writes = [] } = call
      activities.get(session.id)?.calls.push(signatureOf(call, outcome))
      nested.commandEnded(call)
      if (mayDoWork(tool) && !outcome.failed && !outcome.denied) ledger.add(session, count.progress(writes))
    },

    waitingForUser(session, waitingForUser) {
      Object.assign(activities.get(session.id) ?? {}, { waitingForUser })
      bookTime(session)
    },

    shellVariables: nested.variablesFor,

    sessionEnded(session) {
      const activity = activities.get(session.id)
      if (activity) ledger.add(session, count.idle)
      if (rules.onHard === "block" && activity?.overBudget) reportBlocked(session)
      if (hasWorked(activity)) record.log(session)
      activities.delete(session.id)
      bookTime(session)
      ledger.commit()
    },

    sessionDeleted: (id) => ledger.forget(id),
    closing: () => saveAndForget(host),
    snapshot: (session) => ({ budget: viewOf(accountOf(session), rules) }),
    runBudget: (session, args) => runCommand(ledger, session, rules, args, accountOf(session).spentByTeam).text,
  }
}
