// context-guard's hooks, in the order in which a request meets them. Before it leaves, shape.ts fits it to what is known.
// After a refusal or an answer, learn.ts says what is known now. This file keeps that, and tells the user.
import { setImmediate } from "node:timers/promises"
import { expandPath, jsonLines } from "../base/paths.ts"
import { remember } from "../base/records.ts"
import { digest, messageOf, printable } from "../base/text.ts"
import type { CreateGuard, Draft, Failure, Format, Guard, Host, Model, Request } from "../core/contract.ts"
import { inputOf } from "../core/contract.ts"
import { checkNames } from "../core/names.ts"
import * as store from "../store/fits.ts"
import { readBody, thinkingBudgetIn } from "./body.ts"
import { type Config, spec } from "./config.ts"
import { deleteCopies, historyFile, saveCopies, sweep, sweepIsDue } from "./copies.ts"
import { MANY_ENTRIES } from "./fit.ts"
import { afterAnswer, type OnWire, type Recovery, recover, settleTrials, withToolsOf } from "./learn.ts"
import { configuredLimits, limitsFor } from "./limits.ts"
import { repair } from "./repair.ts"
import { forgetServed, servedBy } from "./server.ts"
import { applyCuts, type Fitted, fitRequest, truncates } from "./shape.ts"
import { describeCuts, firstCutText, lowUsageText, refusedText, repairedText, unfitText } from "./wording.ts"

/** What is kept while a session works with one model. The state file is read only when the turn begins. */
interface Turn {
  readonly session: string
  readonly model: string
  /** A hash of the model's configured limits. */
  readonly limitsKey: string
  learned: store.LearnedLimit[]
  memory: store.SessionFit
  /** Stands in for `memory` while smaller or mended requests are tried. Only an answer gets it stored. */
  unproven?: store.SessionFit
  /** The newest step or summary, as it was fitted. */
  last?: Fitted
  onWire?: OnWire
  /** Each try at a summary starts from its first body, so that no note about a cut is cut in its turn. */
  firstBody?: string
  /** The last request failed, so whatever usage the host reports for it proves nothing. */
  failed?: boolean
}

export const contextGuard: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  return config.enabled ? fitRequests(host, config) : {}
}

