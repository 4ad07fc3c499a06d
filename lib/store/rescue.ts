// Carries rows into the state file from elsewhere: a file that was deleted, or a process that ended during a lock.
import type { Database, SQLQueryBindings } from "bun:sqlite"
import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { tablesOf } from "./schema.ts"

const BATCH_ROWS = 1000
/** A long rescue brings these first, as other processes go by whatever has arrived. */
const URGENT = ["told", "sessions"]
/** Spend is carried apart from other rows, as it must add up. */
const NOT_COPIED = ["migrations", "days", "rescued_spend"]

export type Work<T = unknown> = (db: Database) => T
type Row = SQLQueryBindings[]
type Rows = Record<string, Row[]>
/** A part of a day's spend, and the file in which it was first counted. */
type Share = [source: string, day: string, cost: number]

/** A rescue takes what it can: its source may be damaged, or another process may have just removed it. */
function ifPossible<T>(action: () => T): T | undefined {
  try {
    return action()
  } catch {
    return undefined
  }
}

const readable = <T = Row>(db: Database, sql: string): T[] => ifPossible(() => db.query(sql).values() as T[]) ?? []

const tablesToCopy = (db: Database): string[] =>
  [...new Set([...URGENT, ...(ifPossible(() => tablesOf(db)) ?? [])])].filter((table) => !NOT_COPIED.includes(table))

/** When a file was made, which tells it from every other but its own copies. */
const birthOf = (db: Database): string => String(readable(db, "SELECT at FROM migrations WHERE number = 1"))

/** The part of each day's spend that was first counted in `db` itself. */
const ownSpend = (db: Database): [day: string, cost: number][] =>
  readable(db, "SELECT day, cost - (SELECT total(cost) FROM rescued_spend WHERE day = days.day) FROM days")

/** Each share counts once, however many processes bring it, and through however many files it has passed. */
function addSpend(db: Database, shares: Share[]): void {
  const self = birthOf(db)
  for (const [source, day, cost] of shares) {
    if (
      source !== self &&
      db.query("INSERT OR IGNORE INTO rescued_spend VALUES (?, ?, ?)").run(source, day, cost).changes
    )
      db.query("INSERT INTO days VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cost = cost + ?2").run(day, cost)
  }
}

/** Rows replace those with the same key, unless some process has already brought the batch named `id`. */
function addRows(db: Database, id: string, batch: () => Rows): void {
  if (!db.query("INSERT OR IGNORE INTO told VALUES (?, ?)").run(`rescued ${id}`, Date.now()).changes) return
  const rows = batch()
  for (const table of tablesOf(db)) {
    for (const row of rows[table] ?? []) {
      db.query(`INSERT OR REPLACE INTO "${table}" VALUES (${row.map(() => "?")})`).run(...row)
    }
  }
}

/** Short pieces of work that together copy `old`, which must no longer change. */
export function rescueFile(old: Database): Work[] {
  const birth = birthOf(old)
  const own = ownSpend(old).map(([day, cost]): Share => [birth, day, cost])
  const shares = [...readable<Share>(old, "SELECT * FROM rescued_spend"), ...own]
  const batches = tablesToCopy(old).flatMap((table) => {
    const count = Number(readable(old, `SELECT count(*) FROM "${table}"`))
    return Array.from({ length: Math.ceil(count / BATCH_ROWS) }, (_, batch): Work => {
      const select = `SELECT * FROM "${table}" LIMIT ${BATCH_ROWS} OFFSET ${batch * BATCH_ROWS}`
      const rows = () => ({ [table]: readable(old, select) })
      // A user who has put back a copy of the same file wants its rows as they are.
      return (db) => birthOf(db) === birth || addRows(db, `${birth} ${table} ${batch}`, rows)
    })
  })
  return [(db) => addSpend(db, shares), ...batches]
}

/** Saves what `change` does to `db` in a file beside the state file, for whichever process can next write. */
export function leaveUnwritten(statePath: string, db: Database, change: () => void): void {
  const id = `${Date.now()}-${crypto.randomUUID()}`
  const rowsOf = (table: string) => readable(db, `SELECT * FROM "${table}"`)
  const before = tablesToCopy(db).map((table) => ({ table, known: new Set(rowsOf(table).map(String)) }))
  const spent = new Map(ownSpend(db))
  change()
  const rows: Rows = {}
  for (const { table, known } of before) rows[table] = rowsOf(table).filter((row) => !known.has(String(row)))
  const shares = ownSpend(db).map(([day, cost]): Share => [id, day, cost - (spent.get(day) ?? 0)])
  writeFileSync(`${statePath}.${id}.partial`, JSON.stringify({ shares: shares.filter(([, , cost]) => cost), rows }))
  renameSync(`${statePath}.${id}.partial`, `${statePath}.${id}.unwritten`)
}

/** The files of `leaveUnwritten`, oldest first. */
export function findUnwritten(statePath: string): { id: string; work: Work; remove(): void }[] {
  const names = ifPossible(() => readdirSync(dirname(statePath))) ?? []
  const ids = names.filter((name) => name.endsWith(".unwritten")).sort()
  return ids.map((id) => {
    const path = join(dirname(statePath), id)
    function work(db: Database): void {
      const { shares = [], rows = {} } = ifPossible(() => JSON.parse(readFileSync(path, "utf8"))) ?? {}
      addSpend(db, shares)
      addRows(db, id, () => rows)
    }
    return { id, work, remove: () => ifPossible(() => rmSync(path)) }
  })
}
