// The one SQLite file that outlives hooks, reloads and processes. When it fails, the guards go on in memory.
import { Database, SQLiteError } from "bun:sqlite"
import { existsSync, mkdirSync, renameSync, statSync } from "node:fs"
import { dirname, join } from "node:path"
import { stateDirectory } from "../base/paths.ts"
import { processWide } from "../base/records.ts"
import { messageOf } from "../base/text.ts"
import { migrate, prune, SCHEMA_VERSION, schemaVersion, tablesOf } from "./schema.ts"

export { schemaVersion }

const BUSY_TIMEOUT_MS = 10_000

export const statePath = (): string => join(stateDirectory(), "state.db")

export const sharedState = (): State => processWide(`state ${statePath()}`, () => new State(statePath()))

export const failedWith = (error: unknown, codes: RegExp): boolean =>
  error instanceof SQLiteError && codes.test(error.code ?? "")

export class State {
  /** What went wrong with the file, in words for the user. */
  readonly problems: string[] = []
  /** Unset while the state is in memory. */
  path?: string
  #db?: Database
  #inode?: number

  /** Without a path, the state is in memory from the start. */
  constructor(path?: string) {
    this.path = path
    this.read(() => undefined)
  }

  /** `work` may run again on the replacement of a database that failed. */
  read<T>(work: (db: Database) => T): T {
    try {
      this.#db ??= this.#open()
    } catch (error) {
      this.#recover(error)
      return this.read(work)
    }
    try {
      return work(this.#db)
    } catch (error) {
      if (!(error instanceof SQLiteError) || !this.path) throw error
      this.#recover(error)
      return this.read(work)
    }
  }

  /** One transaction, which no other process can interleave with. */
  write<T>(work: (db: Database) => T): T {
    return this.read((db) => db.transaction(work).immediate(db))
  }

  /** @deprecated Use `recordOnce`. */
  firstTime(key: string): boolean {
    return this.recordOnce(key)
  }

  /** Records `key`, and returns whether it is new on this machine. It is new again once its row is pruned. */
  recordOnce(key: string): boolean {
    if (this.read((db) => db.query("SELECT 1 FROM told WHERE key = ?").get(key))) return false
    return this.write((db) => db.run("INSERT OR IGNORE INTO told VALUES (?, ?)", [key, Date.now()]).changes > 0)
  }

  pruneDaily(now: number = Date.now()): void {
    if (this.recordOnce(`pruned ${new Date(now).toISOString().slice(0, 10)}`)) this.write((db) => prune(db, now))
  }

  #open(): Database {
    if (!this.path) return inMemory()
    mkdirSync(dirname(this.path), { recursive: true, mode: 0o700 })
    const db = new Database(this.path)
    try {
      this.#inode = statSync(this.path).ino
      db.run(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`)
      if (schemaVersion(db) > SCHEMA_VERSION) throw new Error("it is from a newer version, and is left untouched")
      useWriteAheadLog(db)
      migrate(db)
      return db
    } catch (error) {
      db.close()
      throw error
    }
  }

  #recover(error: unknown): void {
    const { path } = this
    if (!path) throw error
    const failed = this.#db
    this.#db = undefined
    if (failedWith(error, /CORRUPT|NOTADB/) && !this.problems.length && this.#setAside(path)) return
    this.path = undefined
    this.#db = inMemory(failed)
    this.problems.push(
      `The state file ${path} cannot be used (${messageOf(error)}). ` +
        "Limits still apply in this process, but are not shared with others or kept after it ends.",
    )
  }

  #setAside(path: string): boolean {
    const aside = `${path}.corrupt-${Date.now()}`
    try {
      // Another process may have replaced the file already.
      if (statSync(path, { throwIfNoEntry: false })?.ino === this.#inode) {
        for (const suffix of ["-wal", "-shm", ""]) {
          if (existsSync(path + suffix)) renameSync(path + suffix, aside + suffix)
        }
      }
    } catch {
      return false
    }
    this.problems.push(`The state file was corrupt and is set aside as ${aside}. Counting starts afresh.`)
    return true
  }
}

/** SQLite does not wait for this lock, which processes that create the file together contend for. */
function useWriteAheadLog(db: Database): void {
  const deadline = Date.now() + BUSY_TIMEOUT_MS
  while (true) {
    try {
      db.run("PRAGMA journal_mode = WAL")
      db.run("PRAGMA synchronous = NORMAL")
      return
    } catch (error) {
      if (!failedWith(error, /BUSY/) || Date.now() > deadline) throw error
      Bun.sleepSync(5)
    }
  }
}

/** Starts from what can still be read of `failed`, so that a full disk does not reset a budget. */
function inMemory(failed?: Database): Database {
  const db = new Database(":memory:")
  migrate(db)
  try {
    for (const table of tablesOf(db)) {
      for (const row of failed?.query(`SELECT * FROM ${table}`).values() ?? []) {
        db.query(`INSERT OR REPLACE INTO ${table} VALUES (${row.map(() => "?")})`).run(...row)
      }
    }
  } catch {
    // The rest is unreadable, and the user is about to be told.
  }
  return db
}
