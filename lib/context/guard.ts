// context-guard's hooks. Each asks a policy what to do, records that, and tells the user.
// Before a request: fitter.ts gathers what is known, shape.ts turns that into limits, and fit/ finds the cuts.
// After a refusal: refusal.ts reads the error, and trials.ts picks what this session tries next.
// After an answer: evidence.ts says what it proves, and only that reaches other sessions.
import { remember } from "../base/records.ts"
import type { CreateGuard, Draft, Guard, Host, Refusal, Remedy, Request } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import { checkNames } from "../core/names.ts"
import * as store from "../store/fits.ts"
import { fixedTokensIn, readBody, thinkingBudgetIn } from "./body.ts"
import { type Config, spec } from "./config.ts"
import { deleteCopies, sweep } from "./copies.ts"
import { truncates } from "./doubt.ts"
import { afterAnswer, afterTurn, withBodyFixed } from "./evidence.ts"
import { createFitter, type Fitted } from "./fitter.ts"
import { forgetServed } from "./limits/server.ts"
import { nextTry } from "./trials.ts"
import { firstCutText, refusedText, truncatedText, unfitText } from "./wording.ts"

/** A title needs little, so a refused one is cut to what any server takes. */
const TITLE_TRIALS: store.SessionFit["trials"] = {
  contextLimit: { value: 4096, cause: "load" },
  maxImages: { value: 0, cause: "load" },
  maxDocuments: { value: 0, cause: "load" },
}

/** What is kept in memory while a session works. */
interface Turn {
  /** The newest step or summary, as it was fitted. */
  last?: Fitted
  /** What the wire showed of that request. */
  onWire?: { bodyChars: number; thinkingBudget?: number }
  /** The first refusal that is hidden from the host, and the cuts to go back to if no smaller request is answered. */
  hidden?: { kind: Draft["kind"]; refusal: Refusal; cuts: Pick<store.SessionFit, "plan" | "planKey" | "cuts"> }
  /** The last request was refused, so whatever usage the host reports for it proves nothing. */
  refused?: boolean
  /** Smaller requests have failed too, so refusals are left to the host until one is answered. */
  gaveUp?: boolean
  /** Why no request can fit, once the provider has confirmed it. */
  unfit?: string
}

/** Most sessions are never refused, so the patterns are loaded late. */
const complaintIn = async (refusal: Refusal) => (await import("./refusal.ts")).readRefusal(refusal)

export const contextGuard: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  return config.enabled ? fitRequests(host, config) : {}
}

