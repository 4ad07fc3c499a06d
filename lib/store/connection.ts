// The database that a process should write to now: the state file, its successor, or memory once the file has failed.
import { type Database, SQLiteError } from "bun:sqlite"
import { messageOf } from "../base/text.ts"
import { copyOf, copyOfFile, ensureFile, failedWith, inMemory, inodeOf, openFile, setAside } from "./file.ts"

/** A file that is made while its folder is still being deleted fails in many ways, so it gets this many tries. */
const TRIES_AFTER_DELETION = 3

/** The path no longer leads to the file that is open. */
class Moved extends Error {}

export class Connection {
  /** What has gone wrong with the file, in words for the user. */
  readonly problems = new Set<string>()
  /** Unset while the state is in memory. */
  path?: string
  /** Above zero from a deletion until the next file has taken a write. */
  triesLeft = 0
  #db?: Database
  #inode?: bigint
  /** Set if failures are the caller's to handle. */
  readonly #given: boolean
  #hasSetAside = false

  constructor(path?: string, db?: Database) {
    this.path = path
    this.#db = db
    this.#given = Boolean(db)
  }

  get moved(): boolean {
    return this.path !== undefined && !this.#given && inodeOf(this.path) !== this.#inode
  }

  /** Only a write checks that the file is still there, as the check costs more than most reads. */
  read<T>(work: (db: Database) => T): T {
    return work(this.#open())
  }

  write<T>(work: (db: Database) => T): T {
    const db = this.#open()
    db.query("BEGIN IMMEDIATE").run()
    try {
      // Every process checks this under the lock, so a deleted file no longer changes once one has noticed.
      if (this.moved) throw new Moved()
      const result = work(db)
      db.query("COMMIT").run()
      this.triesLeft = 0
      return result
    } finally {
      if (db.inTransaction) db.query("ROLLBACK").run()
    }
  }

  /** A copy in memory of the last known state, which is empty if nothing can be read. */
  copy(): Database {
    try {
      return this.#db ? copyOf(this.#db) : copyOfFile(this.path as string)
    } catch {
      return inMemory()
    }
  }

  /** Whether `error` is the file's fault, and not that of the work. */
  isFailure(error: unknown): boolean {
    if (!this.path || this.#given || failedWith(error, /CONSTRAINT/)) return false
    return !this.#db || error instanceof Moved || error instanceof SQLiteError
  }

  /** Gives up the database that failed with `error`. Returns it if its rows should be carried over to the next. */
  replace(error: unknown): Database | undefined {
    const path = this.path as string
    const old = this.#db
    const corrupt = failedWith(error, /CORRUPT|NOTADB/)
    this.#db = undefined
    if (this.moved && (old || corrupt)) {
      this.problems.add(`The state file ${path} was removed or replaced while in use. Its counts are carried over.`)
      this.triesLeft = TRIES_AFTER_DELETION
      return old
    }
    if (this.triesLeft && --this.triesLeft) return old
    const aside = corrupt && !this.#hasSetAside && setAside(path)
    if (aside) {
      this.#hasSetAside = true
      this.problems.add(`The state file was corrupt and is set aside as ${aside}. Counting starts afresh.`)
      return undefined
    }
    this.path = undefined
    this.problems.add(
      `The state file ${path} cannot be used (${messageOf(error)}). ` +
        "Limits still apply in this process, but are not shared with others or kept after it ends.",
    )
    return old
  }

  #open(): Database {
    if (this.#db) return this.#db
    if (this.path) this.#inode = ensureFile(this.path)
    this.#db = this.path ? openFile(this.path) : inMemory()
    return this.#db
  }
}
