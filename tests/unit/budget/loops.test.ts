// Each kind of loop, and the healthy work that looks like it.
import { describe, expect, test } from "bun:test"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import * as fc from "fast-check"
import { repetitionDetector } from "../../../lib/budget/repetition.ts"
import { scratch, usageOf } from "../../support/stage.ts"
import { child, root, start, UNSTOPPED } from "../../support/tripwire.ts"

const roomy = { cost: 0, edits: 0 }
const shell = (command, outcome) => ["bash", { command, description: String(Math.random()) }, outcome]
const fails = (command, result) => shell(command, { result, failed: true })
const edit = (filePath, oldString, error) => ["edit", { filePath, oldString }, { result: error ?? "", failed: !!error }]
const hex = (step) => new Bun.MD5().update(String(step)).digest("hex")
const lines = (count, make) => Array.from({ length: count }, (_, index) => make(index)).join("")

function expectLoop(calls, kind, steps = 6) {
  const { step, stepsUntilStop } = start(roomy)
  expect(stepsUntilStop(root, calls)).toBe(steps)
  expect(step()).toContain(`hard limit of repeats 5/5 (a loop: ${kind})`)
}

const expectNoLoop = (calls) => expect(start(roomy).stepsUntilStop(root, calls)).toBe(UNSTOPPED)

describe("the same calls", () => {
  test.each([1, 2, 3, 4, 5])("a cycle of %d is stopped when it has come again five times", (length) => {
    expectLoop((step) => [shell(`c${step % length}`)], "the same calls with the same results", length * 6)
  })

  test("the order of a step's calls and of their arguments makes no difference", () => {
    const calls = (step) =>
      step % 2 ? [["grep", { a: 1, b: 2 }], shell("ls")] : [shell("ls"), ["grep", { b: 2, a: 1 }]]
    expectLoop(calls, "the same calls with the same results")
  })

  test.each([
    ["changing output", (step) => [shell("poll", { result: String(step) })]],
    ["output that changes only in its time", (step) => [shell("poll", { result: `up at 10:00:${10 + step}` })]],
    ["a call that waits", () => [shell("sleep 30; check", { durationMs: 30_000 })]],
    ["a wait between checks", (step) => [step % 2 ? shell("check") : shell("sleep 3", { durationMs: 3000 })]],
    ["a task refused by a full provider", () => [["task", {}, { denied: { temporary: true } }]]],
    ["the same request, made by the user each time", (step) => (step % 2 ? [] : [shell("make")])],
    ["the same test run between different edits", (step) => [step % 2 ? shell("test") : edit("a", `v${step}`)]],
  ])("%s is no loop", (_, calls) => expectNoLoop(calls))

  test("a loop that blocks tools goes on blocking them", () => {
    const { stepsUntilStop, call } = start({ cost: 0 }, { onHard: "block" })
    stepsUntilStop(root, () => [shell("ls")])
    expect(call(root, "bash", { command: "new" })).toContain("repeats 5/5")
  })

  test("no argument or result is stored", () => {
    const { step, host } = start()
    step(root, [shell("secret command", { result: "secret result" }), ["read", { filePath: import.meta.path }]])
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
    ["a UUID", (step) => `denied, see ${hex(step).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-")}`],
    ["a random name", (step) => `cannot open /tmp/a1${hex(step).slice(0, 10)}/out`],
  ])("with %s in it is a loop", (_, result) => {
    expectLoop((step) => [fails("deploy", result(step))], "the same failure again and again")
  })

  test.each([
    ["fewer tests fail each time", (step) => [fails("test", `${99 - step} failed in 0.${step}s`)]],
    ["the error moves down the file", (step) => [fails("tsc", `a.ts:${step}:1 error`)]],
    ["another command fails alike", (step) => [fails(`which tool${step}`, "not found")]],
    ["a fix comes between", (step) => [step % 2 ? fails("test", `1 failed in ${step}ms`) : edit("a", `v${step}`)]],
    ["a fix comes with it", (step) => [edit("a", `v${step}`), fails("test", `1 failed in ${step}ms`)]],
    ["a poll sleeps a little", (step) => [fails("sleep 1; curl -f app", `10:00:${10 + step} refused`)]],
    ["a poll says that it is pending", (step) => [fails("gh pr checks", `build pending ${step}s`)]],
    ["a poll shows its progress", (step) => [fails("status", `10:00:${10 + step} copied ${step}%`)]],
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
  ])("that fail %s are a loop", (_, call) => expectLoop((step) => [call(step)], "edits of one file that fail alike"))

  test.each([
    ["each is of another file", (step) => [edit(`file${step}`, "text", missing)]],
    ["one in four works", (step) => [edit("a", `text ${step}`, step % 4 ? missing : undefined)]],
    ["others of the same step work", (step) => [edit("a", `text ${step}`, missing), edit("b", `text ${step}`)]],
  ])("are no loop if %s", (_, calls) => expectNoLoop(calls))
})

describe("empty replies", () => {
  function repliesUntilStop(contentOf, { format, prompted, woken, onHard = "abort" } = {}) {
    const { fly, guard, prompt } = start(roomy, { onHard })
    for (let count = 0; count < UNSTOPPED; count++) {
      if (prompted) prompt()
      if (woken) guard.sessionEnded(root)
      const { stop, say, end, request } = fly(root, { format })
      say(...contentOf(count))
      end()
      if (stop) return `${count}: ${stop}`
      guard.requestEnded(request, usageOf())
    }
  }

  test.each([
    ["nothing", [""]],
    ["white space", [" \n"]],
    ["only reasoning", ["Hm.", "reasoning"]],
  ])("that hold %s are a loop", (_, content) => {
    expect(repliesUntilStop(() => content)).toMatch(/^6: .*a loop: empty replies in a row/)
  })

  test("are stopped under block too, as they make no call that could be blocked", () => {
    expect(repliesUntilStop(() => [""], { onHard: "block" })).toMatch(/^6: .*empty replies in a row/)
  })

  test.each([
    ["one in four has words", (count) => [count % 4 ? "" : "Hello"], {}],
    ["each answers a prompt of its own", () => [""], { prompted: true }],
    ["each answers a background task's result", () => [""], { woken: true }],
    ["the wire cannot read their format", () => [""], { format: null }],
  ])("are no loop if %s", (_, contentOf, options) => expect(repliesUntilStop(contentOf, options)).toBeUndefined())
})

