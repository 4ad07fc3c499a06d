// All that tripwire holds in memory. It outlives a change of config, and has nothing of a session that is idle.
import type { Host, Model, Request, Session } from "../core/contract.ts"
import { Ledger } from "../store/ledger.ts"
import type { Signature } from "./loops.ts"
import type { Reports } from "./spend.ts"

/** One session, while it works. */
export interface Activity {
  session: Session
  /** The signatures of the current step's calls. */
  calls: (Signature | undefined)[]
  /** The current step's answer is seen to hold nothing but reasoning and white space. */
  silent?: boolean
  /** Its last answer was cut for repeating itself without end. */
  endless?: boolean
  /** The model of the last request that was let through. */
  model?: Model
  /** The model of its newest request costs nothing. */
  isFree?: boolean
  /** A hard limit was already reached when that request left. */
  overBudget?: boolean
  waitingForUser?: boolean
  /** The budget lines that it has sent, by the key of the text that each follows. */
  lines?: Map<string, string>
  /** The totals last written to the usage log. */
  logged?: string
}

/** The session has sent a request since it was last idle. */
export const hasWorked = (activity?: Activity): boolean => activity?.model !== undefined

/** The clock of one tree, while it runs. */
export interface Stopwatch {
  /** The time before this is booked. */
  since: number
  timer?: Timer
}

export const memoryOf = (host: Host) =>
  host.keep("memory", () => ({
    ledger: new Ledger(host.state, host.directory),
    activities: new Map<string, Activity>(),
    stopwatches: new Map<string, Stopwatch>(),
    reports: new WeakMap<Request, Reports>(),
  }))

/** Saves what waits and forgets the rest, for when no hook will be called any more. */
export function saveAndForget(host: Host): void {
  const { ledger, activities, stopwatches } = memoryOf(host)
  for (const { timer } of stopwatches.values()) clearTimeout(timer)
  stopwatches.clear()
  activities.clear()
  ledger.commit()
}
