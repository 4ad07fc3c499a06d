import type { Database } from "bun:sqlite"

/** A change to these tables, or to the JSON in them, needs a new version and a migration from this one. */
export const SCHEMA_VERSION = 1
export const KEEP_DAYS = 90
export const DAY_MS = 86_400_000

export const SCHEMA = `
  CREATE TABLE sessions (id TEXT PRIMARY KEY, root TEXT NOT NULL, directory TEXT NOT NULL, tally TEXT NOT NULL,
    updated INTEGER NOT NULL);
  CREATE INDEX sessions_by_root ON sessions (root);
  CREATE TABLE days (day TEXT PRIMARY KEY, cost REAL NOT NULL) WITHOUT ROWID;
  CREATE TABLE lines (session TEXT, piece TEXT, line TEXT NOT NULL, PRIMARY KEY (session, piece)) WITHOUT ROWID;
  CREATE TABLE fits (session TEXT, model TEXT, memory TEXT NOT NULL, updated INTEGER NOT NULL,
    PRIMARY KEY (session, model));
  CREATE TABLE learned (model TEXT, name TEXT, value INTEGER NOT NULL, guessed INTEGER NOT NULL,
    basis TEXT NOT NULL, expires INTEGER NOT NULL, PRIMARY KEY (model, name)) WITHOUT ROWID;
  CREATE TABLE leases (id INTEGER PRIMARY KEY AUTOINCREMENT, ticket INTEGER, owner TEXT NOT NULL,
    pid INTEGER NOT NULL, provider TEXT NOT NULL, model TEXT, providerLimit INTEGER, modelLimit INTEGER,
    held INTEGER NOT NULL, since INTEGER NOT NULL, expires INTEGER);
  CREATE TABLE told (key TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
  CREATE TABLE loads (plugin TEXT, host TEXT, directory TEXT, checkout TEXT NOT NULL, place TEXT NOT NULL, fault TEXT,
    at INTEGER NOT NULL, PRIMARY KEY (plugin, host, directory));
  PRAGMA user_version = ${SCHEMA_VERSION};
`

export const TABLES = ["sessions", "days", "lines", "fits", "learned", "leases", "told", "loads"]

export function prune(db: Database, now: number): void {
  const oldest = now - KEEP_DAYS * DAY_MS
  db.run("DELETE FROM lines WHERE session IN (SELECT id FROM sessions WHERE updated < ?)", [oldest])
  db.run("DELETE FROM sessions WHERE updated < ?", [oldest])
  db.run("DELETE FROM fits WHERE updated < ?", [oldest])
  db.run("DELETE FROM days WHERE day < date(? / 1000, 'unixepoch')", [oldest])
  db.run("DELETE FROM told WHERE at < ?", [oldest])
  db.run("DELETE FROM loads WHERE at < ?", [oldest])
  db.run("DELETE FROM learned WHERE expires < ?", [now])
}
