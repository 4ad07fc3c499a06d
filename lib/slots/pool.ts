// This process's places in the queue that the state file holds for the whole machine.
import type { Database } from "bun:sqlite"
import { isAlive, showLife } from "../store/liveness.ts"
import type { State } from "../store/state.ts"
import { grantable, type Lease, type Standing, standingOf } from "./queue.ts"
import type { Target } from "./target.ts"

const POLL_MS = 50
const LIVENESS_POLLS = 10
const BEAT_MS = { least: 50, most: 5000 }

export interface Row extends Lease {
  owner: string
  pid: number
  since: number
  expires: number | null
}

/** A lease of this process, held or waited for. */
export interface Place extends Lease {
  /** Those that wait for it, told whether it was granted. */
  waiters: Set<(granted: boolean) => void>
}

export const readLeases = (db: Database): Row[] =>
  db
    .query<Omit<Row, "ticket"> & { ticket: number | null }, []>("SELECT * FROM leases")
    .all()
    .map((row) => ({ ...row, ticket: row.ticket ?? row.id, held: Boolean(row.held) }))

export class Pool {
  /** How long this process may be silent before others take its slots. 0 is never. */
  staleMs = 0
  /** Hears of leases that were missing, or were taken back. */
  report?: (text: string) => void
  readonly #state: State
  /** New after each spell with no places, when others may have taken the old one for dead. */
  #owner = crypto.randomUUID()
  readonly #places = new Set<Place>()
  #endLife?: () => void
  #beat?: Timer
  #poll?: Timer
  #version?: unknown

  constructor(state: State) {
    this.#state = state
  }

  /** Joins the queue, at the back unless there is a `ticket`. The place is `held` at once if there is room. */
  join(target: Target, ticket?: number): Place {
    const { path } = this.#state
    if (path) this.#endLife ??= showLife(path, this.#owner)
    const id = this.#state.read((db) => this.#insert(db, target, ticket))
    const place: Place = { ...target, id, ticket: ticket ?? id, held: false, waiters: new Set() }
    this.#places.add(place)
    this.#settle(this.#lapsed())
    return place
  }

  /** Frees the slot, or gives up the wait. */
  leave(place: Place): void {
    if (!this.#places.delete(place)) return
    place.held = false
    for (const tell of place.waiters) tell(false)
    this.#settle()
  }

  /** Resolves to whether the place is held: false if it was left, or the time ran out. */
  wait(place: Place, timeoutMs: number | null = null): Promise<boolean> {
    // Its slot may have been taken while this process was suspended.
    if (place.held && this.#changed()) this.#settle()
    if (place.held || !this.#places.has(place)) return Promise.resolve(place.held)
    const { promise, resolve } = Promise.withResolvers<boolean>()
    // A longer delay would overflow the timer and fire at once.
    const timer = timeoutMs === null ? undefined : setTimeout(resolve, Math.min(timeoutMs, 2 ** 31 - 1), false)
    place.waiters.add(resolve)
    return promise.finally(() => {
      clearTimeout(timer)
      place.waiters.delete(resolve)
    })
  }

  standing(place: Place): Standing {
    return standingOf(place, this.#state.read(readLeases))
  }

  #expiry(): number | null {
    return this.staleMs ? Date.now() + this.staleMs + this.#beatMs() : null
  }

  #beatMs(): number {
    return Math.min(Math.max(this.staleMs / 4, BEAT_MS.least), BEAT_MS.most)
  }

  #insert(db: Database, { provider, model, providerLimit, modelLimit }: Target, ticket?: number): number {
    const insert = db.query("INSERT INTO leases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?)")
    const values = [ticket ?? null, this.#owner, process.pid, provider, model, providerLimit, modelLimit]
    return Number(insert.run(...values, Date.now(), this.#expiry()).lastInsertRowid)
  }

  /** Whether another process has written to the state file since the last call. */
  #changed(): boolean {
    const before = this.#version
    this.#version = this.#state.read((db) => db.query("PRAGMA data_version").values()[0]?.[0])
    return this.#version !== before
  }

  /** The other processes that have died or fallen silent. Without a shared file, none can be heard from. */
  #lapsed(): string[] {
    const select = "SELECT owner, max(expires) AS expires FROM leases WHERE owner != ? GROUP BY owner"
    const others = this.#state.read((db) => db.query<Pick<Row, "owner" | "expires">, [string]>(select).all(this.#owner))
    const { path } = this.#state
    return others
      .filter(({ owner, expires }) => !path || !isAlive(path, owner) || (expires ?? Infinity) < Date.now())
      .map(({ owner }) => owner)
  }

  /** Makes the table agree with this process's places, grants what can be granted, and wakes those it concerns. */
  #settle(lapsed: string[] = []): void {
    const held = this.#state.write((db) => {
      const ids = new Set([...this.#places].map((place) => place.id))
      for (const { id, owner, provider, pid } of readLeases(db)) {
        if (owner === this.#owner ? ids.delete(id) : !lapsed.includes(owner)) continue
        db.query("DELETE FROM leases WHERE id = ?").run(id)
        if (owner !== this.#owner) this.report?.(`Took back a stale lease on ${provider} from process ${pid}.`)
      }
      for (const place of [...this.#places].filter(({ id }) => ids.has(id))) {
        this.report?.(`A lease on ${place.provider} was missing, and is queued again.`)
        place.id = this.#insert(db, place, place.ticket)
      }
      const leases = readLeases(db)
      const granted = grantable(leases)
      for (const { id } of granted) db.query("UPDATE leases SET held = 1 WHERE id = ?").run(id)
      return new Set([...leases.filter((lease) => lease.held), ...granted].map((lease) => lease.id))
    })
    for (const place of this.#places) {
      place.held = held.has(place.id)
      if (place.held) for (const tell of place.waiters) tell(true)
    }
    this.#schedule()
  }

  /** However many wait, one timer looks for news and one gives signs of life. Neither runs without need. */
  #schedule(): void {
    if ([...this.#places].every((place) => place.held)) {
      clearInterval(this.#poll)
      this.#poll = undefined
    } else {
      let polls = 0
      this.#poll ??= setInterval(() => {
        const lapsed = ++polls % LIVENESS_POLLS ? [] : this.#lapsed()
        if (this.#changed() || lapsed.length) this.#settle(lapsed)
      }, POLL_MS)
    }
    if (!this.#places.size) {
      clearInterval(this.#beat)
      this.#endLife?.()
      this.#beat = this.#endLife = undefined
      this.#owner = crypto.randomUUID()
    } else if (this.staleMs) {
      const renew = (db: Database) =>
        db.run("UPDATE leases SET expires = ? WHERE owner = ?", [this.#expiry(), this.#owner])
      this.#beat ??= setInterval(() => this.#state.read(renew), this.#beatMs()).unref()
    }
  }
}
