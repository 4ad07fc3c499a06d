// Connects the fitting of requests to the host.
import { configFor } from "../config/layers.ts"
import type { CreateGuard, Draft, Guard, Host, Piece, Session } from "../host/types.ts"
import { jsonLines } from "../log.ts"
import { expandPath } from "../paths.ts"
import { remember, sum } from "../records.ts"
import { grouped, messageOf, printable } from "../text.ts"
import { type Config, spec } from "./config.ts"
import { deleteCopies, fileFor, historyFile, saveHistory, savePiece, sweep } from "./copies.ts"
import { calibrate, lessonFrom, sizesOf } from "./lessons.ts"
import { type LimitName, outputReserve, UNITS } from "./limits.ts"
import { forgetSession, largestPassed, learn, learnedLimits, recall, store } from "./memory.ts"
import { readRefusal } from "./refusal.ts"
import { applyTo, describeCuts, planDraft, type Shaped } from "./shape.ts"

const MAX_ATTEMPTS = 6
/** How far towards a refused size to try next. Where each try costs the user a prompt, the first has to succeed. */
const TRIAL_SHARE = { inTurn: 1 / 2, nextPrompt: 1 / 8 }

/** What is kept in memory while a session works. */
interface Turn {
  last?: { draft: Draft; shaped: Shaped }
  /** Refusals in a row. */
  refusals: number
  /** Why no request can fit, once the provider has confirmed it. */
  hopeless?: string
  saved: Set<string>
}

export const contextGuard: CreateGuard = (host) => {
  const { config } = configFor(spec, host)
  return config.enabled ? fitRequests(host, config) : {}
}

function tooLarge({ model }: Draft, { over = "tokens", after, job }: Shaped): string {
  const limit = over === "tokens" ? job.limits.contextLimit : job.limits.maxBodyBytes
  const { fixed, ceiling } = job.rooms[over]
  return (
    `No cut makes this request fit ${model.name}. Of its ${grouped(limit)} ${over}, ${grouped(ceiling)} are for input. ` +
    `Instructions and tools take about ${grouped(fixed)}, and the least of the conversation ${grouped(after[over] - fixed)}. ` +
    "Use a model with a larger window, or fewer MCP servers and shorter instruction files."
  )
}

