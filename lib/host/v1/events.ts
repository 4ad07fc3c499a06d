import type { Hooks } from "@opencode-ai/plugin"
import type { Session, Shaping } from "../../core/contract.ts"
import { firstString } from "../../core/tools.ts"
import type { Hub } from "../hub.ts"
import { usageOf } from "../usage.ts"
import type { Part } from "./messages.ts"

type Event = Parameters<NonNullable<Hooks["event"]>>[0]["event"]

/** Where one session stands between the hooks of a request. */
export interface Progress {
  /** The next transform is for a summary. */
  summarising?: boolean
  /** The transform ran, so the next request is a new one. */
  shaped?: boolean
  draft?: Shaping
  /** A request went out and has not ended. */
  open?: boolean
  /** The host has begun a reply. */
  busy?: boolean
  system?: string
  /** The model of the newest prompt. */
  chosenModel?: string
}

export const progressOf = (hub: Hub, id: string): Progress => hub.progress<Progress>(id)

export function handleEvent(hub: Hub, event: Event): void {
  if (event.type === "session.deleted") hub.sessionDeleted(event.properties.info.id)
  if (event.type === "message.part.updated") {
    const session = hub.owned(event.properties.part.sessionID)
    if (session) handlePart(hub, session, event.properties.part)
  }
  if (event.type === "session.error") {
    const { sessionID, error } = event.properties
    const overflow = (error?.name as string) === "ContextOverflowError"
    if (!sessionID || (error?.name !== "APIError" && !overflow)) return
    const data = error?.data as { message: string; statusCode?: number; responseBody?: string }
    hub.refused(sessionID, { status: data.statusCode, text: data.responseBody || data.message, overflow })
  }
  if (event.type !== "session.compacted" && event.type !== "session.status") return
  const session = hub.owned(event.properties.sessionID)
  if (!session) return
  if (event.type === "session.compacted") hub.compacted(session)
  else if (event.properties.status.type === "idle") endSession(hub, session)
  else progressOf(hub, session.id).busy = true
}

export function endSession(hub: Hub, session: Session): void {
  Object.assign(progressOf(hub, session.id), {
    summarising: false,
    shaped: false,
    open: false,
    busy: false,
    draft: undefined,
  })
  hub.sessionEnded(session)
}

function handlePart(hub: Hub, session: Session, part: Part): void {
  if (part.type === "step-finish") {
    // A fork repeats these events for the steps that it copies, before any hook has made the session ours.
    progressOf(hub, session.id).open = false
    hub.expect("chat.params", ["admit"], session)
    hub.expect("experimental.chat.messages.transform", ["shape"], session)
    hub.requestEnded(session.id, usageOf(part.cost, part.tokens))
  }
  if (part.type !== "tool" || part.state.status === "pending") return
  const { state } = part
  const child = firstString(state.metadata?.sessionId)
  if (child) hub.childStarted(session, part.callID, child)
  if (state.status === "running") return
  if (state.status === "error") {
    hub.toolEnded(session, part.callID, { result: state.error, background: false })
    return
  }
  // A command that the user types passes no hook, and belongs to no request.
  if (progressOf(hub, session.id).open) hub.toolRan("tool.execute.before", part.tool, session)
  const result = [state.output, ...(state.attachments ?? []).map((file) => file.url)].join()
  hub.toolEnded(session, part.callID, { result, background: state.metadata?.background === true })
}
