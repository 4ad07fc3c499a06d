import { Database } from "bun:sqlite"
import { expect, test } from "bun:test"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { DAY_MS, KEEP_DAYS, LATEST_MIGRATION, migrate, schemaVersion, tablesOf } from "../../../lib/store/schema.ts"
import { State } from "../../../lib/store/state.ts"
import { until } from "../../support/home.ts"
import { scratch } from "../../support/stage.ts"

const column = (db, sql) => db.query(sql).values().flat()

test("a migration that fails leaves nothing of itself, and those before it stay", () => {
  const db = new Database(":memory:")
  const first = "CREATE TABLE migrations (number, at)"
  expect(() => migrate(db, [first, "CREATE TABLE half (a); CREATE TABLE half (a)"])).toThrow("already exists")
  expect(tablesOf(db)).toEqual(["migrations"])
  migrate(db, [first, "CREATE TABLE whole (a)"])
  expect(column(db, "SELECT number FROM migrations")).toEqual([1, 2])
})

test("migrating a file of format 1 leaves its tables, rows and version as they were", () => {
  const db = new Database(":memory:")
  db.run(readFileSync(join(import.meta.dir, "format-1.sql"), "utf8"))
  const tables = tablesOf(db)
  const contents = () => tables.map((table) => db.prepare(`SELECT * FROM ${table}`).all())
  const before = contents()
  migrate(db)
  expect(contents()).toEqual(before)
  expect(schemaVersion(db)).toBe(1)
  expect(column(db, "SELECT count(*) FROM migrations")).toEqual([LATEST_MIGRATION])
})

test("a file that a later release has migrated further is shared, and one of a later format is left alone", () => {
  const path = join(scratch(), "state.db")
  const later = new State(path)
  later.write((db) => db.run("CREATE TABLE later (a); INSERT INTO migrations VALUES (999, 0)"))
  new State(path).recordOnce("shared")
  expect(later.recordOnce("shared")).toBe(false)

  later.write((db) => db.run("PRAGMA user_version = 2"))
  const state = new State(path)
  expect([state.recordOnce("apart"), state.recordOnce("apart"), later.recordOnce("apart")]).toEqual([true, false, true])
  expect(state.problems).toEqual([expect.stringContaining("newer version")])
})

test("many old sessions are pruned a few at a time, with their lines, until none is left", async () => {
  const state = new State()
  const numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 500)"
  state.write((db) => {
    db.run(`${numbers} INSERT INTO sessions SELECT i, i, '/', '{}', iif(i = 7, ${Date.now()}, 0) FROM n`)
    db.run("INSERT INTO lines SELECT id, 'piece', 'line' FROM sessions")
  })
  const left = () => state.read((db) => column(db, "SELECT id FROM sessions UNION ALL SELECT session FROM lines"))
  state.pruneDaily(Date.now() + (KEEP_DAYS - 1) * DAY_MS)
  expect(left().length).toBeGreaterThan(2)
  await until(() => left().length <= 2)
  expect(left()).toEqual(["7", "7"])
})
