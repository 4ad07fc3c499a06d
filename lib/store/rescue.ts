// Carries rows into the state file from elsewhere: a file that was deleted, or a process that ended during a lock.
import type { Database, SQLQueryBindings } from "bun:sqlite"
import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { tablesOf } from "./schema.ts"

const BATCH_ROWS = 1000
/** A long rescue brings these first, as other processes go by whatever has arrived. */
const URGENT = ["told", "days", "sessions"]

export type Work<T = unknown> = (db: Database) => T
type Row = SQLQueryBindings[]
type Rows = Record<string, Row[]>

/** Adds the rows, unless some process has already added those named `id`. A day's spend adds up, and others replace. */
function addOnce(db: Database, id: string, rows: () => Rows): void {
  if (!db.query("INSERT OR IGNORE INTO told VALUES (?, ?)").run(`rescued ${id}`, Date.now()).changes) return
  const found = rows()
  for (const table of tablesOf(db)) {
    const upsert = table === "days" ? "ON CONFLICT DO UPDATE SET cost = cost + excluded.cost" : ""
    for (const row of found[table] ?? []) {
      db.query(`INSERT OR REPLACE INTO "${table}" VALUES (${row.map(() => "?")}) ${upsert}`).run(...row)
    }
  }
}

/** A rescue takes what it can: its source may be damaged, or another process may have just removed it. */
function ifPossible<T>(action: () => T): T | undefined {
  try {
    return action()
  } catch {
    return undefined
  }
}

const readable = (db: Database, sql: string): Row[] => ifPossible(() => db.query(sql).values() as Row[]) ?? []

/** When a file was made, which tells it from every other but its own copies. */
const birthOf = (db: Database): unknown => readable(db, "SELECT at FROM migrations WHERE number = 1")[0]?.[0]

/** Short pieces of work that together copy `old`, which must no longer change. */
export function rescueFile(old: Database): Work[] {
  const birth = birthOf(old)
  if (!birth) return []
  const tables = [...new Set([...URGENT, ...(ifPossible(() => tablesOf(old)) ?? [])])].filter(
    (table) => table !== "migrations",
  )
  return tables.flatMap((table) => {
    const count = Number(readable(old, `SELECT count(*) FROM "${table}"`)[0]?.[0] ?? 0)
    return Array.from({ length: Math.ceil(count / BATCH_ROWS) }, (_, batch): Work => {
      const select = `SELECT * FROM "${table}" LIMIT ${BATCH_ROWS} OFFSET ${batch * BATCH_ROWS}`
      // A user who has put back a copy of the same file already has these rows.
      return (db) =>
        birthOf(db) === birth || addOnce(db, `${birth} ${table} ${batch}`, () => ({ [table]: readable(old, select) }))
    })
  })
}

/** Saves what `change` does to `db` in a file beside the state file, for whichever process can next write. */
export function leaveUnwritten(statePath: string, db: Database, change: () => void): void {
  const rowsOf = (table: string) => readable(db, `SELECT * FROM "${table}"`)
  const before = new Map(tablesOf(db).map((table) => [table, new Set(rowsOf(table).map(String))]))
  const spent = new Map(rowsOf("days") as [string, number][])
  change()
  const rows: Rows = {}
  for (const [table, known] of before) rows[table] = rowsOf(table).filter((row) => !known.has(String(row)))
  rows.days = (rows.days as [string, number][]).map(([day, cost]) => [day, cost - (spent.get(day) ?? 0)])
  const path = `${statePath}.${Date.now()}-${crypto.randomUUID()}`
  writeFileSync(`${path}.partial`, JSON.stringify(rows))
  renameSync(`${path}.partial`, `${path}.unwritten`)
}

/** The files of `leaveUnwritten`, oldest first. */
export function findUnwritten(statePath: string): { id: string; work: Work; remove(): void }[] {
  const names = ifPossible(() => readdirSync(dirname(statePath))) ?? []
  const ids = names.filter((name) => name.endsWith(".unwritten")).sort()
  return ids.map((id) => {
    const path = join(dirname(statePath), id)
    const rows = (): Rows => ifPossible(() => JSON.parse(readFileSync(path, "utf8"))) ?? {}
    return { id, work: (db) => addOnce(db, id, rows), remove: () => ifPossible(() => rmSync(path)) }
  })
}
