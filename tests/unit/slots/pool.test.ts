import { Database } from "bun:sqlite"
import { afterEach, expect, jest, setSystemTime, test } from "bun:test"
import { join } from "node:path"
import { Pool } from "../../../lib/slots/pool.ts"
import { machineLeases, sqliteLeases } from "../../../lib/store/leases.ts"
import { showLife } from "../../../lib/store/liveness.ts"
import { State } from "../../../lib/store/state.ts"
import { leaseOf } from "../../support/lease-contract.ts"
import { scratch } from "../../support/stage.ts"
import { pass, useFakeClock, watched } from "./support.ts"

useFakeClock()

const forever = new AbortController().signal
const slots = []
afterEach(() => {
  setSystemTime()
  for (const slot of slots.splice(0)) slot.pool.release(slot)
})

async function enqueue(pool, { provider = "local", measure = "subagents", max = 1, ...fields } = {}) {
  const counts = measure === "subagents" ? measure : "requests"
  const limits = [{ name: provider, measure, max }]
  const slot = pool.enqueue({ counts, provider, model: null, limits, ...fields })
  slots.push(slot)
  await pool.sync()
  return slot
}

/** Whether the slot is held after `ms`. */
async function heldWithin(slot, ms) {
  const held = watched(slot.pool.wait(slot, forever))
  await pass(ms)
  return held.value === true
}

/** Two connections to one file, as two processes have. `suspend` stops the first until its result is called. */
function twoPools() {
  const path = join(scratch(), "state.db")
  const state = new State(path)
  const store = sqliteLeases(state)
  let awake = Promise.resolve()
  function suspend() {
    const { promise, resolve } = Promise.withResolvers()
    awake = promise
    return resolve
  }
  const one = new Pool({ update: (decide) => awake.then(() => store.update(decide)) })
  return { state, path, suspend, one, two: new Pool(sqliteLeases(new State(path))) }
}

test.each(["subagents", "inFlight"])("%s go first come, first served across pools", async (measure) => {
  const { one, two, state } = twoPools()
  const line = []
  for (const pool of [one, two, one, two]) line.push(await enqueue(pool, { measure }))
  const elsewhere = await enqueue(two, { measure, provider: "remote" })
  expect(elsewhere.lease.held).toBe(true)
  two.release(elsewhere)
  expect(line[3].obstacle).toMatchObject({ name: "local", max: 1, holders: [{ held: true }], ahead: 2 })
  while (line.length) {
    const slot = line.shift()
    expect(await heldWithin(slot, 2500)).toBe(true)
    await Promise.all([one.sync(), two.sync()])
    expect(line.filter(({ lease }) => lease.held)).toEqual([])
    slot.pool.release(slot)
    await slot.pool.sync()
  }
  expect(machineLeases(state).leases).toEqual([])
})

test("of two requests that claim the last slot at once, one gets it", async () => {
  const { one, two } = twoPools()
  const rivals = await Promise.all([one, two].map((pool) => enqueue(pool, { measure: "inFlight" })))
  await pass(200)
  expect(rivals.filter(({ lease }) => lease.held)).toHaveLength(1)
})

test("a request that loses the last slot to a rival takes no part of the minute", async () => {
  const { one, two, state } = twoPools()
  await Promise.all([one, two].map((pool) => enqueue(pool, { measure: "perMinute" })))
  await pass(200)
  expect(machineLeases(state).marks).toHaveLength(1)
})

test("while a store recovers it grants no slot", async () => {
  const view = { recovering: true }
  const store = sqliteLeases(new State())
  const pool = new Pool({ update: (decide) => store.update((board) => decide({ ...board, ...view })) })
  const limited = await enqueue(pool)
  expect(await heldWithin(limited, 2000)).toBe(false)
  view.recovering = false
  expect(await heldWithin(limited, 200)).toBe(true)
})

test("an uncontended request takes one transaction each way", async () => {
  const { one, state } = twoPools()
  const writes = jest.spyOn(state, "writeShared")
  const slot = await enqueue(one, { measure: "perMinute" })
  await one.wait(slot, forever)
  one.release(slot)
  await one.sync()
  expect(writes).toHaveBeenCalledTimes(2)
})

