// The tables of the state file, and how a file comes to have them.
import type { Database } from "bun:sqlite"

/**
 * `PRAGMA user_version`. Every release gives up on a file with a higher one, so it rises only for a change that an
 * older release, running in another terminal, could not live with.
 */
export const SCHEMA_VERSION = 1
export const KEEP_DAYS = 90
export const DAY_MS = 86_400_000
const PRUNED_AT_ONCE = 200

/**
 * Each is numbered by its place, from 1, and is never edited once released. One may add a table or an index, but no
 * column: older releases insert by position.
 */
const MIGRATIONS = [
  // The first release made these tables without recording a migration.
  `CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL,
    tally TEXT NOT NULL, updated INTEGER NOT NULL);
  CREATE INDEX IF NOT EXISTS sessions_by_root ON sessions (root);
  CREATE TABLE IF NOT EXISTS days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece))
    WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (session, model));
  CREATE TABLE IF NOT EXISTS learned (model TEXT, name TEXT, value INTEGER NOT NULL, guessed INTEGER NOT NULL,
    basis TEXT NOT NULL, expires INTEGER NOT NULL, PRIMARY KEY (model, name)) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ticket INTEGER, owner TEXT NOT NULL,
    pid INTEGER NOT NULL, provider TEXT NOT NULL, model TEXT, providerLimit INTEGER, modelLimit INTEGER,
    held INTEGER NOT NULL, since INTEGER NOT NULL, expires INTEGER);
  CREATE TABLE IF NOT EXISTS told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE IF NOT EXISTS loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL,
    place TEXT NOT NULL, fault TEXT, at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
  CREATE TABLE migrations (number INTEGER PRIMARY KEY, at INTEGER NOT NULL);
  PRAGMA user_version = ${SCHEMA_VERSION};`,

  `CREATE TABLE pacing (id TEXT PRIMARY KEY, owner TEXT, value TEXT NOT NULL, written INTEGER NOT NULL,
    expires INTEGER NOT NULL) WITHOUT ROWID;`,

  `CREATE TABLE processes (owner TEXT, checkout TEXT, pid INTEGER NOT NULL, host TEXT NOT NULL,
    loaded INTEGER NOT NULL, PRIMARY KEY (owner, checkout)) WITHOUT ROWID;
  CREATE TABLE activity (session TEXT PRIMARY KEY, title TEXT, owner TEXT, updated INTEGER NOT NULL);
  CREATE TABLE sights (provider TEXT PRIMARY KEY, sight TEXT NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;`,

  `CREATE TABLE refused (model TEXT, name TEXT, size INTEGER NOT NULL, expires INTEGER NOT NULL,
    PRIMARY KEY (model, name)) WITHOUT ROWID;
  CREATE TABLE team_spend (team TEXT, day TEXT, source TEXT, cost REAL NOT NULL, PRIMARY KEY (team, day, source))
    WITHOUT ROWID;`,

  `CREATE TABLE rescued_spend (source TEXT, day TEXT, cost REAL NOT NULL, PRIMARY KEY (day, source)) WITHOUT ROWID;`,

  `CREATE TABLE ceilings (budget TEXT PRIMARY KEY, dollars REAL NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID;`,
]

export const LATEST_MIGRATION = MIGRATIONS.length

export const schemaVersion = (db: Database): number => Number(db.query("PRAGMA user_version").values()[0]?.[0])

export const tablesOf = (db: Database): string[] =>
  db
    .query<{ name: string }, []>("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    .all()
    .map(({ name }) => name)

const lastMigration = (db: Database): number =>
  tablesOf(db).includes("migrations") ? Number(db.query("SELECT max(number) FROM migrations").values()[0]?.[0]) : 0

/** Applies the migrations that `db` lacks, each in one transaction. */
export function migrate(db: Database, migrations: string[] = MIGRATIONS): void {
  const applyNext = db.transaction(() => {
    // Another process may have migrated while this one waited for the lock.
    const last = lastMigration(db)
    const next = migrations[last]
    if (!next) return
    db.run(next)
    db.run("INSERT INTO migrations VALUES (?, ?)", [last + 1, Date.now()])
  })
  while (lastMigration(db) < migrations.length) applyNext.immediate()
}

/** Removes old rows, but few enough not to hold up the host. Returns whether it should be called again. */
export function prune(db: Database, now: number): boolean {
  const oldest = now - KEEP_DAYS * DAY_MS
  const some = (table: string) => `SELECT rowid FROM ${table} WHERE updated < ? LIMIT ${PRUNED_AT_ONCE}`
  const sessions = `FROM sessions WHERE rowid IN (${some("sessions")})`
  db.run(`DELETE FROM lines WHERE session IN (SELECT id ${sessions})`, [oldest])
  const removed =
    db.run(`DELETE ${sessions}`, [oldest]).changes +
    db.run(`DELETE FROM fits WHERE rowid IN (${some("fits")})`, [oldest]).changes
  db.run("DELETE FROM days WHERE day < date(? / 1000, 'unixepoch')", [oldest])
  db.run("DELETE FROM rescued_spend WHERE day < date(? / 1000, 'unixepoch')", [oldest])
  db.run("DELETE FROM team_spend WHERE day < date(? / 1000, 'unixepoch')", [now - DAY_MS])
  db.run("DELETE FROM told WHERE at < ?", [oldest])
  db.run("DELETE FROM activity WHERE updated < ?", [oldest])
  db.run("DELETE FROM sights WHERE at < ?", [oldest])
  db.run("DELETE FROM loads WHERE at < ?", [oldest])
  db.run("DELETE FROM learned WHERE expires < ?", [now])
  db.run("DELETE FROM refused WHERE expires < ?", [now])
  return removed >= PRUNED_AT_ONCE
}
