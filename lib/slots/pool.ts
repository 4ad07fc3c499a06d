// This process's slots in the queue that a store shares. It publishes them, and grants those that have room.
import type { Lease, LeaseStore, LeaseView, Mark } from "../store/leases.ts"
import { countsMinute, type Obstacle, obstaclesOf, sentMark } from "./queue.ts"

/** Waking up is most of what a wait costs, and a freed slot should still be seen within 100 ms. */
const POLL_MS = 75
const RENEW_MS = 1000
/** A suspended waiter holds up the queue for this long. It keeps its ticket, so to lapse costs it nothing. */
const WAITER_TTL_MS = 3 * RENEW_MS
/** After a sleep or a loss of the store, other processes get this long to publish what they hold. */
const RECOVERY_MS = 2 * RENEW_MS
/** A lease is last in the queue until this process has seen who is there. */
const NO_TICKET = 2 ** 52
/** A provider counts a request when it arrives, which is taken to be within this time. */
export const TRANSIT_MS = 2000
export const MINUTE_MS = 60_000

type Wanted = Pick<Lease, "counts" | "provider" | "model" | "limits"> & {
  tokens?: number
  ticket?: number
  /** How long this process may be silent before others take the slot. Unset is for ever. */
  staleMs?: number
}

export interface Slot {
  id: string
  pool: Pool
  lease: Lease
  released: boolean
  /** Another process may have taken it while this one was silent. */
  doubtful?: boolean
  /** What it waits for, once that is known. */
  obstacle?: Obstacle
}

/** What a waiter's fate depends on. It leaves out the times to live, which change with every look. */
const gistOf = ({ others, marks, recovering }: LeaseView): string =>
  JSON.stringify([
    others.map(({ ticket, held }) => [ticket, held]),
    marks.map(({ id, amount }) => [id, amount]),
    recovering,
  ])

export class Pool {
  /** Hears of leases that were missing, or were taken back. */
  report?: (text: string) => void
  readonly #store: LeaseStore
  readonly #slots = new Set<Slot>()
  readonly #unpublished = new Map<string, Mark>()
  readonly #listeners = new Set<(fault?: unknown) => void>()
  /** The store's last answer, which is dropped when there are no slots to keep it fresh. */
  #view?: LeaseView
  #published = { json: "[]", count: 0, at: 0 }
  #recoveringUntil = 0
  #syncing?: Promise<void>
  #outdated = false
  #timer?: Timer

  constructor(store: LeaseStore) {
    this.#store = store
  }

  /** Joins the queue, at the back unless there is a ticket. */
  enqueue({ ticket = NO_TICKET, staleMs, ...wanted }: Wanted): Slot {
    const ttlMs = staleMs ? staleMs + 2 * RENEW_MS : null
    const lease = { ...wanted, ticket, held: false, pid: process.pid, since: Date.now(), ttlMs }
    const slot = { id: crypto.randomUUID(), pool: this, lease, released: false }
    this.#slots.add(slot)
    this.sync()
    return slot
  }

