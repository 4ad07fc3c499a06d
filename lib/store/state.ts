// The one SQLite file that outlives hooks, reloads and processes. A read never waits for a writer, and a write that
// cannot be made now stays queued, so whatever happens to the file, the host goes on.
import { Database } from "bun:sqlite"
import { accessSync, constants, existsSync, statSync } from "node:fs"
import { dirname, join } from "node:path"
import { stateDirectory } from "../base/paths.ts"
import { keep } from "../base/process.ts"
import { messageOf } from "../base/text.ts"
import { connect, createFile, failedWith, inodeOf, inTransaction, prepare, salvage, setAside } from "./file.ts"
import { FORMAT, formatOf, prune } from "./schema.ts"

const RETRY_MS = 25
const LATER_MS = 1000
/** A lock that lasts longer is stuck, and not a matter of busy processes. */
const STUCK_MS = 2000
const COMMAND_WAIT_MS = 5000

const LOCKED = /BUSY|PROTOCOL/
const DAMAGED = /CORRUPT|NOTADB/
const FAULT_OF_FILE = /BUSY|PROTOCOL|CORRUPT|NOTADB|READONLY|FULL|IOERR|CANTOPEN|PERM/

/** It runs again if its transaction fails, so it has no effect outside the database. */
export type Work<T = unknown> = (db: Database) => T
type Write = { work: Work; done?: () => void }

export const statePath = (): string => join(stateDirectory(), "state.db")

export const sharedState = (): State =>
  keep(`state ${statePath()}`, () => {
    const state = new State(statePath())
    process.on("exit", () => state.flush())
    return state
  })

const cannotUse = (path: string | undefined, cause: string): string =>
  `The state file ${path} cannot be used (${cause}).`

export class State {
  /** Unset if the state is in memory. */
  readonly path?: string
  /** Why the file cannot be written at all, until it can. A lock counts only if it keeps readers out too. */
  unwritable?: string
  /** What is wrong with each team's server, in words for the user. */
  readonly outages = new Map<object, string>()
  /** Tells the user something as the process ends. */
  sayAtExit = (text: string): void => console.error(text)
  readonly #mishaps = new Set<string>()
  readonly #isGiven: boolean
  #db?: Database
  #inode?: bigint
  /** A file that was damaged or deleted, until its rows are in the new one. */
  #former?: { db: Database; fate: string }
  /** What is not yet committed, oldest first. */
  readonly #queue: Write[] = []
  readonly #queuedKeys = new Set<string>()
  /** Set during a transaction, which nested calls join. */
  #running?: { db: Database; writes: Write[] }
  #lockedSince?: number
  #timer?: Timer

