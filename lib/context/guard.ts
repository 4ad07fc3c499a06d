// context-guard's hooks. Each asks a policy what to do, records that, and tells the user.
// Before a request: fitter.ts gathers what is known, shape.ts turns that into limits, and fit/ finds the cuts.
// After a refusal: recover.ts picks what this session tries next. After an answer: usage.ts reads what was reported.
import { remember } from "../base/records.ts"
import type { CreateGuard, Draft, Failure, Guard, Host, Request } from "../core/contract.ts"
import { checkNames } from "../core/names.ts"
import * as store from "../store/fits.ts"
import { readBody, thinkingBudgetIn } from "./body.ts"
import { type Config, spec } from "./config.ts"
import { deleteCopies, sweep } from "./copies.ts"
import { createFitter, type Fitted } from "./fitter.ts"
import { forgetServed } from "./limits/server.ts"
import { type Recovery, recover, settleTrials, withToolsOf } from "./recover.ts"
import { truncates } from "./shape.ts"
import { afterAnswer, type OnWire } from "./usage.ts"
import { firstCutText, lowUsageText, refusedText, unfitText } from "./wording.ts"

/** What is kept in memory while a session works. */
interface Turn {
  /** The newest step or summary, as it was fitted. */
  last?: Fitted
  onWire?: OnWire
  /** The session's memory while smaller requests are tried. Only an answer gets it stored. */
  unproven?: store.SessionFit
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
  const fitter = createFitter(host, config)
  const checkLimitNames = checkNames(host, spec.file, Object.keys(config.limits))
  const tellOnce = (key: string, { session }: Draft, text: () => string) =>
    state.recordOnce(key) && host.notify(text(), session)
  const tellUnfit = (last: Fitted, fixedTokens?: number) =>
    tellOnce(`unfit ${last.draft.session.root} ${last.draft.model.name}`, last.draft, () =>
      unfitText(last, fixedTokens),
    )

  function memoryOf({ session, model }: Draft, turn?: Turn): store.SessionFit {
    if (turn?.unproven) return turn.unproven
    const [memory, trialsKey] = [store.readFit(state, session.id, model.name), fitter.limitsHash(model)]
    return memory.trialsKey === trialsKey ? memory : { ...memory, trials: {}, trialsKey }
  }

  function save({ session, model }: Draft, turn: Turn, memory: store.SessionFit): void {
    if (turn.unproven) turn.unproven = memory
    else store.saveFit(state, session.id, model.name, memory)
  }

  /** The session's turn, if this request is the one that was fitted last. */
  function turnOf({ session, kind }: Request): (Turn & { last: Fitted }) | undefined {
    const turn = turns.get(session.id)
    return turn?.last?.draft.kind === kind ? (turn as Turn & { last: Fitted }) : undefined
  }

  async function shape(draft: Draft, turn: Turn): Promise<Fitted> {
    if (turn.last?.draft.model.name !== draft.model.name) turn.unproven = undefined
    const memory = memoryOf(draft, turn)
    // The model may have been loaded with another window since the last prompt.
    if (!turn.last) forgetServed(draft.model)
    const fitted = await fitter.fit(draft, memory, turn.last)
    const { plan, planKey, cuts, over, output, waived } = fitted
    turn.last = fitted
    const outputHeldFor = output.held ? planKey : undefined
    // Cuts that failed to make it fit are not worth holding on to.
    const next = { ...memory, plan, planKey: over ? undefined : planKey, cuts: cuts || memory.cuts, outputHeldFor }
    if (draft.kind === "step" && !Bun.deepEquals(next, memory)) save(draft, turn, next)
    // Cuts that are on trial may be dropped again, so the user hears of them once they are answered.
    if (turn.unproven) return fitted
    if (over || (truncates(fitted.known) && waived)) tellUnfit(fitted)
    else if (cuts) tellOnce(`cut ${draft.session.root}`, draft, () => firstCutText(fitted))
    return fitted
  }

  function recoveryFor(turn: Turn & { last: Fitted }, failure: Failure): Recovery {
    const { draft } = turn.last
    // A summary can be sent again in its turn only from its body.
    if (draft.kind !== "step" && failure.canRetry && !failure.body) return {}
    return recover(turn.last, memoryOf(draft, turn), failure)
  }

