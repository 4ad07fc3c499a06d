import { expect, setDefaultTimeout, test } from "bun:test"
import { readdirSync } from "node:fs"
import { dirname, join } from "node:path"
import { providerConcurrency } from "../../../lib/slots/guard.ts"
import { Pool, readLeases } from "../../../lib/slots/pool.ts"
import { State } from "../../../lib/store/state.ts"
import { stress } from "../../bench/stress.ts"
import { requestOf, scratch, sessionOf, stageHost } from "../../support/stage.ts"

setDefaultTimeout(60_000)

const target = (provider = "local", fields = {}) => ({
  provider,
  model: null,
  providerLimit: 1,
  modelLimit: null,
  ...fields,
})

/** Two connections to one file, as two processes have. */
function twoPools() {
  const path = join(scratch(), "state.db")
  const state = new State(path)
  return { state, path, one: new Pool(state), two: new Pool(new State(path)) }
}

test("slots go first come, first served across pools, and a full provider delays no other", async () => {
  const { one, two, path } = twoPools()
  const places = [one, two, one, two].map((pool) => [pool, pool.join(target())])
  const elsewhere = two.join(target("remote"))
  expect(elsewhere.held).toBe(true)
  two.leave(elsewhere)
  expect(two.standing(places[3][1])).toEqual({ name: "local", limit: 1, running: 1, ahead: 2 })
  while (places.length) {
    const [pool, place] = places.shift()
    expect(await pool.wait(place)).toBe(true)
    expect(places.filter(([, later]) => later.held)).toEqual([])
    pool.leave(place)
  }
  expect(readdirSync(dirname(path)).filter((name) => name.endsWith(".lock"))).toEqual([])
})

test("a waiter for a full model lets another model's pass", () => {
  const pool = new Pool(new State())
  const places = ["a", "a", "b"].map((model) => pool.join(target("local", { model, providerLimit: 2, modelLimit: 1 })))
  expect(places.map((place) => place.held)).toEqual([true, false, true])
  for (const place of places) pool.leave(place)
})

test("a dead holder's slot comes back, though a live process has its id", () => {
  const { state, one } = twoPools()
  state.write((db) =>
    db.run("INSERT INTO leases VALUES (1, 1, 'gone', ?, 'local', NULL, 1, NULL, 1, 0, NULL)", [process.pid]),
  )
  const place = one.join(target())
  expect(place.held).toBe(true)
  one.leave(place)
})

test("a holder that gives signs of life keeps its slot past staleLeaseMs", async () => {
  const { one, two } = twoPools()
  one.staleMs = 400
  const [held, wanted] = [one.join(target()), two.join(target())]
  expect(await two.wait(wanted, 1600)).toBe(false)
  two.leave(wanted)
  one.leave(held)
})

test("a silent holder loses its slot, and queues again before its next request", async () => {
  const { state, one, two } = twoPools()
  const reports = []
  one.report = two.report = (text) => reports.push(text)
  const silent = one.join(target())
  state.write((db) => db.run("UPDATE leases SET expires = 1"))
  const taker = two.join(target())
  expect(taker.held).toBe(true)
  expect(await one.wait(silent, 10)).toBe(false)
  two.leave(taker)
  expect(await one.wait(silent)).toBe(true)
  expect(reports).toEqual([expect.stringContaining("stale lease"), expect.stringContaining("was missing")])
  one.leave(silent)
})

test('"scope": "process" limits subagents without the state file', async () => {
  const host = stageHost({ scope: "process", providerLimits: { local: 1 } })
  const guard = providerConcurrency(host)
  const [first, second] = ["a", "b"].map((id) => sessionOf(id, sessionOf("root")))
  expect(await guard.admit(requestOf(first))).toBeUndefined()
  expect((await guard.admit(requestOf(second))).message).toContain("local is full")
  expect(await guard.admit(requestOf(second, { kind: "title" }))).toBeUndefined()
  expect(await guard.admit(requestOf(sessionOf("root")))).toBeUndefined()
  expect(host.state.read(readLeases)).toEqual([])
  guard.sessionEnded(first)
})

test("eight processes that create the file together and are killed at random lose and exceed nothing", async () => {
  const result = await stress({ acquisitions: 300, killEveryMs: 400 })
  expect(result).toMatchObject({ peak: 3, errors: [], lostSlots: 0 })
  expect(result.kills).toBeGreaterThan(0)
})
