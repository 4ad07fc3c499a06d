// The command's way into the state file. Unlike a plugin's, it never creates the file or sets it aside.
import { Database } from "bun:sqlite"
import { accessSync, constants, existsSync, statSync } from "node:fs"
import { dirname } from "node:path"
import { messageOf } from "../base/text.ts"
import { checkVersion, copyOfFile, inMemory } from "./file.ts"
import { migrate } from "./schema.ts"
import { State, statePath } from "./state.ts"

const BUSY_TIMEOUT_MS = 5000

function openToWrite(path: string): Database {
  const db = new Database(path, { readwrite: true })
  db.run(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`)
  checkVersion(db)
  migrate(db)
  return db
}

function explained<T>(action: () => T): T {
  try {
    return action()
  } catch (error) {
    throw new Error(`The state file ${statePath()} cannot be used (${messageOf(error)}).`)
  }
}

/** A file that is not there yet reads as an empty one. "readonly" is a copy in memory, so a lock does not stop it. */
export function inspectState(access: "readonly" | "readwrite"): State {
  const path = statePath()
  const open = access === "readonly" ? copyOfFile : openToWrite
  return explained(() => new State(path, statSync(path, { throwIfNoEntry: false })?.size ? open(path) : inMemory()))
}

/** Throws if the file is damaged, or if a plugin could not write it. */
export function checkHealth(state: State): void {
  explained(() => {
    const verdict = state.read((db) => db.query("PRAGMA quick_check(1)").values()[0]?.[0])
    if (verdict !== "ok") throw new Error(`it is corrupt: ${verdict}`)
    for (const path of [statePath(), dirname(statePath())].filter(existsSync)) accessSync(path, constants.W_OK)
  })
}