function fitRequests(host: Host, config: Config): Guard {
  const { state } = host
  const turns = host.keep("context turns", () => new Map<string, Turn>())
  const fitter = createFitter(host, config)
  const checkLimitNames = checkNames(host, spec.file, Object.keys(config.limits))
  const memoryOf = ({ session, model }: Draft | Request) => store.readFit(state, session.id, model.name)
  const save = ({ session, model }: Draft, memory: store.SessionFit) =>
    store.saveFit(state, session.id, model.name, memory)
  const tellOnce = (key: string, { session }: Draft, text: () => string) =>
    state.recordOnce(key) && host.notify(text(), session)
  const tellUnfit = (last: Fitted, fixedTokens?: number) =>
    tellOnce(`unfit ${last.draft.session.root} ${last.draft.model.name}`, last.draft, () =>
      unfitText(last, fixedTokens),
    )

  async function shape(draft: Draft, turn: Turn): Promise<Fitted> {
    const memory = memoryOf(draft)
    // The model may have been loaded with another window since the last prompt.
    if (!turn.last) forgetServed(draft.model)
    // A summary can be sent again only from its body, so only where the wire has seen a step.
    const recoverable = draft.kind === "step" ? draft.reshapeable : Boolean(turn.onWire)
    const fitted = await fitter.fit(draft, memory, recoverable, turn.last)
    const { plan, planKey, cuts, over, output, waived, job } = fitted
    turn.last = fitted
    const outputHeldFor = output.held ? planKey : undefined
    // Cuts that failed to make it fit are not worth holding on to.
    const next = { ...memory, plan, planKey: over ? undefined : planKey, cuts: cuts || memory.cuts, outputHeldFor }
    if (draft.kind === "step" && !Bun.deepEquals(next, memory)) save(draft, next)
    // Cuts that are on trial may be dropped again, so the user hears of them once they are answered.
    if (memory.refusals) return fitted
    const { fixed, ceiling } = job.rooms.tokens
    if (over || (truncates(fitted.known) && waived.length && fixed >= ceiling)) tellUnfit(fitted)
    else if (cuts) tellOnce(`cut ${draft.session.root}`, draft, () => firstCutText(fitted))
    return fitted
  }

  async function refitTitle(request: Request, refusal: Refusal): Promise<Remedy | undefined> {
    const { body } = refusal
    if (!body || !(await complaintIn(refusal))) return undefined
    const { draft, commit } = readBody(request, body)
    const { cuts, output } = await fitter.fit(draft, { ...memoryOf(draft), trials: TITLE_TRIALS }, false)
    const smaller = commit(output.outputRoom)
    // Nothing counts a title's tries, so they end when it gets no smaller.
    return cuts && smaller.length < body.length ? { action: "resend", body: smaller } : undefined
  }

  async function recover(request: Request, refusal: Refusal, turn: Turn, last: Fitted): Promise<Remedy | undefined> {
    const { draft } = last
    const { remedies = [], status } = refusal
    const complaint = await complaintIn(refusal)
    const earlier = memoryOf(draft)
    const memory =
      complaint && refusal.body && draft.extendsLast
        ? withBodyFixed(earlier, last, fixedTokensIn(refusal.body))
        : earlier
    const largestPassed = (name: string, size: number) => store.largestPassed(state, draft.model.name, name, size)
    const next = nextTry(complaint, { shaped: last, memory, refusal, largestPassed })
    if (complaint) {
      fitter.diagnose("refusal", draft, { status, ...complaint, named: complaint.value, ...next })
      forgetServed(draft.model)
    }
    if (next.action === "ignore") {
      // The host's retries count as one error, or a short outage would get the request cut.
      if (next.unexplained && !request.retry)
        save(draft, { ...memory, unexplainedRefusals: (memory.unexplainedRefusals ?? 0) + 1 })
      return undefined
    }
    if (next.action === "give-up" || next.action === "unfit") {
      const { hidden } = turn
      save(draft, { ...memory, ...hidden?.cuts, trials: {}, refusals: undefined })
      Object.assign(turn, { hidden: undefined, gaveUp: true })
      if (next.action === "give-up")
        return hidden && { action: "surface", status: hidden.refusal.status, text: hidden.refusal.text }
      turn.unfit = unfitText(last, memory.fixedTokens)
      return deny("cannot-fit", turn.unfit)
    }

    const trials = next.action === "smaller" ? { ...memory.trials, [next.name]: next.trial } : memory.trials
    const plan = next.action === "without-thinking" ? { ...memory.plan, withoutThinking: next.entries } : memory.plan
    save(draft, { ...memory, trials, plan, refusals: (memory.refusals ?? 0) + 1 })
    // The host retries a server's error by itself, after a pause that lets the trouble pass.
    if (next.action === "repeat" && (status ?? 0) >= 500) return undefined
    const action = next.action === "repeat" || draft.kind !== "step" ? "resend" : "reshape"
    const editsBody = action === "resend" && next.action !== "repeat"
    if (!remedies.includes(action) || (editsBody && !refusal.body)) {
      if (next.action === "smaller" && !memory.refusals)
        host.notify(refusedText(draft.model.name, next.name, next.trial), draft.session)
      return undefined
    }
    const cuts = turn.hidden?.cuts ?? { plan: memory.plan, planKey: memory.planKey, cuts: memory.cuts }
    if (turn.hidden?.kind !== draft.kind) turn.hidden = { kind: draft.kind, refusal, cuts }
    if (!editsBody) return { action }
    // Each try starts from the first body, so that no note about a cut is cut in its turn.
    const { draft: again, commit } = readBody(request, turn.hidden.refusal.body ?? (refusal.body as string))
    return { action, body: commit((await shape(again, turn)).output.outputRoom) }
  }

  void fitter.withFiles(sweep)

  return {
    fitsRequests: true,

    async shape(draft) {
      if (draft.kind === "title") return (await fitter.fit(draft, memoryOf(draft), false)).output
      const { output, crowded, over } = await shape(
        draft,
        remember(turns, draft.session.id, () => ({})),
      )
      await checkLimitNames(draft.session)
      // The host goes by the usage reported and the window configured, and may never see how full the session is.
      return { ...output, wantsSummary: draft.kind === "step" && crowded && !over && !config.targetRatio }
    },

    admit({ session, kind }) {
      const turn = kind === "title" ? undefined : turns.get(session.id)
      if (turn) turn.refused = false
      return turn?.unfit ? deny("cannot-fit", turn.unfit) : undefined
    },

    watch({ request, body }) {
      const turn = request.kind === "step" ? turns.get(request.session.id) : undefined
      if (!turn?.last || !body) return undefined
      const { last } = turn
      turn.onWire = { bodyChars: body.length, thinkingBudget: thinkingBudgetIn(body) }
      // Such a server never refuses, so only the body shows that tools which the host hid have filled its window.
      if (truncates(last.known) && !last.known.memory.calibration) {
        const memory = withBodyFixed(memoryOf(request), last, fixedTokensIn(body))
        if (memory.fixedTokens !== last.known.memory.fixedTokens) save(last.draft, memory)
        if ((memory.fixedTokens ?? 0) >= last.job.rooms.tokens.ceiling) tellUnfit(last, memory.fixedTokens)
      }
      return undefined
    },

    async refused(request, refusal) {
      if (request.kind === "title") return refitTitle(request, refusal)
      const turn = turns.get(request.session.id)
      if (turn?.last?.draft.kind !== request.kind) return undefined
      turn.refused = true
      return turn.gaveUp ? undefined : recover(request, refusal, turn, turn.last)
    },

    requestEnded({ session, kind, model }, usage) {
      const turn = turns.get(session.id)
      if (turn?.last?.draft.kind !== kind || turn.refused) return
      const { last } = turn
      Object.assign(turn, { hidden: undefined, gaveUp: false })
      const { memory, proven, windowDisproved, truncated } = afterAnswer(
        { shaped: last, usage, outputRoom: last.output.outputRoom, ...turn.onWire },
        memoryOf(last.draft),
      )
      save(last.draft, memory)
      if (windowDisproved) store.forgetLearned(state, model.name, "contextLimit")
      for (const { limit, hours } of proven) store.learn(state, model.name, fitter.limitsHash(model), limit, hours)
      if (truncated) forgetServed(model)
      const { keptTokens } = memory
      if (truncated && keptTokens)
        tellOnce(`truncated ${session.root} ${model.name}`, last.draft, () => truncatedText(model.name, keptTokens))
      const learned = [...proven.map(({ limit }) => limit), ...last.known.learned]
      if (last.cuts && last.known.memory.refusals)
        tellOnce(`cut ${session.root}`, last.draft, () => firstCutText(last, learned))
    },

    snapshot: ({ id }) => ({ cuts: store.latestCuts(state, id) }),

    sessionEnded({ id }) {
      const { last, hidden, refused } = turns.get(id) ?? {}
      turns.delete(id)
      if (!last || !(hidden || Object.keys(last.known.memory.trials).length)) return
      save(last.draft, { ...afterTurn(memoryOf(last.draft), Boolean(hidden)), ...(refused && hidden?.cuts) })
    },

    sessionDeleted(id) {
      turns.delete(id)
      store.forgetSession(state, id)
      void fitter.withFiles(() => deleteCopies(id))
    },
  }
}
