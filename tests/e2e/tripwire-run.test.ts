// What only a process of its own shows of tripwire: what `opencode run` prints and returns, a kill, and an update.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, readdirSync, rmSync } from "node:fs"
import { join } from "node:path"
import { startCase } from "../support/cases.ts"
import { expectEachExtendsTheLast, occurrences, plain } from "../support/expect.ts"
import { copyCheckout, makeHome, until, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { modelServer, OUTPUT_TOKENS } from "../support/model-server.ts"
import { extractRelease, hasReleases } from "../support/released.ts"
import { serve } from "../support/serve.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(240_000)

const logOf = (home) =>
  home.read(".config/opencode/opencode-tripwire.sessions.jsonl").trim().split("\n").map(JSON.parse)

describe.concurrent.each(hosts)("tripwire under `run` on OpenCode $version", (host) => {
  let count = 0
  const work = () => ({ calls: [host.read(`missing-${++count}`)] })
  const guardrails = (home, ...args) => home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), ...args])

  test("a stop reports, its program outlives the run, and a grant lifts it", async () => {
    const onStop = [
      "sh",
      "-c",
      'cat >> "$HOME/reports"; until [ -e "$HOME/exited" ]; do sleep 0.1; done; touch "$HOME/done"',
    ]
    const reply = ({ step }) => (step < 3 ? { calls: [host.write(`file${step}.txt`, "x")] } : {})
    using home = makeHome(host, { tripwire: hard({ steps: 2 }, { onStop }), reply })
    const { code, output } = await home.run("go")
    const { requests } = home.server
    const id = requests[0].session
    expect(requests).toHaveLength(2)
    expect(code).not.toBe(0)
    expect(plain(output)).toMatch(
      /hard limit of steps 2\/2.*\nSpent \$2\.00 .* Changed 2 files: file0\.txt, file1\.txt/,
    )
    expect(output.replaceAll("''", "")).toContain(`grant ${id} steps +1 && cd ${home.project} && `)
    home.write("exited", "")
    await until(() => existsSync(join(home.home, "done")))

    expect((await guardrails(home, "grant", id, "steps", "+2")).code).toBe(0)
    expect((await home.run("Go on", { flags: ["-s", id] })).code).toBe(0)
    expect(requests).toHaveLength(4)
    expectEachExtendsTheLast(requests)
    const files = ["file0.txt", "file1.txt"].map((file) => join(home.project, file))
    expect(JSON.parse(home.read("reports"))).toMatchObject({ sessionID: id, budget: "steps", cost: 2, files })
  })

  test("the printed command resumes from another folder, with the same agent, model and limit", async () => {
    using home = makeHome(host, {
      reply: work,
      opencode: { agent: { careful: { mode: "primary", prompt: "Take great care." } } },
    })
    const cwd = join(home.home, "it's 503 $here")
    writeFile(join(cwd, "file"), "")
    const env = { OPENCODE_TRIPWIRE_COST_HARD: "2" }
    const { output } = await home.run("go", { cwd, env, flags: ["--agent", "careful", "-m", "local/other"] })
    const [, line] = [...output.matchAll(/From a shell: (.*)/g)].at(-1)
    expect(line.includes("--standalone")).toBe(host.major === 2)
    const resumed = await home.exec(["sh", "-c", line], { cwd: home.home, env: { OPENCODE_TRIPWIRE_COST_HARD: "1" } })
    expect(plain(resumed.output)).toContain("hard limit of cost $7.00/$7")
    const sent = home.server.requests.map(({ body }) => [body.model, JSON.stringify(body).includes("Take great care.")])
    expect(sent).toEqual(Array(7).fill(["other", true]))
  })

  test("a grant from a shell without the run's variable allows what it says", async () => {
    using home = makeHome(host, { reply: work })
    const env = { OPENCODE_TRIPWIRE_COST_HARD: "15" }
    await home.run("go", { env })
    await guardrails(home, "grant", home.server.requests[0].session, "+2")
    await home.next("go on", { env })
    expect(home.server.requests).toHaveLength(17)
  })

  test.each([
    ["day", "dailyCost"],
    ["month", "monthlyCost"],
  ])(
    "at the %s's cap a reset allows nothing, a free model answers, and a grant serves a new session",
    async (period, name) => {
      using home = makeHome(host, { tripwire: hard({ [name]: 3 }) })
      const path = ".config/opencode/opencode.json"
      const config = JSON.parse(home.read(path))
      config.provider.remote.models.other.cost = { input: 0, output: 0 }
      home.write(path, config)
      const api = await serve(home)
      const first = await startCase(home, api, { reply: work })
      await first.prompt("go")
      await first.command("budget", "reset")
      await first.prompt("go")
      const free = await startCase(home, api, { model: "remote/other" })
      await free.prompt("go")
      await first.command("budget", "+2")
      const second = await startCase(home, api, { reply: work })
      await second.prompt("go")
      expect([first, free, second].map(({ requests }) => requests.length)).toEqual([3, 1, 2])
      expect(await second.transcript()).toContain(`The ${period} ends at`)
    },
  )

  test.each([
    ["keeps reading is stopped 20 steps later", Infinity, 23],
    ["wraps up is reported too", 4, 5],
  ])("under block, a model that %s", async (_, steps, requests) => {
    const tripwire = hard({ cost: 3 }, { onHard: "block", onStop: ["sh", "-c", "cat > ~/part; mv ~/part ~/report"] })
    using home = makeHome(host, { tripwire, reply: ({ step }) => (step < steps ? work() : {}) })
    const { code } = await home.run("go")
    expect(home.server.requests).toHaveLength(requests)
    expect(code !== 0).toBe(steps === Infinity)
    await until(() => existsSync(join(home.home, "report")), 20_000)
    expect(JSON.parse(home.read("report"))).toMatchObject({ budget: "cost", cost: requests })
    expect((await guardrails(home, "status")).output).toContain("(stopped)")
  })

  test("handoff allows one last step whose calls do not run, and a program that fails is reported", async () => {
    const reply = ({ step }) => ({
      text: step < 3 ? "Working." : "Two are left.",
      calls: [host.write(`file${step}.txt`, "x")],
    })
    const tripwire = hard({ steps: 3 }, { onHard: "handoff", onStop: ["no-such-program"] })
    using home = makeHome(host, { tripwire, reply })
    const { code, output } = await home.run("go")
    const { requests } = home.server
    expect(requests.map(({ last }) => last.includes("This is your last step"))).toEqual([false, false, false, true])
    expectEachExtendsTheLast(requests)
    expect(output).toContain("Two are left.")
    expect(output).toContain("hard limit of steps")
    expect(output).toContain("The onStop program no-such-program failed")
    expect(readdirSync(home.project).filter((name) => name.endsWith(".txt"))).toHaveLength(3)
    expect(code).not.toBe(0)
  })

  test("Claude's handoff is asked for in a block of its own, and a run that ends in words still fails", async () => {
    const reply = ({ last }) => (last.includes("last step") ? { text: "Two are left." } : work())
    const tripwire = hard({ steps: 2 }, { onHard: "handoff" })
    using home = makeHome(host, { format: "anthropic", model: "claude-sonnet-5-5", tripwire, reply })
    const { code, output } = await home.run("go")
    expect(home.server.requests).toHaveLength(3)
    expect(home.server.requests[2].body.messages.at(-1).content.at(-1).text).toMatch(/^\[BUDGET\].*\nHard limit/)
    expect(output).toMatch(/Two are left\..*hard limit of steps/s)
    expect(code).not.toBe(0)
  })

  test("the clock interrupts a tool that sleeps", async () => {
    const reply = () => ({ calls: [host.shell("sleep 25; touch late")] })
    using home = makeHome(host, { tripwire: hard({ minutes: 0.1 }), reply })
    const { code, output } = await home.run("go")
    // The clock starts before the first request arrives, so this is a little less than the time worked.
    expect(performance.now() - home.server.requests[0].started).toBeLessThan(15_000)
    expect(output).toMatch(/hard limit of minutes 0\.1[0-3]?\/0\.1/)
    expect(home.server.requests).toHaveLength(1)
    expect(code).not.toBe(0)
  })

  test("with the wire off, the clock still interrupts a stream that hangs", async () => {
    const reply = () => ({ stream: ["Well", { pause: Infinity }] })
    using home = makeHome(host, { tripwire: hard({ minutes: 0.1 }), reply, env: { OPENCODE_GUARDRAILS_WIRE: "0" } })
    const { code, output } = await home.run("go")
    // On 2.x the reason is a notice, which cannot reach the socket that this run prints to.
    expect(output).toContain(host.major === 1 ? "hard limit of minutes" : "interrupted")
    expect(home.server.requests).toHaveLength(1)
    expect(code).not.toBe(0)
  })

  test("a step that is killed while its tool runs is counted", async () => {
    const reply = ({ step }) => (step ? work() : { calls: [host.shell("sleep 1; echo $PPID > ../pid; sleep 5")] })
    using home = makeHome(host, { tripwire: hard({ cost: 3 }), reply })
    const killed = home.run("go")
    await until(() => existsSync(join(home.home, "pid")) && home.read("pid").endsWith("\n"))
    process.kill(Number(home.read("pid")), "SIGKILL")
    await killed
    expect(home.server.requests).toHaveLength(1)
    const { output } = await home.next("go on")
    expect(home.server.requests).toHaveLength(3)
    expect(output).toContain("hard limit of cost $3.00/$3")
  })

  test("a run that the agent starts from its shell joins the tree", async () => {
    const nested = host.shell(`"${host.binary}" run --auto --title t ${host.flags.join(" ")} "inner job" < /dev/null`)
    const reply = ({ prompt, step }) => (prompt.includes("inner") || step ? work() : { calls: [nested] })
    using home = makeHome(host, { tripwire: hard({ cost: 3 }), reply })
    const { code, output } = await home.run("go")
    expect(home.server.requests.map(({ prompt }) => prompt.includes("inner"))).toEqual([false, true, true])
    expect(output).toContain("Spent $3.00")
    expect(code).not.toBe(0)
  })

  test("the user is told that a hosted model reports no cost", async () => {
    using server = modelServer({
      reply: ({ step }) => (step < 2 ? work() : { text: "All done." }),
    })
    // This form of the loopback address passes for a hosted one.
    const providerOptions = { baseURL: server.url.replace("127.0.0.1", "[::ffff:127.0.0.1]") }
    using home = makeHome(host, { server, providerOptions, free: true })
    home.write("run.log", "")
    home.spawn([
      "sh",
      "-c",
      'exec "$@" >> ~/run.log 2>&1',
      "sh",
      host.binary,
      "run",
      "--title",
      "t",
      ...host.flags,
      "go",
    ])
    await until(() => home.read("run.log").includes("All done."))
    const output = home.read("run.log")
    expect(occurrences(output, "local/big reports no cost")).toBe(1)
  })

  test("with the wire off, steps carry live lines, cost is capped, and the log matches", async () => {
    const reply = ({ step }) => ({ cachedTokens: 100 * step, ...work() })
    const tripwire = hard({ cost: { warn: 2, hard: 5 } }, { log: { enabled: true, every: 2 } })
    using home = makeHome(host, { tripwire, reply, env: { OPENCODE_GUARDRAILS_WIRE: "0" } })
    const { code } = await home.run("go")
    const { requests } = home.server
    expect(code).not.toBe(0)
    expect(requests).toHaveLength(5)
    requests.forEach(({ last }, step) => {
      expect(last).toContain(`[BUDGET] cost $${step}.00/$5 · steps ${step}/120 · edits 0/50 · compactions 0/4`)
      expect(last.includes("reach a checkpoint")).toBe(step === 2)
    })
    expectEachExtendsTheLast(requests)
    expect(logOf(home).map((line) => line.steps)).toEqual([2, 4, 5])
    expect(logOf(home).at(-1)).toEqual({
      ...{ ts: expect.any(String), sessionID: requests[0].session, parentID: null, directory: home.project },
      ...{ steps: 5, cost: 5, edits: 0, tools: 5, compactions: 0, cacheRead: 1000, cacheWrite: 0 },
      tokensIn: requests.reduce((sum, request) => sum + request.tokens, 0) - 1000,
      tokensOut: 5 * OUTPUT_TOKENS,
    })
  })

  test.skipIf(!hasReleases)(
    "a stop of the first release outlasts the update, prompts, a revert and a reload, until a grant",
    async () => {
      const reply = ({ step }) => ({
        calls: step ? work().calls : Array.from({ length: 50 }, (_, n) => host.write(`f${n}`, "x")),
      })
      using home = makeHome(host, { install: "bare", tripwire: hard({ cost: 3 }), reply })
      await extractRelease(home.config)
      const { requests } = home.server
      expect((await home.run("go")).output).toContain("hard limit of edits 50/50")
      for (const folder of ["lib", "plugins"]) rmSync(join(home.config, folder), { recursive: true })
      copyCheckout(home.config)

      const id = requests[0].session
      const api = await serve(home)
      await api.prompt(id, "continue")
      await api.compact(id)
      await api.reload()
      expect(await api.budget(id)).toContain("██████████  edits       50/50")
      expect(requests).toHaveLength(1)

      await api.command(id, "budget", "edits +5")
      await api.prompt(id, "continue")
      expect(requests.map(({ kind }) => kind)).toEqual(Array(3).fill("agent"))
      expectEachExtendsTheLast(requests)
      expect(requests.at(-1).text).not.toMatch(/█|notice for the user/)

      home.server.script(id, { reply: work })
      await api.revertAll(id)
      await api.prompt(id, "again")
      expect(requests).toHaveLength(3)
      await api.command(id, "budget", "reset")
      await api.prompt(id, "again")
      expect(requests).toHaveLength(6)
      const fork = await api.fork(id)
      home.server.script(fork, { reply: work })
      await api.prompt(fork, "continue")
      expect(requests).toHaveLength(9)
    },
  )

  test("the daily cap spans directories, and neither a project's file nor its plugin options lift it", async () => {
    using home = makeHome(host, { install: "bare" })
    const spec = join(home.home, "package")
    copyCheckout(spec)
    Bun.spawnSync(["cp", "-r", join(home.config, "node_modules"), spec])
    const entry = (options) =>
      host.major === 1 ? { plugin: [[spec, options]] } : { plugins: [{ package: spec, options }] }
    const path = ".config/opencode/opencode.json"
    home.write(path, { ...JSON.parse(home.read(path)), ...entry(hard({ dailyCost: 4 })) })
    const api = await serve(home)
    const first = await startCase(home, api, { reply: ({ step }) => (step < 2 ? work() : {}) })
    const files = {
      "opencode.json": entry(hard({ steps: 900 })),
      ".opencode/opencode-tripwire.jsonc": hard({ dailyCost: 100 }),
    }
    const second = await startCase(home, api, { reply: work, files })
    await first.prompt("go")
    await second.command("budget", "off")
    await second.prompt("go")
    expect(home.server.requests).toHaveLength(4)
    expect(await second.transcript()).toContain("hard limit of dailyCost $4.00/$4")
  })

  // 2.x gives up by itself after one compaction.
  test.if(host.major === 1)("compaction that cannot help is stopped, with its cause", async () => {
    using home = makeHome(host, { context: 4000, output: 500, guard: { enabled: false } })
    const { code, output } = await home.run("go")
    expect(home.server.requests.length).toBeLessThanOrEqual(10)
    expect(output).toContain("compacted 3 times in a row with no progress. Most likely the instructions and tool")
    expect(code).not.toBe(0)
  })
})
