import { describe, expect, test } from "bun:test"
import { deny } from "../../../lib/core/contract.ts"
import { Pipeline } from "../../../lib/core/pipeline.ts"
import { trackedSessions } from "../../../lib/core/session.ts"
import { callOf, draftOf, modelOf } from "../../support/stage.ts"

let sessions = 0
const failed = { kind: "other", text: "No", words: "No", host: { retries: false, triesLeft: 9 } }
const asked = (kind = "step") => ({ kind, agent: "build", model: modelOf(), size: () => ({}) })

async function start(...guards) {
  const pipeline = new Pipeline(`/pipeline${++sessions}`)
  const [shown, aborted] = [[], []]
  const client = {
    show: (text) => shown.push(text),
    parentOf: async () => undefined,
    abort: (_, why) => aborted.push(why),
  }
  for (const [name, guard, hasOptions = false] of guards) {
    await pipeline.guards.join({ id: name, client, guards: [{ name, guard, hasOptions, notices: [] }] })
  }
  const tracked = await pipeline.claim(`pipeline${++sessions}`)
  const admit = (kind) => pipeline.admit(tracked, asked(kind))
  const fly = (request) => pipeline.watch(request, { request, end() {} })
  return { pipeline, tracked, shown, aborted, admit, fly }
}

describe("guards", () => {
  test("a fault is told once, stops nothing, and leaves the other guards working", async () => {
    const broken = { admit: () => JSON.parse("{"), watch: () => ({ content: () => JSON.parse("{") }) }
    const [decisions, heard] = [[undefined, deny("test", "Stopped")], []]
    const working = { admit: () => decisions.shift(), watch: () => ({ content: (content) => heard.push(content) }) }
    const { admit, fly, shown } = await start(["context-guard", broken], ["tripwire", working])
    fly(await admit()).content("Hi")
    expect(heard).toEqual(["Hi"])
    expect((await admit()).message).toBe("tripwire: Stopped")
    expect(shown).toEqual([expect.stringContaining("A fault in context-guard")])
  })

  test.each([
    ["tripwire", "context-guard", "provider-concurrency"],
    ["provider-concurrency", "context-guard", "tripwire"],
  ])("loaded as %s, %s, %s: the budget line is counted, and the budget judged after any wait", async (...names) => {
    const order = []
    const note = (name) => () => void order.push(name)
    const { pipeline, tracked, admit } = await start(
      ...names.slice(0, 3).map((name) => [name, { shape: note(name), admit: note(name) }]),
    )
    await pipeline.shape(tracked, draftOf(tracked.session, []))
    await admit()
    const shaping = ["tripwire", "provider-concurrency", "context-guard"]
    expect(order).toEqual([...shaping, ...shaping.toReversed()])
  })

  test("of two installs of a plugin, only the one with options serves", async () => {
    const saying = (words) => ({ admit: () => deny("test", words) })
    const { admit } = await start(["tripwire", saying("package"), true], ["tripwire", saying("clone")])
    expect((await admit()).message).toBe("tripwire: package")
  })

  test("one plugin leads, its reloaded self takes over, and another when it leaves", async () => {
    const { guards: roster } = new Pipeline(`/pipeline${++sessions}`)
    const attached = []
    const join = (id, label = id) => roster.join({ id, client: {}, guards: [], connect: () => attached.push(label) })
    const [leaveOld] = [await join("a"), await join("b")]
    const leaveNew = await join("a", "a again")
    await leaveOld()
    expect(attached).toEqual(["a", "a again"])
    await leaveNew()
    expect(attached).toEqual(["a", "a again", "b"])
  })

  test("a hook that the host never called turns off the guards that need it, aloud", async () => {
    const { pipeline, shown } = await start(["tripwire", { admit() {} }], ["context-guard", { shape() {} }])
    await pipeline.hook("context", () => undefined)
    pipeline.guards.expectHook("context", "shape")
    pipeline.guards.expectHook("model.request", "admit")
    pipeline.guards.expectHook("model.request", "admit")
    expect(shown).toEqual([expect.stringContaining('does not call "model.request", so tripwire is OFF')])
  })

  test("no escape sequence reaches the terminal", async () => {
    const { pipeline, shown, admit } = await start(["tripwire", { admit: () => deny("test", "\u001b[2J") }])
    pipeline.guards.notify("tripwire", "a\u001b[2J\u202Eb\nc")
    expect([shown[0], (await admit()).message]).toEqual(["tripwire: a\uFFFD[2J\uFFFDb\nc", "tripwire: \uFFFD[2J"])
  })
})

