// Acts on what the policies decide: it records each decision, and then tells the user.
import { expandPath, isLocal, jsonLines } from "../base/paths.ts"
import { ownValue } from "../base/records.ts"
import type { Deny, Host, Request, Session } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import type { Account } from "../store/ledger.ts"
import type { TeamSpend } from "../store/redis/spend.ts"
import type { Rules } from "./config.ts"
import * as count from "./counts.ts"
import type { Stop } from "./gate.ts"
import { gaugesOf } from "./gauges.ts"
import { inFlight } from "./in-flight.ts"
import { memoryOf } from "./memory.ts"
import { runOnStop } from "./on-stop.ts"
import { recordStop, reportOf } from "./report.ts"
import { chargeFor, correction, type Reports, tokensOf } from "./spend.ts"
import { noticesFor } from "./tiers.ts"
import { noCostText } from "./wording.ts"

export type Recorder = ReturnType<typeof recorder>

export function recorder(host: Host, rules: Rules) {
  const { ledger, activities, reports } = memoryOf(host)
  const { budgets } = rules
  const flights = inFlight(host, rules)
  const writeLog = jsonLines(expandPath(rules.log.path, host.directory), host.notifyOnce)
  let team: TeamSpend | undefined
  const teamLoaded = rules.team.redisUrl
    ? import("../store/redis/spend.ts").then(({ teamSpend }) => (team = teamSpend(rules.team, host.state)))
    : undefined
  const cappedTeam = budgets.teamDailyCost.hard || budgets.teamDailyCost.warn ? teamLoaded : undefined

  const accountOf = (session: Session): Account => ({
    ...ledger.read(session),
    spentByTeam: cappedTeam && team?.today(),
    isFree: activities.get(session.id)?.isFree,
  })

  function notify(session: Session, text: string, keys: string[], show: Host["notify"] = host.notify): void {
    ledger.save(session, ({ root }) => root.noticesSent.push(...keys))
    show(text, session)
  }

  function warnOfNoCost({ session, model }: Request): void {
    const capped = budgets.cost.hard || budgets.dailyCost.hard || budgets.teamDailyCost.hard
    if (!capped || ownValue(rules.prices, model.name) || isLocal(model.baseURL)) return
    const key = `free ${model.name}`
    if (!ledger.read(session).root.noticesSent.includes(key))
      notify(session, noCostText(model.name), [key], host.notifyOnce)
  }

  return {
    accountOf,
    flights,

    /** Runs `work`, after asking for the team's spend if a budget needs that. */
    withTeamSpend: <T>(work: () => T): T | Promise<Awaited<T>> =>
      cappedTeam ? (cappedTeam.then((spend) => spend.refresh()).then(work) as Promise<Awaited<T>>) : work(),

    /** Counts what a report adds to those of the same request. A second from the same source is of another try. */
    charge(request: Request, report: Reports): void {
      const known = reports.get(request)
      const earlier = known && !(known.wire && report.wire) && !(known.host && report.host) ? known : {}
      const all = { ...earlier, ...report }
      reports.set(request, all)
      const prices = ownValue(rules.prices, request.model.name)
      const due = chargeFor(all, request.model, prices)
      flights.learn(request, due)
      const change = correction(chargeFor(earlier, request.model, prices), due)
      if (change) ledger.save(request.session, count.charge(change), change.cost)
      if (change) void teamLoaded?.then((spend) => spend.add(change.cost))
      // An answer that was cut short says nothing of the model, and a title may come from a free one.
      const isSure = report.host || (!due.estimates && request.kind !== "title")
      if (isSure && !due.cost && tokensOf(due)) warnOfNoCost(request)
    },

    warn(session: Session, account: Account): void {
      for (const { text, keys } of noticesFor(account, gaugesOf(account, rules), rules)) notify(session, text, keys)
    },

    /** `program` is set if this starts the user's `onStop`, and resolves to its failure, if it fails. */
    stop(session: Session, stop: Stop): { denial: Deny; program?: Promise<string | undefined> } {
      const account = accountOf(session)
      const report = reportOf(stop, account, rules, ledger.tree(account.rootId).values(), host.directory)
      ledger.save(session, recordStop(stop, report))
      const denial = deny(stop.code, report.text)
      // A stop of the whole tree comes to each of its sessions, and is the root's to tell of.
      const isNew = !account.own.stop && (stop.alone || account.own === account.root)
      if (!isNew || !rules.onStop.length) return { denial }
      const program = runOnStop({ command: rules.onStop, report, session }, host.configDirectory)
      void program.then((failure) => failure && host.notify(failure, session))
      return { denial, program }
    },

    /** Writes the session's totals to the usage log, if its steps are a multiple of `every`. */
    log(session: Session, every: number = 1): void {
      if (!rules.log.enabled) return
      const { own, ancestors } = ledger.read(session)
      const { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions } = own
      const totals = { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions }
      const activity = activities.get(session.id) ?? { logged: undefined }
      if (steps % every || activity.logged === JSON.stringify(totals)) return
      activity.logged = JSON.stringify(totals)
      const notes = { parentID: ancestors[0] ?? null, estimatedRequests: own.estimates || undefined }
      writeLog({ sessionID: session.id, directory: host.directory, ...totals, ...notes })
    },
  }
}
