// The command's way into the state file. Unlike a plugin's, it never creates the file or sets it aside.
import { Database } from "bun:sqlite"
import { statSync } from "node:fs"
import { messageOf } from "../base/text.ts"
import { SCHEMA_VERSION } from "../store/schema.ts"
import { State, schemaVersion, statePath } from "../store/state.ts"

const BUSY_TIMEOUT_MS = 5000

export interface Learned {
  model: string
  name: string
  value: number
  guessed: boolean
  expires: number
}

/** A state file that is not there yet reads as an empty one. */
export function withState<T>(access: "readonly" | "readwrite", work: (db: Database) => T): T {
  const path = statePath()
  try {
    if (!statSync(path, { throwIfNoEntry: false })?.size) return new State().read(work)
    using db = new Database(path, { [access]: true })
    db.run(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`)
    if (schemaVersion(db) > SCHEMA_VERSION) throw new Error("it is from a newer version")
    return work(db)
  } catch (error) {
    throw new Error(`The state file ${path} cannot be used (${messageOf(error)}).`)
  }
}

export const readLearned = (db: Database): Learned[] =>
  db
    .query<Learned, [number]>(
      "SELECT model, name, value, guessed, expires FROM learned WHERE expires > ? ORDER BY model, name",
    )
    .all(Date.now())
    .map((row) => ({ ...row, guessed: Boolean(row.guessed) }))
