// The tables of the state file, and how long their rows are kept.
import type { Database } from "bun:sqlite"

/** `PRAGMA user_version`. A file with a higher one is left alone, and `upgrade.ts` converts a lower one. */
export const FORMAT = 2
export const KEEP_DAYS = 90
export const DAY_MS = 86_400_000
const PRUNED_AT_ONCE = 200

export const SCHEMA = `
  CREATE TABLE days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
  CREATE TABLE tallies (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL, tally TEXT NOT NULL,
    updated INTEGER NOT NULL);
  CREATE INDEX tallies_by_root ON tallies (root);
  CREATE TABLE lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece)) WITHOUT ROWID;
  CREATE TABLE grants (key TEXT PRIMARY KEY, added REAL NOT NULL, ceiling REAL NOT NULL, at INTEGER NOT NULL)
    WITHOUT ROWID;
  CREATE TABLE quotas (provider TEXT PRIMARY KEY, quota TEXT NOT NULL, expires INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE team_spend (team TEXT, day TEXT, source TEXT, cost REAL NOT NULL, PRIMARY KEY (team, day, source))
    WITHOUT ROWID;

  CREATE TABLE session_fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (session, model));
  CREATE TABLE learned (model TEXT, name TEXT, value INTEGER NOT NULL, basis TEXT NOT NULL, expires INTEGER NOT NULL,
    PRIMARY KEY (model, name)) WITHOUT ROWID;

  CREATE TABLE slots (id TEXT PRIMARY KEY, owner TEXT NOT NULL, entry TEXT NOT NULL, written INTEGER NOT NULL)
    WITHOUT ROWID;
  CREATE TABLE used_up (model TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE switches (session TEXT PRIMARY KEY, first TEXT NOT NULL, current TEXT NOT NULL, at INTEGER NOT NULL)
    WITHOUT ROWID;

  CREATE TABLE told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL, place TEXT NOT NULL, fault TEXT,
    at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
  CREATE TABLE processes (owner TEXT, checkout TEXT, pid INTEGER NOT NULL, host TEXT NOT NULL,
    loaded INTEGER NOT NULL, PRIMARY KEY (owner, checkout)) WITHOUT ROWID;
  CREATE TABLE session_activity (session TEXT PRIMARY KEY, title TEXT, owner TEXT, notices TEXT, ending TEXT,
    until INTEGER, updated INTEGER NOT NULL);
  CREATE TABLE sights (provider TEXT PRIMARY KEY, sight TEXT NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;

  PRAGMA user_version = ${FORMAT};`

export type Row = (string | number | null)[]

export const formatOf = (db: Database): number => Number(db.query("PRAGMA user_version").values()[0]?.[0])

export function tablesOf(db: Database): string[] {
  const select = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
  return db.query(select).values().flat() as string[]
}

/** One row at a time, as a table may be larger than is wise to hold in memory. */
export function* rowsOf(db: Database, table: string): Generator<Row> {
  using select = db.prepare<object, []>(`SELECT * FROM "${table}"`)
  for (const row of select.iterate()) yield Object.values(row)
}

/** Removes old rows, but few enough not to hold up the host. Returns whether it should be called again. */
export function prune(db: Database, now: number): boolean {
  const oldest = now - KEEP_DAYS * DAY_MS
  const someOf = (table: string) =>
    `FROM ${table} WHERE rowid IN (SELECT rowid FROM ${table} WHERE updated < ? LIMIT ${PRUNED_AT_ONCE})`
  db.run(`DELETE FROM lines WHERE session IN (SELECT id ${someOf("tallies")})`, [oldest])
  const removed = ["tallies", "session_fits"].map((table) => db.run(`DELETE ${someOf(table)}`, [oldest]).changes)
  db.run("DELETE FROM days WHERE day < date(? / 1000, 'unixepoch')", [oldest])
  db.run("DELETE FROM team_spend WHERE day < date(? / 1000, 'unixepoch')", [now - DAY_MS])
  db.run("DELETE FROM session_activity WHERE updated < ?", [oldest])
  db.run("DELETE FROM learned WHERE expires < ?", [now])
  for (const table of ["grants", "told", "sights", "loads", "switches"])
    db.run(`DELETE FROM ${table} WHERE at < ?`, [oldest])
  return removed.includes(PRUNED_AT_ONCE)
}