  void fitter.withFiles(sweep)

  return {
    fitsRequests: true,

    async shape(draft) {
      if (draft.kind === "title") return (await fitter.fit(draft, memoryOf(draft))).output
      const turn = remember(turns, draft.session.id, (): Turn => ({}))
      turn.firstBody = undefined
      const { output, crowded, over } = await shape(draft, turn)
      await checkLimitNames(draft.session)
      // The host goes by the usage reported and the window configured, and may never see how full the session is.
      return { ...output, wantsSummary: draft.kind === "step" && crowded && !over && !config.targetRatio }
    },

    admit(request) {
      const turn = turnOf(request)
      if (turn) turn.failed = false
      return undefined
    },

    watch({ request, body }) {
      const turn = turnOf(request)
      if (!turn || !body || request.kind !== "step") return undefined
      const { last } = turn
      turn.onWire = { bodyChars: body.length, thinkingBudget: thinkingBudgetIn(body) }
      // Such a server never refuses, so only the body shows that tools which the host hid have filled its window.
      if (truncates(last.known) && !last.known.memory.calibration) {
        const memory = withToolsOf(body, last, memoryOf(last.draft, turn))
        if (memory.fixedTokens !== last.known.memory.fixedTokens) save(last.draft, turn, memory)
        if ((memory.fixedTokens ?? 0) >= last.job.rooms.tokens.ceiling) tellUnfit(last, memory.fixedTokens)
      }
      return undefined
    },

    assess(request, failure) {
      const turn = turnOf(request)
      const { smaller, advice } = turn ? recoveryFor(turn, failure) : ({} as Recovery)
      return smaller ? { smaller } : advice ? { advice } : undefined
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
        fitter.diagnose("refusal", draft, { status, ...size, named: size.value, action, trial })
        forgetServed(draft.model)
      }
      if (action === "smaller" && memory) {
        turn.unproven = memory
        if (draft.kind === "step") return undefined
        turn.firstBody ??= failure.body as string
        const { draft: again, commit } = readBody(request, turn.firstBody)
        return { body: commit((await shape(again, turn)).output.outputRoom) }
      }
      const { unproven } = turn
      if (action === "fail" || (size && !memory)) turn.unproven = undefined
      if (canRetry || unproven || !(size || memory)) return undefined
      // The next try is the user's next prompt, which may come to another process. With none left, the guesses end.
      store.saveFit(state, draft.session.id, draft.model.name, memory ?? { ...memoryOf(draft), trials: {} })
      const text = trial && refusedText(draft.model.name, name, trial)
      if (text) tellOnce(`refused ${draft.session.id} ${text}`, draft, () => text)
      return undefined
    },

    requestEnded(request, usage) {
      const turn = turnOf(request)
      if (!turn || turn.failed) return
      const { last, unproven } = turn
      const { draft, known, after, waived } = last
      const { session, model } = draft
      const reported = usage.input + usage.cacheRead + usage.cacheWrite
      const memory = afterAnswer(last, memoryOf(draft, turn), reported, turn.onWire)
      const { proven, trials } = settleTrials(last, memory, reported)
      turn.unproven = undefined
      save(draft, turn, { ...memory, trials })
      if (known.learned.some(({ name, value }) => name === "contextLimit" && reported > value))
        store.forgetLearned(state, model.name, "contextLimit")
      for (const limit of proven) store.learn(state, model.name, fitter.limitsHash(model), limit, limit.hours)
      if (unproven && last.cuts)
        tellOnce(`cut ${session.root}`, draft, () => firstCutText(last, [...proven, ...known.learned]))
      // A window that cannot hold the instructions has had a notice of its own.
      if (!memory.lowUsage || known.memory.lowUsage || (truncates(known) && waived)) return
      forgetServed(model)
      tellOnce(`low usage ${session.root} ${model.name}`, draft, () => lowUsageText(model.name, reported, after.tokens))
    },

    snapshot: ({ id }) => ({ cuts: store.latestCuts(state, id) }),

    sessionEnded: ({ id }) => void turns.delete(id),

    sessionDeleted(id) {
      turns.delete(id)
      store.forgetSession(state, id)
      void fitter.withFiles(() => deleteCopies(id))
    },
  }
}
