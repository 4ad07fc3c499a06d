// A cap holds against requests in flight, and a grant allows what it says.
import { expect, spyOn, test } from "bun:test"
import { join, relative } from "node:path"
import * as fc from "fast-check"
import { grantTo } from "../../../lib/budget/command.ts"
import { spec } from "../../../lib/budget/config.ts"
import { loadConfig } from "../../../lib/config/layers.ts"
import { unretriable } from "../../../lib/host/v1/errors.ts"
import { State } from "../../../lib/store/state.ts"
import { requestOf, scratch, sessionOf, stageHost, usageOf } from "../../support/stage.ts"
import { child, hard, root, start } from "../../support/tripwire.ts"

const settle = () => new Promise(setImmediate)
const other = sessionOf("other", root)
const FREE = { name: "local/free" }

/** `state` is "waiting", "flying" or "denied". */
function send({ guard }, session, fields = {}) {
  const over = new AbortController()
  const request = requestOf(session, { signal: over.signal, ...fields })
  const sent = { state: "waiting", abort: () => over.abort(), end }
  function end(usage) {
    guard.requestEnded(request, usageOf(usage))
    over.abort()
  }
  const note = (answer) => Object.assign(sent, { state: answer?.action === "deny" ? "denied" : "flying" })
  const answer = guard.admit(request)
  if (answer instanceof Promise) answer.then(note)
  else note(answer)
  return sent
}

test("trees that fan out spend at most cap, grants and one request, and wait only near the cap", async () => {
  const sessions = [root, child, ...Array.from({ length: 12 }, (_, n) => sessionOf(`s${n}`, n % 2 ? root : child))]
  const move = fc.oneof({ weight: 12, arbitrary: fc.constantFrom(...sessions) }, fc.integer({ min: 1, max: 4 }))
  const moves = fc.array(move, { minLength: 40, maxLength: 90 })
  const [budgets, costs] = [fc.constantFrom("cost", "dailyCost"), fc.constantFrom(0.25, 1, 1.75)]
  const property = fc.asyncProperty(
    budgets,
    fc.integer({ min: 1, max: 30 }),
    costs,
    moves,
    async (name, cap, cost, moves) => {
      const stage = start({ cost: 0, [name]: cap })
      const model = { costOf: ({ output }) => (output * cost) / 10 }
      const open = new Map()
      let [spent, allowed] = [0, cap]
      const count = (state) => [...open.values()].filter((sent) => sent.state === state).length
      for (const move of moves) {
        if (typeof move === "number") {
          stage.budget(`${name} +${move}`)
          allowed = Math.max(allowed, spent) + move
        } else if (open.get(move)?.state === "flying") {
          open.get(move).end({ cost })
          open.delete(move)
          spent += cost
        } else if (open.get(move)?.state !== "waiting") {
          const hasRoom = spent + count("flying") * cost < allowed
          open.set(move, send(stage, move, { model }))
          expect(open.get(move).state).toBe(hasRoom ? "flying" : spent < allowed ? "waiting" : "denied")
        }
        await settle()
        expect(spent + count("flying") * cost).toBeLessThan(allowed + cost)
        if (!count("flying")) expect(count("waiting")).toBe(0)
      }
    },
  )
  await fc.assert(property, { seed: 18, numRuns: 60 })
}, 60_000)

test("a waiter ends at its own abort, and neither a title nor a free request waits for dollars", async () => {
  const stage = start({ cost: 2 })
  await stage.step()
  send(stage, child)
  const waiter = send(stage, other)
  expect(send(stage, root, { kind: "title" }).state).toBe("flying")
  expect(send(stage, root, { model: FREE }).state).toBe("flying")
  expect(send(stage, sessionOf("another")).state).toBe("flying")
  expect(waiter.state).toBe("waiting")
  waiter.abort()
  await settle()
  expect(waiter.state).toBe("denied")
})

test("an estimate that is too high only delays, and tokens are held too", async () => {
  const stage = start({ tokens: 100 })
  const [first, second] = [child, other].map((session) => send(stage, session, { model: FREE }))
  expect(second.state).toBe("waiting")
  first.end({ cost: 0, input: 5 })
  await settle()
  expect(second.state).toBe("flying")
})

test("the day's cap spans directories, and a model known to cost with no estimate is unbounded", () => {
  const here = start({ dailyCost: 100 })
  const there = start({ dailyCost: 100 }, {}, { state: here.host.state, directory: "/elsewhere" })
  send(here, root, { kind: "title" }).end()
  send(here, root)
  expect(send(there, sessionOf("another")).state).toBe("waiting")
})

