// Opens, copies and sets aside the state file. Nothing here waits for a lock: it throws, and the caller tries again.
import { Database, SQLiteError } from "bun:sqlite"
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, statSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { remember } from "../base/records.ts"
import { migrate, SCHEMA_VERSION, schemaVersion } from "./schema.ts"

/** Bytes 18 and 19 of a database are 2 if it has a write-ahead log, which one in memory cannot have. */
const JOURNAL_BYTES = [18, 20]

export const failedWith = (error: unknown, codes: RegExp): boolean =>
  error instanceof SQLiteError && codes.test(error.code ?? "")

export const isBusy = (error: unknown): boolean => failedWith(error, /BUSY|PROTOCOL/)

/** Differs once the file is deleted or replaced, as an inode is not used again while the old file is open. */
export function inodeOf(path: string): bigint | undefined {
  try {
    return statSync(path, { bigint: true }).ino
  } catch {
    return undefined
  }
}

/** Makes an empty file if there is none, and returns its inode. */
export function ensureFile(path: string): bigint | undefined {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  // Running processes still share the index of a file that was deleted alone, so a new file must not adopt it.
  if (existsSync(`${path}-shm`) && !existsSync(path)) rmSync(`${path}-shm`, { force: true })
  new Database(path).close()
  return inodeOf(path)
}

export function checkVersion(db: Database): void {
  if (schemaVersion(db) > SCHEMA_VERSION) throw new Error("it is from a newer version, and is left untouched")
}

export function openFile(path: string): Database {
  const db = new Database(path)
  try {
    checkVersion(db)
    db.run("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL")
    migrate(db)
  } catch (error) {
    db.close()
    throw error
  }
  // Bun keeps only 20 prepared statements, and a step uses more.
  const statements = new Map<string, unknown>()
  return Object.assign(db, { query: (sql: string) => remember(statements, sql, () => db.prepare(sql)) })
}

export function inMemory(): Database {
  const db = new Database(":memory:")
  migrate(db)
  return db
}

/** A copy in memory, with every table of this release. */
export function copyOf(db: Database): Database {
  checkVersion(db)
  const copy = Database.deserialize(db.serialize().fill(1, ...JOURNAL_BYTES))
  migrate(copy)
  return copy
}

/** The same for a file, even one that another process has locked. */
export function copyOfFile(path: string): Database {
  try {
    using db = new Database(path, { readonly: true })
    return copyOf(db)
  } catch (error) {
    if (!failedWith(error, /BUSY$/)) throw error
  }
  // The lock keeps out readers too. So this process holds none of its own, which copying the file would drop.
  const folder = mkdtempSync(join(tmpdir(), "guardrails-state-"))
  try {
    for (const suffix of ["", "-wal"]) {
      if (existsSync(path + suffix)) copyFileSync(path + suffix, join(folder, `copy${suffix}`))
    }
    using db = new Database(join(folder, "copy"))
    return copyOf(db)
  } finally {
    rmSync(folder, { recursive: true })
  }
}

/** Returns the file's new name, unless it cannot be renamed. */
export function setAside(path: string): string | undefined {
  const aside = `${path}.corrupt-${Date.now()}`
  try {
    for (const suffix of ["-wal", "-shm", ""]) {
      if (existsSync(path + suffix)) renameSync(path + suffix, aside + suffix)
    }
    return aside
  } catch {
    return undefined
  }
}
