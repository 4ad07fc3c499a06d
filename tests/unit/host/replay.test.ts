// Traces of the real hosts, played through each adapter and the lifecycle.
// `bun tests/support/traces/record.ts` records them anew.
import { describe, expect, test } from "bun:test"
import { replay } from "../../support/traces/replay.ts"

const FLIGHT = "shape, admit step, step complete, over step"
const STEP = `${FLIGHT}, step cost $1`

const TOLD = {
  tool: [`prompt, ${FLIGHT}, start command, command ended, step cost $1, ${STEP}, idle`],
  title: [
    "prompt, shape, admit title, admit step, title complete, over title, step complete, over step, step cost $1, idle",
  ],
  retry: [
    "prompt, shape, admit step, step refused, refusal 503, over step, admit step again, step complete, over step, step cost $1, idle",
  ],
  refusal: ["prompt, shape, admit step, step refused, refusal 400, over step, idle"],
  subagent: [
    `prompt, ${FLIGHT}, start delegate, child started, delegate ended, step cost $1, ${STEP}, idle`,
    `${STEP}, idle`,
  ],
  compaction: [
    `prompt, ${STEP}, idle, shape, admit compaction, compaction complete, over compaction, compaction cost $1, compacted, idle`,
  ],
  abort: ["prompt, shape, admit step, step cancelled, over step, idle"],
  rejection: [`prompt, ${FLIGHT}, start command, asking, answered, command failed, step cost $1, idle`],
}

const without = (pattern) => (lines) => lines.filter(({ hook = "" }) => !pattern.test(hook))
const unseen = (lines) => lines.filter(({ flight, hook }) => !flight && hook !== "http.request")

describe.each([1, 2])("OpenCode %d.x", (major) => {
  test.each(Object.keys(TOLD))("%s: a guard is told the same as on the other host", async (name) => {
    const { facts, phases, notices } = await replay(name, major)
    // Only 2.x shapes a retry anew.
    const expected = TOLD[name].map((told) => (major === 2 ? told.replace("admit step again", "shape, $&") : told))
    expect(facts).toEqual(expected)
    expect(phases).toEqual(facts.map(() => "idle"))
    expect(notices).toEqual([])
  })

  test("where the wire sees nothing, a request is over by its first call, and each step is counted", async () => {
    const { facts } = await replay("tool", major, unseen)
    expect(facts).toEqual([
      "prompt, shape, admit step, over step, start command, command ended, step cost $1, shape, admit step, over step, step cost $1, idle",
    ])
  })

  test("a host that no longer calls the hook before a tool is said to leave the guard off", async () => {
    const { notices } = await replay("tool", major, without(/execute\.before$/))
    expect(notices).toEqual([expect.stringMatching(/does not call ".*execute\.before", so tripwire is OFF/)])
  })
})

test.each(["synthetic", "ignored"])("on 1.x, a message whose text is %s is no prompt", async (flag) => {
  function flagged(lines) {
    for (const part of lines.find(({ hook }) => hook === "chat.message").args[1].parts) part[flag] = true
    return lines
  }
  expect((await replay("tool", 1, flagged)).facts).toEqual([TOLD.tool[0].replace("prompt, ", "")])
})

test("on 2.x, an event that two plugins deliver counts once", async () => {
  const twice = (lines) => lines.flatMap((line) => (line.event ? [line, line] : line))
  expect((await replay("subagent", 2, twice)).facts).toEqual(TOLD.subagent)
})

test("on 2.x, a step is shaped only once the cost of the one before has come, which trails the hook", async () => {
  function hookFirst(lines) {
    const next = lines.findLastIndex(({ hook }) => hook === "context")
    const ended = lines.findIndex(({ hook }) => hook === "execute.after")
    return lines.toSpliced(next, 1).toSpliced(ended + 1, 0, lines[next])
  }
  expect((await replay("tool", 2, hookFirst)).facts).toEqual(TOLD.tool)
})
