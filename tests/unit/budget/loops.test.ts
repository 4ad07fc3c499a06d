// Each kind of loop, and the healthy work that looks like it.
import { describe, expect, test } from "bun:test"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import * as fc from "fast-check"
import { endlessDetector } from "../../../lib/budget/loops.ts"
import { scratch, usageOf } from "../../support/stage.ts"
import { child, inTurn, root, start, UNSTOPPED } from "../../support/tripwire.ts"

const roomy = { cost: 0, edits: 0 }
const shell = (command, outcome) => ["bash", { command, description: String(Math.random()) }, outcome]
const fails = (command, result) => shell(command, { result, failed: true })
const edit = (filePath, oldString, error) => ["edit", { filePath, oldString }, { result: error ?? "", failed: !!error }]
const lines = (count, make) => Array.from({ length: count }, (_, index) => make(index)).join("")

async function expectLoop(calls, kind, steps = 21) {
  const { step, stepsUntilStop } = start(roomy)
  expect(await stepsUntilStop(root, calls)).toBe(steps)
  expect(await step()).toContain(`hard limit of repeats 20/20 (a loop: ${kind})`)
}

const expectNoLoop = async (calls) => expect(await start(roomy).stepsUntilStop(root, calls)).toBe(UNSTOPPED)

describe("the same calls", () => {
  test.each([1, 2, 5, 20])("a cycle of %d is stopped after 20 more steps", async (length) => {
    await expectLoop((step) => [shell(`c${step % length}`)], "the same bash call with the same result", length + 20)
  })

  test("the file that the host names for a long output is nothing new", async () => {
    const name = () => crypto.randomUUID().replaceAll("-", "")
    await expectLoop(() => [fails("npm test", `Full output saved to: /a/tool_${name()}`)], "the same failure of bash")
    await expectNoLoop(() => [shell("cat id", { result: `job_${name()}` })])
  })

  test("the order of a step's calls and of their arguments makes no difference", async () => {
    const calls = (step) =>
      step % 2 ? [["grep", { a: 1, b: 2 }], shell("ls")] : [shell("ls"), ["grep", { b: 2, a: 1 }]]
    expect(await start(roomy).stepsUntilStop(root, calls)).toBe(21)
  })

  test("calls that come again in no fixed order are a loop", async () => {
    const calls = (step) => [shell(`c${step < 3 ? step : Math.floor(step ** 1.5) % 3}`)]
    await expectLoop(calls, "the same bash call with the same result", 23)
  })

  test("the model is told what repeats, once for each loop", async () => {
    const { step, line } = start(roomy)
    const told = await inTurn([..."aaaaabbbbb"], async (command) => (await step(root, [shell(command)])) ?? line())
    const warning = /the same bash call with the same result.*sleep a few seconds between checks/
    expect(told.flatMap((text, index) => (warning.test(text) ? index : []))).toEqual([3, 8])
  })

  test.each([
    ["a cycle of 21", (step) => [shell(`c${step % 21}`)]],
    ["changing output", (step) => [shell("poll", { result: String(step) })]],
    ["output that changes only in its time", (step) => [shell("poll", { result: `up at 10:00:${10 + step}` })]],
    ["a call that waits", () => [shell("sleep 30; check", { durationMs: 30_000 })]],
    ["a wait between checks", (step) => [step % 2 ? shell("check") : shell("sleep 3", { durationMs: 3000 })]],
    ["a task refused by a full provider", () => [["task", {}, { denied: { temporary: true } }]]],
    ["the same request, made by the user each time", (step) => (step % 2 ? [] : [shell("make")])],
    ["the same test run between different edits", (step) => [step % 2 ? shell("test") : edit("a", `v${step}`)]],
  ])("%s is no loop", (_, calls) => expectNoLoop(calls))

  test("a loop that blocks tools goes on blocking them", async () => {
    const { stepsUntilStop, call } = start({ cost: 0 }, { onHard: "block" })
    await stepsUntilStop(root, () => [shell("ls")])
    expect(call(root, "bash", { command: "new" })).toContain("repeats 20/20")
  })

  test("no argument or result is stored", async () => {
    const { step, host } = start()
    await step(root, [shell("secret command", { result: "secret result" }), ["read", { filePath: import.meta.path }]])
    const stored = Buffer.from(host.state.read((db) => db.serialize())).toString("latin1")
    expect(stored).toContain('"tools":2')
    expect(stored).not.toMatch(/secret|loops\.test/)
  })
})