  /** Frees the slot, or gives up the wait. */
  release(slot: Slot): void {
    if (!this.#slots.delete(slot)) return
    slot.released = true
    slot.lease.held = false
    this.sync()
  }

  mark(mark: Mark): void {
    this.#unpublished.set(mark.id, mark)
    this.sync()
  }

  /** Resolves to whether the slot is held: false if it was released, or the signal aborted. */
  async wait(slot: Slot, signal: AbortSignal, stillWaiting?: () => void): Promise<boolean> {
    if (slot.lease.held && performance.now() - this.#published.at > 2 * RENEW_MS) await this.sync()
    if (slot.doubtful) {
      slot.doubtful = slot.lease.held = false
      this.sync()
    }
    const { promise, resolve, reject } = Promise.withResolvers<void>()
    const giveUp = () => resolve()
    const check = (fault?: unknown) => {
      if (fault) reject(fault)
      else if (slot.lease.held || slot.released || signal.aborted) resolve()
      // A fault of one waiter's must not stop the loop that serves them all.
      else if (stillWaiting) Promise.try(stillWaiting).catch(reject)
    }
    this.#listeners.add(check)
    signal.addEventListener("abort", giveUp)
    check()
    await promise.finally(() => {
      this.#listeners.delete(check)
      signal.removeEventListener("abort", giveUp)
    })
    return slot.lease.held && !signal.aborted
  }

  /** Every process's leases, as last seen. */
  leases(slots: Slot[] = [...this.#slots]): Lease[] {
    return [...(this.#view?.others ?? []), ...slots.map(({ lease }) => lease)]
  }

  #marks(): Mark[] {
    const seen = this.#view?.marks.filter(({ id }) => !this.#unpublished.has(id)) ?? []
    return [...seen, ...this.#unpublished.values()].filter(({ ttlMs }) => ttlMs > 0)
  }

  /** Resolves once each slot is held or knows its obstacle. Changes that are made together are published together. */
  sync(): Promise<void> {
    this.#outdated = true
    return this.#run()
  }

  /** The one loop of exchanges. A poll enters here, and makes none unless the store has news. */
  #run(): Promise<void> {
    this.#syncing ??= Promise.resolve().then(async () => {
      // A fault shows again in the exchange, which reports it.
      if (!this.#outdated && (await this.#hasNews().catch(() => true))) this.#outdated = true
      while (this.#outdated) {
        this.#outdated = false
        const fault = await this.#exchange().catch((error: unknown) => error)
        for (const check of this.#listeners) check(fault)
      }
      this.#syncing = undefined
      this.#schedule()
    })
    return this.#syncing
  }

  /** Most polls find nothing new, and then cost the same however many wait. */
  async #hasNews(): Promise<boolean> {
    if (performance.now() - this.#published.at >= RENEW_MS) return true
    const before = this.#view
    this.#view = await this.#store.read()
    return before !== this.#view && (!before || gistOf(before) !== gistOf(this.#view))
  }

  /**
   * One round trip. The waiters that seem to have room are published as held, and keep their slots only if the view
   * that comes back still leaves room. Of two rivals the later always sees the earlier, so no limit is passed.
   */
  async #exchange(): Promise<void> {
    const slots = [...this.#slots]
    // A bid that fails looks like a holder for a moment, which could get a task rejected. So a new task only looks.
    const bids = this.#judge(slots).filter(({ lease }) => lease.counts === "requests" || lease.ticket !== NO_TICKET)
    const leases = slots.map((slot) =>
      slot.lease.held || bids.includes(slot) ? { ...slot.lease, held: true } : { ...slot.lease, ttlMs: WAITER_TTL_MS },
    )
    const counted = bids.filter(({ lease }) => countsMinute(lease))
    const sent = counted.map(({ id, lease }) => sentMark(id, lease, MINUTE_MS + TRANSIT_MS))
    const view = await this.#send(
      leases,
      sent,
      slots.some(({ lease }) => !lease.held),
    )
    if (!view) return

    this.#view = { ...view, marks: view.marks.filter(({ id }) => !sent.some((mark) => mark.id === id)) }
    const live = slots.filter(({ released }) => !released)
    const numbered = this.#giveTickets(live)
    const ready = this.#judge(live)
    for (const slot of ready) slot.lease.held = bids.includes(slot)
    for (const [index, mark] of sent.entries()) {
      if (counted[index]?.lease.held) this.#view.marks.push(mark)
      else this.mark({ ...mark, ttlMs: 0 })
    }
    // Another round withdraws the bids that failed, bids for the room just seen, and publishes the new tickets.
    if ([...bids, ...ready, ...numbered].some(({ lease }) => !lease.held)) this.#outdated = true
  }

  /** Publishes if there is news or a renewal is due. Otherwise it reads, but only for a waiter. */
  async #send(leases: Lease[], sent: Mark[], waiting: boolean): Promise<LeaseView | undefined> {
    const [json, at, before] = [JSON.stringify(leases), performance.now(), this.#published]
    const marks = [...this.#unpublished.values(), ...sent]
    const publishes = marks.length || json !== before.json || (leases.length && at - before.at > RENEW_MS - POLL_MS)
    if (!publishes && !waiting) return undefined
    this.#unpublished.clear()
    const view = await (publishes ? this.#store.publish(leases, marks) : this.#store.read())
    if (publishes) this.#published = { json, count: leases.length, at }
    for (const { provider, pid } of view.lapsed ?? []) {
      this.report?.(`Took back a stale lease on ${provider} from process ${pid}.`)
    }
    if (view.kept < before.count) this.#recover()
    return view
  }

  /** The store has lost leases of this process, and may have lost others' too, so nothing is granted for a while. */
  #recover(): void {
    this.report?.("A lease was missing, and is queued again.")
    this.#recoveringUntil = performance.now() + RECOVERY_MS
    this.#published = { json: "", count: 0, at: 0 }
    this.#outdated = true
    for (const slot of this.#slots) slot.doubtful = slot.lease.held
  }

  #giveTickets(slots: Slot[]): Slot[] {
    const fresh = slots.filter(({ lease }) => lease.ticket === NO_TICKET)
    let last = Math.max(0, ...this.leases(slots).map(({ ticket }) => (ticket === NO_TICKET ? 0 : ticket)))
    for (const { lease } of fresh) lease.ticket = ++last
    return fresh
  }

  /** Notes what each waiter waits for, and returns those that can start. */
  #judge(slots: Slot[]): Slot[] {
    const obstacles = obstaclesOf(this.leases(slots), this.#marks())
    const recovering = this.#view?.recovering || performance.now() < this.#recoveringUntil
    for (const slot of slots) slot.obstacle = obstacles.get(slot.lease)
    return recovering ? [] : slots.filter((slot) => !slot.lease.held && !slot.obstacle)
  }

  /** However many wait, one timer looks for news and renews. It does not run without need. */
  #schedule(): void {
    clearTimeout(this.#timer)
    if (!this.#slots.size) this.#view = undefined
    if ([...this.#slots].some(({ lease }) => !lease.held)) this.#timer = setTimeout(() => this.#run(), POLL_MS)
    else if (this.#published.count) this.#timer = setTimeout(() => this.sync(), RENEW_MS).unref()
  }
}
