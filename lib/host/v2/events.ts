// Turns the events of 2.x into the pipeline's inputs.
import type { Plugin } from "@opencode/plugin"
import { keep } from "../../base/process.ts"
import { deny } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { TrackedSession } from "../../core/session.ts"
import { firstString } from "../../core/tools.ts"
import type { Answer } from "../../wire/answer.ts"
import { usageOf } from "../usage.ts"
import type { Client } from "./client.ts"

const TYPES = [
  "session.step.ended",
  "session.step.failed",
  "session.compaction.ended",
  "session.compaction.failed",
  "session.tool.progress",
  "session.tool.success",
  "session.tool.failed",
  "session.execution.succeeded",
  "session.execution.failed",
  "session.execution.interrupted",
  "session.deleted",
  "session.renamed",
  "permission.asked",
  "permission.replied",
  "form.created",
  "form.replied",
  "form.cancelled",
] as const
const REMEMBERED_EVENTS = 1000
const CATCH_UP_MS = 2000

export const subscribe = (context: Plugin.Context, signal: AbortSignal) =>
  context.event.subscribe({ types: [...TYPES], signal })

type Event = ReturnType<typeof subscribe> extends AsyncIterable<infer Item> ? Item : never

/** The newest compaction, for when its model refuses it. */
export interface Summary {
  /** All that the host has asked of the model, which is more at a second try. */
  instructions: Set<string>
  /** It was meant for the session's model, and not for one of the compaction agent's own. */
  isSessions?: boolean
  /** Another model is writing it, or has. The host gets that answer when it asks again. */
  isBeingWritten?: boolean
  written?: Response
}

interface Notes {
  /** When the newest request began, by `Date.now()`. */
  requestedAt?: number
  /** The answer to the newest step or summary, and those of titles that have had no response yet. */
  answer?: Answer
  titleAnswers?: Answer[]
  summary?: Summary
  /** The compaction under way hands the messages back, and sends nothing. */
  replaying?: boolean
  /** The compaction under way is the user's `/compact`. */
  userCompacts?: boolean
  /** The session has been failed once, to say that the guards are off. */
  toldOff?: boolean
}

export const notesOn = ({ notes }: TrackedSession): Notes => notes

/** Each is called after every event. */
const waiters = keep("2.x waiters", () => new Set<() => void>())

/** Events trail the hooks. Waits for them until `done`, and returns false if they do not come. */
export async function catchUp(done: () => boolean): Promise<boolean> {
  if (done()) return true
  const { promise, resolve } = Promise.withResolvers<boolean>()
  const check = () => done() && resolve(true)
  const timer = setTimeout(resolve, CATCH_UP_MS, false)
  waiters.add(check)
  const arrived = await promise
  waiters.delete(check)
  clearTimeout(timer)
  return arrived
}

/** The session of a hook, once the host has said what its last request cost. */
export async function settled(pipeline: Pipeline, tracked: TrackedSession): Promise<TrackedSession> {
  const arrived = await catchUp(() => !tracked.request?.isUnreported)
  if (!arrived) pipeline.guards.expectHook("event", "requestEnded", tracked.session)
  pipeline.setWorking(tracked, true)
  return tracked
}

export async function listen(pipeline: Pipeline, client: Client, context: Plugin.Context, unloaded: AbortSignal) {
  // In a reload two plugins deliver each event, and the first counts.
  const seen = keep(`events ${pipeline.directory}`, () => new Set<string>())
  async function handle(event: Event): Promise<void> {
    if (!TYPES.includes(event.type) || seen.has(event.id)) return
    seen.add(event.id)
    if (seen.size > REMEMBERED_EVENTS) seen.delete(seen.values().next().value as string)
    if (event.type === "session.deleted") return pipeline.deleted(event.data.sessionID)
    const tracked = pipeline.owned(event.type === "form.created" ? event.data.form.sessionID : event.data.sessionID)
    if (tracked) translate(pipeline, tracked, event)
    for (const check of waiters) check()
    if (tracked && !tracked.working) await client.post(tracked.session.root)
  }
  try {
    for await (const event of subscribe(context, unloaded)) void pipeline.hook("event", () => handle(event))
  } catch (error) {
    if (!unloaded.aborted) throw error
  }
}

function translate(pipeline: Pipeline, tracked: TrackedSession, event: Event): unknown {
  const { session } = tracked
  const notes = notesOn(tracked)
  switch (event.type) {
    case "session.step.ended":
      pipeline.guards.expectHook("model.request", "admit", session)
      pipeline.guards.expectHook("context", "shape", session)
      return pipeline.reported(tracked, usageOf(event.data.cost ?? 0, event.data.tokens))
    case "session.step.failed":
      // A failure with no tokens says nothing of the retry, which may have left already.
      return event.data.tokens && pipeline.reported(tracked, usageOf(event.data.cost ?? 0, event.data.tokens))
    case "session.compaction.ended":
    case "session.compaction.failed": {
      if (notes.replaying) return Object.assign(notes, { replaying: false })
      const { cost = 0, tokens } = event.data
      pipeline.reported(tracked, tokens && usageOf(cost, tokens))
      return event.type === "session.compaction.ended" && pipeline.compacted(tracked)
    }
    case "session.tool.progress":
    case "session.tool.success":
    case "session.tool.failed": {
      const { id, metadata } = event.data
      const child = firstString(metadata?.sessionID)
      if (child) pipeline.childStarted(tracked, id, child)
      if (event.type === "session.tool.progress") return
      const threw = event.type === "session.tool.failed"
      const result = JSON.stringify(threw ? event.data.error : event.data.content)
      const failed = threw || Boolean(metadata?.exit)
      return pipeline.endCall(tracked, id, { result, failed, background: !threw && metadata?.status === "running" })
    }
    case "permission.asked":
      return pipeline.question(tracked, event.data.id, true)
    case "permission.replied":
      return pipeline.question(tracked, event.data.requestID, false)
    case "form.created":
      return pipeline.question(tracked, event.data.form.id, true)
    case "form.replied":
    case "form.cancelled":
      return pipeline.question(tracked, event.data.id, false)
    case "session.renamed":
      return pipeline.titled({ id: session.id, parentID: session.ancestors[0], title: event.data.title })
    default:
      // A prompt that was waiting may have started the session again before this event arrived.
      if (event.created < (notes.requestedAt ?? 0)) return
      if (notes.summary?.isBeingWritten) tracked.titles.at(-1)?.flight?.end(deny("aborted", "The session has ended."))
      Object.assign(notes, { replaying: false, answer: undefined })
      if (event.type === "session.execution.failed") tracked.error = event.data.error.message
      // A prompt can fail before any request, and has to be seen to end.
      if (tracked.error) pipeline.setWorking(tracked, true)
      return pipeline.stopped(tracked, event.type === "session.execution.interrupted" && event.data.reason === "user")
  }
}
