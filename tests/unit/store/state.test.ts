import { Database } from "bun:sqlite"
import { expect, test } from "bun:test"
import { readdirSync, readFileSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { tripwire } from "../../../lib/budget/tripwire.ts"
import { allLearned, readFit } from "../../../lib/store/fits.ts"
import { DAY_MS, KEEP_DAYS } from "../../../lib/store/schema.ts"
import { State } from "../../../lib/store/state.ts"
import { draftOf, entriesOf, requestOf, scratch, sessionOf, stageHost, usageOf } from "../../support/stage.ts"

const newPath = () => join(scratch(), "state.db")
const root = sessionOf("root")

function stepsAllowed(state, between = () => undefined) {
  const guard = tripwire(stageHost({ budgets: { steps: { hard: 4 } } }, { state }))
  let steps = 0
  while (steps < 10 && !guard.admit(requestOf(root))) between(++steps)
  return steps
}

test("with a directory that cannot be made, limits apply in memory and the user is told once", () => {
  const blocked = newPath()
  writeFileSync(blocked, "")
  const state = new State(join(blocked, "folder", "state.db"))
  expect(stepsAllowed(state)).toBe(4)
  expect(state.problems).toEqual([expect.stringContaining("Limits still apply in this process")])
})

test.each([
  ["becomes read-only", "PRAGMA query_only = 1"],
  ["fills its disk", "PRAGMA max_page_count = 1"],
])("when the file %s in mid-session, the count goes on from where it was", (_, pragma) => {
  const state = new State(newPath())
  function fail(steps) {
    if (steps !== 2) return
    state.read((db) => db.run(pragma))
    state.recordOnce("x".repeat(50_000))
  }
  expect(stepsAllowed(state, fail)).toBe(4)
  expect(state.problems).toEqual([expect.stringContaining("cannot be used")])
})

test.each([
  ["is no database", () => Buffer.alloc(9000, "text")],
  ["is damaged past its header", (bytes) => bytes.fill(0xff, 8192)],
])("a file that %s is set aside whole, and a new one is begun", (_, damage) => {
  const path = newPath()
  const healthy = new State(newPath())
  stepsAllowed(healthy)
  const damaged = damage(healthy.read((db) => db.serialize()))
  writeFileSync(path, damaged)
  const state = new State(path)
  expect(stepsAllowed(state)).toBe(4)
  expect(state.problems).toEqual([expect.stringContaining("set aside")])
  const aside = readdirSync(dirname(path)).find((name) => /corrupt-\d+$/.test(name))
  expect(readFileSync(join(dirname(path), aside))).toEqual(damaged)
  expect(stepsAllowed(new State(path))).toBe(0)
})

test("rows are pruned at their stated age, and not before", () => {
  const state = new State()
  const guard = tripwire(stageHost({}, { state }))
  guard.shape(draftOf(root, entriesOf(["user", "hi"])))
  guard.requestEnded(requestOf(root), usageOf())
  const filled = () =>
    ["sessions", "days", "lines"].filter((table) => state.read((db) => db.query(`SELECT 1 FROM ${table}`).get()))
  state.pruneDaily(Date.now() + (KEEP_DAYS - 2) * DAY_MS)
  expect(filled()).toEqual(["sessions", "days", "lines"])
  state.pruneDaily(Date.now() + (KEEP_DAYS + 2) * DAY_MS)
  expect(filled()).toEqual([])
})

test("a state file of format 1 opens whole", () => {
  const path = newPath()
  using db = new Database(path)
  db.run(readFileSync(join(import.meta.dir, "format-1.sql"), "utf8"))
  const state = new State(path)
  const guard = tripwire(stageHost({ budgets: { cost: { hard: 1 } } }, { state }))
  const report = guard.command.run(root, "")
  expect(report).toMatch(/cost +\$3\.00\/\$3 +LIMIT/)
  expect(report).toMatch(/steps +2\/120/)
  expect(report).toContain("This session $2.00 · 1 subagent $1.00")
  expect(allLearned(state)).toMatchObject([{ model: "local/big", name: "maxImages", value: 3 }])
  expect(readFit(state, "root", "local/big")).toMatchObject({
    plan: { amounts: { "m0:0": expect.any(Number) } },
    lastAcceptedId: "m0",
  })
  expect(state.problems).toEqual([])
})
