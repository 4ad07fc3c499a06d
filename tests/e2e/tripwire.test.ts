import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { mkdirSync, readdirSync } from "node:fs"
import { join } from "node:path"
import { expectEachExtendsTheLast, occurrences } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { png } from "../support/media.ts"
import { OUTPUT_TOKENS, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

const hard = (limits, rest = {}) => ({
  budgets: Object.fromEntries(Object.entries(limits).map(([name, limit]) => [name, { hard: limit }])),
  ...rest,
})

describe.concurrent.each(hosts)("tripwire on OpenCode $version", (host) => {
  let count = 0
  const work = () => ({ calls: [host.shell(`echo ${++count}`)] })
  const workFor = (steps) => (request) => (request.step < steps - 1 ? work() : {})

  test("from a clone with no node_modules, a cap of 5 steps allows 5 requests and says why", async () => {
    using home = makeHome(host, { install: "fresh", tripwire: hard({ steps: 5 }), reply: work })
    const { code, output } = await home.run("go")
    expect(home.server.requests).toHaveLength(5)
    expect(code).not.toBe(0)
    expect(output).toContain("steps 5/5")
    expect(output).toContain("/budget steps +")
  })

  test("block mode writes three files of six and lets the model answer", async () => {
    const reply = ({ step }) => (step < 6 ? { calls: [host.write(`file${step}.txt`, "x")] } : { text: "Wrapped up." })
    using home = makeHome(host, { tripwire: hard({ edits: 3 }, { onHard: "block" }), reply })
    const { code, output } = await home.run("go")
    expect(readdirSync(home.project).filter((name) => name.endsWith(".txt"))).toHaveLength(3)
    expect(home.server.requests.at(-1).last).toContain("is blocked at the hard limit of edits 3/3")
    expect(output).toContain("Wrapped up.")
    expect(code).toBe(0)
  })

  test("nine steps carry nine live lines, extend each other across a restart, and match the log", async () => {
    const reply = ({ step }) => {
      if (step === 4 || step === 8) return {}
      return { cachedTokens: 100 * step, calls: step === 2 ? [host.read("missing.txt")] : work().calls }
    }
    using home = makeHome(host, { tripwire: { log: { enabled: true, every: 2 } }, reply })
    await home.run("go")
    await home.next("go on")
    const { requests } = home.server
    expect(requests).toHaveLength(9)
    requests.forEach(({ last }, step) => {
      expect(last).toContain(`[BUDGET] cost $${step}.00/$12 · steps ${step}/120 · edits 0/50 · compactions 0/4`)
      expect(last.includes("reach a checkpoint")).toBe(step >= 5)
    })
    expectEachExtendsTheLast(requests)
    expect(home.server.refused()).toEqual([])
    const lines = home.read(".config/opencode/opencode-tripwire.sessions.jsonl").trim().split("\n").map(JSON.parse)
    expect(lines.map((line) => line.steps)).toEqual([2, 4, 5, 6, 8, 9])
    const cached = 100 * (1 + 2 + 3 + 5 + 6 + 7)
    expect(lines.at(-1)).toEqual({
      ts: expect.any(String),
      sessionID: requests[0].session,
      parentID: null,
      directory: home.project,
      steps: 9,
      cost: 9,
      tokensIn: requests.reduce((sum, request) => sum + request.tokens, 0) - cached,
      tokensOut: 9 * OUTPUT_TOKENS,
      cacheRead: cached,
      cacheWrite: 0,
      edits: 0,
      tools: 7,
      compactions: 0,
    })
  })

  test("a stop outlasts kill -9, new prompts, a revert and a reload, until /budget lifts it", async () => {
    using home = makeHome(host, { tripwire: hard({ cost: 3 }), reply: work })
    const { requests } = home.server
    let api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "go")
    api.child.kill("SIGKILL")
    api = await serve(home)
    await api.prompt(id, "continue")
    await api.compact(id)
    await api.reload()
    await api.command(id, "budget")
    expect(requests).toHaveLength(3)
    expect(await api.transcript(id)).toContain("██████████  cost        $3.00/$3")

    await api.command(id, "budget", "+2")
    expect(requests).toHaveLength(3)
    await api.prompt(id, "continue")
    expect(requests.map(({ kind }) => kind)).toEqual(Array(5).fill("agent"))
    expect(requests.at(-1).text).not.toMatch(/█|notice for the user/)

    const fork = await api.fork(id)
    await api.prompt(fork, "continue")
    expect(requests).toHaveLength(8)
    await api.revertAll(id)
    await api.prompt(id, "again")
    expect(requests).toHaveLength(8)
    await api.command(id, "budget", "reset")
    await api.prompt(id, "again")
    expect(requests).toHaveLength(11)

    home.write(".config/opencode/opencode-tripwire.jsonc", hard({ cost: 4 }))
    await api.prompt(id, "again, with no restart")
    expect(requests).toHaveLength(12)
  })

  test("a parent that keeps delegating passes a $6 cap by at most one step", async () => {
    const reply = (request) => (request.child ? workFor(2)(request) : { calls: [host.delegate(`job ${request.step}`)] })
    using home = makeHome(host, { tripwire: hard({ cost: 6 }, { log: { enabled: true } }), reply })
    const { code, output } = await home.run("go")
    expect(home.server.requests.length).toBeWithin(6, 8)
    expect(code).not.toBe(0)
    expect(output).toContain("/budget +5")
    const lines = home.read(".config/opencode/opencode-tripwire.sessions.jsonl").trim().split("\n").map(JSON.parse)
    const child = lines.findLast((line) => line.sessionID === home.server.children()[0].session)
    expect(child).toMatchObject({ cost: 2, steps: 2, parentID: home.server.requests[0].session })
  })

  test("a stopped root stops its background child, which cannot wake it", async () => {
    const reply = async (request) => {
      if (!request.child) return request.step ? work() : { calls: [host.delegate("job", { background: true })] }
      await Bun.sleep(2500)
      return work()
    }
    using home = makeHome(host, { tripwire: hard({ steps: 3 }), reply })
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "go")
    await until(() => home.server.children()[0]?.ended)
    await Bun.sleep(1500)
    expect(home.server.requests.filter((request) => !request.child)).toHaveLength(3)
    expect(home.server.children().length).toBeLessThan(3)
  })

  test("a child that loops is stopped alone, and its parent learns why", async () => {
    const reply = ({ child, step }) => {
      if (child) return { calls: [host.shell("echo same")] }
      return step ? { text: "Finished without it." } : { calls: [host.delegate("job")] }
    }
    using home = makeHome(host, { reply })
    const { output } = await home.run("go")
    expect(home.server.children()).toHaveLength(6)
    expect(home.server.requests.at(-1).last).toContain("This subagent is stopped at the hard limit of repeats 5/5")
    expect(output).toContain("Finished without it.")
  })

  test("a tree in which every session delegates twice ends at the cap on subagents", async () => {
    const reply = () => ({ calls: [host.delegate("left"), host.delegate("right")] })
    using home = makeHome(host, { tripwire: hard({ subagents: 4, cost: 0 }), reply })
    const { code, output } = await home.run("go")
    expect(new Set(home.server.children().map(({ session }) => session)).size).toBe(4)
    expect(output).toContain("subagents 4/4")
    expect(code).not.toBe(0)
  })

  test("the daily cap spans sessions and directories, and a project cannot raise it", async () => {
    using home = makeHome(host, { tripwire: hard({ dailyCost: 4 }), reply: workFor(3) })
    const elsewhere = join(home.home, "elsewhere")
    mkdirSync(elsewhere)
    home.write("elsewhere/.opencode/opencode-tripwire.jsonc", hard({ dailyCost: 100, steps: 900 }))
    home.write("elsewhere/.opencode/node_modules/.keep", "")
    const api = await serve(home)
    const other = api.in(elsewhere)
    const [first, second] = [await api.create(), await other.create()]
    await other.command(second, "budget")
    await api.prompt(first, "go")
    await other.prompt(second, "go")
    expect(home.server.requests).toHaveLength(4)
    expect(await other.transcript(second)).toContain("dailyCost $4.00/$4")
  })

  test("two commands that alternate for ever are stopped by the default config", async () => {
    using home = makeHome(host, { free: true, reply: ({ step }) => ({ calls: [host.shell(`echo ${step % 2}`)] }) })
    const { code, output } = await home.run("go")
    expect(home.server.requests).toHaveLength(12)
    expect(output).toContain("repeats 5/5")
    expect(code).not.toBe(0)
  })

  test("polling, paging and reading after an edit are neither loops nor repeated reads", async () => {
    const calls = [
      ...Array(15).fill(host.shell("echo x >> polls; wc -l < polls")),
      ...Array(6).fill(host.shell("sleep 2; echo pending")),
      ...[1, 2, 3, 4, 5, 6].map((offset) => host.read("polls", { offset, limit: 1 })),
      ...[1, 2, 3, 4, 5].flatMap((version) => [host.write("draft", `v${version}`), host.read("draft")]),
      ...Array(6).fill(host.read("screen.png")),
    ]
    function reply({ step }) {
      home.write("project/screen.png", png(8, 8, { seed: step }))
      return calls[step] ? { calls: [calls[step]] } : { text: "All done." }
    }
    using home = makeHome(host, { tripwire: hard({ cost: 0 }), reply })
    const { code, output } = await home.run("go")
    expect(output).toContain("All done.")
    expect(home.server.requests.at(-1).text).not.toMatch(/repeats \d|reads \d/)
    expect(code).toBe(0)
  })

  test("one retry is allowed of a request that always gets 429", async () => {
    const reply = () => refusal(429, "Slow down", { "retry-after": "0" })
    using home = makeHome(host, { tripwire: hard({ retries: 1 }), reply })
    const { code, output } = await home.run("go")
    expect(home.server.requests).toHaveLength(2)
    expect(output).toContain("retries 1/1")
    expect(code).not.toBe(0)
  })

  test.each([true, false])("tools alone overflow the window (context-guard on: %p)", async (enabled) => {
    using home = makeHome(host, { context: 4000, output: 500, guard: { enabled } })
    const { code, output } = await home.run("go")
    expect(home.server.requests.length).toBeLessThanOrEqual(10)
    expect(code).not.toBe(0)
    // 2.x gives up by itself after one compaction.
    if (enabled || host.major === 1) expect(output).toMatch(/instructions and tool/i)
  })

  test("a model that reports no cost gets one notice and a token budget, or prices", async () => {
    using home = makeHome(host, { free: true, tripwire: hard({ tokens: 14_500 }), reply: work })
    const shown = host.major === 2 ? { flags: ["--print-logs"] } : {}
    const { output } = await home.run("go", shown)
    expect(home.server.requests).toHaveLength(3)
    expect(occurrences(output, "tripwire: local/big reports no cost")).toBe(1)

    const prices = { "local/big": { output: 1e6 / OUTPUT_TOKENS } }
    home.write(".config/opencode/opencode-tripwire.jsonc", hard({ cost: 2 }, { prices }))
    await home.run("go")
    expect(home.server.requests).toHaveLength(5)
  })

  test("neither a command that the user types nor a notice in mid-step causes a request or an alarm", async () => {
    using home = makeHome(host, { free: true, reply: () => Bun.sleep(500) })
    const api = await serve(home)
    const id = await api.create()
    await api.shell(id, "echo mine")
    const first = api.prompt(id, "one")
    await until(() => home.server.requests.length)
    await api.command(id, "budget")
    await first
    await api.prompt(id, "two")
    expect(home.server.requests.map(({ last }) => last.split("\n")[0])).toEqual([expect.stringContaining("one"), "two"])
    expect((await home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), "doctor"])).code).toBe(0)
  })

  test("a stop whose text holds 500 is not retried", async () => {
    using home = makeHome(host, { tripwire: hard({ tokens: 500 }), reply: work })
    const { code, output } = await home.run("go")
    expect(home.server.requests).toHaveLength(1)
    expect(output.replaceAll("\u2060", "")).toContain("/500 ")
    expect(output).not.toMatch(/retr/i)
    expect(code).not.toBe(0)
  })
})