function fitRequests(host: Host, config: Config): Guard {
  const { state } = host
  const turns = host.keep("turns", () => new Map<string, Turn>())
  const turnOf = ({ id }: Session): Turn => remember(turns, id, () => ({ refusals: 0, saved: new Set() }))
  const writeLog = config.logFile && jsonLines(expandPath(config.logFile, host.directory), host.notifyOnce)

  function diagnose(event: string, { session, kind, model }: Draft, fields: object): void {
    const line = { event, sessionID: session.id, kind, model: model.name, ...fields }
    if (writeLog) writeLog(line)
    if (config.verbose) console.error(printable(`context-guard: ${JSON.stringify(line)}`))
  }

  function withFiles(work: () => void): void {
    try {
      work()
    } catch (error) {
      host.notifyOnce(
        `Copies of what is cut cannot be kept (${messageOf(error).split(",")[0]}). Requests are still cut to fit.`,
      )
    }
  }

  function saveCuts({ session, entries }: Draft, { items }: Shaped, history?: string): void {
    const { saved } = turnOf(session)
    for (const { piece, amount, form } of items) {
      if (amount === undefined || form.media || saved.has(piece.key)) continue
      saved.add(piece.key)
      savePiece(session.id, piece)
    }
    if (history)
      saveHistory(
        history,
        entries.filter((entry) => entry.omitted),
      )
  }

  withFiles(sweep)

  return {
    fitsRequests: true,

    async shape(draft) {
      const { session, kind, model } = draft
      const turn = turnOf(session)
      const memory = recall(state, session.id, model.name)
      const saving = config.saveCuts && kind !== "title"
      const shaped = await planDraft(draft, {
        config,
        memory,
        learned: learnedLimits(state, model.name),
        meter: kind === "title" ? undefined : turn.last?.shaped.job.meter,
        fileFor: saving ? (piece: Piece) => fileFor(session.id, piece) : undefined,
      })
      const { plan, terms, before, after, over } = shaped
      const history = saving && plan.omitted.length ? historyFile(session.id, plan.omitted) : undefined
      applyTo(draft, shaped, history)
      const cuts = describeCuts(shaped)
      const tokens = { before: Math.round(before.tokens), after: Math.round(after.tokens) }
      diagnose("request", draft, {
        window: shaped.job.limits.contextLimit,
        tokens,
        bytes: Math.round(after.bytes),
        cuts,
        over,
      })
      if (kind === "title") return

      turn.last = { draft, shaped }
      if (saving && cuts) withFiles(() => saveCuts(draft, shaped, history))
      if (kind === "step" && (terms !== memory.terms || !Bun.deepEquals(plan, memory.plan))) {
        // Cuts that failed to make it fit are not worth holding on to.
        store(state, session.id, model.name, {
          ...memory,
          plan,
          terms: over ? undefined : terms,
          cuts: cuts || memory.cuts,
        })
      }
      if (over && state.firstTime(`unfit ${session.root} ${model.name}`)) host.notify(tooLarge(draft, shaped), session)
      else if (cuts && !over && state.firstTime(`cut ${session.root}`)) {
        host.notify(`To fit ${model.name}: ${cuts}. Your stored history is whole.`, session)
      }
    },

    admit: ({ session, kind }) => (kind === "title" ? undefined : turns.get(session.id)?.hopeless),

    refused({ session }, refusal) {
      const turn = turnOf(session)
      const complaint = readRefusal(refusal)
      if (!complaint || !turn.last || ++turn.refusals > MAX_ATTEMPTS) return false
      const { draft, shaped } = turn.last
      const { name: model } = draft.model
      const { limits, rooms } = shaped.job
      const sent = sizesOf(shaped)
      const reserve = outputReserve(limits.contextLimit, draft.model, draft.kind)
      // What cannot be cut has to pass, or nothing will.
      const least = {
        contextLimit: rooms.tokens.fixed * 1.5,
        maxBodyBytes: rooms.bytes.fixed * 1.5,
        maxImagePixels: 1024,
      }
      const passed = Object.fromEntries(
        (Object.keys(UNITS) as LimitName[]).map((name) => [
          name,
          Math.max(largestPassed(state, model, name, sent[name]), least[name as keyof typeof least] ?? 0),
        ]),
      )
      // A limit that is news may have been passed by the output that was asked for.
      if ((complaint.value ?? Infinity) < limits.contextLimit) sent.contextLimit += 2 * reserve
      const lesson = lessonFrom(complaint, sent, passed, TRIAL_SHARE[host.retriesInTurn ? "inTurn" : "nextPrompt"])
      diagnose("refusal", draft, { status: refusal.status, ...complaint, ...lesson })
      if (!lesson) return false
      const { name, named, trial, lasting } = lesson
      if (named !== undefined) learn(state, model, name, named, false)
      if (shaped.over) {
        turn.hopeless = tooLarge(draft, shaped)
        return true
      }
      if (trial !== undefined) {
        const memory = recall(state, session.id, model)
        memory.trials[name] = trial
        memory.lasting = [...memory.lasting.filter((other) => other !== name), ...(lasting ? [name] : [])]
        store(state, session.id, model, memory)
      }
      const limit = `${named === undefined ? "Trying" : "Its limit is"} ${grouped(named ?? trial ?? 0)} ${UNITS[name]}`
      const next = host.retriesInTurn ? "" : " If the session has stopped, send any message: it will be cut to fit."
      if (turn.refusals === 1) host.notify(`${model} refused a request as too large. ${limit}.${next}`, session)
      return true
    },

    requestEnded({ session }, usage) {
      const turn = turnOf(session)
      if (!turn.last) return
      const { draft, shaped } = turn.last
      const model = draft.model.name
      const memory = recall(state, session.id, model)
      const reported = usage.input + usage.cacheRead + usage.cacheWrite
      turn.refusals = 0
      for (const name of memory.lasting.splice(0)) learn(state, model, name, memory.trials[name] ?? 0, true)
      if (draft.kind === "step") {
        const history = sum(shaped.items, (item) => item.size("tokens") / item.weight)
        const sizes = Object.entries(sizesOf(shaped)) as [LimitName, number][]
        for (const [name, size] of sizes) memory.passed[name] = Math.max(memory.passed[name] ?? 0, size)
        memory.calibration = calibrate(memory.calibration, shaped.fixed, history, reported)
        memory.through = draft.entries.at(-1)?.id
        memory.trials = {}
      }
      store(state, session.id, model, memory)
    },

    sessionEnded: (session) => turns.delete(session.id),

    sessionDeleted(id) {
      forgetSession(state, id)
      withFiles(() => deleteCopies(id))
    },
  }
}
