// While the state file is locked or gone, work runs on a copy in memory, and each write waits here to run on the file.
import { type Database, SQLiteError } from "bun:sqlite"
import type { Connection } from "./connection.ts"
import { isBusy } from "./file.ts"
import { rescueFile, type Work } from "./rescue.ts"

/** The longest that one call waits for a lock, or works on the backlog. */
const BLOCK_MS = 20
const RETRY_MS = 25
/** A lock that lasts longer is stuck, and not a matter of busy processes. */
const STUCK_MS = 2000
/** Whatever is deleting the directory gets this long to finish. */
const DELETING_MS = 250

/** Work that no longer applies is dropped, as its caller has long had an answer. A failure of the file is thrown. */
export function replay(work: Work, db: Database): void {
  try {
    db.transaction(work)(db)
  } catch (error) {
    if (error instanceof SQLiteError && !error.code?.includes("CONSTRAINT")) throw error
  }
}

export class Backlog {
  /** The writes that the file still lacks, oldest first. */
  writes: Work[] = []
  /** Set while this process is behind: when that began, and the last known state with the writes applied. */
  behind?: { since: number; copy: Database }
  readonly #file: Connection
  #nextTry = 0
  #timer?: Timer

  constructor(file: Connection) {
    this.#file = file
  }

  /** Runs the backlog and then `work` on the file. Returns nothing if that cannot be done within `waitMs`. */
  onFile<T>(access: "read" | "write", work: Work<T>, waitMs = this.behind ? 0 : BLOCK_MS): { value: T } | undefined {
    const deadline = performance.now() + waitMs
    while (deadline >= this.#nextTry) {
      try {
        if (this.writes.length) this.#writeSome()
        if (!this.writes.length) {
          const value = this.#file[access](work)
          this.behind = undefined
          return { value }
        }
      } catch (error) {
        if (!this.#file.isFailure(error)) throw error
        // Deleting the file is also a way to be rid of a stuck lock.
        if (!isBusy(error) || (this.isStuck() && this.#file.moved)) {
          this.#replaceFile(error)
          continue
        }
      }
      if (performance.now() >= deadline) {
        if (this.behind) this.#nextTry = performance.now() + RETRY_MS
        break
      }
      Bun.sleepSync(1)
    }
    return undefined
  }

  /** Notices a file that was deleted, and writes the backlog. Returns whether the file now has everything. */
  catchUp(waitMs?: number): boolean {
    if (this.onFile(this.#file.moved ? "write" : "read", () => undefined, waitMs)) return true
    this.fallBehind()
    return false
  }

  /** Runs `work` on the copy, and keeps it for the file. */
  defer<T>(work: Work<T>, since?: number): T {
    const copy = this.fallBehind(since)
    const result = copy.transaction(work)(copy)
    this.writes.push(work)
    return result
  }

  /** Returns the copy, and tries the file from now on until this process has caught up. */
  fallBehind(since: number = performance.now()): Database {
    this.behind ??= { since, copy: this.#file.copy() }
    this.#timer ??= setInterval(() => {
      if (!this.catchUp()) return
      clearInterval(this.#timer)
      this.#timer = undefined
    }, RETRY_MS).unref()
    return this.behind.copy
  }

  /** `waitingSince` is for a caller that has waited for the file by itself. */
  isStuck(waitingSince: number = Infinity): boolean {
    return performance.now() - Math.min(waitingSince, this.behind?.since ?? Infinity) > STUCK_MS
  }

  #writeSome(): void {
    const written = this.#file.write((db) => {
      const deadline = performance.now() + BLOCK_MS
      let count = 0
      do replay(this.writes[count++] as Work, db)
      while (count < this.writes.length && performance.now() < deadline)
      return count
    })
    this.writes.splice(0, written)
  }

  #replaceFile(error: unknown): void {
    this.fallBehind()
    const old = this.#file.replace(error)
    if (this.#file.triesLeft) this.#nextTry = performance.now() + DELETING_MS
    if (old) this.writes = [...rescueFile(old), ...this.writes]
  }
}
