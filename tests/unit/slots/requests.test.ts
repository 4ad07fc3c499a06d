import { describe, expect, spyOn, test } from "bun:test"
import { sum } from "../../../lib/base/records.ts"
import { causeOf } from "../../../lib/slots/backoff.ts"
import { seeded } from "../../support/media.ts"
import { requestOf, sessionOf, usageOf } from "../../support/stage.ts"
import { newMachine, pass, terminal, useFakeClock, watched } from "./support.ts"

useFakeClock()

let sessions = 0
const busy = (seconds) => ({
  status: 429,
  text: "Slow down",
  headers: new Headers(seconds ? { "retry-after": String(seconds) } : {}),
})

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
    refuse(refusal) {
      watcher?.ended({ how: "refused", status: refusal.status })
      const remedy = at.guard.refused(request, refusal)
      over.abort()
      return remedy
    },
    cancel: () => over.abort(),
    again: () => ask(at, { ...fields, session: request.session, retry: true }),
  }
  flight.admitted = at.guard.admit(request).then((denial) => {
    expect(denial).toBeUndefined()
    if (over.signal.aborted) return
    flight.sent = performance.now()
    watcher = at.guard.watch?.({ request, url: fields.url })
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
    first.refuse({ status: 400, text: "Bad request" })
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

  test.each([
    ["down", true],
    ["slow to answer", false],
  ])("on 2.x a title gives up its slot only if its server is down: %s", async (_, isDown) => {
    const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => new Response(null, { status: 404 }) })
    const url = `${server.url}v1/chat/completions`
    if (isDown) await server.stop()
    const probes = spyOn(globalThis, "fetch")
    const at = terminal(limited({ inFlight: 1 }))
    ask(at, { kind: "title", url })
    const step = ask(at)
    await pass(3000)
    await Promise.allSettled(probes.mock.results.map(({ value }) => value))
    probes.mockRestore()
    await Promise.all([pass(100), server.stop(true)])
    expect(isSent(step)).toBe(isDown)
  })

  test("with no limit and no refusal, requests are sent at once, unmeasured, and nothing is written", async () => {
    const at = terminal({}, newMachine())
    const changes = () => at.host.state.read((db) => db.query("SELECT total_changes()").values()[0][0])
    const before = changes()
    const flights = askMany(100, at, { size: () => expect.unreachable() })
    await pass()
    expect(flights.every(isSent)).toBe(true)
    for (const flight of flights) flight.answer()
    await pass(2000)
    expect([changes(), at.host.notices]).toEqual([before, []])
  })
})