test.each(["dailyCost", "monthlyCost", "teamDailyCost"])(
  "%s lets a free model work, until a cost is stated for it",
  async (name) => {
    const stage = start({ [name]: 1 })
    await stage.step()
    expect(await stage.step()).toMatch(/The (day|month) ends at \d{4}-\d\d-\d\d 00:00/)
    const free = send(stage, root, { model: FREE })
    expect(free.state).toBe("flying")
    free.end()
    expect(send(stage, root, { model: FREE }).state).toBe("denied")
  },
)

test("a bare amount lifts each dollar budget that stops the session, as do the suggested grants", async () => {
  const bare = start({ cost: 2, dailyCost: 2 })
  await bare.stepsUntilStop()
  bare.budget("+3")
  expect(await bare.stepsUntilStop()).toBe(3)
  for (const grant of bare.guard.snapshot(root).budget.stop.grants) bare.budget(grant)
  expect(["cost", "dailyCost"].map((name) => bare.gauge(name).hard)).toEqual([10, 10])
})

test("a grant from a shell goes by the session's variables, not the shell's", async () => {
  const { host, stepsUntilStop } = start({ steps: 2 })
  await stepsUntilStop()
  process.env.OPENCODE_TRIPWIRE_STEPS_HARD = "1"
  const { text } = grantTo(host.state, root.id, "steps +3", (_, env) => loadConfig(spec, host, env))
  delete process.env.OPENCODE_TRIPWIRE_STEPS_HARD
  expect(text).toStartWith("The steps limit is now 5")
  expect(await stepsUntilStop()).toBe(3)
})

test("a grant and the resume command go by the config folder that the session ran with", async () => {
  const folder = scratch()
  await Bun.write(join(folder, spec.file), JSON.stringify(hard({ cost: 3 })))
  process.env.OPENCODE_CONFIG_DIR = relative(".", folder)
  const { host, step, stepsUntilStop } = start()
  delete process.env.OPENCODE_CONFIG_DIR
  await stepsUntilStop()
  expect(await step()).toContain(`OPENCODE_CONFIG_DIR=${folder} `)
  process.env.OPENCODE_DISABLE_PROJECT_CONFIG = "1"
  const { text } = grantTo(host.state, root.id, "+5", (_, env) => {
    expect(env.OPENCODE_DISABLE_PROJECT_CONFIG).toBeUndefined()
    return loadConfig(spec, host, env)
  })
  delete process.env.OPENCODE_DISABLE_PROJECT_CONFIG
  expect(text).toStartWith("The cost limit is now $8")
})

test("under block a tree shares twenty steps past a shared limit, and a wrap-up is reported as a stop", async () => {
  const tree = start({ cost: 1 }, { onHard: "block" })
  expect([await tree.stepsUntilStop(child), await tree.stepsUntilStop(other)]).toEqual([21, 0])
  const { step, guard } = start({ cost: 2 }, { onHard: "block" })
  const stopAfter = async (steps) => {
    for (let count = 0; count < steps; count++) await step()
    guard.sessionEnded(root)
    return guard.snapshot(root).budget.stop?.report
  }
  expect([await stopAfter(2), await stopAfter(1)]).toEqual([undefined, expect.stringContaining("hard limit of cost")])
})

test("under block the day's cap lets the session that reached it wrap up, and starts no other", async () => {
  const stage = start({ dailyCost: 1 }, { onHard: "block" })
  expect([await stage.stepsUntilStop(), await stage.stepsUntilStop(sessionOf("new"))]).toEqual([21, 0])
})

test("another tree's small requests do not let more of this one's leave", async () => {
  const stage = start({ cost: 3, repeats: 0 })
  const model = { costOf: ({ output }) => output / 10 }
  send(stage, root, { model }).end({ output: 10, cost: 1 })
  for (let count = 0; count < 30; count++) send(stage, sessionOf("small"), { model }).end({ output: 0.1, cost: 0.01 })
  const states = ["a", "b", "c"].map((id) => send(stage, sessionOf(id, root), { model }).state)
  expect(states).toEqual(["flying", "flying", "waiting"])
})

test("a stop in a service names no variable, and 1.x leaves its command whole for the shell", async () => {
  const directory = "/it's 503 $HOME/overloaded"
  const { step } = start({ cost: 1 }, {}, { isService: true, directory })
  await step()
  expect(await step()).not.toContain("OPENCODE_TRIPWIRE")
  const [, quoted] = unretriable(await step()).match(/ cd (.*) && /)
  expect(Bun.spawnSync(["sh", "-c", `printf %s ${quoted}`]).stdout.toString()).toBe(directory)
})