  /** Without a path, the state is in memory. A `db` that is given is used as it is, and its failures are thrown. */
  constructor(path?: string, db: Database | undefined = path ? undefined : prepare(connect(":memory:"))) {
    this.path = path
    this.#db = db
    this.#isGiven = Boolean(db)
    // Another process may be making or converting the file, and no limit can be judged without it.
    this.#whileLocked(() => this.#onFile(() => undefined, true))
    if (this.#db) this.unwritable = this.#lockedSince = undefined
  }

  /** What the user should be told. */
  get problems(): string[] {
    const problems = [...this.#mishaps, ...this.outages.values()]
    const meanwhile = "This process goes on counting, and saves its counts when it can."
    if (this.unwritable) problems.push(`${cannotUse(this.path, this.unwritable)} ${meanwhile}`)
    else if (this.#isStuck()) problems.push(`Another process has locked the state file ${this.path}. ${meanwhile}`)
    return problems
  }

  /** Does not see queued work. A file that cannot be read at all reads as an empty one. */
  read<T>(work: Work<T>): T {
    if (this.#running) return work(this.#running.db)
    const outcome = this.#onFile(work, true)
    return outcome ? outcome.value : work(keep("empty state", () => prepare(connect(":memory:"))))
  }

  /** One transaction now, with all that is queued, or as soon as the file allows. `done` follows the commit. */
  write(work: Work, done?: () => void): void {
    if (this.#running) {
      work(this.#running.db)
      this.#running.writes.push({ work, done })
      return
    }
    const write = { work, done }
    this.#queue.push(write)
    // A full disk fails only after all the work has run, so that is left to the timer.
    if (!this.unwritable) this.#commit(write)
  }

  /** Joins the next write, or is made within a second, or at the exit. */
  later(work: Work, done?: () => void): void {
    if (this.#running || (this.#isGiven && this.path)) this.write(work, done)
    else if (this.#queue.push({ work, done })) this.#timer ??= setTimeout(() => this.#commit(), LATER_MS).unref()
  }

  /** A write whose result must allow for every other process. It is dropped if the lock is stuck. */
  async writeShared<T>(work: Work<T>): Promise<T | undefined> {
    let result: T | undefined
    const write: Write = { work: (db) => (result = work(db)) }
    while (!this.unwritable) {
      this.#queue.push(write)
      if (this.#commit(write)) return result
      this.#queue.pop()
      if (this.#isStuck()) break
      await Bun.sleep(RETRY_MS * Math.random())
    }
    return undefined
  }

  isRecorded(key: string): boolean {
    return this.#queuedKeys.has(key) || !!this.read((db) => db.query("SELECT 1 FROM told WHERE key = ?").get(key))
  }

  /** Records `key`, and returns whether it is new on this machine. It is new again once its row is pruned. */
  recordOnce(key: string): boolean {
    if (this.isRecorded(key)) return false
    let isNew = true
    this.#queuedKeys.add(key)
    this.write(
      (db) => (isNew = db.query("INSERT OR IGNORE INTO told VALUES (?, ?)").run(key, Date.now()).changes > 0),
      () => this.#queuedKeys.delete(key),
    )
    return isNew
  }

  pruneDaily(now: number = Date.now()): void {
    let hasMore = false
    const pruneSome = (): void =>
      this.write(
        (db) => (hasMore = prune(db, now)),
        () => hasMore && setTimeout(pruneSome, 4 * RETRY_MS).unref(),
      )
    if (this.recordOnce(`pruned ${new Date(now).toISOString().slice(0, 10)}`)) pruneSome()
  }

  /** Commits what is queued, for a process that is about to end. */
  flush(): void {
    if (!this.#queue.length || this.#whileLocked(() => this.#commit())) return
    const cause = this.unwritable ?? "another process has locked it"
    this.sayAtExit(`guardrails: The latest counts were not saved. ${cannotUse(this.path, cause)}`)
  }

  /** Returns whether the queue was committed. A write with a fault is dropped, and thrown if it is the caller's `own`. */
  #commit(own?: Write): boolean {
    clearTimeout(this.#timer)
    this.#timer = undefined
    const writes: Write[] = []
    let current: Write | undefined
    const runQueue = (db: Database): void => {
      writes.length = 0
      this.#running = { db, writes }
      try {
        for (current of this.#queue) current.work(db)
      } finally {
        this.#running = undefined
      }
    }
    try {
      if (!this.#onFile((db) => inTransaction(db, () => runQueue(db)), false)) return false
    } catch (error) {
      this.#queue.splice(current ? this.#queue.indexOf(current) : -1, 1)
      const isCommitted = !this.#queue.length || this.#commit(own)
      if (!current || current === own) throw error
      this.#mishaps.add(`A count could not be saved (${messageOf(error)}).`)
      return isCommitted
    }
    this.unwritable = this.#lockedSince = undefined
    for (const { done } of [...this.#queue.splice(0), ...writes]) done?.()
    return true
  }

  /** Returns nothing if the file fails, and has it tried again later. A fault of `work` itself is thrown. */
  #onFile<T>(work: Work<T>, isRead: boolean, isRetry = false): { value: T } | undefined {
    let db: Database | undefined
    try {
      db = this.#open()
      return { value: work(db) }
    } catch (error) {
      if (this.#isGiven || (db && !failedWith(error, FAULT_OF_FILE) && formatOf(db) === FORMAT)) throw error
      const isLocked = failedWith(error, LOCKED)
      if (isLocked) this.#lockedSince ??= performance.now()
      else if (!isRetry && this.#startOver(error)) return this.#onFile(work, isRead, true)
      if (!isLocked || isRead) this.unwritable = messageOf(error)
      clearTimeout(this.#timer)
      this.#timer = setTimeout(() => this.#commit(), isLocked ? RETRY_MS : LATER_MS).unref()
      return undefined
    }
  }

  /** Closes the file, whose permissions are read only when it opens, and sets aside a damaged one. */
  #startOver(error: unknown): boolean {
    const path = this.path as string
    try {
      // Another process may have replaced it already, which `#open` deals with.
      if (inodeOf(path) !== this.#inode) return true
      this.#db?.close()
      this.#db = undefined
      if (!failedWith(error, DAMAGED)) return true
      const aside = setAside(path)
      this.#former = { db: connect(aside), fate: `was corrupt and is set aside as ${aside}` }
      return true
    } catch {
      // The first error is the one to report.
      return false
    }
  }

  #open(): Database {
    if (this.#isGiven) return this.#db as Database
    const path = this.path as string
    if (this.#db && inodeOf(path) === this.#inode) return this.#db
    if (this.#db) this.#former = { db: this.#db, fate: `${path} was removed or replaced while in use` }
    this.#db = undefined
    const db = createFile(path)
    try {
      this.#inode = inodeOf(path)
      prepare(db, path)
      if (this.#former) this.#carryOver(this.#former, db)
    } catch (error) {
      db.close()
      throw error
    }
    this.#db = db
    return db
  }

  #carryOver({ db, fate }: { db: Database; fate: string }, to: Database): void {
    const lost = inTransaction(to, () => salvage(db, to))
    const outcome = lost.length ? `Rows were lost from: ${lost.join(", ")}. The rest` : "All that it held"
    this.#mishaps.add(`The state file ${fate}. ${outcome} is carried over.`)
    this.#former = undefined
    db.close()
  }

  #isStuck(): boolean {
    return performance.now() - (this.#lockedSince ?? Infinity) > STUCK_MS
  }

  /** Blocks, so it is only for the start and the end of a process. Returns whether `attempt` succeeded. */
  #whileLocked(attempt: () => unknown): boolean {
    while (!attempt()) {
      if (this.#lockedSince === undefined || this.#isStuck()) return false
      Bun.sleepSync(RETRY_MS)
    }
    return true
  }
}

/** The command's way in. It never creates the file or sets it aside, and a file that is not there reads as empty. */
export function inspectState(access: "readonly" | "readwrite"): State {
  const path = statePath()
  try {
    if (!statSync(path, { throwIfNoEntry: false })?.size) return new State(path, prepare(connect(":memory:")))
    const db = connect(path)
    db.run(`PRAGMA busy_timeout = ${COMMAND_WAIT_MS}`)
    // Only a copy is converted for reading. Bytes 18 and 19 turn off its write-ahead log, which memory cannot have.
    const needsCopy = access === "readonly" && formatOf(db) < FORMAT
    const usable = needsCopy ? Database.deserialize(db.serialize().fill(1, 18, 20)) : db
    return new State(path, prepare(usable, path, COMMAND_WAIT_MS))
  } catch (error) {
    throw new Error(cannotUse(path, messageOf(error)))
  }
}

/** Throws if the file is damaged, or if a plugin could not write it. */
export function checkHealth(state: State): void {
  try {
    const verdict = state.read((db) => db.query("PRAGMA quick_check(1)").values()[0]?.[0])
    if (verdict !== "ok") throw new Error(`it is corrupt: ${verdict}`)
    for (const path of [statePath(), dirname(statePath())].filter(existsSync)) accessSync(path, constants.W_OK)
  } catch (error) {
    throw new Error(cannotUse(statePath(), messageOf(error)))
  }
}
