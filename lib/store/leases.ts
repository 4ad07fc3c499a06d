// What processes tell each other so as to share a provider. A store keeps records and decides nothing.
// To acquire, a process publishes a lease as held, and keeps it only if the view that comes back leaves room. Of two
// rivals the later always sees the earlier, so no limit is passed. To release or renew, it publishes again.

export interface Limit {
  /** A provider, or `provider/model`. */
  name: string
  measure: "subagents" | "inFlight" | "perMinute" | "tokensPerMinute"
  max: number
}

/** A subagent or a request that holds a slot, or waits for one. */
export interface Lease {
  counts: "subagents" | "requests"
  provider: string
  /** `provider/model`, if known. */
  model: string | null
  /** The limits of its own process, by which it is judged. */
  limits: Limit[]
  /** What a request is expected to use. */
  tokens?: number
  /** Its position in the queue. A subagent's children share its ticket, so work that has begun finishes first. */
  ticket: number
  held: boolean
  pid: number
  /** The label of its machine, which a team's store adds. */
  machine?: string
  /** When it joined the queue, by its own machine's clock. */
  since: number
  /** It lapses this long after it was last published, or when its process dies. Null is only then. */
  ttlMs: number | null
}

/** A fact about a provider that outlives its process, until it expires by the store's clock. */
export interface Mark {
  /** A mark replaces an earlier one with the same id. */
  id: string
  /** `sent`: a request of `amount` tokens. `pause`: nothing may be sent under a limit. */
  kind: "sent" | "pause"
  provider: string
  /** A pause with no model holds the provider's limit. */
  model: string | null
  amount: number
  /** The time that it has left. To publish it with none removes it. */
  ttlMs: number
}

export interface LeaseView {
  /** The live leases of every other process. */
  others: Lease[]
  /** How many leases of this process were still live, before any that it publishes now replaced them. */
  kept: number
  /** Every live mark, those just published included. */
  marks: Mark[]
  /** The leases that this call took back from processes that had died or fallen silent, if the store can tell. */
  lapsed?: Lease[]
  /** The store has just lost its records, and holders may not have published theirs again. Nothing is granted. */
  recovering?: boolean
}

/** One process's access. Each verb is atomic and one round trip. Neither rejects, and calls never overlap. */
export interface LeaseStore {
  /** Replaces all the leases of this process, and adds the marks. */
  publish(leases: Lease[], marks: Mark[]): Promise<LeaseView>
  read(): Promise<LeaseView>
}
