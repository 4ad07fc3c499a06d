// Tallies, the day's spending and the budget lines, in the state file.
import type { Database } from "bun:sqlite"
import { type Account, newTally, type Tally } from "../budget/tally.ts"
import type { Session } from "../core/contract.ts"
import type { State } from "./state.ts"

export function localDay(now: Date = new Date()): string {
  return new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString().slice(0, 10)
}

export const spentOn = (db: Database, day: string): number =>
  db.query<{ cost: number }, [string]>("SELECT cost FROM days WHERE day = ?").get(day)?.cost ?? 0

export const parseTally = (json: string = "{}"): Tally => ({ ...newTally(), ...JSON.parse(json) })

function open(db: Database, { id, ancestors }: Session): Account {
  const select = db.query<{ tally: string }, [string]>("SELECT tally FROM sessions WHERE id = ?")
  const own = parseTally(select.get(id)?.tally)
  const above = ancestors.map((ancestor) => parseTally(select.get(ancestor)?.tally))
  const day = localDay()
  return { own, root: above.at(-1) ?? own, above, day, spentToday: spentOn(db, day) }
}

export class Ledger {
  readonly #state: State
  readonly #directory: string

  constructor(state: State, directory: string) {
    this.#state = state
    this.#directory = directory
  }

  read(session: Session): Account {
    return this.#state.read((db) => open(db, session))
  }

  /** Saves what `change` does to the account, in one transaction. */
  update<T>(session: Session, change: (account: Account) => T): T {
    return this.#state.write((db) => {
      const account = open(db, session)
      const spent = account.spentToday
      const result = change(account)
      this.#save(db, session.id, session.root, account.own)
      if (session.ancestors.length) this.#save(db, session.root, session.root, account.root)
      if (account.spentToday > spent)
        db.query("INSERT OR REPLACE INTO days VALUES (?, ?)").run(account.day, account.spentToday)
      return result
    })
  }

  /** The same, with every tally of the session's tree. */
  updateTree<T>(session: Session, change: (account: Account, tree: Tally[]) => T): T {
    return this.#state.write((db) => {
      const others = db
        .query<{ id: string; tally: string }, [string, string]>(
          "SELECT id, tally FROM sessions WHERE root = ? AND id NOT IN (root, ?)",
        )
        .all(session.root, session.id)
        .map(({ id, tally }) => ({ id, tally: parseTally(tally) }))
      const result = this.update(session, (account) =>
        change(account, [account.root, account.own, ...others.map(({ tally }) => tally)]),
      )
      for (const { id, tally } of others) this.#save(db, id, session.root, tally)
      return result
    })
  }

  #save(db: Database, id: string, root: string, tally: Tally): void {
    db.query(
      "INSERT INTO sessions VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET tally = excluded.tally, updated = excluded.updated",
    ).run(id, root, this.#directory, JSON.stringify(tally), Date.now())
  }

  /** What each earlier budget line said, by the piece that carried it. */
  lines(id: string): Map<string, string> {
    const rows = this.#state.read((db) => db.query("SELECT piece, line FROM lines WHERE session = ?").values(id))
    return new Map(rows as [string, string][])
  }

  addLine(id: string, piece: string, line: string): void {
    this.#state.read((db) => db.query("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)").run(id, piece, line))
  }

  forgetLines(id: string): void {
    this.#state.read((db) => db.query("DELETE FROM lines WHERE session = ?").run(id))
  }

  /** What the session spent stays in its root's total and in the day's. */
  forget(id: string): void {
    this.forgetLines(id)
    this.#state.read((db) => db.query("DELETE FROM sessions WHERE id = ?").run(id))
  }
}
