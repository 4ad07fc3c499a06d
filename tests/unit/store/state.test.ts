import { Database } from "bun:sqlite"
import { expect, setDefaultTimeout, setSystemTime, spyOn, test } from "bun:test"
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { tripwire } from "../../../lib/budget/guard.ts"
import { recentSights, recordSight } from "../../../lib/store/diagnostics.ts"
import { DAY_MS, KEEP_DAYS } from "../../../lib/store/schema.ts"
import { State } from "../../../lib/store/state.ts"
import { repo, until } from "../../support/home.ts"
import { requestOf, scratch, sessionOf, stageHost } from "../../support/stage.ts"
import { lock, spendIn } from "../../support/state.ts"

setDefaultTimeout(60_000)

const ADD = "INSERT INTO days VALUES ('2100-01-01', 1) ON CONFLICT DO UPDATE SET cost = cost + 1"
const newPath = () => join(scratch(), "opencode-guardrails", "state.db")
const add = (db) => db.run(ADD)
const selected = (state, sql) => state.read((db) => db.query(sql).values()[0][0])
const spent = (state) => selected(state, "SELECT total(cost) FROM days")
const count = (state, table) => selected(state, `SELECT count(*) FROM ${table}`)

/** Two processes that have spent a dollar each. */
function twoOn(path) {
  const states = [new State(path), new State(path)]
  for (const state of states) state.write(add)
  return states
}

/** A process that runs `code` on the shared state, and then exits as a host does. */
function spawnOn(path, code) {
  const script = `
    const state = (await import(${JSON.stringify(join(repo, "lib", "store", "state.ts"))})).sharedState()
    const add = (db) => db.run(${JSON.stringify(ADD)})
    ${code}
    process.exit(0)`
  const env = { ...process.env, XDG_STATE_HOME: dirname(dirname(path)) }
  return Bun.spawn([process.execPath, "-e", script], { env, stderr: "pipe" })
}

test("during a lock the file is read and not copied, and writes follow in order, once each", async () => {
  const path = newPath()
  const [state] = twoOn(path)
  using copies = spyOn(Database.prototype, "serialize")
  const unlock = lock(path)
  const done = []
  state.write(add, () => done.push("add"))
  state.write(
    (db) => db.run("UPDATE days SET cost = cost * 10"),
    () => done.push("multiply"),
  )
  expect([state.recordOnce("key"), state.recordOnce("key")]).toEqual([true, false])
  expect([spent(state), spent(new State(path)), done]).toEqual([2, 2, []])
  unlock()
  await until(() => done.length)
  expect([spendIn(path), done, state.problems]).toEqual([30, ["add", "multiply"], []])
  expect(new State(path).recordOnce("key")).toBe(false)
  expect(copies).not.toHaveBeenCalled()
})

test("work for later joins the next write, or a timer, or the exit", async () => {
  const path = newPath()
  const state = new State(path)
  state.later(add)
  expect(spendIn(path)).toBe(0)
  state.write(add)
  expect(spendIn(path)).toBe(2)
  state.later(add)
  await until(() => spendIn(path) === 3)
  await spawnOn(path, "state.later(add)").exited
  expect(spendIn(path)).toBe(4)
})

test("a write that throws is not made, and holds up no other", () => {
  const state = new State(newPath())
  function faulty() {
    state.write(add)
    throw new Error("a fault")
  }
  state.later(add)
  expect(() => state.write(faulty)).toThrow("a fault")
  expect([spent(state), state.problems]).toEqual([1, []])
  state.later(faulty)
  state.write(() => state.write(add))
  expect([spent(state), state.problems]).toEqual([2, [expect.stringContaining("a fault")]])
})

test("a shared write waits out a brief lock, and sees what others wrote meanwhile", async () => {
  const path = newPath()
  const [one, two] = twoOn(path)
  const unlock = lock(path)
  one.write(add)
  const seen = one.writeShared(() => spent(one))
  await Bun.sleep(100)
  unlock()
  two.write(add)
  expect(await seen).toBe(4)
})

