// Where one session stands, as plain JSON. The terminal UI, `/budget` and `guardrails status` all show this.
import type { Quota } from "../store/ledger.ts"

export type { Quota }

export interface GaugeView {
  name: string
  used: number
  /** Each 0 when off. */
  warn: number
  hard: number
  tier: "ok" | "warn" | "hard"
  /** Such as `$2.10/$12`. */
  reading: string
  quota?: Quota
}

export interface StopView {
  /** Differs for each stop of a session. */
  id: string
  /** The number of the last prompt that it refused. */
  prompt?: number
  report: string
  /** The reason and the spend, without the ways to go on. */
  summary: string
  /** The arguments of `/budget` that lift it, one command each, such as `steps +60`. */
  grants: string[]
}

export interface BudgetView {
  gauges: GaugeView[]
  /** The session's own cost, its subagents', and the machine's since midnight, in US dollars. */
  ownCost: number
  subagentCost: number
  todayCost: number
  /** The list price of what it asked of models with no cost, if there is any. */
  equivalentCost?: number
  subagents: number
  stop?: StopView
}

/** The slots of one limit that has any in use. */
export interface SlotView {
  /** A provider, or `provider/model`. */
  name: string
  counts: "subagents" | "requests"
  held: number
  queued: number
}

/** Each guard fills its own part. */
export interface Snapshot {
  budget?: BudgetView
  slots?: SlotView[]
  /** What of this session or its subagents waits now, in words. */
  waiting?: string
  /** The model that stands in for the user's choice. */
  model?: string
  /** What was last cut from this session's requests, in words. */
  cuts?: string
}

// How the terminal UI, which may run on another machine, talks to the guards. Nothing that passes here is stored.

const object = { type: "object" } as const

/** The contract for 2.x's remote calls. */
export const RPC = {
  id: "guardrails",
  methods: { snapshot: { input: object, output: object } },
  events: { changed: { schema: object } },
} as const

export type Message<Snapshot> =
  | { kind: "changed" }
  | { kind: "ask"; id: string; sessionID: string }
  | { kind: "answer"; id: string; snapshot: Snapshot }

const PREFIX = "guardrails.message:"

/** 1.x has no remote calls, but passes this event to every UI and plugin. A UI ignores a command that it lacks. */
export const asEvent = <Snapshot>(message: Message<Snapshot>) => ({
  type: "tui.command.execute" as const,
  properties: { command: PREFIX + JSON.stringify(message) },
})

export function messageIn<Snapshot>(event: { type: string; properties?: unknown }): Message<Snapshot> | undefined {
  if (event.type !== "tui.command.execute") return undefined
  const { command } = event.properties as { command?: string }
  return command?.startsWith(PREFIX) ? JSON.parse(command.slice(PREFIX.length)) : undefined
}

const COALESCE_MS = 150

interface SnapshotSource {
  snapshot(sessionID: string): Promise<Snapshot>
  listeners: Set<() => void>
}

/**
 * Serves the terminal UIs that watch a directory. They are told once that something has changed, and not again until
 * one has asked for a snapshot. So nothing is computed or sent while none is there.
 */
export function audienceOf(source: SnapshotSource, announce: () => Promise<unknown>) {
  // This starts true because a UI may have asked the instance that a reload replaced.
  let awaited = true
  let timer: Timer | undefined

  function flush(): void {
    timer = undefined
    awaited = false
    announce().catch(() => undefined)
  }

  // A change in any session counts, since today's total and the slots are shared.
  function changed(): void {
    if (awaited) timer ??= setTimeout(flush, COALESCE_MS).unref()
  }

  source.listeners.add(changed)
  return {
    answer(sessionID: string): Promise<Snapshot> {
      awaited = true
      return source.snapshot(sessionID)
    },
    stop(): void {
      clearTimeout(timer)
      source.listeners.delete(changed)
    },
  }
}
