// Looks at a state file, and locks it, as another program would.
import { Database } from "bun:sqlite"
import { existsSync } from "node:fs"

/** All the spend that the file itself holds, or undefined while it is missing or being made. */
export function spendIn(path) {
  if (!existsSync(path)) return undefined
  try {
    using db = new Database(path, { readonly: true })
    return db.query("SELECT total(cost) AS cost FROM days").get().cost
  } catch {
    return undefined
  }
}

/** Returns the function that unlocks. An "EXCLUSIVE" lock keeps readers out too. */
export function lock(path, mode = "NORMAL") {
  const db = new Database(path)
  db.run(`PRAGMA busy_timeout = 30000; PRAGMA locking_mode = ${mode}; BEGIN EXCLUSIVE`)
  return () => db.close()
}
