import { describe, expect, test } from "bun:test"
import { callOf, outcomeOf, requestOf, sessionOf } from "../../support/stage.ts"
import { pass, terminal, useFakeClock, watched } from "./support.ts"

useFakeClock()

const root = sessionOf("root")

describe.each([1, 2])("on %p.x", (major) => {
  function start(options) {
    return terminal({ mode: "queue", providerLimits: { local: 1 }, ...options })
  }

  /** Calls for a subagent and puts its first request to the guard. `verdict` settles with the denial, if any. */
  function delegate(at, parent, id, background = false) {
    const delegation = {
      agent: "worker",
      background,
      mayWait: major === 1 && !background,
      model: async () => "local/big",
    }
    const call = callOf(parent, "task", {}, { delegation })
    const session = sessionOf(id, parent)
    async function step() {
      const over = new AbortController()
      return at.guard.admit(requestOf(session, { agent: "worker", signal: over.signal })).finally(() => over.abort())
    }
    async function begin() {
      const denial = await at.guard.toolStarting(call)
      if (denial) return denial
      at.guard.childStarted(call, id)
      if (background) at.guard.toolEnded(call, outcomeOf({ background }))
      return step()
    }
    function end() {
      at.guard.sessionEnded(session)
      at.guard.toolEnded(call, outcomeOf())
    }
    return { session, step, end, verdict: watched(begin()) }
  }
  const RUNS = { settled: true, value: undefined }
  const WAITS = { settled: false, value: undefined }
  const denied = (text) => ({ settled: true, value: { action: "deny", message: expect.stringContaining(text) } })

  test.each(["queue", "reject"])("in %s mode a child inherits its parent's slot, ahead of a rival", async (mode) => {
    const at = start({ mode: "queue" })
    const parent = delegate(at, root, "parent")
    const rival = delegate(at, root, "rival")
    await pass(100)
    at.edit({ mode, providerLimits: { local: 1 } }).refresh()
    const child = delegate(at, parent.session, "child")
    await pass(100)
    expect([child.verdict, rival.verdict]).toEqual([RUNS, WAITS])
    child.end()
    const resumed = watched(parent.step())
    await pass(100)
    expect([resumed, rival.verdict]).toEqual([RUNS, WAITS])
    parent.end()
    await pass(100)
    expect(rival.verdict).toEqual(RUNS)
  })

  test.each([
    { providerLimits: { local: 0 } },
    { providerLimits: { local: 0 }, mode: "reject" },
    { modelLimits: { "local/big": 0 } },
    { providerLimits: {}, defaultLimit: 0 },
  ])("a limit of 0 forbids a task, announced or not, and leaves the main session alone: %j", async (options) => {
    const at = start(options)
    const { verdict } = delegate(at, root, "child")
    const [unannounced, main] = [sessionOf("other", root), root].map((session) =>
      watched(at.guard.admit(requestOf(session))),
    )
    await pass(100)
    expect([verdict, unannounced, main]).toMatchObject([denied("its limit is 0"), denied("its limit is 0"), RUNS])
  })

  test("by default a task is rejected, and the user is told of the setting that would queue it", async () => {
    const at = terminal({ providerLimits: { local: 1 } })
    const verdicts = ["a", "b"].map((id) => delegate(at, root, id).verdict)
    await pass(100)
    expect(verdicts).toMatchObject([RUNS, denied("local is full")])
    expect(at.host.notices).toEqual([expect.stringContaining('set "mode": "queue" in opencode.concurrency.json')])
  })

  test.each([
    ["is aborted", true, denied("cancelled"), denied("was stopped")],
    ["just ends", false, WAITS, RUNS],
  ])("a session %s while a background task is queued", async (_, aborted, task, woken) => {
    const at = start()
    delegate(at, sessionOf("elsewhere"), "holder")
    const queued = delegate(at, root, "queued", true)
    await pass(100)
    at.guard.sessionEnded(root, aborted)
    const waking = watched(at.guard.admit(requestOf(root)))
    await pass(100)
    at.guard.prompted(root)
    const prompted = watched(at.guard.admit(requestOf(root)))
    await pass()
    expect([queued.verdict, waking, prompted]).toMatchObject([task, woken, RUNS])
  })

  test("a task that waits for the user's permission keeps its slot only on 1.x", async () => {
    const at = start()
    const delegation = { agent: "worker", mayWait: major === 1, model: async () => "local/big" }
    await at.guard.toolStarting(callOf(root, "task", {}, { delegation }))
    const other = delegate(at, sessionOf("elsewhere"), "other")
    await pass(100)
    at.guard.waitingForUser(root, true)
    await pass(100)
    expect(other.verdict).toEqual(major === 2 ? RUNS : WAITS)
  })

  test("a wait times out, and the timeout spares work that has begun", async () => {
    const at = start({ queueTimeoutMs: 1000 })
    const [first, second] = ["a", "b"].map((id) => delegate(at, root, id))
    await pass(1200)
    expect(second.verdict).toMatchObject(denied("still full after 1000 ms"))
    const next = watched(first.step())
    await pass()
    expect(next).toEqual(RUNS)
  })

  test.each([
    [2, RUNS],
    [null, RUNS],
    [1, WAITS],
    [0, denied("its limit is 0")],
  ])("a limit of 1 is edited to %p while a task waits", async (local, expected) => {
    const at = start()
    const [, second] = ["a", "b"].map((id) => delegate(at, root, id))
    await pass(100)
    at.edit({ mode: "queue", providerLimits: { local } })
    await pass(3000)
    expect(second.verdict).toMatchObject(expected)
  })
})