test("under a stuck lock the limits hold in this process, and are written once it is free", async () => {
  const { one, state, path } = twoPools()
  const locker = new Database(path)
  locker.run("BEGIN IMMEDIATE")
  const first = watched(enqueue(one, { measure: "perMinute" }))
  await pass(2500)
  expect(first.value.lease.held).toBe(true)
  one.release(first.value)
  expect((await enqueue(one, { measure: "perMinute" })).obstacle.measure).toBe("perMinute")
  locker.close()
  await pass(1100)
  expect(machineLeases(state)).toMatchObject({ leases: [{ held: false }], marks: [{ kind: "sent" }] })
})

test("a pause and the last minute's requests bind another process, also after the first has gone", async () => {
  const { one, two } = twoPools()
  one.release(await enqueue(one, { measure: "perMinute" }))
  one.write({ id: "p", kind: "pause", provider: "remote", model: null, amount: 0, ttlMs: 20_000 })
  await one.sync()
  const paced = await enqueue(two, { measure: "perMinute" })
  const paused = await enqueue(two, { measure: "inFlight", provider: "remote" })
  expect([paced, paused].map(({ obstacle }) => obstacle.measure)).toEqual(["perMinute", "pause"])
})

test("a holder's slot comes back when it dies, though a live process has its id", async () => {
  const { state, path, one } = twoPools()
  const reports = []
  one.report = (text) => reports.push(text)
  const die = showLife(path, "other")
  const lease = leaseOf()
  state.write((db) =>
    db.run("INSERT INTO slots VALUES (?, 'other', ?, ?)", [lease.id, JSON.stringify(lease), Date.now()]),
  )
  const slot = await enqueue(one)
  expect(await heldWithin(slot, 500)).toBe(false)
  die()
  expect(await heldWithin(slot, 200)).toBe(true)
  expect(reports).toEqual([expect.stringContaining("stale lease")])
})

test("a holder that gives signs of life keeps its slot past staleLeaseMs", async () => {
  const { one, two } = twoPools()
  await enqueue(one, { staleMs: 400 })
  expect(await heldWithin(await enqueue(two), 3000)).toBe(false)
})

test("a silent holder loses its slot, and queues again before its next request", async () => {
  const { state, one, two } = twoPools()
  const reports = []
  one.report = two.report = (text) => reports.push(text)
  const silent = await enqueue(one)
  state.write((db) => db.run("UPDATE slots SET written = 1"))
  const taker = await enqueue(two)
  expect(taker.lease.held).toBe(true)
  await pass(1100)
  expect(await heldWithin(silent, 100)).toBe(false)
  two.release(taker)
  expect(await heldWithin(silent, 2500)).toBe(true)
  expect(reports).toEqual([expect.stringContaining("was missing")])
})

test("a suspended process at the head of the queue is passed within seconds, and is next when it wakes", async () => {
  const { one, two, suspend } = twoPools()
  const holder = await enqueue(two)
  const head = await enqueue(one, { staleMs: 600_000 })
  const [second, third] = [await enqueue(two), await enqueue(two)]
  const wake = suspend()
  two.release(holder)
  expect(await heldWithin(second, 3500)).toBe(true)
  wake()
  await one.sync()
  two.release(second)
  expect(await heldWithin(head, 10_000)).toBe(true)
  expect(third.lease.held).toBe(false)
})

test.each([3_600_000, -3_600_000])("after the clock jumps by %p ms a holder keeps its slot", async (jump) => {
  const { one, two } = twoPools()
  const holder = await enqueue(one, { staleMs: 600_000 })
  const waiter = await enqueue(two)
  setSystemTime(Date.now() + jump)
  expect(await heldWithin(waiter, 2500)).toBe(false)
  one.release(holder)
  expect(await heldWithin(waiter, 5000)).toBe(true)
})

test("a clock that is set back does not stretch a pause", async () => {
  const { state, one } = twoPools()
  one.write({ id: "p", kind: "pause", provider: "local", model: null, amount: 0, ttlMs: 5000 })
  await one.sync()
  expect(machineLeases(state).marks).toHaveLength(1)
  setSystemTime(Date.now() - 3_600_000)
  expect((await enqueue(one, { measure: "inFlight" })).lease.held).toBe(true)
})

test("a fault in the store ends a wait", async () => {
  const fail = () => Promise.reject(new Error("broken"))
  const pool = new Pool({ update: fail })
  const ended = watched(pool.wait(await enqueue(pool), forever).catch(({ message }) => message))
  await pass(100)
  expect(ended.value).toBe("broken")
})
