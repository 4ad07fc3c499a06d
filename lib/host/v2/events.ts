import type { Plugin } from "@opencode/plugin"
import type { Session } from "../../core/contract.ts"
import { firstString } from "../../core/tools.ts"
import type { Hub } from "../hub.ts"
import { usageOf } from "../usage.ts"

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
] as const
const REMEMBERED_EVENTS = 1000
const CATCH_UP_MS = 2000

export const subscribe = (context: Plugin.Context, signal: AbortSignal) =>
  context.event.subscribe({ types: [...TYPES], signal })

type Event = ReturnType<typeof subscribe> extends AsyncIterable<infer Item> ? Item : never

/** Where one session stands between the hooks of a request. */
export interface Progress {
  /** A request went out, and the event that ends it has not arrived. */
  open?: boolean
  busy?: boolean
  /** The next request repeats one that failed. */
  retrying?: boolean
  /** The guards have seen the provider's answer, and whether they will make the next attempt smaller. */
  refusal?: "final" | "smaller"
  wantsSummary?: boolean
  /** It has been failed once, to say that the guards are off. */
  warned?: boolean
  /** The compaction under way sends nothing. */
  replaying?: boolean
  /** When the newest request began, in epoch milliseconds. */
  started?: number
}

export const progressOf = (hub: Hub, id: string): Progress => hub.progress<Progress>(id)

const listeners = (hub: Hub): Set<() => void> => hub.keep("listeners", () => new Set())

/** Events trail the hooks. Waits for them until `done`, and returns false if they do not come. */
export async function catchUp(hub: Hub, done: () => boolean): Promise<boolean> {
  if (done()) return true
  const { promise, resolve } = Promise.withResolvers<boolean>()
  const check = () => done() && resolve(true)
  const timer = setTimeout(resolve, CATCH_UP_MS, false)
  listeners(hub).add(check)
  const arrived = await promise
  listeners(hub).delete(check)
  clearTimeout(timer)
  return arrived
}

/** Returns the session, if this event left it idle. Every loaded plugin delivers every event, and the first one counts. */
export function handleEvent(hub: Hub, event: Event): Session | undefined {
  const seen = hub.keep("events", () => new Set<string>())
  if (!TYPES.includes(event.type) || seen.has(event.id)) return undefined
  seen.add(event.id)
  if (seen.size > REMEMBERED_EVENTS) seen.delete(seen.values().next().value as string)
  if (event.type === "session.deleted") hub.sessionDeleted(event.data.sessionID)
  const session = hub.owned(event.data.sessionID)
  if (!session) return undefined
  translate(hub, session, event)
  for (const listener of listeners(hub)) listener()
  return event.type.startsWith("session.execution.") ? session : undefined
}

function translate(hub: Hub, session: Session, event: Event): void {
  const progress = progressOf(hub, session.id)
  switch (event.type) {
    case "session.step.ended":
    case "session.step.failed":
    case "session.compaction.ended":
    case "session.compaction.failed": {
      const { cost = 0, tokens } = event.data
      if (event.type === "session.step.ended") {
        hub.expect("model.request", ["admit"], session)
        hub.expect("context", ["shape"], session)
      }
      if (progress.replaying && event.type.startsWith("session.compaction.")) {
        progress.replaying = false
      } else {
        if (tokens) hub.requestEnded(session.id, usageOf(cost, tokens))
        if (event.type === "session.compaction.ended") hub.compacted(session)
      }
      // The failure of an attempt says nothing of the retry, which may have left already.
      if (tokens || event.type.startsWith("session.compaction.")) progress.open = false
      return
    }
    case "session.tool.progress":
    case "session.tool.success":
    case "session.tool.failed": {
      const { id, metadata } = event.data
      const child = firstString(metadata?.sessionID)
      if (child) hub.childStarted(session, id, child)
      if (event.type === "session.tool.progress") return
      const failed = event.type === "session.tool.failed"
      const result = JSON.stringify(failed ? event.data.error : event.data.content)
      hub.toolEnded(session, id, { result, background: !failed && metadata?.status === "running" })
      return
    }
    case "session.deleted":
      return
    default:
      // A prompt that was waiting may have started the session again before this event arrived.
      if (event.created < (progress.started ?? 0)) return
      Object.assign(progress, { open: false, busy: false, retrying: false, replaying: false, refusal: undefined })
      hub.sessionEnded(session, event.type === "session.execution.interrupted" && event.data.reason === "user")
  }
}
