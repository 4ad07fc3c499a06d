// Connects the budget to the host.
import { statSync } from "node:fs"
import { jsonLines } from "../base/log.ts"
import { expandPath } from "../base/paths.ts"
import { ownValue, remember } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Call, CreateGuard, Guard, Host, Session } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import { Ledger } from "../store/ledger.ts"
import { applyCommand } from "./command.ts"
import { BUDGETS, type Config, loosenings, spec } from "./config.ts"
import { admitCall, admitRequest, endStep, stopOf } from "./gate.ts"
import { gaugesOf } from "./gauges.ts"
import { signatureOf } from "./loops.ts"
import { type Account, costOf, countCompaction, countUsage, type Tally, tokensOf } from "./tally.ts"
import { budgetLine, noCostText, report, warningText } from "./wording.ts"

const stopped = (reason?: string) => (reason ? deny("hard-limit", reason) : undefined)

const TIERS_ABOVE = { ok: ["warn", "hard"], warn: ["hard"], hard: [] }

/** What is kept in memory while a session works. */
interface Turn {
  /** The signatures of the current step's calls. */
  calls: (string | undefined)[]
  lines?: Map<string, string>
  /** A request was let through. */
  worked?: boolean
  /** The totals last written to the usage log. */
  logged?: string
}

export const tripwire: CreateGuard = (host) => {
  const { config, user } = host.configure(spec)
  const guard = config.enabled ? enforce(host, config) : {}
  const loosened = loosenings(config, user).join("; ")
  if (!loosened) return guard
  return {
    ...guard,
    // Said at a request and not at start-up, when there may be nobody to read it.
    admit(request) {
      if (host.state.firstTime(`loosened ${request.session.root} ${digest(loosened)}`)) {
        host.notify(`This project's config loosens your limits: ${loosened}.`, request.session)
      }
      return guard.admit?.(request)
    },
  }
}

function enforce(host: Host, config: Config): Guard {
  const ledger = new Ledger(host.state, host.directory)
  const turns = host.keep("turns", () => new Map<string, Turn>())
  const turnOf = ({ id }: Session): Turn => remember(turns, id, () => ({ calls: [] }))
  const writeLog = jsonLines(expandPath(config.log.path, host.directory), host.notifyOnce)

  const isNews = ({ root }: Account, key: string): boolean => !root.told.includes(key) && root.told.push(key) > 0

  /** Each tier is told once. Under "abort", the stop tells of the hard one. */
  function warn(account: Account, session: Session): void {
    for (const gauge of gaugesOf(account, config)) {
      const { name, tier } = gauge
      if (tier === "ok" || (tier === "hard" && (config.onHard === "abort" || config.onHard === "off"))) continue
      const { scope } = BUDGETS[name]
      const ofSubagent = !scope && session.id !== session.root
      const key = [name, tier, ofSubagent, scope === "machine" && account.day].filter(Boolean).join(" ")
      if (isNews(account, key)) host.notify(warningText(gauge, ofSubagent, config), session)
    }
  }

  function log(session: Session, tally: Tally): void {
    const { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions } = tally
    const totals = { steps, cost, tokensIn, tokensOut, cacheRead, cacheWrite, edits, tools, compactions }
    const turn = turnOf(session)
    if (turn.logged === JSON.stringify(totals)) return
    turn.logged = JSON.stringify(totals)
    writeLog({ sessionID: session.id, directory: host.directory, ...totals, parentID: session.ancestors[0] ?? null })
  }

  return {
    // Every line is sent again where it first stood, so that each request extends the last.
    shape({ session, kind, entries, extendsLast }) {
      if (!extendsLast) return
      const turn = turnOf(session)
      turn.lines ??= ledger.lines(session.id)
      const newest = entries.at(-1)?.appendTo
      if (kind === "step" && newest && !turn.lines.has(newest.key)) {
        const account = ledger.read(session)
        if (stopOf(account, config)) return
        const line = budgetLine(gaugesOf(account, config), config)
        turn.lines.set(newest.key, line)
        ledger.addLine(session.id, newest.key, line)
      }
      for (const { appendTo } of entries) if (appendTo) appendTo.suffix = turn.lines.get(appendTo.key)
    },

    admit: (request) =>
      stopped(
        ledger.update(request.session, (account) => {
          if (request.kind === "title") return admitRequest(account, config, request)
          warn(account, request.session)
          const stop = admitRequest(account, config, request)
          turnOf(request.session).worked ||= !stop
          return stop
        }),
      ),

    requestEnded({ session, kind, model: { name: model } }, usage) {
      const price = ownValue(config.prices, model)
      const capped = config.budgets.cost.hard || config.budgets.dailyCost.hard
      const calls = turnOf(session).calls.splice(0)
      const tally = ledger.update(session, (account) => {
        countUsage(account, { ...usage, cost: costOf(usage, price) })
        account.own.retries = 0
        if (kind === "step") endStep(account, config, calls)
        // A step that was cut short reports no tokens either, and says nothing of the model.
        const unpriced = !usage.cost && !price && tokensOf(usage) > 0
        if (capped && unpriced && isNews(account, `free ${model}`)) host.notifyOnce(noCostText(model), session)
        warn(account, session)
        return account.own
      })
      if (config.log.enabled && kind === "step" && tally.steps % config.log.every === 0) log(session, tally)
    },

    compacted(session) {
      ledger.update(session, (account) => countCompaction(account.own))
      ledger.forgetLines(session.id)
      turnOf(session).lines = undefined
    },

    toolStarting(call) {
      const read = versionRead(call)
      return stopped(ledger.update(call.session, (account) => admitCall(account, config, call, read)))
    },

    toolEnded(call, outcome) {
      turnOf(call.session).calls.push(signatureOf(call, outcome))
    },

    sessionEnded(session) {
      if (!turns.has(session.id)) return
      const { own: tally } = ledger.read(session)
      if (tally.stalled && !tally.stop) ledger.update(session, (account) => Object.assign(account.own, { stalled: 0 }))
      if (config.log.enabled && turnOf(session).worked) log(session, tally)
      turns.delete(session.id)
    },

    sessionDeleted: (id) => ledger.forget(id),

    command: {
      name: "budget",
      description: "Show the budget, or raise it: +5, steps +50, reset",
      run: (session, args) =>
        ledger.updateTree(session, (account, tree) => {
          const heading = applyCommand(account, tree, config, args)
          const stop = stopOf(account, config)
          if (!stop && !account.own.stalled) account.own.stop = undefined
          const gauges = gaugesOf(account, config)
          // A tier that a grant has moved out of reach is news again when it is reached.
          const left = args.trim()
            ? gauges.flatMap(({ name, tier }) => TIERS_ABOVE[tier].map((above) => `${name} ${above}`))
            : []
          account.root.told = account.root.told.filter((key) => !left.some((tier) => key.startsWith(tier)))
          return `${heading}\n${report(gauges, account, stop)}`
        }),
    },
  }
}

/** A hash of the range that a call reads, and of the file's version. */
function versionRead({ reads }: Call): string | undefined {
  if (!reads) return undefined
  try {
    const { mtimeMs, ctimeMs, size } = statSync(reads.file)
    // The letter keeps a hash of digits alone from being sorted among the keys as a number.
    return `r${digest(JSON.stringify([reads, mtimeMs, ctimeMs, size]))}`
  } catch {
    // The tool will say what is wrong with the path.
    return undefined
  }
}
