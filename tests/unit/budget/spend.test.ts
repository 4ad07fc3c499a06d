// Each request counts once, by the best account of it.
import { Database } from "bun:sqlite"
import { describe, expect, spyOn, test } from "bun:test"
import { join } from "node:path"
import { State } from "../../../lib/store/state.ts"
import { requestOf, scratch, sessionOf, usageOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

/** Two dollars for the usual ten tokens of output. */
const prices = { "local/big": { output: 200_000 } }
const free = usageOf({ cost: 0 })

describe("the cost of a request", () => {
  test.each([
    ["the host's, over configured prices", undefined, usageOf({ cost: 1 }), 1],
    ["the provider's, over configured prices", usageOf({ cost: 3 }), free, 3],
    ["the provider's, over the host's", usageOf({ cost: 3 }), usageOf({ cost: 1 }), 3],
    ["by configured prices if none is reported", free, free, 2],
    ["the wire's if the host never reports", usageOf({ cost: 3 }), undefined, 3],
  ])("is %s", async (_, wire, host, cost) => {
    const { guard, fly, gauge } = start({}, { prices })
    const { request, end } = await fly(root, { format: wire ? "chat" : null })
    end({ usage: wire })
    if (host) guard.requestEnded(request, host)
    expect(["cost", "dailyCost", "tokens"].map((name) => gauge(name).used)).toEqual([cost, cost, 110])
  })

  test.each([
    ["no usage", { contentChars: 5 }, true],
    ["zero usage", { contentChars: 5, usage: usageOf({ cost: 0, input: 0, output: 0 }) }, true],
    ["a broken stream", { how: "broken", contentChars: 5 }, true],
    ["an error in mid-stream", { how: "refused", contentChars: 5 }, true],
    ["an abort by the user", { how: "cancelled", contentChars: 5 }, true],
    ["a 429", { how: "refused", status: 429 }, false],
    ["an error before any content", { how: "refused" }, false],
    ["no connection", { how: "broken", status: undefined }, false],
  ])("with %s is estimated only if it can have been billed", async (_, ending, billed) => {
    const { fly, gauge } = start()
    const { say, end } = await fly(root, { model: { costOf: () => 1 } })
    if (ending.contentChars) say("Hello")
    end(ending)
    expect(gauge("cost").reading).toBe(billed ? "~$1.00/$12" : "$0.00/$12")
    expect(gauge("tokens").used > 100).toBe(billed)
  })

  test("is no estimate once the host has reported it", async () => {
    const { guard, fly, gauge } = start()
    const { request, end } = await fly(root, { model: { costOf: () => 3 } })
    end({ contentChars: 5 })
    guard.requestEnded(request, usageOf())
    expect([gauge("cost").reading, gauge("dailyCost").used]).toEqual(["$1.00/$12", 1])
  })

  test("is replaced by a second report from the same source", async () => {
    const { guard, fly, gauge } = start()
    const { request } = await fly()
    for (const cost of [2, 3, 3]) guard.requestEnded(request, usageOf({ cost }))
    expect(["cost", "dailyCost", "tokens"].map((name) => gauge(name).used)).toEqual([3, 3, 110])
  })

  test("counts for a title, which is no step", async () => {
    const { fly, gauge } = start()
    ;(await fly(root, { kind: "title" })).end({ usage: usageOf() })
    expect([gauge("cost").used, gauge("steps").used]).toEqual([1, 0])
  })
})

test("a step makes one commit, which has its spend before its tools run", async () => {
  const { guard, host, line, fly, call, step } = start({ cost: { warn: 0, hard: 0 }, minutes: 60 })
  await step()
  const write = spyOn(host.state, "write")
  for (let steps = 1; steps <= 5; steps++) {
    line()
    const { request, end } = await fly()
    end({ usage: usageOf() })
    expect(start({}, {}, { state: host.state }).gauge("cost").used).toBe(steps + 1)
    for (const tool of ["write", "bash"]) call(root, tool, { steps })
    guard.requestEnded(request, usageOf())
    expect(write).toHaveBeenCalledTimes(steps)
  }
  guard.closing()
})

test("two processes add up what each counted in one tree during a lock", async () => {
  const path = join(scratch(), "state.db")
  const [here, there] = [1, 2].map(() => start({}, {}, { state: new State(path) }))
  const spent = ({ gauge }) => ["cost", "dailyCost", "subagents"].map((name) => gauge(name).used)
  await here.step()
  using lock = new Database(path)
  lock.run("BEGIN IMMEDIATE")
  await here.step(child)
  await there.step(sessionOf("nested", root), [], { cost: 2 })
  expect([spent(here), spent(there)]).toEqual([
    [2, 2, 1],
    [3, 3, 1],
  ])
  lock.run("COMMIT")
  for (const { host } of [here, there]) host.state.flush()
  expect([spent(here), spent(there)]).toEqual(Array(2).fill([4, 4, 2]))
})

test("a stop is stored at once", async () => {
  const { host, stepsUntilStop } = start({ steps: 1 })
  await stepsUntilStop()
  expect(start({}, {}, { state: host.state }).guard.snapshot(root).budget.stop.report).toContain("steps 1/1")
})

test.each([
  ["a hosted model", { baseURL: "https://models.example/v1" }, {}, {}, 1],
  ["a local server", { baseURL: "http://localhost:11434/v1" }, {}, {}, 0],
  ["a model with prices", {}, {}, { prices }, 0],
  ["a session with no dollar cap", {}, { cost: 0 }, {}, 0],
])("that no cost is reported is told only where it matters: %s", (_, model, limits, rest, notices) => {
  const { guard, host } = start(limits, rest)
  for (const session of [root, root]) guard.requestEnded(requestOf(session, { model }), free)
  expect(host.notices.filter((notice) => notice.includes("the dollar cap cannot trip"))).toHaveLength(notices)
})

test.each([
  ["a step, before its tools have run", "step", { usage: free }, 1],
  ["a title", "title", { usage: free }, 0],
  ["a broken stream", "step", { how: "broken", contentChars: 5 }, 0],
])("the wire's word that nothing was charged for %s", async (_, kind, ending, notices) => {
  const { host, fly } = start()
  ;(await fly(root, { kind })).end(ending)
  expect(host.notices).toHaveLength(notices)
})

test("with no server, the team's cap holds this machine, and neither off, reset nor a grant lifts it", async () => {
  const { step, stepsUntilStop, budget } = start({ teamDailyCost: 3 })
  await step(sessionOf("another"))
  expect(await stepsUntilStop()).toBe(2)
  expect(budget("teamDailyCost +5")).toContain("Nothing changed")
  for (const args of ["reset", "off"]) budget(args)
  expect(await step()).toMatch(/hard limit of teamDailyCost \$3\.00\/\$3.*wait for the day to end/s)
})
