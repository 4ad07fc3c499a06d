// What counts from the user's last prompt, and how seldom the model is told of it.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { callOf, draftOf, entriesOf, requestOf, sessionOf } from "../../support/stage.ts"
import { child, inTurn, root, start } from "../../support/tripwire.ts"

setDefaultTimeout(60_000)

let count = 0
const writes = (length) => Array.from({ length }, () => ["write", { filePath: `file${++count}` }])

/** How many prompts of one step each pass before the stop. */
async function promptsUntilStop({ prompt, step }, edits) {
  for (let prompts = 0; prompts < 100; prompts++) {
    prompt()
    const stop = await step(root, writes(edits), { cost: 0 })
    if (stop) return `${prompts}: ${stop}`
  }
}

describe("activity", () => {
  test.each([
    ["a default limit counts per prompt, up to ten times it", {}, {}, /^20: .*edits 500\/500 .*over all prompts/],
    ["a warn of the user's leaves it so", { edits: { warn: 5 } }, {}, /^20: .*edits 500\/500/],
    ["a limit that the user set counts per session", { edits: 50 }, {}, /^2: .*edits 50\/50/],
    ["activityPer puts the defaults per session", {}, { activityPer: "session" }, /^2: .*edits 50\/50/],
    ["activityPer puts the user's per prompt", { edits: 30 }, { activityPer: "prompt" }, /^12: .*edits 300\/300/],
  ])("%s", async (_, limits, rest, stop) => expect(await promptsUntilStop(start(limits, rest), 25)).toMatch(stop))

  test("the stop at a default limit gives the lines that raise it and keep it per prompt", async () => {
    const [, lines] = (await promptsUntilStop(start(), 50)).match(/ put (.*) in opencode-tripwire.jsonc/)
    const advised = JSON.parse(`{${lines}}`)
    expect(advised).toEqual({ budgets: { edits: { hard: 75 } }, activityPer: "prompt" })
    expect(await promptsUntilStop(start({}, advised), 30)).toMatch(/^25: .*over all prompts/)
    expect(await promptsUntilStop(start({ steps: 99 }), 50)).toContain("(steps will count per prompt too)")
  })

  test.each([
    ["cost", 3],
    ["tokens", 330],
  ])("%s stays per session", async (name, limit) => {
    const { prompt, step } = start({ [name]: limit }, { activityPer: "prompt" })
    const stops = await inTurn([1, 2, 3, 4], async () => prompt() ?? (await step()))
    expect(stops).toEqual([undefined, undefined, undefined, expect.stringContaining(`hard limit of ${name}`)])
  })

  test("compactions and subagents count per prompt too", async () => {
    const { guard, prompt, step, gauge } = start()
    guard.compacted(root)
    await step(child)
    expect([gauge("compactions").used, gauge("subagents").used]).toEqual([1, 1])
    prompt()
    expect([gauge("compactions").used, gauge("subagents").used]).toEqual([0, 0])
  })

  test("a prompt never lifts a stop, and after a grant there is just what was granted", async () => {
    const { prompt, stepsUntilStop, budget } = start({ steps: 3 }, { activityPer: "prompt" })
    await stepsUntilStop()
    prompt()
    expect(await stepsUntilStop()).toBe(0)
    budget("steps +2")
    prompt()
    expect(await stepsUntilStop()).toBe(2)
  })

  test("nor does a prompt lift a block", async () => {
    const { prompt, step, call } = start({ edits: 1 }, { activityPer: "prompt", onHard: "block" })
    await step(root, writes(1))
    prompt()
    expect(call(root, "write")).toContain("is blocked")
  })

  test("the grant that a stop at the backstop suggests gives the next prompt room", async () => {
    const session = start({ edits: 2 }, { activityPer: "prompt" })
    expect(await promptsUntilStop(session, 1)).toMatch(/^20: .*\/budget edits \+1,/s)
    session.budget("edits +1")
    expect(await promptsUntilStop(session, 1)).toMatch(/^10: .*edits 30\/30/)
  })

  test("a prompt that ends on its last allowed step leaves the next its whole allowance", async () => {
    const { prompt, step, stepsUntilStop } = start({ steps: 2 }, { activityPer: "prompt" })
    expect([await step(), await step()]).toEqual([undefined, undefined])
    prompt()
    expect(await stepsUntilStop()).toBe(2)
  })

  test("going idle and being woken with no prompt starts nothing again", async () => {
    const { guard, step, stepsUntilStop } = start({ steps: 3 }, { activityPer: "prompt" })
    await step()
    guard.sessionEnded(root)
    expect(await stepsUntilStop()).toBe(2)
  })

  test("a subagent that is resumed counts from the root's last prompt", async () => {
    const { prompt, step, stepsUntilStop } = start({ steps: 3 }, { activityPer: "prompt" })
    await step(child)
    prompt()
    expect(await stepsUntilStop(child)).toBe(3)
  })
})

describe("nudges", () => {
  const warned = { cost: { warn: 2, hard: 0 }, steps: { warn: 2 }, edits: { warn: 4 } }
  const claude = { name: "anthropic/claude-sonnet-5-5" }

  test("each budget gets one in a session, and those that cross together share it", async () => {
    const { line, step, prompt } = start(warned)
    const nudges = []
    for (let index = 0; index < 20; index++) {
      if (index % 5 === 0) prompt()
      nudges.push(...line().split("\n").slice(1))
      await step(root, writes(1))
    }
    expect(nudges).toEqual([
      expect.stringMatching(/^Warning \(cost, steps\): reach a checkpoint.*may go on/),
      expect.stringMatching(/^Warning \(edits\)/),
    ])
  })

  test.each([
    ["Claude", claude, undefined, 0, 1],
    ["Claude through a gateway", { name: "openrouter/anthropic/claude-opus-5" }, undefined, 0, 1],
    ["Claude under an alias", { name: "work/smart", id: "claude-opus-5" }, undefined, 0, 1],
    ["another model", {}, undefined, 3, 0],
    ["Claude with step", claude, "step", 3, 0],
    ["another model with tier", {}, "tier", 0, 1],
    ["any with off", {}, "off", 0, 0],
  ])("%s", async (_, model, budgetLine, lines, notices) => {
    const { guard, line, host } = start({ steps: { warn: 2 } }, budgetLine && { budgetLine })
    const sent = []
    for (let step = 0; step < 3; step++) {
      sent.push(line(root, model))
      guard.admit(requestOf(root, { model }))
      await Promise.all(writes(2).map((call) => guard.toolStarting(callOf(root, ...call))))
    }
    expect([sent.filter(Boolean).length, host.toldModel.length]).toEqual([lines, notices])
  })

  test("another session gets its own", async () => {
    const { line, step } = start(warned)
    for (const session of [root, sessionOf("another")]) {
      await step(session, [], { cost: 2 })
      expect(line(session)).toContain("Warning (cost)")
    }
  })
})

test("a line is sent again as it was, also by another process", async () => {
  const { host, line, step } = start()
  const first = line()
  await step()
  const entries = entriesOf(["user", "hi"], ["user", "more"])
  start({}, {}, { state: host.state }).guard.shape(draftOf(root, entries))
  expect(entries.map(({ appendTo }) => appendTo.suffix)).toEqual([first, expect.stringContaining("steps 1/120")])
})
