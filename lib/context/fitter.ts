// Fits a draft from start to end: gathers what is known, applies the plan, saves copies and writes the log.
import { setImmediate } from "node:timers/promises"
import { expandPath, jsonLines } from "../base/paths.ts"
import { remember } from "../base/records.ts"
import { digest, messageOf, printable } from "../base/text.ts"
import type { Draft, Host, Model } from "../core/contract.ts"
import { learnedLimits, type SessionFit } from "../store/fits.ts"
import type { Config } from "./config.ts"
import { fileFor, historyFile, saveHistory, savePiece, sweep, sweepIsDue } from "./copies.ts"
import { configuredLimits, hashable, limitsFor } from "./limits/limits.ts"
import { servedBy } from "./limits/server.ts"
import { type Output, outputFor } from "./output.ts"
import { applyTo, planDraft, type Shaped } from "./shape.ts"
import { describeCuts } from "./wording.ts"

/** A pass over this many entries is long enough that the host's other work should get a turn. */
const MANY_ENTRIES = 2000

export interface Fitted extends Shaped {
  output: Output
  /** What is lost, in words. */
  cuts: string
}

export function createFitter(host: Host, config: Config) {
  const writeLog = config.logFile && jsonLines(expandPath(config.logFile, host.directory), host.notifyOnce)
  const hashes = new Map<string, string>()
  const limitsHash = (model: Model): string =>
    remember(hashes, `${model.context} ${model.name}`, () => digest(JSON.stringify(hashable(limitsFor(config, model)))))

  function diagnose(event: string, { session, kind, model }: Draft, fields: object): void {
    const line = { event, sessionID: session.id, kind, model: model.name, ...fields }
    if (writeLog) writeLog(line)
    if (config.verbose) console.error(printable(`context-guard: ${JSON.stringify(line)}`))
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

  /** Saves what the last request had not cut already. */
  async function saveCuts({ draft, items, job, plan }: Shaped, last?: Shaped, history?: string): Promise<void> {
    for (const { piece, amount, form } of items) {
      if (amount === undefined || form.media || last?.plan.amounts[piece.key] === amount) continue
      await savePiece(job.meter.fileOf(piece) as string, piece)
    }
    if (history && !Bun.deepEquals(last?.plan.omitted, plan.omitted)) {
      const omitted = new Set(plan.omitted)
      await saveHistory(
        history,
        draft.entries.filter(({ id }) => omitted.has(id)),
      )
    }
    if (sweepIsDue()) void withFiles(sweep)
  }

  /** `last` is the session's request before, in this turn. */
  async function fit(draft: Draft, memory: SessionFit, last?: Shaped, saving = config.saveCuts): Promise<Fitted> {
    const { session, kind, model } = draft
    const isLong = draft.entries.length > MANY_ENTRIES
    if (isLong) await setImmediate()
    const shaped = await planDraft(draft, {
      config,
      memory,
      learned: learnedLimits(host.state, model.name, limitsHash(model)),
      served: configuredLimits(config, model.name).contextLimit ? undefined : await servedBy(model),
      meter: last?.job.meter,
      // A closure here would hold `last`, and through it every earlier history of the turn.
      fileFor: saving && kind !== "title" ? fileFor.bind(undefined, session.id) : undefined,
    })
    if (isLong) await setImmediate()
    const { plan, before, after, over, job } = shaped
    const cuts = describeCuts(shaped)
    const namesCopies = cuts && job.meter.settings.fileFor
    const history = namesCopies && plan.omitted.length ? historyFile(session.id, plan.omitted) : undefined
    // No note may name a copy that is not there.
    if (namesCopies && !(await withFiles(() => saveCuts(shaped, last, history))))
      return fit(draft, memory, undefined, false)
    applyTo(shaped, history)
    const tokens = { before: Math.round(before.tokens), after: Math.round(after.tokens) }
    diagnose("request", draft, { window: job.limits.contextLimit, tokens, bytes: Math.round(after.bytes), cuts, over })
    return { ...shaped, cuts, output: outputFor(shaped) }
  }

  return { fit, limitsHash, diagnose, withFiles }
}
