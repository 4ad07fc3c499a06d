// Which new sessions join the tree of the agent that ran `opencode run`.
import { afterEach, describe, expect, test } from "bun:test"
import { sessionOf } from "../../support/stage.ts"
import { child, root, start, UNSTOPPED } from "../../support/tripwire.ts"

afterEach(() => delete process.env.OPENCODE_GUARDRAILS_PARENT)

/** What the root's tree has spent, after a prompt and a step of each of these new sessions. */
async function spentAfter({ guard, step, gauge }, ...ids) {
  for (const session of ids.map((id) => sessionOf(id))) {
    guard.prompted(session)
    await step(session)
  }
  return gauge("cost").used
}

describe("by the shell's variable", () => {
  test("a run joins the tree of the subagent that started it, until the user takes it up", async () => {
    const session = start()
    Object.assign(process.env, session.guard.shellVariables(child))
    expect(await spentAfter(session, "run")).toBe(1)
    delete process.env.OPENCODE_GUARDRAILS_PARENT
    expect(await spentAfter(session, "run")).toBe(1)
  })

  test.each([
    ["the tree's lower cap", { cost: 3 }, {}, 2],
    ["the tree's higher cap", { cost: 20 }, {}, 19],
    ["a limit that it lacks", { tokens: 330 }, {}, 2],
    ["no higher cap of its own", { cost: 3 }, { cost: 50 }, 2],
    ["a lower cap of its own", { cost: 20 }, { cost: 3 }, 2],
  ])("a run in a folder with another config goes by %s", async (_, ofTree, own, steps) => {
    const parent = start(ofTree)
    await parent.step()
    Object.assign(process.env, parent.guard.shellVariables(root))
    const { guard, stepsUntilStop } = start(own, {}, { state: parent.host.state })
    guard.prompted(sessionOf("run"))
    expect(await stepsUntilStop(sessionOf("run"))).toBe(steps)
  })

  test.each([
    ["abort", "off", 2],
    ["off", "abort", UNSTOPPED],
  ])("a run goes by its tree's onHard of %s, and not its own of %s", async (ofTree, own, steps) => {
    const parent = start({ cost: 3 }, { onHard: ofTree })
    await parent.step()
    Object.assign(process.env, parent.guard.shellVariables(root))
    const { guard, stepsUntilStop } = start({}, { onHard: own }, { state: parent.host.state })
    guard.prompted(sessionOf("run"))
    expect(await stepsUntilStop(sessionOf("run"))).toBe(steps)
  })

  test("a run that continues the agent's own session is not its own subagent", async () => {
    const session = start()
    Object.assign(process.env, session.guard.shellVariables(child))
    expect([await spentAfter(session, root.id), session.guard.shellVariables(root)]).toEqual([
      1,
      { OPENCODE_GUARDRAILS_PARENT: root.id },
    ])
  })
})

test("in a service, a new session has budgets of its own, and counts for the day", async () => {
  const session = start({}, {}, { isService: true })
  Object.assign(process.env, session.guard.shellVariables(child))
  expect([await spentAfter(session, "run"), session.gauge("dailyCost").used]).toEqual([0, 1])
})
