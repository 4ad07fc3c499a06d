// Turns the events of 2.x into the pipeline's inputs.
import type { Plugin } from "@opencode/plugin"
import { isUnreported } from "../../core/lifecycle.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import { firstString } from "../../core/tools.ts"
import { recordTitle, sessionDeleted } from "../common/activity.ts"
import { noteAnswered } from "../common/sight.ts"
import { usageOf } from "../common/usage.ts"
import { notesOn } from "./notes.ts"
import { withoutNotice } from "./run-output.ts"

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

export type Event = ReturnType<typeof subscribe> extends AsyncIterable<infer Item> ? Item : never

const noticeRemover = (key: string, value: unknown): unknown =>
  key === "text" && typeof value === "string" ? withoutNotice(value) : value

const listenersOf = (pipeline: Pipeline): Set<() => void> => pipeline.keep("listeners", () => new Set())

/** Events trail the hooks. Waits for them until `done`, and returns false if they do not come. */
export async function catchUp(pipeline: Pipeline, done: () => boolean): Promise<boolean> {
  if (done()) return true
  const { promise, resolve } = Promise.withResolvers<boolean>()
  const check = () => done() && resolve(true)
  const timer = setTimeout(resolve, CATCH_UP_MS, false)
  listenersOf(pipeline).add(check)
  const arrived = await promise
  listenersOf(pipeline).delete(check)
  clearTimeout(timer)
  return arrived
}

/** The session of a hook, once the host has said what its last request cost. */
export async function settled(pipeline: Pipeline, id: string): Promise<Tracked> {
  const tracked = await pipeline.sessions.claim(id)
  const arrived = await catchUp(pipeline, () => !isUnreported(tracked.life))
  if (!arrived) pipeline.notices.expectHook("event", "requestEnded", tracked.session)
  tracked.advance({ type: "started" })
  return tracked
}

/** Returns the session, if it is this directory's. In a reload two plugins deliver each event, and the first counts. */
export function handleEvent(pipeline: Pipeline, event: Event): Tracked | undefined {
  const seen = pipeline.keep("events", () => new Set<string>())
  if (!TYPES.includes(event.type) || seen.has(event.id)) return undefined
  seen.add(event.id)
  if (seen.size > REMEMBERED_EVENTS) seen.delete(seen.values().next().value as string)
  if (event.type === "session.deleted") sessionDeleted(pipeline, event.data.sessionID)
  const tracked = pipeline.sessions.owned(
    event.type === "form.created" ? event.data.form.sessionID : event.data.sessionID,
  )
  if (tracked) translate(pipeline, tracked, event)
  for (const listener of listenersOf(pipeline)) listener()
  return tracked
}

function translate(pipeline: Pipeline, tracked: Tracked, event: Event): void {
  const { requests, calls, notices } = pipeline
  const notes = notesOn(tracked)
  switch (event.type) {
    case "session.step.ended":
    case "session.step.failed": {
      if (event.type === "session.step.ended") {
        notices.expectHook("model.request", "admit", tracked.session)
        notices.expectHook("context", "shape", tracked.session)
        noteAnswered(tracked.work)
      }
      // A failure with no tokens says nothing of the retry, which may have left already.
      if (event.data.tokens) requests.reported(tracked, usageOf(event.data.cost ?? 0, event.data.tokens))
      return
    }
    case "session.compaction.ended":
    case "session.compaction.failed": {
      const { cost = 0, tokens } = event.data
      if (notes.replaying) {
        notes.replaying = false
        return
      }
      if (tokens) requests.reported(tracked, usageOf(cost, tokens))
      else tracked.advance({ type: "reported" })
      if (event.type === "session.compaction.ended") pipeline.compacted(tracked)
      return
    }
    case "session.tool.progress":
    case "session.tool.success":
    case "session.tool.failed": {
      const { id, metadata } = event.data
      const child = firstString(metadata?.sessionID)
      if (child) calls.childStarted(tracked, id, child)
      if (event.type === "session.tool.progress") return
      const threw = event.type === "session.tool.failed"
      const result = JSON.stringify(threw ? event.data.error : event.data.content, noticeRemover)
      const failed = threw || Boolean(metadata?.exit)
      calls.end(tracked, id, { result, failed, background: !threw && metadata?.status === "running" })
      return
    }
    case "permission.asked":
      pipeline.question(tracked, event.data.id, true)
      return
    case "permission.replied":
      pipeline.question(tracked, event.data.requestID, false)
      return
    case "form.created":
      pipeline.question(tracked, event.data.form.id, true)
      return
    case "form.replied":
    case "form.cancelled":
      pipeline.question(tracked, event.data.id, false)
      return
    case "session.renamed":
      recordTitle({ id: tracked.session.id, parentID: tracked.session.ancestors[0], title: event.data.title })
      return
    case "session.deleted":
      return
    default:
      // A prompt that was waiting may have started the session again before this event arrived.
      if (event.created < (notes.requestedAt ?? 0)) return
      Object.assign(notes, { replaying: false, answer: undefined, unprinted: undefined })
      pipeline.stopped(tracked, event.type === "session.execution.interrupted" && event.data.reason === "user")
  }
}
