import { Database } from "bun:sqlite"
import { afterEach, describe, expect, setSystemTime, test } from "bun:test"
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { tripwire } from "../../../lib/budget/guard.ts"
import { activityOf } from "../../../lib/store/diagnostics.ts"
import { allLearned, recentCuts } from "../../../lib/store/fits.ts"
import { localDay } from "../../../lib/store/ledger.ts"
import { tablesOf } from "../../../lib/store/schema.ts"
import { State } from "../../../lib/store/state.ts"
import { RELEASES } from "../../support/released.ts"
import { requestOf, scratch, sessionOf, stageHost } from "../../support/stage.ts"
import { spendIn } from "../../support/state.ts"

const fixture = (name) => join(import.meta.dir, "releases", name)
const rows = (db, sql) => db.query(sql).values()

/** That release's file, still open as in a running process, at the time when it was written. */
function fileOf(release) {
  const path = join(scratch(), "state.db")
  const old = new Database(path)
  old.run(`PRAGMA journal_mode = WAL; ${readFileSync(fixture(`${release}.sql`), "utf8")}`)
  const [[id, updated]] = rows(old, "SELECT id, updated FROM sessions")
  setSystemTime(updated + 60_000)
  return { path, old, session: sessionOf(id) }
}

afterEach(() => setSystemTime())

describe.each(RELEASES)("a file of %s", (release) => {
  test("opens with its spend, stop, grant, named limit, cuts and budget lines", async () => {
    const { path, old, session } = fileOf(release)
    const lines = rows(old, "SELECT * FROM lines")
    old.run("INSERT INTO learned VALUES ('local/big', 'maxImages', 3, 1, '', 9e15)")
    const state = new State(path)
    const guard = tripwire(stageHost({ budgets: { steps: { hard: 3 } } }, { state }))
    const report = await guard.command.run(session, "")
    expect(report).toMatch(/steps +4\/4 +LIMIT/)
    expect(report).toContain("Stopped at the hard limit of steps 4/4")
    expect(report).toContain("This session $4.00")
    expect(await guard.admit(requestOf(session))).toBeTruthy()
    expect(spendIn(path)).toBe(4)
    expect(allLearned(state)).toMatchObject([{ model: "local/big", name: "contextLimit", value: 64_000 }])
    expect(recentCuts(state, 5)).toMatchObject([{ session: session.id, cuts: "1 text shortened" }])
    expect(lines).not.toBeEmpty()
    expect(state.read((db) => rows(db, "SELECT * FROM lines"))).toEqual(lines)
    expect(state.read(tablesOf).sort()).toEqual(new State().read(tablesOf).sort())
    expect(state.problems).toEqual([])
  })

  test("keeps a loop's stop through a prompt, until the grant that it suggests", async () => {
    const { path, old, session } = fileOf(release)
    const stop = "Stopped at the hard limit of repeats 5/5 (a loop: the same call). Type /budget repeats +3"
    old.run("UPDATE sessions SET tally = json_remove(json_set(tally, '$.stop', ?), '$.stopFacts')", [stop])
    const guard = tripwire(stageHost({}, { state: new State(path) }))
    const { grants } = guard.snapshot(session).budget.stop
    guard.prompted(session)
    expect((await guard.admit(requestOf(session))).message).toContain("(a loop: the same call)")
    guard.command.run(session, grants[0])
    expect(await guard.admit(requestOf(session))).toBeUndefined()
  })

  test("keeps a grant for the day", () => {
    const { path, old, session } = fileOf(release)
    old.run("UPDATE sessions SET tally = json_set(tally, '$.grants.dailyCost', 5, '$.grantDay', ?)", [localDay()])
    const guard = tripwire(stageHost({ budgets: { dailyCost: { hard: 2 } } }, { state: new State(path) }))
    expect(guard.command.run(session, "")).toContain("dailyCost   $4.00/$7")
  })

  test("keeps what a reset wrote off, and where the prompt began", () => {
    const { path, old, session } = fileOf(release)
    old.run("UPDATE sessions SET tally = json_set(tally, '$.base.cost', 3, '$.atPrompt.tools', 2)")
    const report = tripwire(stageHost({}, { state: new State(path) })).command.run(session, "")
    expect(report).toMatch(/cost +\$1\.00\/\$12/)
    expect(report).toMatch(/tools +2\/250/)
  })

  test("keeps a stop under block, which gets no new steps past the limit", async () => {
    const { path, session } = fileOf(release)
    const guard = tripwire(stageHost({ onHard: "block", budgets: { steps: { hard: 3 } } }, { state: new State(path) }))
    expect((await guard.admit(requestOf(session)))?.message).toContain("steps 4/4")
  })

  test("takes no old-shaped row from a process that is still running", () => {
    const { path, old } = fileOf(release)
    const inserts = [
      "sessions VALUES ('a', 'a', '/', '{}', 0)",
      "fits VALUES ('a', 'm', '{}', 0)",
      "learned VALUES ('m', 'maxImages', 1, 1, '', 0)",
    ].map((values) => old.prepare(`INSERT OR REPLACE INTO ${values}`))
    new State(path)
    for (const insert of inserts) expect(() => insert.run()).toThrow(/no such table|columns/)
  })

  test("has none of the tables that an old process writes at each step, so that one counts in its memory", () => {
    const tables = new State(fileOf(release).path).read(tablesOf)
    expect(tables.filter((name) => ["sessions", "fits", "activity"].includes(name))).toEqual([])
  })

  test("keeps its spend and stop if a page or a row of something else is damaged", () => {
    const { path, old } = fileOf(release)
    old.run("INSERT INTO fits VALUES ('a', 'm', '{broken', 0); PRAGMA wal_checkpoint(TRUNCATE)")
    const [[page]] = rows(old, "SELECT rootpage FROM sqlite_schema WHERE name = 'loads'")
    const copy = join(scratch(), "state.db")
    writeFileSync(copy, readFileSync(path).fill(0xff, (page - 1) * 4096, page * 4096))
    const state = new State(copy)
    state.read((db) => rows(db, "SELECT * FROM loads"))
    expect([spendIn(copy), state.problems]).toEqual([4, [expect.stringContaining("lost from: loads.")]])
    expect(String(state.read((db) => rows(db, "SELECT tally FROM tallies")))).toContain("steps 4/4")
  })
})

test("a team's spend, and what a process of 0e24645 could not write, are taken in once", () => {
  const { path } = fileOf("0e24645")
  copyFileSync(fixture("0e24645.unwritten"), `${path}.1.unwritten`)
  writeFileSync(`${path}.2.unwritten`, "")
  for (const state of [new State(path), new State(path)]) {
    const totals = "SELECT (SELECT total(cost) FROM team_spend), (SELECT count(*) FROM tallies)"
    expect([spendIn(path), ...state.read((db) => rows(db, totals)[0])]).toEqual([7, 7, 2])
  }
  expect(readdirSync(dirname(path)).join()).not.toContain("unwritten")
})

test("what 0e24645 had taken in, but not yet deleted, does not count again", () => {
  const { path, old } = fileOf("0e24645")
  copyFileSync(fixture("0e24645.unwritten"), `${path}.1.unwritten`)
  old.run("INSERT INTO told VALUES ('rescued state.db.1.unwritten', 0)")
  new State(path)
  expect(spendIn(path)).toBe(4)
})

test("a session of 0e24645 keeps its title", () => {
  const { path, session } = fileOf("0e24645")
  expect(activityOf(new State(path), session.id)).toMatchObject({ title: "t", outcome: "idle", notices: [] })
})
