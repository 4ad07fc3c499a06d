// Turns the events of 1.x into the pipeline's inputs.
import type { Hooks } from "@opencode-ai/plugin"
import type { Pipeline } from "../../core/pipeline.ts"
import type { TrackedSession } from "../../core/session.ts"
import { effectOf, firstString } from "../../core/tools.ts"
import { withReading } from "../../wire/answer.ts"
import { usageOf } from "../usage.ts"
import { notesOn } from "./client.ts"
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

export async function handleEvent(pipeline: Pipeline, event: Event): Promise<void> {
  if (event.type === "session.deleted") return pipeline.deleted(event.properties.info.id)
  if (event.type === "session.updated" && pipeline.owned(event.properties.info.id))
    pipeline.titled(event.properties.info)
  const about = event.type === "message.part.updated" ? event.properties.part : event.properties
  // A fork repeats the events of the steps that it copies, before any hook has made the session ours.
  const tracked = pipeline.owned((about as { sessionID?: string }).sessionID ?? "")
  if (!tracked) return
  switch (event.type) {
    case "message.part.updated":
      return handlePart(pipeline, tracked, event.properties.part)
    case "session.status":
      // 1.x waits for no event's hook, so a session goes idle while the guards are still hearing of its error.
      if (tracked.request?.decision) await tracked.request.decision
      return event.properties.status.type === "idle" ? pipeline.stopped(tracked) : pipeline.setWorking(tracked, true)
    case "session.compacted":
      if (tracked.request?.standIn) return
      notesOn(tracked).droppedSummaries = []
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
      if (error && error.name !== "MessageAbortedError") tracked.error = firstString(error.data.message) ?? error.name
      const overflow = (error?.name as string) === "ContextOverflowError"
      const request = tracked.request ?? tracked.previous
      if (!request?.judged || request.failure || (error?.name !== "APIError" && !overflow)) return
      const data = error?.data as { message: string; statusCode?: number; responseBody?: string }
      const refusal = { status: data.statusCode, text: data.responseBody || data.message, overflow }
      await pipeline.failed(request, { ...withReading(refusal), host: { retries: false, triesLeft: 0 } })
    }
  }
}

function handlePart(pipeline: Pipeline, tracked: TrackedSession, part: Part): void {
  const { guards } = pipeline
  if (part.type === "step-finish") {
    guards.expectHook("chat.params", "admit", tracked.session)
    guards.expectHook("experimental.chat.messages.transform", "shape", tracked.session)
    pipeline.reported(tracked, usageOf(part.cost, part.tokens))
  }
  if (part.type !== "tool" || part.state.status === "pending") return
  const { state } = part
  const child = firstString(state.metadata?.sessionId)
  if (child) pipeline.childStarted(tracked, part.callID, child)
  if (state.status === "running") return
  if (state.status === "error") {
    pipeline.endCall(tracked, part.callID, { result: state.error, failed: true, background: false })
    return
  }
  // A built-in tool that a step ran without this hook proves that the hook is missing. A user's own command passes none.
  if (tracked.request?.isUnreported && effectOf(part.tool) !== "other") {
    guards.expectHook("tool.execute.before", "toolStarting", tracked.session)
  }
  const result = [state.output, ...(state.attachments ?? []).map((file) => file.url)].join()
  const { exit, background } = state.metadata ?? {}
  pipeline.endCall(tracked, part.callID, { result, failed: Boolean(exit), background: background === true })
}