test("a stuck lock drops a shared write, and is told while it lasts and at an exit", async () => {
  const path = newPath()
  const [state] = twoOn(path)
  const unlock = lock(path)
  const exiting = spawnOn(path, "state.write(add)")
  expect(await state.writeShared(add)).toBeUndefined()
  expect([state.problems, state.unwritable]).toEqual([[expect.stringContaining("has locked")], undefined])
  expect(await exiting.stderr.text()).toContain("The latest counts were not saved")
  unlock()
  await until(() => !state.problems.length)
  expect(spendIn(path)).toBe(2)
})

test("a lock that keeps readers out makes the file unwritable until it goes", async () => {
  const path = newPath()
  await spawnOn(path, "state.write(add)").exited
  const unlock = lock(path, "EXCLUSIVE")
  const state = new State(path)
  expect(state.unwritable).toContain("locked")
  unlock()
  await until(() => !state.unwritable)
  expect(spent(state)).toBe(1)
})

test.each([
  ["is read-only", "PRAGMA query_only = 1", "readonly"],
  ["fills its disk", "PRAGMA max_page_count = 1", "full"],
])("a file that %s is still read, and gets its counts when it can", async (_, pragma, cause) => {
  const path = newPath()
  const [state] = twoOn(path)
  state.write((db) => {
    if (cause) db.run(pragma)
    db.run("INSERT INTO told VALUES (?, 0)", ["x".repeat(50_000)])
  })
  state.write(add)
  expect([state.unwritable, spent(state)]).toEqual([expect.stringContaining(cause), 2])
  cause = undefined
  await until(() => spendIn(path) === 3)
  expect([state.unwritable, state.problems]).toEqual([undefined, []])
})

test("with a folder that cannot be made, the default limits still hold, and a cap of the user's sends nothing", () => {
  const blocked = join(scratch(), "file")
  writeFileSync(blocked, "")
  const state = new State(join(blocked, "folder", "state.db"))
  const admit = (config) => tripwire(stageHost(config, { state })).admit(requestOf(sessionOf("root")))
  for (const name of ["cost", "steps", "dailyCost"]) {
    expect(admit({ budgets: { [name]: { hard: 4 } } }).message).toMatch(RegExp(`^Nothing was sent.*${name}.*ENOTDIR`))
  }
  let steps = 0
  while (steps < 200 && !admit({})) steps++
  expect([steps, state.problems]).toEqual([120, [expect.stringContaining("cannot be used (ENOTDIR")]])
})

test("a file of a newer format is left untouched", () => {
  const path = join(scratch(), "state.db")
  using db = new Database(path)
  db.run("PRAGMA user_version = 3")
  const before = readFileSync(path)
  const state = new State(path)
  state.write(add)
  expect([state.unwritable, readFileSync(path)]).toEqual([expect.stringContaining("newer version"), before])
})

test.each([
  ["its folder", (path) => rmSync(dirname(path), { recursive: true })],
  ["the file alone", rmSync],
])("when %s is deleted, the file comes back with its counts, each once", (_, remove) => {
  const path = newPath()
  const states = twoOn(path)
  states[0].recordOnce("seen")
  for (const total of [4, 6]) {
    remove(path)
    for (const state of states) state.write(add)
    expect([spendIn(path), ...states.map(spent)]).toEqual([total, total, total])
  }
  expect(new State(path).recordOnce("seen")).toBe(false)
  expect(states[1].problems).toEqual([expect.stringContaining("was removed")])
})

test("a deleted file that no longer reads, as on macOS, is replaced, and the loss is told", () => {
  const path = newPath()
  const [state] = twoOn(path)
  const fail = () => {
    throw new Error("disk I/O error")
  }
  state.read((db) => Object.assign(db, { query: fail, prepare: fail, run: fail }))
  rmSync(dirname(path), { recursive: true })
  state.write(add)
  expect([spendIn(path), state.problems]).toEqual([1, [expect.stringMatching(/was removed.* lost from: all tables/)]])
})

