// Turns the events of 1.x into the pipeline's inputs.
import type { Hooks } from "@opencode-ai/plugin"
import { isUnreported } from "../../core/lifecycle.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import { firstString } from "../../core/tools.ts"
import { withReading } from "../../wire/answer.ts"
import { recordTitle, sessionDeleted } from "../common/activity.ts"
import { noteAnswered } from "../common/sight.ts"
import { usageOf } from "../common/usage.ts"
import type { Part } from "./messages.ts"

/** The published types lack the events about permissions and questions. */
type Question =
  | { type: "permission.asked" | "question.asked"; properties: { sessionID: string; id: string } }
  | {
      type: `question.${"replied" | "rejected"}` | "permission.replied"
      properties: { sessionID: string; requestID: string }
    }
type Published = Parameters<NonNullable<Hooks["event"]>>[0]["event"]
export type Event = Exclude<Published, { type: Question["type"] }> | Question

/** Most events are parts of a reply as it streams, and are not worth a hook's time. */
export const isOfInterest = ({ type }: { type: string }): boolean =>
  /^(session\.(deleted|updated|error|compacted|status)|message\.part\.updated|permission\..*|question\..*)$/.test(type)

const deciding = new WeakMap<Tracked, Promise<void>>()

export async function handleEvent(pipeline: Pipeline, event: Event): Promise<void> {
  if (event.type === "session.deleted") return sessionDeleted(pipeline, event.properties.info.id)
  if (event.type === "session.updated" && pipeline.sessions.owned(event.properties.info.id))
    recordTitle(event.properties.info)
  const about = event.type === "message.part.updated" ? event.properties.part : event.properties
  // A fork repeats the events of the steps that it copies, before any hook has made the session ours.
  const tracked = pipeline.sessions.owned((about as { sessionID?: string }).sessionID ?? "")
  if (!tracked) return
  switch (event.type) {
    case "message.part.updated":
      return handlePart(pipeline, tracked, event.properties.part)
    case "session.status":
      // 1.x waits for no event's hook, so a session goes idle while the guards are still hearing of its error.
      if (deciding.has(tracked)) await deciding.get(tracked)
      return event.properties.status.type === "idle" ? pipeline.stopped(tracked) : tracked.advance({ type: "started" })
    case "session.compacted":
      return pipeline.compacted(tracked)
    case "permission.asked":
    case "question.asked":
      return pipeline.question(tracked, event.properties.id, true)
    case "permission.replied":
    case "question.replied":
    case "question.rejected":
      return pipeline.question(tracked, event.properties.requestID, false)
    case "session.error": {
      const { error } = event.properties
      const overflow = (error?.name as string) === "ContextOverflowError"
      if (!tracked.work || (error?.name !== "APIError" && !overflow)) return
      const data = error?.data as { message: string; statusCode?: number; responseBody?: string }
      const refusal = { status: data.statusCode, text: data.responseBody || data.message, overflow }
      if (refusal.status || overflow) noteAnswered(tracked.work)
      const host = { retries: false, triesLeft: 0 }
      deciding.set(tracked, pipeline.requests.failed(tracked, tracked.work, { ...withReading(refusal), host }))
      await deciding.get(tracked)?.finally(() => deciding.delete(tracked))
    }
  }
}

function handlePart(pipeline: Pipeline, tracked: Tracked, part: Part): void {
  const { calls, notices } = pipeline
  if (part.type === "step-finish") {
    notices.expectHook("chat.params", "admit", tracked.session)
    notices.expectHook("experimental.chat.messages.transform", "shape", tracked.session)
    noteAnswered(tracked.work)
    pipeline.requests.reported(tracked, usageOf(part.cost, part.tokens))
  }
  if (part.type !== "tool" || part.state.status === "pending") return
  const { state } = part
  const child = firstString(state.metadata?.sessionId)
  if (child) calls.childStarted(tracked, part.callID, child)
  if (state.status === "running") return
  if (state.status === "error") {
    calls.end(tracked, part.callID, { result: state.error, failed: true, background: false })
    return
  }
  // A command that the user types passes no hook, and belongs to no request.
  if (isUnreported(tracked.life)) calls.ran(tracked, part.tool, "tool.execute.before")
  const result = [state.output, ...(state.attachments ?? []).map((file) => file.url)].join()
  const { exit, background } = state.metadata ?? {}
  calls.end(tracked, part.callID, { result, failed: Boolean(exit), background: background === true })
}