describe("backing off", () => {
  async function refusedIn(at, refusal, fields) {
    const flight = ask(at, fields)
    await pass()
    const remedy = flight.refuse(refusal)
    await pass()
    return { flight, remedy }
  }

  test("a refusal pauses its provider in every terminal for as long as it asks, and no other", async () => {
    const path = newMachine()
    const [one, two] = [terminal({}, path), terminal({}, path)]
    const { flight, remedy } = await refusedIn(one, busy(20))
    const flights = [ask(two, { model: "local/other" }), flight.again(), ask(two, { model: "remote/big" })]
    await pass(19_900, 500)
    expect([remedy, ...flights.map(isSent)]).toEqual([{ action: "resend" }, false, false, true])
    expect(two.host.notices).toEqual([expect.stringMatching(/queued for local.* is paused for 1\d s/)])
    await pass(200)
    expect(flights.every(isSent)).toBe(true)
  })

  test.each([
    ["a title's refusal", "title", 30],
    ["a wait of over a minute", "step", 300],
  ])("%s holds only the model that was refused", async (_, kind, seconds) => {
    const at = terminal({})
    await refusedIn(at, busy(seconds), { kind, model: "local/other" })
    const [same, others] = [ask(at, { model: "local/other" }), askMany(8, at)]
    await pass()
    expect([isSent(same), others.every(isSent)]).toEqual([false, true])
    await pass(seconds * 1000 + 1000, 1000)
    expect(isSent(same)).toBe(true)
  })

  test("a title is not sent again", async () => {
    expect((await refusedIn(terminal({}), busy(), { kind: "title" })).remedy).toBeUndefined()
  })

  test("a refused request goes before those that queued behind it", async () => {
    const at = terminal(limited({ inFlight: 1 }))
    const [first, later] = askMany(2, at)
    await pass()
    first.refuse(busy(5))
    const again = first.again()
    await pass(5200)
    expect([again, later].map(isSent)).toEqual([true, false])
  })

  test("a session's earlier refusals do not count against its next request", async () => {
    const [at, session] = [terminal({}), sessionOf("long")]
    for (let step = 0; step < 8; step++) {
      expect((await refusedIn(at, busy(), { session })).remedy).toEqual({ action: "resend" })
      await pass(1100)
    }
  })

  test.each([
    [1, 1],
    [3, 3],
    [6, 4],
  ])("a provider that had taken %p when it refused gets %p after the pause", async (taken, width) => {
    const at = terminal({})
    const flying = askMany(taken, at)
    await refusedIn(at, busy(1))
    for (const flight of flying) flight.answer({ how: "cancelled" })
    const queue = askMany(8, at)
    await pass(1200)
    expect(queue.filter(isSent)).toHaveLength(width)
  })

  test("turning the plugin off frees a request that waits out a pause", async () => {
    const at = terminal({})
    await refusedIn(at, busy(50))
    const waiter = ask(at)
    await pass(100)
    at.edit({ enabled: false })
    await pass(3000)
    expect(isSent(waiter)).toBe(true)
  })

  test("on 2.x, ten retries beside a model that is served last the 84 s that they would on the bare host", async () => {
    const at = terminal({})
    const times = []
    async function work() {
      while (times.length <= 10) {
        const flight = ask(at, { model: "local/other" })
        await flight.admitted
        await new Promise((resolve) => setTimeout(resolve, 1000))
        flight.answer()
      }
    }
    for (const _ of [1, 2, 3]) void work()
    for (let flight = ask(at); times.length <= 10; flight = flight.again()) {
      while (!isSent(flight)) await pass(250, 250)
      times.push(flight.sent)
      flight.refuse(busy())
    }
    expect(times[10] - times[0]).toBeWithin(84_000, 100_000)
  })

  test("after a pause a few go at a time, more as they succeed, and in the end all", async () => {
    const at = terminal({})
    await refusedIn(at, busy(1))
    const queue = askMany(80, at)
    await pass(1100)
    const widths = []
    while (queue.length) {
      widths.push(queue.filter(isSent).length)
      for (const flight of queue.splice(0, widths.at(-1))) flight.answer()
      await pass(100)
    }
    expect(widths.slice(0, -1)).toEqual([2, 3, 4, 6, 9, 14])
  })

  test("slow answers do not hold the others for good, nor does the whole queue leave at once", async () => {
    const at = terminal({})
    await refusedIn(at, busy(1))
    const queue = askMany(20, at)
    const widths = []
    for (const ms of [2000, 60_000, 60_000, 60_000, 60_000]) {
      await pass(ms, 1000)
      widths.push(queue.filter(isSent).length)
    }
    expect(widths).toEqual([2, 4, 8, 16, 20])
  })

  test.each([undefined, 1])(
    "a provider that always refuses is tried ever less often (retry-after %p)",
    async (asked) => {
      const times = []
      const at = terminal({})
      at.host.major = 1
      let [flight, remedy] = [ask(at), true]
      for (; remedy; flight = flight.again()) {
        while (!isSent(flight)) await pass(250, 250)
        times.push(flight.sent)
        remedy = flight.refuse(busy(asked))
      }
      expect(times.map((time) => Math.round((time - times[0]) / 1000))).toEqual([0, 1, 3, 7, 15, 31])
    },
  )

  test("a quota pauses nobody, is not sent again, and is shown", async () => {
    const at = terminal({})
    const text = '{"error":{"message":"You exceeded your current quota.","code":"insufficient_quota"}}'
    const { remedy } = await refusedIn(at, { status: 429, text })
    const next = watched(ask(at).admitted)
    await pass()
    expect([remedy, next.settled]).toEqual([undefined, true])
    expect(at.host.notices).toEqual([expect.stringMatching(/^local\/big .*: "You exceeded your current quota\."$/)])
  })

  test.each([
    ["busy", 429, "Too many tokens, please wait before trying again."],
    ["busy", 529, "Overloaded"],
    ["busy", undefined, '{"type":"error","error":{"type":"overloaded_error"}}'],
    ["busy", 503, "server busy, please try again.  maximum pending requests exceeded"],
    ["busy", 503, "Unavailable", 5],
    ["busy", 429, "Insufficient capacity, try again"],
    ["busy", 429, "Rate limit reached on requests per min (RPM). Add a payment method under billing."],
    ["busy", 429, 'You exceeded your current quota, check your billing details. "retryDelay": "31s"'],
    ["quota", 429, 'Quota exceeded. "quotaId": "GenerateRequestsPerDayPerProject", "retryDelay": "31s"'],
    ["quota", 429, "You exceeded your current quota, please check your plan and billing details."],
    ["quota", 429, "request reached organization TPD rate limit, current: 1506556, limit: 1500000"],
    ["quota", 429, "Your workspace has reached its spend limit"],
    ["quota", 429, "Slow down", 4 * 3600],
    [undefined, 429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 31538."],
    [undefined, 500, "The server had an error while processing your request."],
    [undefined, 503, "Loading model"],
    [undefined, 400, "Unknown parameter: rate_limit"],
    [undefined, 402, "Insufficient credits"],
  ])("the cause is %p for %p %s", (...[cause, status, text, seconds]) => {
    expect(causeOf({ ...busy(seconds), status, text })).toBe(cause)
  })
})