function fitRequests(host: Host, config: Config): Guard {
  const { state } = host
  const turns = host.keep("context turns", () => new Map<string, Turn>())
  const checkLimitNames = checkNames(host, spec.file, Object.keys(config.limits))
  const writeLog = config.logFile && jsonLines(expandPath(config.logFile, host.directory), host.notifyOnce)
  const limitsKeys = new Map<string, string>()
  const limitsKeyOf = (model: Model): string =>
    remember(limitsKeys, `${model.context} ${model.name}`, () => digest(JSON.stringify(limitsFor(config, model))))
  void withFiles(sweep)

  return {
    fitsRequests: true,

    async shape(draft) {
      if (draft.kind === "title") {
        // A question beside the work repeats the cuts of the last step, and changes nothing that is known.
        const turn = turns.get(draft.session.id)
        return (
          await fitAndApply(draft, draft.extendsLast && turn?.model === draft.model.name ? turn : readTurn(draft))
        ).output
      }
      const turn = turnFor(draft)
      turn.firstBody = undefined
      const { output, crowded, over } = await shape(draft, turn)
      await checkLimitNames(draft.session)
      // The host goes by the usage reported and the window configured, and may never see how full the session is.
      return { ...output, wantsSummary: draft.kind === "step" && Boolean(crowded) && !over && !config.targetRatio }
    },

    admit(request) {
      const turn = turnOf(request)
      if (turn) turn.failed = false
      return undefined
    },

    rewrite({ session, kind, model }, body, format) {
      const turn = kind === "title" ? undefined : turns.get(session.id)
      const { repairs } = turn ? memoryOf(turn) : store.readFit(state, session.id, model.name)
      return repairs && repair(body, format, repairs).body
    },

    watch({ request, body, format }) {
      const turn = turnOf(request)
      if (!turn || !body || request.kind !== "step") return undefined
      const { last } = turn
      turn.onWire = { bodyChars: body.length, thinkingBudget: thinkingBudgetIn(body) }
      if (!format || !truncates(last) || last.memory.calibration) return undefined
      // Such a server never refuses, so only the body shows that tools which the host hid have filled its window.
      const memory = withToolsOf(body, format, last, memoryOf(turn))
      save(turn, memory, "later")
      if ((memory.fixedTokens ?? 0) >= last.rooms.tokens.ceiling) tellUnfit(last, memory.fixedTokens)
      return undefined
    },

    assess(request, failure) {
      const turn = turnOf(request)
      const { smaller, repairable, advice } = turn ? recoveryFor(turn, failure) : ({} as Recovery)
      return smaller ? { smaller } : repairable ? { repairable } : advice ? { advice } : undefined
    },

    async failed(request, failure, { action }) {
      const turn = turnOf(request)
      if (!turn) return undefined
      turn.failed = true
      const { draft } = turn.last
      const { status, size, canRetry } = failure
      const { memory, name } = recoveryFor(turn, failure)
      const trial = name && memory?.trials[name]
      if (size) {
        log("refusal", draft, { status, ...size, named: size.value, action, trial })
        forgetServed(draft.model)
      }
      if ((action === "smaller" || action === "repair") && memory) {
        turn.unproven = memory
        if (draft.kind === "step" || action === "repair") return undefined
        turn.firstBody ??= failure.body as string
        const { draft: again, commit } = readBody(request, turn.firstBody, failure.format as Format)
        return { body: commit((await shape(again, turn)).output.outputRoom) }
      }
      const { unproven } = turn
      if (action === "fail" || (size && !memory)) turn.unproven = undefined
      if (canRetry || unproven || !(size || memory)) return undefined
      // The next try is the user's next prompt, which may come to another process. With none left, the guesses end.
      save(turn, memory ?? { ...turn.memory, trials: {} }, "write")
      const text = trial && refusedText(turn.model, name, trial)
      if (text) tellOnce(`refused ${turn.session} ${text}`, draft, text)
      return undefined
    },

    requestEnded(request, usage) {
      const turn = turnOf(request)
      if (!turn || turn.failed) return
      const { last, unproven, model } = turn
      const { draft } = last
      const reported = inputOf(usage)
      const memory = afterAnswer(last, memoryOf(turn), reported, turn.onWire)
      const { proven, trials } = settleTrials(last, memory, reported)
      if (memory.repairs !== turn.memory.repairs)
        tellOnce(`repair ${draft.session.root}`, draft, repairedText(model, memory.repairs))
      turn.unproven = undefined
      save(turn, { ...memory, trials }, unproven ? "write" : "later")
      const disproven = turn.learned.find(({ name, value }) => name === "contextLimit" && reported > value)
      if (disproven) store.forgetLearned(state, model, disproven.name)
      for (const limit of proven) store.learn(state, model, turn.limitsKey, limit, limit.hours)
      const replaced = [disproven, ...proven].map((limit) => limit?.name)
      turn.learned = [...proven, ...turn.learned.filter(({ name }) => !replaced.includes(name))]
      if (unproven) tellFirstCut({ ...last, learned: turn.learned })
      // A window that cannot hold the instructions has had a notice of its own.
      if (!memory.lowUsage || last.memory.lowUsage || (truncates(last) && last.sentOver)) return
      forgetServed(draft.model)
      tellOnce(`low usage ${draft.session.root} ${model}`, draft, lowUsageText(model, reported, last.after.tokens))
    },

    snapshot: ({ id }) => ({ cuts: turns.has(id) ? turns.get(id)?.memory.cuts : store.latestCuts(state, id) }),

    sessionEnded: ({ id }) => endTurn(id),

    sessionDeleted(id) {
      endTurn(id)
      store.forgetSession(state, id)
      void withFiles(() => deleteCopies(id))
    },
  }

  function readTurn({ session, model }: Draft): Turn {
    const limitsKey = limitsKeyOf(model)
    const stored = store.readFit(state, session.id, model.name)
    const memory = stored.trialsKey === limitsKey ? stored : { ...stored, trials: {}, trialsKey: limitsKey }
    const learned = store.learnedLimits(state, model.name, limitsKey)
    return { session: session.id, model: model.name, limitsKey, learned, memory }
  }

  function turnFor(draft: Draft): Turn {
    const { session, model } = draft
    const turn = turns.get(session.id)
    if (turn?.model === model.name && turn.limitsKey === limitsKeyOf(model)) return turn
    endTurn(session.id)
    // The model may have been loaded with another window since the last prompt.
    forgetServed(model)
    return remember(turns, session.id, () => readTurn(draft))
  }

  /** The session's turn, if this request is the one that was fitted last. */
  function turnOf({ session, kind }: Request): (Turn & { last: Fitted }) | undefined {
    const turn = turns.get(session.id)
    return turn?.last?.draft.kind === kind ? (turn as Turn & { last: Fitted }) : undefined
  }

  /** The next turn reads the state file, so nothing may still be waiting to be written. */
  function endTurn(session: string): void {
    const turn = turns.get(session)
    if (turn) store.saveFit(state, session, turn.model, turn.memory, "write")
    turns.delete(session)
  }

  function save(turn: Turn, memory: store.SessionFit, when: "write" | "later"): void {
    turn[turn.unproven ? "unproven" : "memory"] = memory
    if (!turn.unproven) store.saveFit(state, turn.session, turn.model, memory, when)
  }

  async function shape(draft: Draft, turn: Turn): Promise<Fitted> {
    const fitted = await fitAndApply(draft, turn)
    const { memory, plan, planKey, over, output, sentOver } = fitted
    turn.last = fitted
    if (draft.kind === "step") {
      const cuts = describeCuts(fitted) || memory.cuts
      // Cuts that failed to make it fit are not worth holding on to.
      const next = { ...memory, plan, planKey: over ? undefined : planKey, cuts, outputHeld: output.held }
      // New cuts are committed before they are sent, so that they are repeated even after a crash.
      if (!Bun.deepEquals(next, memory)) save(turn, next, Bun.deepEquals(plan, memory.plan) ? "later" : "write")
    }
    // Cuts that are on trial may be dropped again, so the user hears of them once they are answered.
    if (turn.unproven) return fitted
    if (over || (truncates(fitted) && sentOver)) tellUnfit(fitted)
    else tellFirstCut(fitted)
    return fitted
  }

  async function fitAndApply(draft: Draft, turn: Turn, withCopies = config.saveCuts): Promise<Fitted> {
    const { session, kind, model, entries } = draft
    const served = configuredLimits(config, model.name).contextLimit ? undefined : await servedBy(model)
    // The server may have been given a larger window since it refused. If not, it refuses once more.
    if (served && draft.reshapeable && !turn.last)
      turn.learned = turn.learned.filter(({ name }) => name !== "contextLimit")
    const { learned } = turn
    const request = {
      draft,
      config,
      memory: memoryOf(turn),
      learned,
      served,
      withCopies: withCopies && (kind !== "title" || draft.extendsLast),
    }
    // The last request's measurements and copies serve again only under the same settings.
    const last = turn.last?.config === config && turn.last.withCopies === withCopies ? turn.last : undefined
    if (entries.length > MANY_ENTRIES) await setImmediate()
    const fitted = await fitRequest(request, last?.meter)
    if (entries.length > MANY_ENTRIES) await setImmediate()
    const { plan, limits, before, after, over } = fitted
    // No note may name a copy that is not there.
    if (request.withCopies && !(await withFiles(() => saveCopies(draft, fitted, last?.plan)))) {
      return fitAndApply(draft, turn, false)
    }
    if (sweepIsDue()) void withFiles(sweep)
    applyCuts(fitted, request.withCopies ? historyFile(session.id, plan) : undefined)
    const [tokens, cuts] = [
      { before: Math.round(before.tokens), after: Math.round(after.tokens) },
      describeCuts(fitted),
    ]
    log("request", draft, { window: limits.contextLimit, tokens, bytes: Math.round(after.bytes), cuts, over })
    return fitted
  }

  /** Returns whether the work was done. */
  async function withFiles(work: () => unknown): Promise<boolean> {
    try {
      await work()
      return true
    } catch (error) {
      const [cause] = messageOf(error).split(",")
      host.notifyOnce(`Copies of what is cut cannot be kept (${cause}). Requests are still cut to fit.`)
      return false
    }
  }

  function log(event: string, { session, kind, model }: Draft, fields: object): void {
    const line = { event, sessionID: session.id, kind, model: model.name, ...fields }
    if (writeLog) writeLog(line)
    if (config.verbose) console.error(printable(`context-guard: ${JSON.stringify(line)}`))
  }

  function tellOnce(key: string, { session }: Draft, text: string): void {
    if (state.recordOnce(key)) host.notify(text, session)
  }

  function tellFirstCut(fitted: Fitted): void {
    if (describeCuts(fitted)) tellOnce(`cut ${fitted.draft.session.root}`, fitted.draft, firstCutText(fitted))
  }

  function tellUnfit(fitted: Fitted, fixedTokens?: number): void {
    const { draft } = fitted
    tellOnce(`unfit ${draft.session.root} ${draft.model.name}`, draft, unfitText(fitted, fixedTokens))
  }
}

const memoryOf = (turn: Turn): store.SessionFit => turn.unproven ?? turn.memory

function recoveryFor(turn: Turn & { last: Fitted }, failure: Failure): Recovery {
  // A summary can be sent again in its turn only from its body.
  if (turn.last.draft.kind !== "step" && failure.canRetry && !failure.body) return {}
  return recover(turn.last, memoryOf(turn), failure)
}
