import { describe, expect, jest, test } from "bun:test"
import { sum } from "../../../lib/base/records.ts"
import { busyNotes } from "../../../lib/cli/doctor.ts"
import { busyCounts } from "../../../lib/store/diagnostics.ts"
import { seeded } from "../../support/media.ts"
import { requestOf, sessionOf, usageOf } from "../../support/stage.ts"
import { newMachine, pass, terminal, useFakeClock, watched } from "./support.ts"

useFakeClock()

let sessions = 0
const busy = (seconds) => ({ kind: "busy", status: 429, words: "Slow down", delayMs: seconds && seconds * 1000 })

/** Puts a request to the terminal's guard. `sent` is the time at which it was let through. */
function ask(at, fields = {}) {
  const over = new AbortController()
  const request = requestOf(fields.session ?? sessionOf(`s${++sessions}`), { ...fields, signal: over.signal })
  let watcher = null
  const flight = {
    sent: undefined,
    answer(ending) {
      watcher?.responded(200)
      watcher?.ended({ how: "complete", status: 200, ...ending })
      over.abort()
    },
    refuse(failure, next = { action: "host" }) {
      watcher?.ended({ how: "refused", status: failure.status })
      at.guard.failed(request, failure, next)
      over.abort()
    },
    cancel: () => over.abort(),
    deny: () => Object.assign(request, { outcome: "unsent" }) && over.abort(),
  }
  flight.admitted = at.guard.admit(request).then((denial) => {
    expect(denial).toBeUndefined()
    if (over.signal.aborted) return
    flight.sent = performance.now()
    watcher = at.guard.watch?.({ request })
  })
  return flight
}

const isSent = ({ sent }) => sent !== undefined
const askMany = (count, at, fields) => Array.from({ length: count }, () => ask(at, fields))
const sized = (inputTokens, outputTokens = 0) => ({ size: () => ({ inputTokens, outputTokens }) })
const limited = (limits, more) => ({ requestLimits: { local: limits }, ...more })

