// Connects the fitting of requests to the host.

import { jsonLines } from "../base/log.ts"
import { expandPath } from "../base/paths.ts"
import { remember } from "../base/records.ts"
import { messageOf, printable } from "../base/text.ts"
import type { CreateGuard, Draft, Guard, Host, Piece, Session } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import { checkNames } from "../core/names.ts"
import { forgetSession, store } from "../store/fits.ts"
import { type Config, spec } from "./config.ts"
import { deleteCopies, fileFor, historyFile, saveHistory, savePiece, sweep } from "./copies.ts"
import { learnFromRefusal, learnFromStep } from "./learning.ts"
import { describeCuts, firstCutText, refusedText, unfitText } from "./notices.ts"
import { readRefusal } from "./refusal.ts"
import { applyTo, outputRoomOf, planDraft, type Shaped } from "./shape.ts"

const MAX_ATTEMPTS = 6

/** What is kept in memory while a session works. */
interface Turn {
  last?: Shaped
  /** Refusals in a row. */
  refusals: number
  /** Why no request can fit, once the provider has confirmed it. */
  hopeless?: string
}

export const contextGuard: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  return config.enabled ? fitRequests(host, config) : {}
}

function fitRequests(host: Host, config: Config): Guard {
  const { state } = host
  const turns = host.keep("turns", () => new Map<string, Turn>())
  const turnOf = ({ id }: Session): Turn => remember(turns, id, () => ({ refusals: 0 }))
  const writeLog = config.logFile && jsonLines(expandPath(config.logFile, host.directory), host.notifyOnce)
  const checkLimitNames = checkNames(host, spec.file, Object.keys(config.limits))

  function diagnose(event: string, { session, kind, model }: Draft, fields: object): void {
    const line = { event, sessionID: session.id, kind, model: model.name, ...fields }
    if (writeLog) writeLog(line)
    if (config.verbose) console.error(printable(`context-guard: ${JSON.stringify(line)}`))
  }

  function withFiles(work: () => void): void {
    try {
      work()
    } catch (error) {
      const [cause] = messageOf(error).split(",")
      host.notifyOnce(`Copies of what is cut cannot be kept (${cause}). Requests are still cut to fit.`)
    }
  }

  /** Saves what the last request had not cut already. */
  function saveCuts({ draft, items }: Shaped, last?: Shaped, history?: string): void {
    for (const { piece, amount, form } of items) {
      if (amount !== undefined && !form.media && last?.plan.amounts[piece.key] !== amount)
        savePiece(draft.session.id, piece)
    }
    if (history) saveHistory(history, draft.entries)
  }

  withFiles(sweep)

  return {
    fitsRequests: true,

    async shape(draft) {
      const { session, kind, model } = draft
      const turn: Turn = kind === "title" ? { refusals: 0 } : turnOf(session)
      const saving = config.saveCuts && kind !== "title"
      const copyOf = saving ? (piece: Piece) => fileFor(session.id, piece) : undefined
      const shaped = await planDraft(draft, { config, state, meter: turn.last?.job.meter, fileFor: copyOf })
      const { plan, memory, terms, before, after, over, crowded, job } = shaped
      const history = saving && plan.omitted.length ? historyFile(session.id, plan.omitted) : undefined
      applyTo(shaped, history)
      const cuts = describeCuts(shaped)
      const tokens = { before: Math.round(before.tokens), after: Math.round(after.tokens) }
      diagnose("request", draft, {
        window: job.limits.contextLimit,
        tokens,
        bytes: Math.round(after.bytes),
        cuts,
        over,
      })
      const outputRoom = outputRoomOf(shaped)
      if (kind === "title") return { outputRoom }

      if (saving && cuts) withFiles(() => saveCuts(shaped, turn.last, history))
      turn.last = shaped
      // The host goes by the usage reported and the window configured, and may never see how full the session is.
      const wantsSummary = kind === "step" && crowded && !over && !config.targetRatio
      if (kind === "step" && (terms !== memory.terms || !Bun.deepEquals(plan, memory.plan))) {
        // Cuts that failed to make it fit are not worth holding on to.
        store(state, session.id, model.name, {
          ...memory,
          plan,
          terms: over ? undefined : terms,
          cuts: cuts || memory.cuts,
        })
      }
      if (over && state.firstTime(`unfit ${session.root} ${model.name}`)) host.notify(unfitText(shaped), session)
      else if (cuts && !over && state.firstTime(`cut ${session.root}`)) host.notify(firstCutText(shaped), session)
      await checkLimitNames(session)
      return { outputRoom, wantsSummary }
    },

    admit({ session, kind }) {
      const hopeless = kind !== "title" && turns.get(session.id)?.hopeless
      return hopeless ? deny("cannot-fit", hopeless) : undefined
    },

    refused({ session }, refusal) {
      const turn = turnOf(session)
      const { last } = turn
      const complaint = readRefusal(refusal)
      if (!complaint || !last || ++turn.refusals > MAX_ATTEMPTS) return undefined
      const lesson = learnFromRefusal(state, last, complaint, last.draft.reshapeable)
      diagnose("refusal", last.draft, { status: refusal.status, ...complaint, ...lesson })
      if (!lesson) return undefined
      if (last.over) turn.hopeless = unfitText(last)
      else if (turn.refusals === 1)
        host.notify(refusedText(last.subject.model, lesson, last.draft.reshapeable), session)
      return { action: "reshape" }
    },

    requestEnded({ session }, usage) {
      const turn = turnOf(session)
      turn.refusals = 0
      if (turn.last?.draft.kind === "step") learnFromStep(state, turn.last, usage)
    },

    sessionEnded: (session) => turns.delete(session.id),

    sessionDeleted(id) {
      forgetSession(state, id)
      withFiles(() => deleteCopies(id))
    },
  }
}