/** A file with a dollar and 1,000 tallies, after `damage` to its bytes. */
function damaged(damage) {
  const healthy = new State(newPath())
  const numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 1000)"
  healthy.write(add)
  healthy.write((db) =>
    db.run(`${numbers} INSERT INTO tallies SELECT i, i, '/', 'tally ' || i || hex(zeroblob(90)), 0 FROM n`),
  )
  const bytes = Buffer.from(healthy.read((db) => db.serialize()))
  const spoil = (page) => bytes.fill(0xff, page * 4096, (page + 1) * 4096)
  const rootOf = (table) => selected(healthy, `SELECT rootpage - 1 FROM sqlite_schema WHERE name = '${table}'`)
  const path = join(scratch(), "state.db")
  writeFileSync(path, damage({ bytes, spoil, rootOf }))
  return path
}

test.each([
  ["a damaged page that is not about money", ({ spoil, rootOf }) => spoil(rootOf("told")), "told", 1, 1000],
  ["a damaged page of tallies", ({ bytes, spoil }) => spoil(bytes.indexOf("tally 501") >> 12), "tallies", 1, 970],
  ["nothing but text", () => Buffer.alloc(9000, "text"), "all tables", 0, 0],
])("a file with %s is set aside, and what still reads is kept", (_, damage, lost, dollars, tallies) => {
  const path = damaged(damage)
  const state = new State(path)
  state.recordOnce("key")
  selected(state, "SELECT max(tally) FROM tallies")
  state.write(add)
  expect(spendIn(path)).toBe(dollars + 1)
  expect(count(state, "tallies")).toBeGreaterThanOrEqual(tallies)
  expect(state.problems).toEqual([expect.stringMatching(`set aside.* lost from: ${lost}\\.`)])
  expect(readdirSync(dirname(path)).join()).toMatch(/state\.db\.corrupt-\d+/)
})

test("busy processes that make the file together lose and double nothing through locks", async () => {
  const path = newPath()
  const loop = "for (let n = 0; n < 300; n++) await Bun.sleep(1).then(() => state.write(add))"
  const workers = Array.from({ length: 4 }, () => spawnOn(path, loop))
  await until(() => spendIn(path) > 100)
  await Bun.sleep(150).then(lock(path))
  await Promise.all(workers.map((worker) => worker.exited))
  expect(spendIn(path)).toBe(1200)
})

test("rows are pruned at their stated age, and not before", () => {
  const state = new State()
  state.write((db) => {
    db.run("INSERT INTO days VALUES (date(), 1)")
    db.run("INSERT INTO tallies VALUES ('root', 'root', '/', '{}', ?)", [Date.now()])
    db.run("INSERT INTO lines VALUES ('root', 'piece', 'line')")
  })
  const counts = () => ["tallies", "days", "lines"].map((table) => count(state, table))
  state.pruneDaily(Date.now() + (KEEP_DAYS - 2) * DAY_MS)
  expect(counts()).toEqual([1, 1, 1])
  state.pruneDaily(Date.now() + (KEEP_DAYS + 2) * DAY_MS)
  expect(counts()).toEqual([0, 0, 0])
})

test("what the wire saw is written when it changes and once a day", () => {
  const state = new State(newPath())
  using writes = spyOn(state, "write")
  for (const sight of ["missed", "seen", "seen"]) recordSight(state, "local", sight)
  expect(writes).toHaveBeenCalledTimes(2)
  const nextWeek = Date.now() + 8 * DAY_MS
  setSystemTime(nextWeek)
  recordSight(state, "local", "seen")
  setSystemTime()
  expect(recentSights(state, nextWeek)).toMatchObject([{ provider: "local", sight: "seen" }])
})

test("a file that lacks its last page keeps the spend on the others", () => {
  const [whole, cut] = [1, 2].map(() => join(scratch(), "state.db"))
  const state = new State(whole)
  state.write(add)
  state.read((db) => db.run("PRAGMA wal_checkpoint(TRUNCATE)"))
  writeFileSync(cut, readFileSync(whole).subarray(0, -4096))
  expect([new State(cut).problems, spendIn(cut)]).toEqual([[expect.stringContaining("was corrupt")], 1])
})
