// Which new sessions join the tree of the agent that ran `opencode run`.
import { afterEach, describe, expect, test } from "bun:test"
import { callOf, outcomeOf, sessionOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

afterEach(() => delete process.env.OPENCODE_GUARDRAILS_PARENT)

/** What the root's tree has spent, after a prompt and a step of each of these new sessions. */
function spentAfter({ guard, step, gauge }, ...ids) {
  for (const session of ids.map((id) => sessionOf(id))) {
    guard.prompted(session)
    step(session)
  }
  return gauge("cost").used
}

describe("by the shell's variable", () => {
  test("a run joins the tree of the subagent that started it, until the user takes it up", () => {
    const session = start()
    Object.assign(process.env, session.guard.shellVariables(child))
    expect(spentAfter(session, "run")).toBe(1)
    delete process.env.OPENCODE_GUARDRAILS_PARENT
    expect(spentAfter(session, "run")).toBe(1)
  })

  test("a run that continues the agent's own session is not its own subagent", () => {
    const session = start()
    Object.assign(process.env, session.guard.shellVariables(child))
    expect([spentAfter(session, root.id), session.guard.shellVariables(root)]).toEqual([
      1,
      { OPENCODE_GUARDRAILS_PARENT: root.id },
    ])
  })
})

describe("in 2.x's service", () => {
  test.each([
    ["one session joins for each run in a command", "opencode run a", false, 1],
    ["two for two", "opencode run a & opencode run b", false, 2],
    ["none for a run with a server of its own", "opencode run --standalone a", false, 0],
    ["none once the command has ended", "opencode run a", true, 0],
  ])("%s", (_, command, hasEnded, joined) => {
    const session = start({}, {}, { isService: true })
    const call = callOf(root, "shell", { command })
    session.guard.toolStarting(call)
    if (hasEnded) session.guard.toolEnded(call, outcomeOf())
    expect(spentAfter(session, "first", "second", "third")).toBe(joined)
  })
})