describe("the same failure", () => {
  test.each([
    ["an ISO time", (step) => `${new Date(1.8e12 + step * 1234).toISOString()} refused`],
    ["the output of date", (step) => `Sun Dec 27 04:43:${10 + step} UTC 2026: refused`],
    ["nanoseconds since the epoch", (step) => `refused at 17983467148551234${10 + step}`],
    ["a duration", (step) => `1 failed in 0.${10 + step}s`],
    ["a process id", (step) => `crashed, pid ${4000 + step}`],
    ["a numbered request", (step) => `denied (req-${700 + step})`],
  ])("with %s in it is a loop", async (_, result) => {
    await expectLoop((step) => [fails("deploy", result(step))], "the same failure of bash")
  })

  test("is a loop though each try is slow", async () => {
    await expectLoop(() => [shell("deploy", { failed: true, durationMs: 30_000 })], "the same failure of bash")
  })

  test.each([
    ["its words change", (step) => [fails("test", `cannot find ${"a".repeat(step)}`)]],
    ["another command fails alike", (step) => [fails(`which tool${step}`, "not found")]],
    ["a fix comes between", (step) => [step % 2 ? fails("test", `1 failed in ${step}ms`) : edit("a", `v${step}`)]],
    ["a fix comes with it", (step) => [edit("a", `v${step}`), fails("test", `1 failed in ${step}ms`)]],
    ["a sleep comes between", (step) => [step % 2 ? fails("check", "no") : shell("sleep 2", { durationMs: 2000 })]],
  ])("is no loop if %s", (_, calls) => expectNoLoop(calls))
})

describe("edits of one file", () => {
  const missing = "Could not find oldString in the file."
  const patch = (step) => `*** Begin Patch\n*** Update File: a\n-old ${step}\n*** End Patch`

  test.each([
    ["with one error", (step) => edit("a", `text ${step}`, missing)],
    ["with an error that quotes them", (step) => edit("a", `text ${step}`, `No match for "text ${step}" in a`)],
    [
      "as patches",
      (step) => ["apply_patch", { patchText: patch(step) }, { failed: true, result: `No such lines:\nold ${step}` }],
    ],
  ])("that fail %s are a loop", (_, call) => expectLoop((step) => [call(step)], "edits of one file that keep failing"))

  test.each([
    ["each is of another file", (step) => [edit(`file${step}`, "text", missing)]],
    ["one in four works", (step) => [edit("a", `text ${step}`, step % 4 ? missing : undefined)]],
    ["others of the same step work", (step) => [edit("a", `text ${step}`, missing), edit("b", `text ${step}`)]],
  ])("are no loop if %s", (_, calls) => expectNoLoop(calls))
})

describe("empty replies", () => {
  async function repliesUntilStop(contentOf, { format, prompted, woken, ending, onHard = "abort" } = {}) {
    const { fly, guard, prompt } = start(roomy, { onHard })
    for (let count = 0; count < UNSTOPPED; count++) {
      if (prompted) prompt()
      if (woken) guard.sessionEnded(root)
      const { stop, say, end, request } = await fly(root, { format })
      say(...contentOf(count))
      end(ending)
      if (stop) return `${count}: ${stop}`
      guard.requestEnded(request, usageOf())
    }
  }

  test.each([
    ["nothing", [""]],
    ["white space", [" \n"]],
    ["only reasoning", ["Hm.", "reasoning"]],
  ])("that hold %s are a loop", async (_, content) => {
    expect(await repliesUntilStop(() => content)).toMatch(/^21: .*a loop: empty replies in a row/)
  })

  test("are stopped under block too, as they make no call that could be blocked", async () => {
    expect(await repliesUntilStop(() => [""], { onHard: "block" })).toMatch(/^21: .*empty replies in a row/)
  })

  test.each([
    ["one in four has words", (count) => [count % 4 ? "" : "Hello"], {}],
    ["seven come before words", (count) => (count % 8 < 7 ? ["Hm", "reasoning"] : ["Hello"]), {}],
    ["the provider refused them", () => [""], { ending: { how: "refused", status: 503 } }],
    ["each answers a prompt of its own", () => [""], { prompted: true }],
    ["each answers a background task's result", () => [""], { woken: true }],
    ["the wire cannot read their format", () => [""], { format: null }],
  ])("are no loop if %s", async (_, contentOf, options) =>
    expect(await repliesUntilStop(contentOf, options)).toBeUndefined(),
  )
})