describe("limits", () => {
  test("steps, summaries and titles wait in turn in all terminals, whatever the mode", async () => {
    const path = newMachine()
    const terminals = [0, 1].map(() => terminal(limited({ inFlight: 1 }, { mode: "reject", queueTimeoutMs: 1 }), path))
    const flights = []
    for (const [index, kind] of ["step", "title", "compaction", "step"].entries()) {
      flights.push(ask(terminals[index % 2], { kind }))
      await pass()
    }
    for (const [index, flight] of flights.entries()) {
      await pass(200)
      expect(flights.filter(isSent)).toHaveLength(index + 1)
      flight.answer()
    }
  })

  test("a model's limit holds up no other model, and a provider's no other provider", async () => {
    const at = terminal({ requestLimits: { "local/big": { inFlight: 1 }, local: { inFlight: 2 } } })
    const flights = ["local/big", "local/big", "local/other", "local/other", "remote/big"].map((model) =>
      ask(at, { model }),
    )
    await pass()
    expect(flights.map(isSent)).toEqual([true, false, true, false, true])
  })

  test("a cancelled waiter is never sent, and takes no part of the minute", async () => {
    const at = terminal(limited({ inFlight: 1, perMinute: 2 }))
    const [first, cancelled, third] = askMany(3, at)
    await pass()
    cancelled.cancel()
    first.answer()
    await pass(100)
    expect([isSent(cancelled), isSent(third)]).toEqual([false, true])
  })

  test.each([{ perMinute: 1 }, { tokensPerMinute: 150 }])("only a request that left uses up %j", async (limits) => {
    const [denied, cancelled, last] = askMany(3, terminal(limited(limits)))
    await pass()
    denied.deny()
    await pass()
    cancelled.cancel()
    await pass(100)
    expect([cancelled, last].map(isSent)).toEqual([true, false])
  })

  test.each([
    ["perMinute", 6, () => 1],
    ["tokensPerMinute", 10_000, (random) => 100 + random(400)],
  ])("no sliding minute passes %s, and a queue in two terminals uses 95%% of it", async (measure, max, amountOf) => {
    const [path, random, arrivals] = [newMachine(), seeded(3), []]
    const terminals = [0, 1].map(() => terminal(limited({ [measure]: max }), path))
    const began = performance.now()
    async function work(at) {
      while (performance.now() - began < 130_000) {
        const amount = amountOf(random)
        const flight = ask(at, sized(amount))
        await flight.admitted
        await new Promise((resolve) => setTimeout(resolve, random(300)))
        arrivals.push({ time: performance.now(), amount })
        flight.answer()
      }
    }
    for (const at of [...terminals, ...terminals]) void work(at)
    await pass(140_000, 200)
    const within = (from, ms) =>
      sum(
        arrivals.filter(({ time }) => time >= from && time < from + ms),
        ({ amount }) => amount,
      )
    expect(Math.max(...arrivals.map(({ time }) => within(time, 60_000)))).toBeLessThanOrEqual(max)
    expect(within(began, 120_000)).toBeGreaterThanOrEqual(0.95 * 2 * max)
  })

  test("room is kept for the output that a request asks for, until the provider says what it used", async () => {
    const [first, second] = askMany(2, terminal(limited({ tokensPerMinute: 10_000 })), sized(2000, 4000))
    await pass(100)
    expect(isSent(second)).toBe(false)
    first.answer({ usage: usageOf({ input: 2000, output: 50 }) })
    await pass(100)
    expect(isSent(second)).toBe(true)
  })

  test("a request that fails uses none of the minute's tokens", async () => {
    const [first, second] = askMany(2, terminal(limited({ tokensPerMinute: 1000 })), sized(800))
    await pass(100)
    first.refuse({ kind: "other", status: 400, words: "Bad request" })
    await pass(100)
    expect(isSent(second)).toBe(true)
  })

  test("input is still paced when the output that is asked for could never fit the minute", async () => {
    const flights = askMany(3, terminal(limited({ tokensPerMinute: 1000 })), sized(400, 32_000))
    await pass(100)
    expect(flights.map(isSent)).toEqual([true, true, false])
  })

  test("a request that could never fit its minute is sent, and small ones cannot starve a large one", async () => {
    const at = terminal(limited({ tokensPerMinute: 1000 }))
    const flights = [600, 900, 100].map((tokens) => ask(at, sized(tokens)))
    const elsewhere = terminal(limited({ tokensPerMinute: 1000 }))
    const oversized = [600, 5000].map((tokens) => ask(elsewhere, sized(tokens)))
    await pass(100)
    expect([...flights, ...oversized].map(isSent)).toEqual([true, false, false, true, true])
  })

  test("the user is told once what waits, for which limit and behind whom, but not of a brief wait", async () => {
    const at = terminal(limited({ inFlight: 1 }))
    const session = sessionOf("waiting")
    ask(at)
    await pass()
    ask(at, { session, kind: "compaction" })
    const text = "A summary is queued for local, behind 1 (1 request in flight in this OpenCode, limit 1)."
    await pass(1000)
    expect(at.host.notices).toEqual([])
    expect(at.guard.snapshot(session)).toEqual({
      waiting: text,
      slots: [{ name: "local", counts: "requests", held: 1, queued: 1 }],
    })
    await pass(5000)
    expect(at.host.notices).toEqual([text])
  })

  test.each([
    ["raised", limited({ inFlight: 2 }), true],
    ["removed", {}, true],
    ["turned off", limited({ inFlight: 1 }, { enabled: false }), true],
    ["kept", limited({ inFlight: 1 }, { debug: true }), false],
    ["misspelt", limited({ inFlihgt: 2 }), false],
  ])("a limit is %s while a request waits", async (_, options, freed) => {
    const at = terminal(limited({ inFlight: 1 }))
    const [first, second] = askMany(2, at)
    await pass(100)
    at.edit(options)
    await pass(3000)
    expect(isSent(second)).toBe(freed)
    first.answer()
    await pass(100)
    expect(isSent(second)).toBe(true)
  })

  test("a fault while a wait is shown ends that wait, and holds up no later request", async () => {
    const at = terminal(limited({ inFlight: 1 }))
    const first = ask(at)
    await pass()
    at.host.changed = () => expect.unreachable("broken")
    const over = new AbortController()
    const faulty = watched(at.guard.admit(requestOf(sessionOf("s"), { signal: over.signal })).catch(() => "fault"))
    await pass(100)
    over.abort()
    first.answer()
    const next = ask(at)
    await pass(100)
    expect([faulty.value, isSent(next)]).toEqual(["fault", true])
  })

  test("with no limit, requests are sent at once, unmeasured, and the store is left alone", async () => {
    const at = terminal({}, newMachine())
    const uses = ["read", "write", "writeShared"].map((verb) => jest.spyOn(at.host.state, verb))
    const flights = askMany(100, at, { size: () => expect.unreachable() })
    await pass()
    expect(flights.every(isSent)).toBe(true)
    for (const flight of flights) flight.answer()
    await pass(2000)
    expect([uses.flatMap(({ mock }) => mock.calls), at.host.notices]).toEqual([[], []])
  })
})

async function refusedIn(at, failure, fields, next) {
  const flight = ask(at, fields)
  await pass()
  flight.refuse(failure, next)
  await pass()
}