describe("a request's signal aborts", () => {
  const usage = { cost: 1 }
  test.each([
    ["when its answer ends", ({ fly }, request) => fly(request).ended({ how: "complete" })],
    ["when the session stops", ({ pipeline, tracked }) => pipeline.stopped(tracked)],
    ["when the host asks again", ({ admit }) => admit()],
    [
      "unwatched, at its first call",
      ({ pipeline, tracked }) => pipeline.startCall(tracked, callOf(tracked.session, "read")),
    ],
    ["unwatched, at the host's report", ({ pipeline, tracked }) => pipeline.reported(tracked, usage)],
  ])("%s", async (_, end) => {
    const stage = await start()
    const request = await stage.admit()
    expect(request.signal.aborted).toBe(false)
    await end(stage, request)
    expect(request.signal.aborted).toBe(true)
  })

  test("when a later guard denies it", async () => {
    const signals = []
    const holder = { admit: ({ signal }) => void signals.push(signal) }
    await (await start(["provider-concurrency", holder], ["tripwire", { admit: () => deny("test", "No") }])).admit()
    expect(signals[0].aborted).toBe(true)
  })

  test("not at a call while its answer streams, nor a title's when the session stops", async () => {
    const { pipeline, tracked, admit, fly } = await start()
    const [title, step] = [await admit("title"), await admit()]
    fly(step)
    await pipeline.startCall(tracked, callOf(tracked.session, "read"))
    expect(step.signal.aborted).toBe(false)
    pipeline.stopped(tracked)
    expect(title.signal.aborted).toBe(false)
  })

  test("only after the guards have heard of its refusal, which they hear of once", async () => {
    const heard = []
    const { pipeline, admit, fly } = await start([
      "tripwire",
      { assess: ({ signal }) => void heard.push(signal.aborted) },
    ])
    const request = await admit()
    await fly(request).ended({ how: "refused" }, failed)
    await pipeline.failed(request, failed)
    expect([heard, request.signal.aborted]).toEqual([[false], true])
  })
})

test.each([
  ["a refusal for size", "size", { action: "surface", status: 400, text: "The first" }],
  ["another error", "other", { action: "deny", message: "The first\nAt the last try: The last" }],
])("when a smaller try meets %s, the turn ends with the first error", async (_, kind, remedy) => {
  const means = [{ smaller: "guess" }]
  const { admit, fly } = await start(["context-guard", { assess: () => means.shift() }])
  const refuse = async (kind, text) =>
    fly(await admit()).ended({ how: "refused" }, { ...failed, kind, status: 400, text, words: text })
  expect(await refuse("size", "The first")).toEqual({ action: "again" })
  expect(await refuse(kind, "The last")).toMatchObject(remedy)
})

test("a body that a guard has edited serves the request's retries, and not the next step", async () => {
  const bodies = [{ body: "edited" }]
  const shrinker = { assess: () => ({ smaller: "named" }), failed: () => bodies.shift() }
  const { pipeline, tracked, admit, fly } = await start(["context-guard", shrinker])
  const refuse = (request) => fly(request).ended({ how: "refused" }, failed)
  for (let tries = 0; tries < 2; tries++) await refuse(await admit())
  expect((await admit()).body).toBe("edited")
  pipeline.reported(tracked, { cost: 1 })
  expect((await admit()).body).toBeUndefined()
})

test("the host's report of a refused request reaches the guards only if it holds some usage", async () => {
  const heard = []
  const { pipeline, tracked, admit, fly } = await start(["tripwire", { requestEnded: (_, used) => heard.push(used) }])
  await fly(await admit()).ended({ how: "refused" }, failed)
  for (const cost of [0, 1]) pipeline.reported(tracked, { cost })
  expect(heard).toEqual([{ cost: 1 }])
})

