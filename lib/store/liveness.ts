// A process shows that it lives by locking a file, which the kernel unlocks however it dies. Unlike a process id,
// a lock is never reused, and means the same inside a container. SQLite is the portable way to take one.
import { Database } from "bun:sqlite"
import { existsSync, rmSync } from "node:fs"
import { keep } from "../base/process.ts"
import { failedWith } from "./file.ts"
import type { State } from "./state.ts"

const lockPath = (statePath: string, owner: string): string => `${statePath}.${encodeURIComponent(owner)}.lock`

function lock(path: string): () => void {
  const db = new Database(path)
  try {
    db.run("PRAGMA journal_mode = MEMORY")
    db.run("BEGIN EXCLUSIVE")
  } catch (error) {
    db.close()
    throw error
  }
  return () => {
    // Windows cannot delete a file that is open, here or in a process that is testing the lock.
    db.close()
    try {
      rmSync(path, { force: true })
    } catch {
      // The process that has it open deletes it.
    }
  }
}

/** Returns the function that ends it. */
export function showLife(statePath: string, owner: string): () => void {
  try {
    return lock(lockPath(statePath, owner))
  } catch {
    // The state file beside it is about to fail too, and that is reported.
    return () => undefined
  }
}

/** This process's name in the tables, whose lock file the kernel releases however the process ends. */
export function ownerIn({ path }: State): string {
  const life = keep(`life ${path}`, (): { owner: string; end?: () => void } => {
    process.once("exit", () => life.end?.())
    return { owner: crypto.randomUUID() }
  })
  // The lock file is missing at first, and again if the state directory was deleted.
  if (path && !existsSync(lockPath(path, life.owner))) life.end = showLife(path, life.owner)
  return life.owner
}

/** Also removes the lock file of an owner that has died. */
export function isAlive(statePath: string, owner: string): boolean {
  const path = lockPath(statePath, owner)
  try {
    if (existsSync(path)) lock(path)()
    return false
  } catch (error) {
    return failedWith(error, /BUSY|LOCKED/) || existsSync(path)
  }
}
