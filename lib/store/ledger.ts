// Tallies, the day's spending and the budget lines, in the state file. Changes wait in memory for the next commit, so
// that a step costs one transaction.
import type { Database } from "bun:sqlite"
import { remember } from "../base/records.ts"
import type { State } from "./state.ts"
import { type Amounts, parseTally, serializeTally, type Tally } from "./tally.ts"

/** Every read applies the waiting changes anew, so there may not be many. */
const MOST_WAITING = 32

export interface SessionKey {
  id: string
  /** The parent first, the root last. */
  ancestors: string[]
}

/** One session's place in its tree. For a root, `own` and `root` are the same object. */
export interface Tallies extends SessionKey {
  own: Tally
  root: Tally
  rootId: string
  /** Those of its ancestors. */
  above: Tally[]
}

/** All that one session is judged by. */
export interface Account extends Tallies {
  day: string
  spentToday: number
  /** Unset without a team's server. */
  spentByTeam?: number
  /** The dollars up to which grants allow every session to spend, until a budget's period ends. */
  ceilings: Amounts
  /** The model that it works with costs nothing. */
  isFree?: boolean
}

/** Adds to the tallies as they are when it runs, which may be more than once. So it decides nothing. */
export type Change = (tallies: Tallies) => void

export interface StoredSession {
  id: string
  root: string
  directory: string
  updated: number
}

export function localDay(now: Date = new Date()): string {
  return new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString().slice(0, 10)
}

export const findSession = (state: State, id: string): StoredSession | null =>
  state.read((db) =>
    db.query<StoredSession, [string]>("SELECT id, root, directory, updated FROM tallies WHERE id = ?").get(id),
  )

export const recentRoots = (state: State, count: number): StoredSession[] =>
  state.read((db) =>
    db
      .query<StoredSession, [number]>(
        "SELECT id, root, directory, updated FROM tallies WHERE id = root ORDER BY updated DESC LIMIT ?",
      )
      .all(count),
  )

/** Returns a function that reads a session's tallies, and gives the same object whenever one comes up again. */
function reader(db: Database): (session: SessionKey) => Tallies {
  const select = db.query<{ tally: string }, [string]>("SELECT tally FROM tallies WHERE id = ?")
  const known = new Map<string, Tally>()
  const tallyOf = (id: string): Tally => remember(known, id, () => parseTally(select.get(id)?.tally))
  return ({ id, ancestors: inHost }) => {
    const ancestors = [...inHost, ...(tallyOf(inHost.at(-1) ?? id).launchedBy ?? [])]
    const rootId = ancestors.at(-1) ?? id
    return { id, ancestors, rootId, own: tallyOf(id), root: tallyOf(rootId), above: ancestors.map(tallyOf) }
  }
}

export class Ledger {
  readonly #state: State
  readonly directory: string
  readonly #changes: { session: SessionKey; change: Change }[] = []
  readonly #lines: [session: string, piece: string, line: string][] = []

  constructor(state: State, directory: string) {
    this.#state = state
    this.directory = directory
  }

  /** Sees the waiting changes of the session and its ancestors. */
  read(session: SessionKey): Account {
    const day = localDay()
    const waiting = this.#changes.filter(({ session: { id } }) => id === session.id || session.ancestors.includes(id))
    return this.#state.read((db) => {
      const read = reader(db)
      for (const { session, change } of waiting) change(read(session))
      const spent = db.query<{ cost: number }, [string]>("SELECT cost FROM days WHERE day = ?").get(day)
      const ceilings = db.query("SELECT budget, dollars FROM ceilings WHERE expires > ?").values(Date.now())
      return { ...read(session), day, spentToday: spent?.cost ?? 0, ceilings: Object.fromEntries(ceilings) }
    })
  }

  setCeiling(budget: string, dollars: number, until: Date): void {
    this.#state.write((db) => db.run("INSERT OR REPLACE INTO ceilings VALUES (?, ?, ?)", [budget, dollars, +until]))
  }

  /** The tally of every session in a tree, by id, the root first. */
  tree(rootId: string): Map<string, Tally> {
    this.commit()
    const rows = this.#state.read((db) =>
      db.query("SELECT id, tally FROM tallies WHERE root = ? ORDER BY id != root, updated").values(rootId),
    )
    return new Map((rows as [string, string][]).map(([id, json]) => [id, parseTally(json)]))
  }

  /** The session that has most lately announced a run which has yet to start, if it did so after `since`. */
  launcher(since: number): SessionKey | undefined {
    const row = this.#state.read((db) =>
      db
        .query<{ id: string; ancestors: string }, [number]>(
          `SELECT id, tally ->> '$.launching.ancestors' AS ancestors FROM tallies
           WHERE updated >= ?1 AND tally ->> '$.launching.at' >= ?1 AND tally ->> '$.launching.runs' > 0
           ORDER BY tally ->> '$.launching.at' DESC`,
        )
        .get(since),
    )
    return row ? { id: row.id, ancestors: JSON.parse(row.ancestors) } : undefined
  }

  /** For a change to the session's own tally that a crash may lose. */
  add(session: SessionKey, change: Change): void {
    if (this.#changes.push({ session, change }) > MOST_WAITING) this.commit()
  }

  /** Commits at once, and adds `cost` to the day's spending. */
  save(session: SessionKey, change: Change, cost: number = 0): void {
    this.#changes.push({ session, change })
    this.commit(cost)
  }

  commit(cost: number = 0): void {
    const [changes, lines, day, now] = [this.#changes.splice(0), this.#lines.splice(0), localDay(), Date.now()]
    if (!changes.length && !lines.length) return
    this.#state.write((db) => {
      const read = reader(db)
      const changed = new Map<string, { rootId: string; tally: Tally }>()
      for (const { session, change } of changes) {
        change(read(session))
        // A change may have moved the session into another tree.
        const { own, root, rootId } = read(session)
        changed.set(session.id, { rootId, tally: own }).set(rootId, { rootId, tally: root })
      }
      for (const [id, { rootId, tally }] of changed) {
        db.query(
          "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET root = ?2, tally = ?4, updated = ?5",
        ).run(id, rootId, this.directory, serializeTally(tally), now)
      }
      for (const line of lines) db.query("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)").run(...line)
      if (!cost) return
      db.query("INSERT INTO days VALUES (?1, max(0, ?2)) ON CONFLICT DO UPDATE SET cost = max(0, cost + ?2)").run(
        day,
        cost,
      )
    })
  }

  /** What each committed budget line said, by the piece that carried it. */
  lines(id: string): Map<string, string> {
    const rows = this.#state.read((db) => db.query("SELECT piece, line FROM lines WHERE session = ?").values(id))
    return new Map(rows as [string, string][])
  }

  addLine(id: string, piece: string, line: string): void {
    this.#lines.push([id, piece, line])
  }

  forgetLines(id: string): void {
    this.commit()
    this.#state.write((db) => db.query("DELETE FROM lines WHERE session = ?").run(id))
  }

  /** What the session spent stays in its root's total and in the day's. */
  forget(id: string): void {
    this.forgetLines(id)
    this.#state.write((db) => db.query("DELETE FROM tallies WHERE id = ?").run(id))
  }
}
