// The first release's own code, on one file with today's.
import { beforeAll, expect, test } from "bun:test"
import { join } from "node:path"
import { repo } from "../../support/home.ts"
import { extractRelease } from "../../support/released.ts"
import { scratch } from "../../support/stage.ts"
import { spendIn } from "../../support/state.ts"

const STATE_MODULE = { released: "lib/state/state.ts", today: "lib/store/state.ts" }
const folders = { today: repo }
beforeAll(async () => {
  folders.released = await extractRelease(scratch())
})

/** Runs `work` in a process of one release, with a function that makes its guards on the file. Returns its result. */
async function under(release, stateHome, work, ...args) {
  const from = (file) => `await import(${JSON.stringify(join(folders[release], file))})`
  const script = `
    const stage = ${from("tests/support/stage.ts")}
    const state = (${from(STATE_MODULE[release])}).sharedState()
    const guards = { ...${from("lib/budget/tripwire.ts")}, ...${from("lib/context/guard.ts")} }
    const guard = (name, options) => guards[name](stage.stageHost(options, { state }))
    const result = await (${work})({ ...stage, guard }, ...${JSON.stringify(args)})
    console.log(JSON.stringify({ result, problems: state.problems }))`
  const env = { ...process.env, XDG_STATE_HOME: stateHome, XDG_DATA_HOME: stateHome }
  const { result, problems } = await Bun.spawn([process.execPath, "-e", script], { env }).stdout.json()
  expect(problems).toEqual([])
  return result
}

test("totals, stops, grants, learned limits, cuts and budget lines outlive the update", async () => {
  /** Shapes the same history under either release, after some work if `first`. */
  async function session({ guard, sessionOf, requestOf, usageOf, draftOf, entriesOf }, first) {
    const [budget, context] = [guard("tripwire", { budgets: { cost: { hard: 1 } } }), guard("contextGuard", {})]
    const root = sessionOf("root")
    async function shape(budget, ...later) {
      const draft = draftOf(root, entriesOf(["user", "many words ".repeat(30_000)], ...later), { context: 64_000 })
      await budget.shape(draft)
      await context.shape(draft)
      const [{ pieces, carrier, appendTo }] = draft.entries
      return { cut: pieces[0].replacement, line: carrier?.rider ?? appendTo?.suffix }
    }
    if (first) {
      budget.command.run(root, "+2")
      await shape(budget)
      context.refused(requestOf(root), { status: 400, text: "This model's maximum context length is 20000 tokens." })
      await shape(budget)
      for (const spender of [root, root, sessionOf("child", root)]) budget.requestEnded(requestOf(spender), usageOf())
    }
    const stop = await budget.admit(requestOf(root))
    const fresh = draftOf(sessionOf("fresh"), entriesOf(["user", "many words ".repeat(15_000)]), { context: 64_000 })
    await context.shape(fresh)
    const raised = guard("tripwire", { budgets: { cost: { hard: 100 } } })
    return {
      stop: stop?.message ?? stop,
      report: budget.command.run(root, ""),
      ...(await shape(raised, ["assistant", "Done."], ["user", "Go on."])),
      learnedCut: fresh.entries[0].pieces[0].replacement,
    }
  }
  const stateHome = scratch()
  const before = await under("released", stateHome, session, true)
  const after = await under("today", stateHome, session, false)
  for (const { stop, report, line, learnedCut } of [before, after]) {
    expect(stop).toContain("cost $3.00/$3")
    expect(report).toContain("This session $2.00")
    expect(line).toContain("cost $0.00/$3")
    expect(learnedCut).toContain("many words")
  }
  expect(after.cut.length).toBeLessThan(100_000)
  expect(after.cut).toBe(before.cut)
}, 60_000)

test.each([
  ["released", "today"],
  ["today", "released"],
])(
  "on a file begun by the %s code, it and the %s code count side by side and lose nothing",
  async (first, second) => {
    async function spend({ guard, sessionOf, requestOf, usageOf }, name, steps, startAt) {
      const budget = guard("tripwire", { budgets: { cost: { hard: 9999 }, steps: { hard: 9999 } } })
      const root = sessionOf("root")
      await Bun.sleep(startAt - Date.now())
      for (let step = 0; step < steps; step++) {
        const request = requestOf(sessionOf(name, root))
        await budget.admit(request)
        budget.requestEnded(request, usageOf())
        await Bun.sleep(1)
      }
      return budget.command.run(root, "")
    }
    const stateHome = scratch()
    await under(first, stateHome, spend, "first", 1, 0)
    const startAt = Date.now() + 1000
    const releases = [first, second, first, second]
    await Promise.all(releases.map((release, index) => under(release, stateHome, spend, `child${index}`, 200, startAt)))
    expect(spendIn(join(stateHome, "opencode-guardrails", "state.db"))).toBe(801)
    for (const release of [first, second]) {
      expect(await under(release, stateHome, spend, "", 0, 0)).toContain("5 subagents $801.00")
    }
  },
  60_000,
)
