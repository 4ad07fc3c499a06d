// This process's slots in the queue that a store shares. It takes those that have room, and renews them all.
import { type Board, type Entry, type Lease, type LeaseStore, withEntries } from "../store/leases.ts"
import { countsMinute, type Obstacle, obstaclesOf, sentMark } from "./queue.ts"

const POLL_MS = 75
const RENEW_MS = 1000
/** A suspended waiter holds up the queue for this long. It keeps its ticket, so to lapse costs it nothing. */
const WAITER_TTL_MS = 3 * RENEW_MS
/** After a sleep or a loss of the store, other processes get this long to write again what they hold. */
const RECOVERY_MS = 2 * RENEW_MS
const FOREVER_MS = 2 ** 40

/** `staleMs` is how long this process may be silent before others take the slot. Unset or 0 is for ever. */
type Wanted = Pick<Lease, "counts" | "provider" | "model" | "limits" | "tokens"> & { ticket?: number; staleMs?: number }

export interface Slot {
  pool: Pool
  lease: Lease
  released: boolean
  /** `lost`: the store dropped the lease while it was held, so another process may have been given its place. */
  stored?: "yes" | "lost"
  obstacle?: Obstacle
}

export class Pool {
  /** Hears of leases that were missing, or were taken back. */
  report?: (text: string) => void
  /** Every process's leases, as last seen. Empty while this process has none. */
  leases: Lease[] = []
  readonly #store: LeaseStore
  readonly #slots = new Set<Slot>()
  /** The marks and removals that the next update writes. */
  readonly #outbox: Entry[] = []
  /** Resolves after the next update, to its error if it had one. */
  #updated = Promise.withResolvers<unknown>()
  #running: Promise<unknown> = Promise.resolve()
  #queued?: Promise<unknown>
  #renewAt = 0
  #recoveringUntil = 0
  #timer?: Timer

  constructor(store: LeaseStore) {
    this.#store = store
  }

  /** Joins the queue, at the back unless there is a ticket. */
  enqueue({ ticket = 0, staleMs, ...wanted }: Wanted): Slot {
    const ttlMs = staleMs ? staleMs + 2 * RENEW_MS : FOREVER_MS
    const id = crypto.randomUUID()
    const lease = { ...wanted, id, ticket, held: false, pid: process.pid, since: Date.now(), ttlMs }
    const slot = { pool: this, lease, released: false }
    this.#slots.add(slot)
    this.sync()
    return slot
  }

  /** Resolves to whether the slot is held: false if it was released, or the signal aborted. */
  async wait(slot: Slot, signal: AbortSignal, stillWaiting?: () => void): Promise<boolean> {
    const aborted = new Promise((resolve) => signal.addEventListener("abort", () => resolve(undefined)))
    // Even a holder asks the store, as this process may just have woken from a sleep.
    let fault = await this.sync()
    if (slot.stored === "lost") {
      slot.stored = "yes"
      slot.lease.held = false
      fault = await this.sync()
    }
    while (!slot.lease.held && !slot.released && !signal.aborted) {
      if (fault) throw fault
      stillWaiting?.()
      fault = await Promise.race([this.#updated.promise, aborted])
    }
    return slot.lease.held && !signal.aborted
  }

  /** Frees the slot, or gives up the wait. */
  release(slot: Slot): void {
    if (!this.#slots.delete(slot)) return
    slot.released = true
    slot.lease.held = false
    this.write({ ...slot.lease, ttlMs: 0 })
  }

  write(entry: Entry): void {
    this.#outbox.push(entry)
    this.sync()
  }

  /** Resolves once each slot is held or knows its obstacle. Changes made in one tick share one update. */
  sync(): Promise<unknown> {
    this.#queued ??= this.#running.then(async () => {
      this.#queued = undefined
      const fault = await this.#update().catch((error: unknown) => error)
      this.#updated.resolve(fault)
      this.#updated = Promise.withResolvers()
      // However many wait, one timer polls and renews.
      clearTimeout(this.#timer)
      if ([...this.#slots].some(({ lease }) => !lease.held)) this.#timer = setTimeout(() => this.sync(), POLL_MS)
      else if (this.#slots.size) this.#timer = setTimeout(() => this.sync(), RENEW_MS).unref()
      return fault
    })
    this.#running = this.#queued
    return this.#queued
  }

  async #update(): Promise<void> {
    const [slots, outbox] = [[...this.#slots], this.#outbox.splice(0)]
    const plan = await this.#store.update((board) => this.#plan(board, slots, outbox))
    if (plan.entries.length) this.#renewAt = performance.now() + RENEW_MS - POLL_MS
    if (plan.missing.length) this.#recoveringUntil = performance.now() + RECOVERY_MS
    if (plan.missing.length) this.report?.("A lease was missing, and is queued again.")
    for (const { provider, pid } of plan.lapsed) this.report?.(`Process ${pid} had a stale lease on ${provider}.`)
    for (const { slot, lease } of plan.own) {
      slot.stored = lease.held && plan.missing.includes(slot) ? "lost" : (slot.stored ?? "yes")
      slot.obstacle = plan.obstacles.get(lease)
      Object.assign(slot.lease, { ticket: lease.ticket, held: lease.held && !slot.released })
    }
    this.leases = slots.length ? plan.leases : []
  }

  /** Runs inside the store's transaction, so no rival can take the same room. It may run twice, and changes nothing. */
  #plan(board: Board, slots: Slot[], outbox: Entry[]) {
    const stored = new Set(board.leases.map(({ id }) => id))
    const missing = slots.filter((slot) => slot.stored && !stored.has(slot.lease.id))
    let lastTicket = Math.max(0, ...[...board.leases, ...slots.map(({ lease }) => lease)].map(({ ticket }) => ticket))
    const own = slots.map((slot) => ({ slot, lease: { ...slot.lease, ticket: slot.lease.ticket || ++lastTicket } }))
    const mine = own.map(({ lease }) => lease)
    const { leases, marks } = withEntries(board, [...outbox, ...mine])
    const obstacles = obstaclesOf(leases, marks)

    const recovering = board.recovering || missing.length || performance.now() < this.#recoveringUntil
    const granted = recovering ? [] : mine.filter((lease) => !lease.held && !obstacles.has(lease))
    for (const lease of granted) lease.held = true

    const isDue = performance.now() >= this.#renewAt || granted.length || mine.some(({ id }) => !stored.has(id))
    const renewed = isDue ? mine.map((lease) => (lease.held ? lease : { ...lease, ttlMs: WAITER_TTL_MS })) : []
    const entries = [...outbox, ...renewed, ...granted.filter(countsMinute).map((lease) => sentMark(lease))]
    const lapsed = (entries.length && board.lapsed) || []
    return { entries, grants: granted.length > 0, own, missing, lapsed, leases, obstacles }
  }
}
