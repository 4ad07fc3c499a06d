// The hosts' own slash commands, beside the guards.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { readdirSync } from "node:fs"
import { sharedHost } from "../support/cases.ts"
import { until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(180_000)

const [one, two] = hosts
const written = ({ project }) => readdirSync(project).filter((name) => name.endsWith(".txt"))

describe.concurrent(`OpenCode ${one.version}`, () => {
  const start = sharedHost(one, { opencode: { snapshot: true } })

  test("/undo right after /budget undoes the edit, and puts the prompt back in the box", async () => {
    const reply = ({ step }) => (step ? {} : { calls: [one.write("new.txt", "x")] })
    const session = await start({ files: {}, reply })
    await session.prompt("Write it")
    expect(written(session)).toEqual(["new.txt"])
    expect(await session.api.budget(session.id)).toMatch(/edits +1\/50/)
    expect(await session.api.undo(session.id)).toBe("Write it")
    expect(written(session)).toEqual([])
  })
})

describe.concurrent(`OpenCode ${two.version}`, () => {
  const start = sharedHost(two)

  /** Each round of work writes 30 files, which is over half of the default limit. The goal's judge gives `verdicts`. */
  function startWriting(...verdicts) {
    let files = 0
    function reply({ last, messages }) {
      const usage = { cost: 0.01 }
      if (last.includes('"verdict"')) return { usage, text: JSON.stringify(verdicts.shift()) }
      if (messages.at(-1).role === "tool") return { usage }
      return { usage, calls: Array.from({ length: 30 }, () => two.write(`${++files}.txt`, "x")) }
    }
    return start({ files: {}, reply, aside: reply })
  }

  test("/goal is a prompt, and so is /goal resume", async () => {
    const session = await startWriting({ verdict: "blocked", reason: "A question" }, { verdict: "done", reason: "Yes" })
    await session.prompt("Write 30 files")
    await session.command("goal", "Write 30 more")
    expect(written(session)).toHaveLength(60)
    await session.command("goal", "resume")
    expect(written(session)).toHaveLength(90)
    expect(await session.transcript()).not.toContain("hard limit")
  })

  test("a goal's next round is no prompt", async () => {
    const session = await startWriting({ verdict: "continue", reason: "Too few" }, { verdict: "done", reason: "Yes" })
    await session.command("goal", "Write 60 files")
    expect(written(session)).toHaveLength(50)
    expect(await session.transcript()).toContain("hard limit of edits 50/50")
  })

  test("/compact in a stopped session sends nothing, and shows the stop with no stack trace", async () => {
    const files = { ".opencode/opencode-tripwire.jsonc": hard({ steps: 2 }) }
    const session = await start({ files, reply: ({ step }) => ({ calls: [two.read(`missing-${step}`)] }) })
    await session.prompt("Go")
    await session.api.compact(session.id)
    const isStop = ({ payload }) => payload?.description?.includes("hard limit of steps 2/2")
    await until(async () => (await session.api.messages(session.id)).some(isStop), 20_000)
    expect(session.requests).toHaveLength(2)
    expect(await session.transcript()).not.toMatch(/\\n +at /)
  })
})
