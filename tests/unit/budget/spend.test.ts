// Each request counts once, by the best account of it.
import { Database } from "bun:sqlite"
import { describe, expect, spyOn, test } from "bun:test"
import { join } from "node:path"
import { pricing } from "../../../lib/host/usage.ts"
import { State } from "../../../lib/store/state.ts"
import { footer, sidebar } from "../../../lib/ui/layout.ts"
import { requestOf, scratch, sessionOf, stageHost, usageOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

/** Two dollars for the usual ten tokens of output. */
const prices = { "local/big": { output: 200_000 } }
const free = usageOf({ cost: 0 })

describe("the cost of a request", () => {
  const listed = pricing([{ input: 10_000, output: 100_000 }])
  const output = (price) => ({ prices: { "local/big": { output: price } } })
  const [unstated, five] = [usageOf({ cost: undefined }), usageOf({ cost: 5 })]
  test.each([
    ["the user's prices, over a stated cost", { user: { prices } }, {}, five, five, 2],
    ["the user's price, with the list's for the rest", { user: { prices } }, listed, five, five, 3],
    ["nothing if the user says so", { user: output(0) }, {}, five, five, 0],
    ["the provider's, over the host's", {}, {}, usageOf({ cost: 3 }), usageOf({ cost: 1 }), 3],
    ["the provider's, though it equals the list's", {}, listed, usageOf({ cost: 2 }), free, 2],
    ["the provider's, below the list's", {}, listed, usageOf({ cost: 1 }), usageOf({ cost: 2 }), 1],
    ["the list's if the provider states 0", {}, listed, free, free, 2],
    ["the list's by the wire's tokens", {}, listed, unstated, usageOf({ cost: 3, input: 200 }), 2],
    ["the host's if its list does not explain it", {}, listed, unstated, five, 5],
    ["the host's if the wire saw nothing", {}, {}, undefined, five, 5],
    ["the wire's if the host never reports", {}, {}, five, undefined, 5],
    ["a project's prices if there is no other", { project: { prices } }, {}, free, free, 2],
    ["the list's, over a project's", { project: output(0) }, listed, unstated, undefined, 2],
    ["the provider's, over a project's", { project: output(9e6) }, {}, five, five, 5],
    ["the user's, over a project's", { user: { prices }, project: output(0) }, {}, free, free, 2],
  ])("is %s", async (_, { user = {}, project = {} }, model, wire, host, cost) => {
    const configure = (spec) => {
      const [own, merged] = [user, { ...user, ...project }].map((config) => stageHost(config).configure(spec))
      return { ...merged, user: own.config }
    }
    const { guard, fly, gauge } = start({}, {}, { configure })
    const { request, end } = await fly(root, { format: wire ? "chat" : null, model })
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
    const { request, end } = await fly(root, { model: pricing([{ output: 100_000 }]) })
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

describe("a model with no cost that the catalogue lists", () => {
  const hosted = { listCostOf: pricing([{ output: 120_000 }]).costOf, baseURL: "https://models.example/v1" }
  const local = { ...hosted, baseURL: "http://localhost:11434/v1" }

  test.each([
    ["shows its equivalent", hosted, {}, "≈$1.20", true],
    ["shows none on a local server", local, {}, "$0.00/$12", false],
    ["counts with listPrices", local, { listPrices: true }, "$1.20/$12", true],
    ["goes by the user's prices", hosted, { listPrices: true, prices }, "$2.00/$12", false],
  ])("%s", async (_, model, config, reading, isShown) => {
    const { guard, fly, budget } = start({}, config)
    ;(await fly(root, { model })).end({ usage: free })
    expect(footer(guard.snapshot(root))[0].text).toBe(reading)
    for (const text of [budget(""), JSON.stringify(sidebar(guard.snapshot(root)))])
      expect(text.includes("≈$1.20 at list prices")).toBe(isShown)
  })

  test.each([
    [{}, false],
    [{ listPrices: true }, true],
    [{ prices }, true],
  ])("with %j is stopped by a daily cap: %p", async (config, isStopped) => {
    const { fly } = start({ dailyCost: 1 }, config)
    ;(await fly(sessionOf("another"), { model: { name: "remote/other" } })).end({ usage: usageOf() })
    const { stop, end } = await fly(root, { model: hosted })
    end({})
    expect(Boolean(stop)).toBe(isStopped)
  })
})

test.each([
  ["many with no price", 50_000, {}, {}, 1],
  ["a few", 500, {}, {}, 0],
  ["many that the list prices", 50_000, { cache: { read: 1 } }, {}, 0],
  ["many that the user calls free", 50_000, {}, { prices: { "local/big": { cacheRead: 0 } } }, 0],
])("cached tokens are told of once, where they may be missed: %s", (_, cacheRead, list, config, notices) => {
  const { guard, host } = start({}, config)
  const model = pricing([{ input: 1, ...list }])
  for (const session of [root, root]) guard.requestEnded(requestOf(session, { model }), { ...free, cacheRead })
  expect(host.notices.filter((notice) => notice.includes('set "cacheRead"'))).toHaveLength(notices)
})

test("an answer that is said to have had no input counts by estimate, whatever the host repeats", async () => {
  const { guard, fly, gauge } = start()
  const { request, end } = await fly(root, { model: pricing([{ input: 10_000 }]) })
  end({ usage: usageOf({ input: 0, cost: undefined }) })
  guard.requestEnded(request, usageOf({ input: 0, cost: 0 }))
  expect(gauge("cost").reading).toBe("~$1.00/$12")
})

test("so does the output of such an answer that breaks off", async () => {
  const { fly, gauge } = start()
  const { say, end } = await fly()
  const text = "Some more words. ".repeat(1000)
  say(text)
  end({ how: "broken", contentChars: text.length, usage: usageOf({ input: 0, output: 1, cost: undefined }) })
  expect(gauge("tokens").used).toBeGreaterThan(3000)
})