test("only past a period's cap does a model that seems free wait for its list price", async () => {
  const stage = start({ dailyCost: 1 }, { listPrices: true })
  let price = 0
  const model = { name: "local/listed", listCostOf: () => price }
  expect(send(stage, sessionOf("early"), { model }).state).toBe("flying")
  send(stage, root).end()
  const late = stage.guard.admit(requestOf(root, { model }))
  price = 1
  expect((await late)?.message).toContain("hard limit of dailyCost")
  const free = stage.guard.admit(requestOf(child, { model: FREE }))
  using _ = spyOn(performance, "now").mockReturnValue(Infinity)
  expect(await free).toBeUndefined()
})

test("a failed try that the host reports as billed does not start the count of retries again", () => {
  const { guard } = start({ retries: 2 })
  const stops = [false, true, true, true].map((retry) => {
    const request = requestOf(root, { retry })
    const stop = guard.admit(request)?.message
    guard.requestEnded(Object.assign(request, { outcome: "failed" }), usageOf())
    return stop
  })
  expect(stops).toEqual([undefined, undefined, undefined, expect.stringContaining("retries 2/2")])
})

test("under block a request beside the work may go while the session wraps up, and not once it has stopped", async () => {
  const stage = start({ cost: 1 }, { onHard: "block" })
  await stage.step()
  expect(send(stage, root, { kind: "title" }).state).toBe("flying")
  await stage.stepsUntilStop()
  expect(send(stage, root, { kind: "title" }).state).toBe("denied")
})

test.each([
  [true, 1],
  [false, 0],
])("with listPrices %p, a plan's model that has no list price is told of %d times", async (listPrices, times) => {
  const { fly, host } = start({ dailyCost: 1 }, { listPrices })
  const { watcher, end } = await fly(root, { model: { baseURL: "https://models.example/v1" } })
  watcher.quota({ percent: 10, window: "5h", overage: false })
  end({ usage: usageOf({ cost: 0 }) })
  expect(host.notices.filter((notice) => notice.includes("reports no cost"))).toHaveLength(times)
})

test("a price of the user's for cached tokens alone does not hide a cost that the provider states", async () => {
  const { fly, gauge } = start({}, { prices: { "local/big": { cacheRead: 1 } } })
  ;(await fly()).end({ usage: usageOf({ cost: 2 }) })
  expect(gauge("cost").used).toBe(2)
})

test("one small request does not make the large ones in flight look cheap", async () => {
  const stage = start({ cost: 10 })
  for (const cost of [6, 0.1]) await stage.step(root, [], { cost })
  expect([child, other].map((session) => send(stage, session).state)).toEqual(["flying", "waiting"])
})

test.each([
  [{ dailyCost: 5 }, "denied"],
  [{ retries: 5 }, "flying"],
  [{}, "flying"],
])("while the state file cannot be written, a request under %j is %s", (limits, state) => {
  const stage = start(limits)
  stage.host.state.unwritable = "the disk is full"
  expect(send(stage, root).state).toBe(state)
})

test("another process sees a subagent as soon as it starts", () => {
  const path = join(scratch(), "state.db")
  const [here, there] = [1, 2].map(() => start({ subagents: 1 }, {}, { state: new State(path) }))
  expect([send(here, child).state, send(there, other).state]).toEqual(["flying", "denied"])
})

test("a mistake in the config refuses a new prompt, while work under way keeps the last good limits", async () => {
  const configure = (spec) => ({
    ...stageHost(hard({ cost: 2 })).configure(spec),
    mistakes: ["A slip."],
    isLastGood: true,
  })
  const { prompt, step, stepsUntilStop } = start({}, {}, { configure })
  const next = sessionOf("next")
  prompt(next)
  expect([await step(next), await stepsUntilStop()]).toEqual([expect.stringContaining("A slip."), 2])
})

test("past the day's cap, a free model's work gets no handoff from a paid one, while a paid one's does", async () => {
  const tripwire = start({ dailyCost: 1 }, { onHard: "handoff", prices: { "local/big": { output: 100_000 } } })
  send(tripwire, sessionOf("free"), { model: FREE }).abort()
  send(tripwire, root).end()
  expect(send(tripwire, sessionOf("free"), { retry: true }).state).toBe("denied")
  expect(send(tripwire, root).state).toBe("flying")
})
