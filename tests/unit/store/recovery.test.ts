import { expect, setDefaultTimeout, spyOn, test } from "bun:test"
import { readdirSync, renameSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import * as files from "../../../lib/store/file.ts"
import { State } from "../../../lib/store/state.ts"
import { repo, until } from "../../support/home.ts"
import { scratch } from "../../support/stage.ts"
import { lock, spendIn } from "../../support/state.ts"

setDefaultTimeout(60_000)

const ADD = "INSERT INTO days VALUES ('2100-01-01', 1) ON CONFLICT DO UPDATE SET cost = cost + 1"
const SUM = "SELECT total(cost) AS cost FROM days"
const newPath = () => join(scratch(), "opencode-guardrails", "state.db")
const charge = (state) => state.write((db) => db.run(ADD))
const spent = (state) => state.read((db) => db.query(SUM).get().cost)
const deleteDirectory = (path) => rmSync(dirname(path), { recursive: true, force: true })
const leftBeside = (path) => readdirSync(dirname(path)).filter((name) => name.endsWith(".unwritten"))

/** Two processes that have spent a dollar each. */
function twoOn(path) {
  const states = [new State(path), new State(path)]
  states.forEach(charge)
  return states
}

async function expectToShare(path, states, total) {
  const agrees = (least) => (state) => {
    state.refresh()
    return spent(state) >= least && spent(state) === spendIn(path)
  }
  await until(() => states.map(agrees(total)).every(Boolean), 20_000)
  states.forEach(charge)
  // A process whose copy agrees may not have tried the file again yet.
  await until(() => states.map(agrees(total + states.length)).every(Boolean), 20_000)
  expect([spendIn(path), ...states.map(spent)]).toEqual(Array(states.length + 1).fill(total + states.length))
}

/** A process that runs `code` on the shared state, and then exits as a host does. */
function spawnOn(path, code) {
  const script = `
    const state = (await import(${JSON.stringify(join(repo, "lib", "store", "state.ts"))})).sharedState()
    const charge = () => state.write((db) => db.run(${JSON.stringify(ADD)}))
    const spent = () => state.read((db) => db.query("${SUM}").get().cost)
    ${code}
    process.exit(0)`
  const env = { ...process.env, XDG_STATE_HOME: dirname(dirname(path)) }
  return Bun.spawn([process.execPath, "-e", script], { env, stdin: "pipe" })
}
const chargeAndExit = async (path) => Number(await spawnOn(path, "charge(); console.log(spent())").stdout.text())

test("during a lock, counts go on from the last known, also in a new process, and are then written once", async () => {
  const path = newPath()
  const [one, two] = twoOn(path)
  const unlock = lock(path)
  const newcomer = new State(path)
  for (const state of [one, one, two, newcomer]) charge(state)
  expect([one, two, newcomer].map(spent)).toEqual([4, 3, 3])
  expect(spendIn(path)).toBe(2)
  unlock()
  await until(() => spendIn(path) >= 6)
  await expectToShare(path, [one, two, newcomer], 6)
  expect(one.problems).toEqual([])
})

test("a write inside a write is made once, and one that throws is not made at all", async () => {
  const path = newPath()
  const state = new State(path)
  const failing = () =>
    state.write(() => {
      charge(state)
      throw new Error("a fault")
    })
  expect(failing).toThrow("a fault")
  const unlock = lock(path)
  expect(failing).toThrow("a fault")
  state.write(() => charge(state))
  unlock()
  await expectToShare(path, [state], 1)
})

test("a write that conflicts by the time that the file is free is dropped, and the rest are made", async () => {
  const path = newPath()
  const states = twoOn(path)
  const unlock = lock(path)
  for (const state of states) {
    state.write((db) => db.run("INSERT INTO told VALUES ('same', 0)"))
    charge(state)
  }
  unlock()
  await expectToShare(path, states, 4)
})

test("a shared write waits out a brief lock, and sees what others wrote meanwhile", async () => {
  const path = newPath()
  const [one, two] = twoOn(path)
  const unlock = lock(path)
  charge(one)
  const seen = one.writeShared((db) => db.query(SUM).get().cost)
  await Bun.sleep(100)
  unlock()
  charge(two)
  expect(await seen).toBe(4)
})

test("a stuck lock does not hold a shared write for ever, and the user is told while it lasts", async () => {
  const path = newPath()
  const states = twoOn(path)
  const unlock = lock(path)
  await states[0].writeShared((db) => db.run(ADD))
  expect(states[0].problems).toEqual([expect.stringContaining(`has locked the state file ${path}`)])
  unlock()
  await expectToShare(path, states, 3)
  expect(states[0].problems).toEqual([])
})

test.each(["NORMAL", "EXCLUSIVE"])("processes that end during a %s lock hand on their counts", async (mode) => {
  const path = newPath()
  // Killed, so that its dollar is still in the write-ahead log.
  await spawnOn(path, "charge(); process.kill(process.pid, 'SIGKILL')").exited
  const unlock = lock(path, mode)
  expect([await chargeAndExit(path), await chargeAndExit(path), await chargeAndExit(path)]).toEqual([2, 3, 4])
  const waiting = [new State(path), new State(path)]
  expect(waiting.map(spent)).toEqual([4, 4])
  unlock()
  await expectToShare(path, waiting, 4)
  waiting[0].refresh()
  expect([leftBeside(path), spendIn(path)]).toEqual([[], 6])
})

test("a lock that goes just before the process exits costs no count", async () => {
  const path = newPath()
  twoOn(path)
  const holder = `const holder = new (require("bun:sqlite").Database)(state.path); holder.run("BEGIN EXCLUSIVE")`
  await spawnOn(path, `${holder}; charge(); charge(); holder.close()`).exited
  expect([spendIn(path), leftBeside(path)]).toEqual([4, []])
})

test.each([
  ["its directory", deleteDirectory],
  ["the file alone", rmSync],
])("when %s is deleted, the file comes back with the counts, again and again", async (_, remove) => {
  const path = newPath()
  const states = twoOn(path)
  states[0].recordOnce("seen")
  for (const total of [4, 8]) {
    remove(path)
    states.forEach(charge)
    expect(spent(states[0])).toBe(total - 1)
    await expectToShare(path, states, total)
  }
  expect(new State(path).recordOnce("seen")).toBe(false)
  expect(states[1].problems).toEqual([expect.stringContaining("Its counts are carried over")])
})

test("the counts of a deleted file are added to those of a process that began a new one first", async () => {
  const path = newPath()
  const states = twoOn(path)
  deleteDirectory(path)
  const newcomer = new State(path)
  charge(newcomer)
  await expectToShare(path, [...states, newcomer], 3)
})

test("a copy of the file that is put in its place is not counted twice", async () => {
  const path = newPath()
  const states = twoOn(path)
  const folder = scratch()
  writeFileSync(
    join(folder, "state.db"),
    states[0].read((db) => db.serialize()),
  )
  deleteDirectory(path)
  renameSync(folder, dirname(path))
  states.forEach(charge)
  await expectToShare(path, states, 4)
})

test("deleting a file whose lock is stuck frees it, and keeps the counts", async () => {
  const path = newPath()
  const states = twoOn(path)
  const unlock = lock(path)
  states.forEach(charge)
  deleteDirectory(path)
  await expectToShare(path, states, 4)
  unlock()
})

test("a new file that cannot be opened at first, as during a slow deletion, is tried again", async () => {
  const path = newPath()
  const [state] = twoOn(path)
  deleteDirectory(path)
  writeFileSync(dirname(path), "")
  const open = spyOn(files, "ensureFile")
  charge(state)
  await until(() => open.mock.results.some(({ type }) => type === "throw"))
  open.mockRestore()
  rmSync(dirname(path))
  await expectToShare(path, [state], 3)
})

test("a large file comes back whole", async () => {
  const path = newPath()
  const states = twoOn(path)
  const numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 20500)"
  states[0].write((db) => db.run(`${numbers} INSERT INTO lines SELECT i, i, i FROM n`))
  deleteDirectory(path)
  states.forEach(charge)
  await expectToShare(path, states, 4)
  expect(new State(path).read((db) => db.query("SELECT count(*) FROM lines").values())).toEqual([[20_500]])
})

test("busy processes lose and double nothing through locks and deletions", async () => {
  const path = newPath()
  const loop = `
    let [count, going] = [0, true]
    Bun.stdin.text().then(() => { going = false })
    for (; going; count++) { charge(); await Bun.sleep(1) }
    console.log(count)`
  const workers = Array.from({ length: 4 }, () => spawnOn(path, loop))
  let seen = 0
  for (const trouble of ["lock", "delete", "lock", "delete", "delete"]) {
    await until(() => spendIn(path) > seen + 200)
    seen = spendIn(path)
    if (trouble === "delete") await Bun.$`rm -rf ${dirname(path)}`.nothrow().quiet()
    else await Bun.sleep(150).then(lock(path))
  }
  for (const worker of workers) worker.stdin.end()
  const counts = await Promise.all(workers.map(async (worker) => Number(await worker.stdout.text())))
  await Promise.all(workers.map((worker) => worker.exited))
  expect(spent(new State(path))).toBe(counts.reduce((total, count) => total + count))
})
