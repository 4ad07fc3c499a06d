// Where one session stands, as plain JSON. The terminal UI, `/budget` and `guardrails status` all show this.

export interface GaugeView {
  name: string
  used: number
  /** Each 0 when off. */
  warn: number
  hard: number
  tier: "ok" | "warn" | "hard"
  /** Such as `$2.10/$12`. */
  reading: string
}

export interface StopView {
  /** Differs for each stop of a session. */
  id: string
  report: string
  /** The arguments of `/budget` that lift it, one command each, such as `steps +60`. */
  grants: string[]
}

export interface BudgetView {
  gauges: GaugeView[]
  /** The session's own cost, its subagents', and the machine's since midnight, in US dollars. */
  ownCost: number
  subagentCost: number
  todayCost: number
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
  /** What was last cut from this session's requests, in words. */
  cuts?: string
}