test("a last step stays the last through its retry, until a request is denied", async () => {
  const decisions = [{ action: "last-step" }, undefined, deny("test", "No")]
  const { tracked, admit } = await start(["tripwire", { admit: () => decisions.shift() }])
  for (const isLast of [true, true, false]) {
    await admit()
    expect(tracked.request.lastStep).toBe(isLast)
  }
})

test("an interrupt ends a wait with its reason, which is gone once the session is idle", async () => {
  const waits = [({ signal }) => new Promise((resolve) => signal.addEventListener("abort", () => resolve()))]
  const { pipeline, tracked, admit, aborted } = await start([
    "provider-concurrency",
    { admit: (request) => waits.shift()?.(request) },
  ])
  const reason = deny("test", "Out of time")
  pipeline.interrupt(tracked, reason)
  expect(aborted).toEqual([])
  const waiting = admit()
  pipeline.interrupt(tracked, reason)
  expect([await waiting, await admit()]).toEqual([reason, reason])
  expect(await pipeline.startCall(tracked, callOf(tracked.session, "bash"))).toBe(reason)
  pipeline.stopped(tracked)
  expect((await admit()).outcome).toBe("sent")
})

test("a session waits for the user until every question is answered, or it stops", async () => {
  const heard = []
  const { pipeline, tracked } = await start(["tripwire", { waitingForUser: (_, waiting) => heard.push(waiting) }])
  for (const [id, open] of [
    ["a", true],
    ["b", true],
    ["a", false],
  ])
    pipeline.question(tracked, id, open)
  expect(heard).toEqual([true])
  pipeline.stopped(tracked)
  expect(heard).toEqual([true, false])
})

test("of many sessions, only those at work and the latest idle ones stay in memory", async () => {
  const { pipeline, tracked, admit } = await start()
  await admit()
  for (let index = 0; index < 1000; index++) await pipeline.claim(`idle${index}`)
  expect(pipeline.sessions().length).toBeLessThan(110)
  expect([trackedSessions.get(tracked.session.id), trackedSessions.get("idle0")]).toEqual([tracked, undefined])
})

test("a request that is denied stays unsent, for a guard that had let it pass", async () => {
  const outcomes = []
  const holder = { admit: (request) => request.signal.addEventListener("abort", () => outcomes.push(request.outcome)) }
  const decisions = [deny("test", "No")]
  const { admit, fly } = await start(["provider-concurrency", holder], ["tripwire", { admit: () => decisions.shift() }])
  await admit()
  await fly(await admit()).ended({ how: "complete" })
  expect(outcomes).toEqual(["unsent", "answered"])
})

test.each([
  ["before the next is judged", false],
  ["while the next is in flight", true],
])("a report that comes late, %s, is of its own request", async (_, flies) => {
  const heard = []
  const { pipeline, tracked, admit, fly } = await start([
    "tripwire",
    { requestEnded: (request) => heard.push(request) },
  ])
  const first = await admit()
  await fly(first).ended({ how: "complete" })
  await pipeline.shape(tracked, draftOf(tracked.session, []))
  if (!flies) pipeline.reported(tracked, { cost: 1 })
  const second = await admit()
  const observer = fly(second)
  if (flies) pipeline.reported(tracked, { cost: 1 })
  await observer.ended({ how: "complete" })
  pipeline.reported(tracked, { cost: 1 })
  expect([heard.indexOf(first), heard.indexOf(second), second.retry]).toEqual([0, 1, false])
})

test.each([
  ["a failure", ["fail"], true],
  ["a failure, shaped again", ["fail", "shape", "shape"], true],
  ["a failure that nobody saw", [], true],
  ["a reported step", ["report", "shape"], false],
  ["a failure and a new prompt", ["fail", "stop", "shape"], false],
])("whether the request after %s is a retry", async (_, steps, retry) => {
  const { pipeline, tracked, admit } = await start()
  const first = await admit()
  const actions = {
    fail: () => pipeline.failed(first, failed),
    shape: () => pipeline.shape(tracked, draftOf(tracked.session, [])),
    report: () => pipeline.reported(tracked, { cost: 1 }),
    stop: () => pipeline.stopped(tracked),
  }
  for (const step of steps) await actions[step]()
  expect((await admit()).retry).toBe(retry)
  expect((await admit("compaction")).retry).toBe(false)
})
