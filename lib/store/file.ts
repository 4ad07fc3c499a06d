// The state file on disk: opening it, and saving what still reads from one that is damaged or deleted.
import { Database, SQLiteError } from "bun:sqlite"
import {
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readSync,
  renameSync,
  rmSync,
  statSync,
  truncateSync,
} from "node:fs"
import { dirname } from "node:path"
import { remember } from "../base/records.ts"
import { FORMAT, formatOf, type Row, rowsOf, SCHEMA, tablesOf } from "./schema.ts"

/** Long enough for another process's commit, and too short to be felt. */
const BUSY_TIMEOUT_MS = 5
/** A header that claims more is damaged itself. */
const MOST_BYTES = 2 ** 30

const upgrader = (): typeof import("./upgrade.ts") => require("./upgrade.ts")

export const failedWith = (error: unknown, codes: RegExp): boolean =>
  error instanceof SQLiteError && codes.test(error.code ?? "")

/** Differs once the file is deleted or replaced, as an inode is not used again while the old file is open. */
export const inodeOf = (path: string): bigint | undefined =>
  statSync(path, { bigint: true, throwIfNoEntry: false })?.ino

/** Keeps every statement prepared, where Bun keeps 20, and ends them at `close`, or Windows could not rename the file. */
export function connect(path: string): Database {
  const db = new Database(path)
  const statements = new Map<string, { finalize(): void }>()
  return Object.assign(db, {
    query: (sql: string) => remember(statements, sql, () => db.prepare(sql)),
    close() {
      for (const statement of statements.values()) statement.finalize()
      Database.prototype.close.call(db)
    },
  })
}

/** Connects, and makes an empty file if there is none. */
export function createFile(path: string): Database {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  // Running processes still share the index of a file that was deleted alone, so a new file must not adopt it.
  if (existsSync(`${path}-shm`) && !existsSync(path)) rmSync(`${path}-shm`, { force: true })
  return connect(path)
}

export function inTransaction<T>(db: Database, work: () => T): T {
  db.query("BEGIN IMMEDIATE").run()
  try {
    const result = work()
    db.query("COMMIT").run()
    return result
  } finally {
    if (db.inTransaction) db.query("ROLLBACK").run()
  }
}

/** Gives `db`, which is the file at `path` or a copy of it in memory, today's tables. */
export function prepare(db: Database, path = "", busyTimeoutMs = BUSY_TIMEOUT_MS): Database {
  db.run(`PRAGMA busy_timeout = ${busyTimeoutMs}`)
  if (formatOf(db) > FORMAT) throw new Error("it is from a newer version, and is left untouched")
  db.run("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL")
  if (formatOf(db) === FORMAT) return db
  const tidyUp = inTransaction(db, () => {
    // Another process may have done this since the last look.
    if (formatOf(db) === 0) db.run(SCHEMA)
    return formatOf(db) < FORMAT ? upgrader().upgrade(db, path) : undefined
  })
  if (db.filename === path) tidyUp?.()
  return db
}

/** Returns the file's new name. */
export function setAside(path: string): string {
  const aside = `${path}.corrupt-${Date.now()}`
  for (const suffix of ["-wal", "-shm", ""]) {
    if (existsSync(path + suffix)) renameSync(path + suffix, aside + suffix)
  }
  fillUp(aside)
  return aside
}

/** SQLite reads nothing of a file that is shorter than its header says, so zeros take the place of a missing end. */
function fillUp(path: string): void {
  const [file, header] = [openSync(path, "r"), Buffer.alloc(32)]
  readSync(file, header)
  closeSync(file)
  const size = header.readUInt16BE(16) * header.readUInt32BE(28)
  if (header.includes("SQLite format 3") && size > statSync(path).size && size < MOST_BYTES) truncateSync(path, size)
}

/** Copies what still reads, and returns the tables that lost rows. Nothing counts twice if other processes do so too. */
export function salvage(from: Database, to: Database): string[] {
  const lost = new Set<string>()
  function* readable<T>(name: string, read: () => Iterable<T>): Generator<T> {
    try {
      yield* read()
    } catch {
      lost.add(name)
    }
  }
  function add(table: string, row: Row): void {
    const onConflict = table === "days" ? "ON CONFLICT DO UPDATE SET cost = max(cost, excluded.cost)" : ""
    to.query(`INSERT OR IGNORE INTO "${table}" VALUES (${row.map(() => "?")}) ${onConflict}`).run(...row)
  }
  for (const table of readable("all tables", () => tablesOf(from))) {
    const isOld = formatOf(from) < FORMAT
    // A scan ends at a damaged page, so a second one comes from the other end.
    for (const backwards of [false, true]) {
      from.run(`PRAGMA reverse_unordered_selects = ${backwards}`)
      for (const row of readable(table, () => rowsOf(from, table))) {
        if (isOld) upgrader().addOldRow(to, table, row)
        else add(table, row)
      }
      if (!lost.has(table)) break
    }
  }
  return [...lost]
}
