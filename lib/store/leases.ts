// What processes tell each other so as to share a provider, and how one machine keeps it. A store decides nothing.
import type { Database } from "bun:sqlite"
import { remember } from "../base/records.ts"
import { isAlive, ownerIn } from "./liveness.ts"
import type { State } from "./state.ts"

export interface SlotLimit {
  /** A provider, or `provider/model`. */
  name: string
  measure: "subagents" | "inFlight" | "perMinute" | "tokensPerMinute"
  max: number
}

interface Stored {
  /** An entry replaces an earlier one with the same id. */
  id: string
  provider: string
  /** `provider/model`. Null if it is unknown, or if a pause is for the provider's limit. */
  model: string | null
  /** The time that it has left, by the store's clock. To write it with none removes it. */
  ttlMs: number
}

/** A subagent or a request that holds a slot, or waits for one. It also ends with its process. */
export interface Lease extends Stored {
  counts: "subagents" | "requests"
  /** The limits of its own process, by which it is judged. */
  limits: SlotLimit[]
  /** What a request is expected to use. */
  tokens?: number
  /** Its position in the queue, from 1. A subagent's children share its ticket, so work that has begun finishes first. */
  ticket: number
  held: boolean
  pid: number
  /** The label of its machine, which a team's store adds. */
  machine?: string
  /** When it joined the queue, by its own machine's clock. */
  since: number
}

/** A fact that outlives its process. `sent`: a request of `amount` tokens. `pause`: nothing may be sent under a limit. */
export type Mark = Stored & { kind: "sent" | "pause"; amount: number }
export type Entry = Lease | Mark

/** The live entries of every process. */
export interface Board {
  leases: Lease[]
  marks: Mark[]
  /** The leases of processes that have died or fallen silent, if the store can tell. The next write removes them. */
  lapsed?: Lease[]
  /** The store has just started, and holders may not have written their leases again. Nothing is granted. */
  recovering?: boolean
}

/** The entries to write, and whether they give anybody a slot. */
export type Change = { entries: Entry[]; grants?: boolean }

export interface LeaseStore {
  /** Writes the change that `decide` makes of the board, with no other grant in between. `decide` may run again. */
  update<T extends Change>(decide: (board: Board) => T): Promise<T>
}

export function withEntries({ leases, marks }: Board, entries: Entry[]): Board {
  const latest = new Map([...leases, ...marks, ...entries].map((entry) => [entry.id, entry]))
  const live = [...latest.values()].filter(({ ttlMs }) => ttlMs > 0)
  return { leases: live.filter((entry) => "held" in entry), marks: live.filter((entry) => "kind" in entry) }
}

/** A row that was written further ahead than this is from before the clock was set back, and would last too long. */
const CLOCK_SLACK_MS = 1000

type Row = { id: string; owner: string; entry: string; written: number }

export function sqliteLeases(state: State): LeaseStore {
  /** What a stuck lock keeps out of the file. It counts in this process meanwhile. */
  const unwritten = new Map<string, Row>()
  const writeUnwritten = (db: Database) => writeRows(db, [...unwritten.values()])

  async function update<T extends Change>(decide: (board: Board) => T): Promise<T> {
    const owner = ownerIn(state)
    const rowsOf = ({ entries }: Change): Row[] =>
      entries.map((entry) => ({ id: entry.id, owner, entry: JSON.stringify(entry), written: Date.now() }))
    const look = () => decide(boardOf(state, [...state.read(readRows), ...unwritten.values()], owner).board)
    // Most polls change nothing, and so need no lock.
    const seen = look()
    if (!seen.entries.length) return seen

    const written = await state.writeShared((db) => {
      const { board, dead } = boardOf(state, readRows(db), owner)
      const change = decide(board)
      for (const id of dead) db.query("DELETE FROM slots WHERE id = ?").run(id)
      writeRows(db, rowsOf(change))
      return change
    })
    if (written) return written
    const change = look()
    if (!unwritten.size) state.later(writeUnwritten, () => unwritten.clear())
    for (const row of rowsOf(change)) unwritten.set(row.id, row)
    return change
  }
  return { update }
}

/** For a report. */
export const machineLeases = (state: State): Board => boardOf(state, state.read(readRows)).board

const readRows = (db: Database): Row[] => db.query<Row, []>("SELECT * FROM slots").all()

function writeRows(db: Database, rows: Row[]): void {
  const insert = db.query("INSERT OR REPLACE INTO slots VALUES (?, ?, ?, ?)")
  for (const { id, owner, entry, written } of rows) insert.run(id, owner, entry, written)
}

/** Also gives the ids of the rows that no longer count. */
function boardOf({ path }: State, rows: Row[], self?: string): { board: Board; dead: string[] } {
  const [now, alive, lapsed] = [Date.now(), new Map<string, boolean>(), [] as Lease[]]
  const lives = (owner: string) => owner === self || !path || remember(alive, owner, () => isAlive(path, owner))
  const entries = rows.map(({ owner, entry: json, written }): Entry => {
    const entry: Entry = JSON.parse(json)
    const isVoid = written > now + CLOCK_SLACK_MS || ("held" in entry && !lives(owner))
    const ttlMs = isVoid ? 0 : entry.ttlMs - Math.max(now - written, 0)
    if ("held" in entry && entry.ttlMs > 0 && ttlMs <= 0 && owner !== self) lapsed.push(entry)
    return { ...entry, ttlMs }
  })
  const dead = entries.filter(({ ttlMs }) => ttlMs <= 0).map(({ id }) => id)
  return { board: { ...withEntries({ leases: [], marks: [] }, entries), lapsed }, dead }
}