describe("one sentence", () => {
  const sentence = "I should check the file once more. "

  test.each([
    ["in English", sentence],
    ["on lines of its own", "Let me try that again.\n\n"],
    ["of one word", "Wait. "],
    ["with no full stop", "and then we go on "],
    ["in Chinese", "我需要再检查一下这个文件。"],
    ["of a whole paragraph", lines(12, (index) => `Perhaps option ${index} is the right one. `)],
    ["round a code block", "Let me fix it.\n```\nrun()\n```\n"],
  ])("%s is found before 1,000 copies", (_, passage) => {
    const isLoop = repetitionDetector()
    isLoop(lines(200, (index) => `Thought number ${index} is new. `))
    expect(Array.from({ length: 999 }, () => isLoop(passage))).toContain(true)
  })

  test.each([
    ["a table of like rows", "| It passed. | yes | no |\n".repeat(3000)],
    ["rows with tabs", "It passed.\tyes\n".repeat(3000)],
    ["numbered lines", lines(3000, (index) => `Case ${index} was checked and passed.\n`)],
    ["a code block of one line", `\`\`\`\n${`${sentence}\n`.repeat(3000)}\`\`\``],
    ["a list of values", "0, 0, 0, null,\n".repeat(5000)],
    ["a refrain", lines(600, (index) => `Verse ${index}.\n${sentence.repeat(4)}`)],
    ["a sentence that was asked for 200 times", `${sentence.repeat(200)}Done.`],
  ])("%s is no loop", (_, text) => expect(repetitionDetector()(text)).toBe(false))

  test("how the text is split makes no difference", () => {
    const property = fc.property(fc.integer({ min: 1, max: 3000 }), fc.boolean(), (size, endless) => {
      const parts = sentence.repeat(endless ? 400 : 250).match(new RegExp(`.{1,${size}}`, "g"))
      expect(parts.some(repetitionDetector())).toBe(endless)
    })
    fc.assert(property, { seed: 11, numRuns: 60 })
  })

  test.each(["text", "reasoning"])("in the %s it ends the answer, counts its cost once, and holds", (kind) => {
    const { fly, step, prompt, gauge } = start()
    const { say, end, endings } = fly(root, { model: { costOf: () => 2 } })
    say(sentence.repeat(400), kind)
    end({ how: "cut", contentChars: sentence.length * 400 })
    expect(endings[0].message).toMatch(/one sentence repeated without end.*\nSpent \$2\.00 .* partly estimated/)
    expect(gauge("cost").reading).toBe("~$2.00/$12")
    prompt()
    expect(step()).toContain("one sentence repeated without end")
  })

  test.each([
    ["in a file that is written", "call", {}, {}],
    ["with repeats off", "text", { repeats: 0 }, {}],
    ["when onHard stops nothing", "text", {}, { onHard: "inject" }],
  ])("%s it is left alone", (_, kind, limits, rest) => {
    const { say, end, endings } = start(limits, rest).fly()
    say(sentence.repeat(400), kind)
    end()
    expect(endings).toEqual([])
  })
})

describe("reads", () => {
  const file = join(scratch(), "file")
  const reading = (step, range = {}) => [["read", { filePath: file, ...range }, { result: String(step) }]]
  writeFileSync(file, "")

  test("the same range of an unchanged file counts, for one session", () => {
    const { stepsUntilStop } = start()
    expect(stepsUntilStop(child, reading)).toBe(5)
    expect(stepsUntilStop(root, reading)).toBe(5)
  })

  test.each([
    ["a search", (step) => ["grep", { step }]],
    ["a list of things to do", (step) => ["todowrite", { step }]],
    ["an edit that fails", (step) => edit(`file${step}`, "text", "No such text")],
    ["a command that fails", (step) => fails(`try ${step}`, "No")],
  ])("%s between them is no progress", (_, call) => {
    expect(start(roomy).stepsUntilStop(root, (step) => (step % 2 ? [call(step)] : reading(step)))).toBe(9)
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
  ])("%s starts the count again", (_, act) => {
    const session = start()
    for (let index = 0; index < 4; index++) session.step(root, reading(index))
    act(session)
    expect(session.stepsUntilStop(root, reading)).toBe(5)
  })

  test.each([
    ["reads +3", 3],
    ["reset", 5],
  ])("the grant %p allows %d more", (grant, more) => {
    const { stepsUntilStop, budget, prompt } = start(roomy)
    stepsUntilStop(root, reading)
    budget(grant)
    prompt()
    expect(stepsUntilStop(root, reading)).toBe(more)
  })

  test("after a grant, other work does not count against the reads that stopped it", () => {
    const { stepsUntilStop, budget, gauge } = start(roomy)
    stepsUntilStop(root, reading)
    budget("reads +1")
    expect(stepsUntilStop(root, (step) => [["grep", { step }]])).toBe(UNSTOPPED)
    expect(gauge("reads")).toMatchObject({ used: 0, tier: "ok" })
  })
})
