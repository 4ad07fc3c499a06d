// The one SQLite file that outlives hooks, reloads and processes. Whatever happens to it, the guards go on.
import type { Database } from "bun:sqlite"
import { join } from "node:path"
import { stateDirectory } from "../base/paths.ts"
import { keep } from "../base/process.ts"
import { messageOf } from "../base/text.ts"
import { Backlog, replay } from "./backlog.ts"
import { Connection } from "./connection.ts"
import { findUnwritten, leaveUnwritten, type Work } from "./rescue.ts"
import { LATEST_MIGRATION, prune } from "./schema.ts"

const REFRESH_MS = 1000
const FLUSH_MS = 500
const PRUNE_PAUSE_MS = 100

export const statePath = (): string => join(stateDirectory(), "state.db")

/** Another release in this process has a State of its own. */
export const sharedState = (): State =>
  keep(`state ${LATEST_MIGRATION} ${statePath()}`, () => {
    const state = new State(statePath())
    setInterval(() => state.refresh(), REFRESH_MS).unref()
    process.on("exit", () => state.flush())
    return state
  })

export class State {
  /** What is wrong with each team's server, in words for the user. */
  readonly outages = new Map<object, string>()
  readonly #file: Connection
  readonly #backlog: Backlog
  /** The files of unwritten counts that this process has taken in. */
  readonly #taken = new Set<string>()
  /** The database of the work that is running, which nested calls join. */
  #current?: Database

  /** Without a path, the state is in memory. A `db` that is given is used as it is, and its failures are thrown. */
  constructor(path?: string, db?: Database) {
    this.#file = new Connection(path, db)
    this.#backlog = new Backlog(this.#file)
    if (!db) this.refresh()
  }

  /** Unset if the state is in memory for good. */
  get path(): string | undefined {
    return this.#file.path
  }

  /** What the user should be told. */
  get problems(): string[] {
    // Every hook asks, and there is seldom anything.
    if (!this.#file.problems.size && !this.outages.size && !this.#backlog.behind) return []
    const problems = [...this.#file.problems, ...this.outages.values()]
    if (!this.#backlog.isStuck()) return problems
    const meanwhile = "Limits go on from its last known counts, and new counts are added when it is free."
    return [...problems, `Another process has locked the state file ${this.path}. ${meanwhile}`]
  }

  /** `work` must not write. */
  read<T>(work: Work<T>): T {
    if (this.#current) return work(this.#current)
    const joined = this.#joinable(work)
    const done = this.#backlog.onFile("read", joined)
    return done ? done.value : joined(this.#backlog.fallBehind())
  }

  /** One transaction. `work` may run on a copy now and on the file later, so it has no other effect. */
  write<T>(work: Work<T>): T {
    if (this.#current) return work(this.#current)
    const joined = this.#joinable(work)
    const done = this.#backlog.onFile("write", joined)
    return done ? done.value : this.#backlog.defer(joined)
  }

  /** A write whose result must allow for every other process. It waits for the file, unless the lock is stuck. */
  async writeShared<T>(work: Work<T>): Promise<T> {
    const joined = this.#joinable(work)
    const since = performance.now()
    while (true) {
      const done = this.#backlog.onFile("write", joined, 0)
      if (done) return done.value
      if (this.#backlog.isStuck(since)) return this.#backlog.defer(joined, since)
      await Bun.sleep(1)
    }
  }

  /** Records `key`, and returns whether it is new on this machine. It is new again once its row is pruned. */
  recordOnce(key: string): boolean {
    if (this.read((db) => db.query("SELECT 1 FROM told WHERE key = ?").get(key))) return false
    return this.write((db) => db.query("INSERT OR IGNORE INTO told VALUES (?, ?)").run(key, Date.now()).changes > 0)
  }

  pruneDaily(now: number = Date.now()): void {
    const pruneSome = (): void => {
      if (this.write((db) => prune(db, now))) setTimeout(pruneSome, PRUNE_PAUSE_MS).unref()
    }
    if (this.recordOnce(`pruned ${new Date(now).toISOString().slice(0, 10)}`)) pruneSome()
  }

  /** Notices a file that was deleted, and takes in what processes that have ended could not write. */
  refresh(): void {
    this.#backlog.catchUp()
    for (const { id, work, remove } of this.path ? findUnwritten(this.path) : []) {
      if (!this.#taken.has(id)) this.write(work)
      this.#taken.add(id)
      if (this.path && !this.#backlog.behind) remove()
    }
  }

  /** For a process that is about to end: writes the backlog, or leaves it beside a file that is still locked. */
  flush(): void {
    try {
      this.refresh()
      if (this.#backlog.catchUp(FLUSH_MS) || !this.path) return
      const copy = this.#file.copy()
      // What others left is still in their files, so it must not be part of this one's.
      for (const { work } of findUnwritten(this.path)) replay(work, copy)
      leaveUnwritten(this.path, copy, () => {
        for (const work of this.#backlog.writes.splice(0)) replay(work, copy)
      })
    } catch (error) {
      console.error(`guardrails: The latest counts could not be saved (${messageOf(error)}).`)
    }
  }

  #joinable<T>(work: Work<T>): Work<T> {
    return (db) => {
      this.#current = db
      try {
        return work(db)
      } finally {
        this.#current = undefined
      }
    }
  }
}