describe("an endless answer", () => {
  const sentence = "I should check the file once more. "
  const endless = sentence.repeat(2000)

  test.each([
    ["prose", sentence],
    ["one character", "!"],
    ["data", '{"id":0,"name":null},\n'],
    ["Chinese", "我需要再检查一下这个文件。"],
    ["a long passage", lines(120, (index) => `Perhaps option ${index} is the right one. `)],
  ])("of %s is found after 50,000 to 60,000 characters, however it is split", (_, passage) => {
    const property = fc.property(fc.integer({ min: 1, max: 3000 }), fc.nat(3000), (size, thoughts) => {
      const isEndless = endlessDetector()
      isEndless(lines(thoughts, (index) => `Thought number ${index} is new. `))
      const parts = passage.repeat(70_000 / passage.length).match(new RegExp(`.{1,${size}}`, "gs"))
      expect((parts.findIndex(isEndless) + 1) * size).toBeWithin(50_000, 60_000)
    })
    fc.assert(property, { seed: 11, numRuns: 10 })
  })

  test.each([
    ["numbered lines", lines(5000, (index) => `Case ${index} was checked and passed.\n`)],
    ["a refrain", lines(900, (index) => `Verse ${index}.\n${sentence.repeat(4)}`)],
    ["a long file printed three times", lines(3000, (index) => `line ${index}\n`).repeat(3)],
    ["49,000 characters of one value", "null,\n".repeat(8200)],
  ])("is not seen in %s", (_, text) => expect(text.match(/.{1,50}/gs).some(endlessDetector())).toBe(false))

  async function answer({ fly }, text, kind) {
    const { say, end, endings } = await fly(root, { model: { costOf: () => 2 } })
    say(text, kind)
    say(text, kind)
    end({ how: endings.length ? "cut" : "complete", contentChars: text.length })
    return endings
  }

  test.each(["text", "reasoning"])("in the %s is asked for again once, and then stops the session", async (kind) => {
    const session = start()
    expect(await answer(session, endless, kind)).toMatchObject([{ action: "retry" }])
    expect((await answer(session, endless, kind))[0].message).toMatch(
      /without end.*\nSpent \$4\.00 .* partly estimated/,
    )
    expect(session.gauge("cost").reading).toBe("~$4.00/$12")
    session.prompt()
    expect(await session.step()).toContain("an answer that repeats itself without end")
  })

  test("is asked for again if a whole answer came since the last", async () => {
    const session = start()
    const endings = (await inTurn([endless, "Hello", endless], (text) => answer(session, text))).flat()
    expect(endings).toMatchObject([{ action: "retry" }, { action: "retry" }])
  })

  test.each([
    ["in a file that is written", "call", {}, {}],
    ["with repeats off", "text", { repeats: 0 }, {}],
    ["when onHard stops nothing", "text", {}, { onHard: "inject" }],
  ])("%s is left alone", async (_, kind, limits, rest) =>
    expect(await answer(start(limits, rest), endless, kind)).toEqual([]),
  )
})

describe("reads", () => {
  const file = join(scratch(), "file")
  const reading = (step, range = {}) => [["read", { filePath: file, ...range }, { result: String(step) }]]
  writeFileSync(file, "")

  test("the same range of an unchanged file counts, for one session", async () => {
    const { stepsUntilStop } = start()
    expect(await stepsUntilStop(child, reading)).toBe(5)
    expect(await stepsUntilStop(root, reading)).toBe(5)
  })

  test.each([
    ["a search", (step) => ["grep", { step }]],
    ["a list of things to do", (step) => ["todowrite", { step }]],
    ["an edit that fails", (step) => edit(`file${step}`, "text", "No such text")],
    ["a command that fails", (step) => fails(`try ${step}`, "No")],
  ])("%s between them is no progress", async (_, call) => {
    expect(await start(roomy).stepsUntilStop(root, (step) => (step % 2 ? [call(step)] : reading(step)))).toBe(9)
  })

  test.each([
    ["an edit", (step) => edit(`file${step}`, "text")],
    ["a command", (step) => shell(`migrate ${step}`)],
    ["a subagent", (step) => ["task", { step }]],
    ["an MCP server's tool", (step) => ["tracker_create_ticket", { step }]],
  ])("%s between them is progress", (_, call) => expectNoLoop((step) => (step % 2 ? [call(step)] : reading(step))))

  test.each([
    ["another range", (step) => reading(step, { offset: step })],
    ["a changed file", (step) => writeFileSync(file, "x".repeat(step)) ?? reading(step)],
  ])("%s does not count", (_, calls) => expectNoLoop(calls))

  test.each([
    ["a compaction", ({ guard }) => guard.compacted(root)],
    ["a prompt", ({ prompt }) => prompt()],
  ])("%s starts the count again", async (_, act) => {
    const session = start()
    for (let index = 0; index < 4; index++) await session.step(root, reading(index))
    act(session)
    expect(await session.stepsUntilStop(root, reading)).toBe(5)
  })

  test.each([
    ["reads +3", 3],
    ["reset", 5],
  ])("the grant %p allows %d more", async (grant, more) => {
    const { stepsUntilStop, budget, prompt } = start(roomy)
    await stepsUntilStop(root, reading)
    budget(grant)
    prompt()
    expect(await stepsUntilStop(root, reading)).toBe(more)
  })

  test("after a grant, other work does not count against the reads that stopped it", async () => {
    const { stepsUntilStop, budget, gauge } = start(roomy)
    await stepsUntilStop(root, reading)
    budget("reads +1")
    expect(await stepsUntilStop(root, (step) => [["grep", { step }]])).toBe(UNSTOPPED)
    expect(gauge("reads")).toMatchObject({ used: 0, tier: "ok" })
  })
})
