import { afterEach, describe, expect, setDefaultTimeout, setSystemTime, test } from "bun:test"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { budgetStatus } from "../../../lib/budget/command.ts"
import { spec } from "../../../lib/budget/config.ts"
import { tripwire } from "../../../lib/budget/guard.ts"
import { ledgerOf } from "../../../lib/store/ledger.ts"
import { writeFile } from "../../support/home.ts"
import { requestOf, scratch, sessionOf, stageHost, usageOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

setDefaultTimeout(60_000)

afterEach(() => setSystemTime())

describe("caps", () => {
  test("a cap of N allows exactly N steps", async () => {
    for (const steps of [1, 2, 7]) expect(await start({ steps }).stepsUntilStop()).toBe(steps)
  })

  test("prices that do not sum exactly still stop at the cap", async () => {
    expect(await start({ cost: 0.8 }).stepsUntilStop(root, undefined, { cost: 0.1 })).toBe(8)
  })

  test("a tier of 0 is off", async () => {
    const { stepsUntilStop, line } = start({ cost: { warn: 0, hard: 0 }, steps: { warn: 0, hard: 0 } })
    expect(await stepsUntilStop()).toBe(60)
    expect(line()).toBe("[BUDGET] cost $60.00 · steps 60 · edits 0/50 · compactions 0/4")
  })

  test("the calls of one step cannot carry edits past the cap", async () => {
    const { guard, call, step } = start({ edits: 2 })
    guard.admit(requestOf(root))
    const refusals = ["write", "apply_patch", "edit", "bash"].map((tool) => Boolean(call(root, tool)))
    expect(refusals).toEqual([false, false, true, false])
    expect(await step()).toContain("edits 2/2")
  })

  test("tokens count the cache and the whole tree", async () => {
    const { step } = start({ tokens: 1000 })
    await step(root, [], { input: 100, output: 100, cacheRead: 200, cacheWrite: 100 })
    await step(child, [], { input: 490 })
    expect(await step()).toContain("tokens 1,000/1,000")
  })

  test("host compactions and the compress tool both count", async () => {
    const { guard, step } = start({ compactions: 2 })
    guard.compacted(root)
    await step(root, [["compress"]])
    expect(await step()).toContain("compactions 2/2")
  })

  test("by default, only a compress call with no work since the last one counts", async () => {
    const compress = (step) => ["compress", { step }]
    const withWork = start({ cost: 0 })
    expect(await withWork.stepsUntilStop(root, (step) => [["grep", { step }], compress(step)])).toBe(60)
    expect(withWork.gauge("compactions").used).toBe(0)
    expect(await start().stepsUntilStop(root, (step) => [compress(step)])).toBe(5)
  })

  test.each([
    ["the default cap leaves them alone", {}, 30, 0],
    ["a cap of the user's counts them", { retries: 20 }, 20, 1],
  ])("of our own later tries, %s", (_, limits, allowed, warnings) => {
    const { guard, host } = start(limits)
    guard.admit(requestOf(root))
    const stops = Array.from({ length: 30 }, () => guard.admit(requestOf(root, { retry: true, notBefore: 1 })))
    expect(stops.filter((stop) => !stop)).toHaveLength(allowed)
    expect(host.notices).toHaveLength(warnings)
  })

  test("retries are not steps, and only those in a row count", async () => {
    const { guard, step, budget } = start({ retries: 2, steps: 2 })
    const retry = () => guard.admit(requestOf(root, { retry: true }))?.message
    guard.admit(requestOf(root))
    expect([retry(), retry()]).toEqual([undefined, undefined])
    expect(await step()).toBeUndefined()
    expect([retry(), retry()]).toEqual([undefined, undefined])
    expect(retry()).toStartWith("Stopped at the hard limit of retries 2/2")
    budget("steps +5")
    expect(await step()).toContain("retries 2/2")
    budget("retries +1")
    expect(await step()).toBeUndefined()
  })

  test("the last subagent allowed does its work, and asking for another stops the tree", async () => {
    const { step, budget } = start({ subagents: 1 })
    expect([await step(child), await step(child), await step(root)]).toEqual([undefined, undefined, undefined])
    expect(await step(sessionOf("second", root))).toContain("subagents 1/1")
    expect(await step(root)).toContain("/budget subagents +1")
    budget("subagents +1")
    expect([await step(sessionOf("third", root)), await step(root)]).toEqual([undefined, undefined])
  })

  test("a title is not a step, and is refused only once the session is", async () => {
    const { guard, step } = start({ steps: 1, cost: 1 })
    const title = () => guard.admit(requestOf(root, { kind: "title" }))?.message
    expect(title()).toBeUndefined()
    expect(await step()).toBeUndefined()
    expect(title()).toContain("hard limit")
  })

  test("compaction that makes no progress is stopped, and one that does is not", () => {
    const { guard, call, budget } = start({ compactions: 0 })
    const compact = () => guard.admit(requestOf(root, { kind: "compaction" }))?.message
    for (let round = 0; round < 6; round++) expect([compact(), call(root, "bash")]).toEqual([undefined, undefined])
    expect([compact(), compact(), compact()]).toEqual([undefined, undefined, undefined])
    expect(compact()).toContain("instructions and tool definitions")
    guard.sessionEnded(root)
    expect(compact()).toContain("/budget reset")
    budget("reset")
    expect(compact()).toBeUndefined()
  })

  test("compactions that the user asks for one after another are no stall", () => {
    const { guard } = start({ compactions: 0 })
    for (let round = 0; round < 6; round++) {
      expect(guard.admit(requestOf(root, { kind: "compaction" }))).toBeUndefined()
      guard.sessionEnded(root)
    }
  })
})

describe("onHard", () => {
  test("block lets the last step's calls run, then blocks the listed tools under either host's name", () => {
    const { guard, call } = start({ steps: 1 }, { onHard: "block", blockTools: ["bash"] })
    guard.admit(requestOf(root))
    expect(call(root, "shell")).toBeUndefined()
    expect(guard.admit(requestOf(root))?.message).toBeUndefined()
    expect(call(root, "shell")).toContain('"shell" is blocked')
    expect(call(root, "write")).toBeUndefined()
  })

  test("block lets the calls run of the step whose own cost reaches the cap", async () => {
    const { fly, call } = start({ cost: 1 }, { onHard: "block" })
    ;(await fly()).end({ usage: usageOf() })
    expect(call(root, "write")).toBeUndefined()
    ;(await fly()).end({ usage: usageOf() })
    expect(call(root, "write")).toContain("is blocked")
  })

  test("block stops a model that goes on calling blocked tools for twenty steps", async () => {
    const { stepsUntilStop, budget } = start({ steps: 3, cost: 0, edits: 0 }, { onHard: "block" })
    const writes = (step) => [
      ["write", { step }],
      ["write", { again: step }],
    ]
    expect(await stepsUntilStop(root, writes)).toBe(3 + 20)
    budget("steps +2")
    expect(await stepsUntilStop(root, writes)).toBe(2 + 20)
  })

  test.each([
    ["inject", true],
    ["off", false],
  ])("%s stops nothing", async (onHard, told) => {
    const { stepsUntilStop, call, line, host } = start({ steps: 2 }, { onHard })
    expect(await stepsUntilStop()).toBe(60)
    expect(call(root, "write")).toBeUndefined()
    expect(line().includes("Hard limit reached (cost, steps)")).toBe(told)
    expect(host.notices.some((notice) => notice.includes("the hard limit"))).toBe(told)
  })
})

describe("the tree", () => {
  test("a child's own limit stops it alone, and the root's stops all", async () => {
    const { step, stepsUntilStop, budget } = start({ steps: 2 })
    const other = sessionOf("other", root)
    expect(await stepsUntilStop(child)).toBe(2)
    expect(await step(other)).toBeUndefined()
    expect(await stepsUntilStop(root)).toBe(2)
    expect(await step(other)).toContain("Stopped at the hard limit of steps 2/2")
    budget("steps +1")
    expect([await step(other), await step(child)]).toEqual([undefined, undefined])
  })

  test("a stop for stalled compaction stops the children too", async () => {
    const { guard, step } = start()
    const compact = () => guard.admit(requestOf(root, { kind: "compaction" }))?.message
    expect([compact(), compact(), compact(), await step(child)]).toEqual(Array(4).fill(undefined))
    expect(compact()).toContain("no progress")
    expect(await step(child)).toContain("no progress")
  })

  test("deleting a child refunds nothing", async () => {
    const { guard, step } = start({ cost: 2 })
    await step(child, [], { cost: 2 })
    guard.sessionDeleted(child.id)
    expect(await step()).toContain("cost $2.00/$2")
  })
})

describe("/budget", () => {
  test.each(["+2", "+$2", "cost +2", " COST + 2.0 ", "+2\u2060.0"])(
    "%p adds two dollars to what is spent",
    async (args) => {
      const { step, stepsUntilStop, budget } = start({ cost: 3 })
      await step(root, [], { cost: 10 })
      expect(budget(args)).toStartWith("The cost limit is now $12")
      expect(await stepsUntilStop()).toBe(2)
      expect(await stepsUntilStop(sessionOf("another"))).toBe(3)
    },
  )

  test.each([
    ["5", "is not understood"],
    ["-5", "is not understood"],
    ["+0", "expected an amount"],
    ["steps +1.5", "expected a whole number"],
    [`+${"9".repeat(20)}`, "expected an amount"],
    ["stpes +5", 'Did you mean "steps"?'],
    ["tokens +5", "has no hard limit"],
    ["constructor +5", "there is no budget"],
  ])("%p changes nothing", async (args, reason) => {
    const { stepsUntilStop, budget } = start({ cost: 3 })
    expect(budget(args)).toContain(reason)
    expect(await stepsUntilStop()).toBe(3)
  })

  test("reset gives the whole tree the configured allowance again", async () => {
    const { stepsUntilStop, budget } = start({ steps: 3, cost: 5 })
    budget("+1")
    expect([await stepsUntilStop(child), await stepsUntilStop(root)]).toEqual([3, 3])
    budget("reset")
    expect([await stepsUntilStop(child), await stepsUntilStop(root)]).toEqual([3, 2])
  })

  test("after a reset the bars are empty", async () => {
    const { guard, step, budget } = start()
    guard.compacted(root)
    for (const session of [root, child, root])
      await step(session, [["write"], ["read", { filePath: import.meta.path }]])
    budget("reset")
    const inUse = guard.snapshot(root).budget.gauges.filter(({ used }) => used)
    expect(inUse).toMatchObject([
      { name: "dailyCost", used: 3 },
      { name: "monthlyCost", used: 3 },
    ])
  })

  test("off lifts one session's stop and limits, but not the daily cap, until a reset", async () => {
    const { step, stepsUntilStop, budget } = start({ steps: 2, dailyCost: 9 })
    expect(await stepsUntilStop()).toBe(2)
    budget("off")
    expect([await stepsUntilStop(sessionOf("another")), await step(child), await stepsUntilStop()]).toEqual([
      2,
      undefined,
      4,
    ])
    expect(await step()).toContain("dailyCost $9.00/$9")
    budget("reset")
    expect(await stepsUntilStop()).toBe(0)
    budget("+5")
    expect(await stepsUntilStop()).toBe(2)
  })

  test("a grant ends the stops of the subagents too", async () => {
    const { guard, step, stepsUntilStop, budget } = start({ cost: 2 })
    await stepsUntilStop(child)
    await step()
    const stops = () => [root, child].map((session) => guard.snapshot(session).budget.stop?.grants)
    expect(stops()).toEqual([["+5"], ["+5"]])
    budget("+5")
    expect(stops()).toEqual([undefined, undefined])
  })

  test("a grant that lifts one of two limits leaves the same stop, with the other", async () => {
    const { guard, stepsUntilStop, budget } = start({ cost: 2, steps: 2 })
    await stepsUntilStop()
    const { id } = guard.snapshot(root).budget.stop
    budget("+5")
    expect(guard.snapshot(root).budget.stop).toMatchObject({ id, grants: ["steps +1"] })
  })

  test("status shows a stop with the limit as it was then", async () => {
    const { host, stepsUntilStop } = start({ steps: 2 })
    await stepsUntilStop()
    const [{ view }] = budgetStatus(
      host.state,
      () => stageHost().configure(spec),
      host.directory,
      ledgerOf(host.state).recentRoots(10),
    ).sessions
    expect(view.gauges).toContainEqual(expect.objectContaining({ name: "steps", reading: "2/2", tier: "hard" }))
    expect(view.gauges).toContainEqual(expect.objectContaining({ name: "cost", reading: "$2.00/$12" }))
  })

  test("it shows the split and the day's total", async () => {
    const { step, budget } = start()
    for (const session of [root, child, child, sessionOf("another")]) await step(session)
    expect(budget("")).toContain("██░░░░░░░░  cost        $3.00/$12")
    expect(budget("")).toContain("This session $1.00 · 1 subagent $2.00 · today $4.00")
  })

  test("the daily cap and a grant of it both end at local midnight", async () => {
    const { stepsUntilStop, budget } = start({ dailyCost: 2 })
    setSystemTime(new Date(2030, 0, 1, 23, 59))
    expect(await stepsUntilStop()).toBe(2)
    budget("dailyCost +1")
    expect([await stepsUntilStop(sessionOf("another")), await stepsUntilStop()]).toEqual([1, 0])
    setSystemTime(new Date(2030, 0, 2, 0, 1))
    expect(await stepsUntilStop()).toBe(2)
  })

  test("a grant for the day adds only its amount to a session with a lower cap", async () => {
    const night = start({ dailyCost: 100 })
    const day = start({ dailyCost: 2 }, {}, { state: night.host.state })
    night.budget("dailyCost +5")
    expect([night.gauge("dailyCost").hard, await day.stepsUntilStop(sessionOf("day"))]).toEqual([105, 7])
  })

  test("grants for the day add to the spend where another session has passed this one's cap", async () => {
    const night = start({ dailyCost: 10, cost: 0 })
    const day = start({ dailyCost: 2, cost: 0 }, {}, { state: night.host.state })
    await night.stepsUntilStop(sessionOf("night"))
    for (const args of ["+1", "dailyCost +2"]) day.budget(args)
    expect([day, night].map(({ gauge }) => gauge("dailyCost").hard)).toEqual([13, 13])
  })

  test("the monthly cap and a grant of it span the days of one local month, whatever a reset or off does", async () => {
    const { step, stepsUntilStop, budget } = start({ monthlyCost: 3, cost: 0 })
    setSystemTime(new Date(2030, 11, 1, 0, 1))
    await step(sessionOf("another"))
    setSystemTime(new Date(2030, 11, 15))
    expect(await stepsUntilStop()).toBe(2)
    for (const args of ["reset", "off"]) budget(args)
    expect(await step()).toMatch(/monthlyCost \$3\.00\/\$3.*The month ends at 2031-01-01 00:00.*MONTHLY_COST_HARD/s)
    expect(budget("+2")).toStartWith(
      "The monthlyCost limit is now $5. The grant serves every session, until the month ends.",
    )
    setSystemTime(new Date(2030, 11, 31, 23, 59))
    expect(await stepsUntilStop(sessionOf("another"))).toBe(2)
    setSystemTime(new Date(2031, 0, 1, 0, 1))
    expect(await stepsUntilStop()).toBe(3)
  })
})

describe("what the user is told", () => {
  test("a warning comes once, and again only after a grant has cleared it", async () => {
    const { host, stepsUntilStop, budget } = start({ cost: { warn: 2, hard: 6 } })
    await stepsUntilStop()
    budget("+1")
    await stepsUntilStop()
    expect(host.notices).toEqual([expect.stringContaining("cost $2.00/$6")])
    budget("reset")
    await stepsUntilStop()
    expect(host.notices).toHaveLength(2)
  })

  test("no stop holds words that make 1.x retry", async () => {
    for (const name of ["cost", "steps", "tools", "tokens", "dailyCost"]) {
      const { step } = start({ [name]: 1 })
      await step(root, [["bash"]])
      expect(await step()).toMatch(/^Stopped(?!.*(rate.limit|too many|overloaded|terminated|try again|capacity))/i)
    }
  })

  test("a project that loosens limits or turns tripwire off is told of once", () => {
    for (const [project, notice] of [
      [
        { budgets: { cost: { hard: 0 }, steps: { hard: 5 } }, onHard: "inject" },
        "cost 12 → off; onHard abort → inject.",
      ],
      [{ enabled: false }, "tripwire is off."],
    ]) {
      const directory = scratch()
      writeFile(join(directory, ".opencode", "opencode-tripwire.jsonc"), project)
      const { guard, host } = start({}, {}, { directory })
      guard.admit(requestOf(root))
      tripwire(host).admit(requestOf(child))
      expect(host.notices).toEqual([expect.stringContaining(`loosens your limits: ${notice}`)])
    }
  })

  test("the log's last line is the total, whatever its interval", async () => {
    const path = join(scratch(), "deep", "usage.jsonl")
    const { guard, step } = start({}, { log: { enabled: true, path, every: 10 } })
    await step(child, [["write"]])
    guard.sessionEnded(child)
    guard.sessionEnded(child)
    expect(JSON.parse(readFileSync(path, "utf8"))).toMatchObject({
      sessionID: "child",
      parentID: "root",
      steps: 1,
      edits: 1,
      cost: 1,
    })
  })
})