describe("a stated delay", () => {
  const five = limited({ inFlight: 5 })

  test("holds its limit's queue in every terminal that has the limit, and nothing else", async () => {
    const path = newMachine()
    const [one, two, unlimited] = [terminal(five, path), terminal(five, path), terminal({}, path)]
    await refusedIn(one, busy(20))
    const flights = [ask(two, { model: "local/other" }), ask(one), ask(two, { model: "remote/big" }), ask(unlimited)]
    await pass(19_900, 500)
    expect(flights.map(isSent)).toEqual([false, false, true, true])
    expect(two.host.notices).toEqual([expect.stringMatching(/queued for local.* is paused for 1\d s, until \d\d:\d\d/)])
    await pass(200)
    expect(flights.every(isSent)).toBe(true)
  })

  test("holds only the narrowest limit that covers the request", async () => {
    const at = terminal({ requestLimits: { local: { inFlight: 5 }, "local/big": { perMinute: 50 } } })
    await refusedIn(at, busy(20))
    const flights = [ask(at), ask(at, { model: "local/other" })]
    await pass(100)
    expect(flights.map(isSent)).toEqual([false, true])
  })

  test("holds the queue for waitMinutes at most", async () => {
    const at = terminal({ ...five, waitMinutes: 0.5 })
    await refusedIn(at, { ...busy(4 * 3600), kind: "quota" })
    const waiter = ask(at)
    await pass(29_000, 500)
    expect(isSent(waiter)).toBe(false)
    await pass(1200)
    expect(isSent(waiter)).toBe(true)
  })

  test.each([
    ["no limit is set", {}, busy(540)],
    ["only another model has a limit", { requestLimits: { "local/other": { inFlight: 1 } } }, busy(540)],
    ["waitMinutes is 0", { ...five, waitMinutes: 0 }, busy(540)],
    ["the refusal states none", five, busy()],
    ["the error is of another kind", five, { ...busy(540), kind: "other" }],
  ])("holds nothing if %s", async (_, options, failure) => {
    const at = terminal(options)
    await refusedIn(at, failure)
    const flights = [ask(at), ask(at, { model: "local/other" })]
    await pass()
    expect(flights.every(isSent)).toBe(true)
  })

  test.each([{}, { ...five, enabled: false }])("ends for a waiter when the config becomes %j", async (options) => {
    const at = terminal(five)
    await refusedIn(at, busy(50))
    const waiter = ask(at)
    await pass(100)
    at.edit(options)
    await pass(3000)
    expect(isSent(waiter)).toBe(true)
  })

  test("is told once, if it is long and is left to the host", async () => {
    const [at, session] = [terminal({}), sessionOf("told")]
    for (const seconds of [9, 20, 20, 4 * 3600]) await refusedIn(at, busy(seconds), { session })
    await refusedIn(at, busy(600), { session }, { action: "stop" })
    expect(at.host.notices).toEqual([
      expect.stringMatching(/^local\/big asks to wait 20 s, until \d\d:\d\d.* It said: "Slow down"$/),
      expect.stringContaining("asks to wait 4 h"),
    ])
  })
})

describe("a wait for the next try", () => {
  const HOUR_MS = 3_600_000

  test.each([
    [{}, 600_000],
    [{ waitMinutes: 0.25 }, 15_000],
    [{ waitMinutes: 0 }, 0],
  ])("with %j may last %p ms", async (options, waitMs) => {
    expect(await terminal(options).guard.assess()).toEqual({ waitMs })
  })

  test("shows the provider's words and the time, and takes no slot meanwhile", async () => {
    const at = terminal(limited({ inFlight: 1 }))
    const root = sessionOf("root")
    const session = { id: "child", ancestors: ["root"], root: "root" }
    await refusedIn(at, busy(), { session }, { action: "wait", ms: 30_000 })
    const [again, other] = [ask(at, { session, notBefore: Date.now() + 30_000 }), ask(at)]
    await pass(29_900, 500)
    expect([again, other].map(isSent)).toEqual([false, true])
    expect(at.host.notices).toEqual([expect.stringMatching(/"Slow down" Waiting 30 s, until \d\d:\d\d/)])
    expect(at.guard.snapshot(root).waiting).toBe(at.host.notices[0])
    other.answer()
    await pass(200)
    expect([isSent(again), at.guard.snapshot(root).waiting]).toEqual([true, undefined])
  })

  test("counts the time that the machine slept", async () => {
    const again = ask(terminal({}), { notBefore: Date.now() + HOUR_MS })
    await pass(5000, 500)
    expect(isSent(again)).toBe(false)
    const woken = jest.spyOn(Date, "now").mockReturnValue(Date.now() + HOUR_MS)
    await pass(1000).finally(() => woken.mockRestore())
    expect(isSent(again)).toBe(true)
  })

  test("ends at once when the request is cancelled", async () => {
    const again = ask(terminal({}), { notBefore: Date.now() + HOUR_MS })
    const admitted = watched(again.admitted)
    await pass(100)
    again.cancel()
    await pass()
    expect([admitted.settled, isSent(again)]).toEqual([true, false])
  })
})

test("a limit is suggested only for a provider that is often busy and has none", async () => {
  const at = terminal({})
  for (let round = 0; round < 10; round++) {
    await refusedIn(at, busy(), { model: "often/big" })
    await refusedIn(at, busy(), { model: "paced/big" })
    await refusedIn(at, { ...busy(), kind: "quota" }, { model: "spent/big" })
    await refusedIn(at, { ...busy(), status: undefined }, { model: "offline/big" })
  }
  await refusedIn(at, busy(), { model: "seldom/big" })
  expect(busyNotes(busyCounts(at.host.state, 0), ["paced/big"])).toEqual([
    expect.stringMatching(/^often was too busy for 10 requests.*"requestLimits": \{"often": /),
  ])
  expect(busyCounts(at.host.state, Date.now() + 1)).toEqual([])
})
