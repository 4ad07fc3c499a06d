// What a stop says and does, and the stops that time brings.
import { afterEach, beforeEach, describe, expect, jest, setDefaultTimeout, test } from "bun:test"
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { runOnStop } from "../../../lib/budget/on-stop.ts"
import { until, writeFile } from "../../support/home.ts"
import { requestOf, scratch, sessionOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

setDefaultTimeout(60_000)

const MINUTE = 60_000

describe("the report", () => {
  test("has the reason, the tree's spend and files, and the way on", async () => {
    const { step } = start({ cost: 2 }, {}, { directory: "/app" })
    await step(root, [
      ["write", { filePath: "/app/a.ts" }],
      ["edit", { filePath: "/app/failed.ts" }, { failed: true }],
    ])
    await step(child, [["apply_patch", { patchText: "*** Add File: /etc/b.conf\n*** Update File: /app/a.ts" }]])
    expect((await step()).split("\n")).toEqual([
      "Stopped at the hard limit of cost $2.00/$2 (US dollars, with subagents).",
      "Spent $2.00 and 220 tokens. Changed 2 files: a.ts, /etc/b.conf.",
      "To go on, you can type /budget +5, or raise the limit in opencode-tripwire.jsonc or by OPENCODE_TRIPWIRE_COST_HARD.",
      expect.stringMatching(/^From a shell: BUN_BE_BUN=1 .* grant root \+5 && cd \/app && .* run -s root 'Go on'$/),
    ])
  })

  test.each([
    [[["read", { filePath: "/app/a.ts" }]], "No file was edited."],
    [
      [["bash", { command: "sed -i s/a/b/ a.ts; false" }, { failed: true }]],
      "Commands or other tools may have changed files.",
    ],
    [
      [
        ["write", { filePath: "/app/a.ts" }],
        ["mcp_move", {}],
      ],
      "Changed 1 file: a.ts. Commands or other tools may have changed more.",
    ],
  ])("says only what is known of the files after a subagent's %j", async (calls, sentence) => {
    const { step } = start({ cost: 1 }, {}, { directory: "/app" })
    await step(child, calls)
    expect((await step()).split("\n")[1]).toBe(`Spent $1.00 and 110 tokens. ${sentence}`)
  })

  test("gives a parent's model no command that would lift a subagent's stop", async () => {
    const { step, stepsUntilStop } = start({ steps: 1 })
    await stepsUntilStop(child)
    expect(await step(child)).toStartWith("This subagent is stopped")
    expect(await step(child)).not.toContain("From a shell")
  })
})

describe("handoff", () => {
  test("allows one last step, refuses its calls, and then holds through a prompt until a grant", async () => {
    const { guard, step, line, call, prompt, budget } = start({ steps: 1 }, { onHard: "handoff" })
    await step()
    expect(line()).toContain("This is your last step")
    expect(guard.admit(requestOf(root))).toEqual({ action: "last-step" })
    expect(call(root, "read")).toContain("did not run")
    expect(await step()).toContain("hard limit of steps")
    prompt()
    expect(await step()).toContain("hard limit of steps")
    budget("steps +1")
    expect([guard.admit(requestOf(root)), call(root, "write")]).toEqual([undefined, undefined])
  })

  test("retries the last step if it fails, and gives none for a request that is out of retries", async () => {
    const retry = ({ guard }) => guard.admit(requestOf(root, { retry: true })).action
    const failing = start({ steps: 1, retries: 1 }, { onHard: "handoff" })
    await failing.step()
    failing.guard.admit(requestOf(root))
    expect([retry(failing), retry(failing)]).toEqual(["last-step", "deny"])
  })

  test("ends a subagent with its last words and no error, but gives it no step once its root is stopped", async () => {
    const { guard, step, call, stepsUntilStop } = start({ steps: 1 }, { onHard: "handoff" })
    const other = sessionOf("other", root)
    for (const session of [child, other]) await step(session)
    expect([guard.admit(requestOf(child)), call(child, "read")]).toEqual([undefined, expect.stringContaining("last")])
    await stepsUntilStop(root)
    expect(await step(other)).toContain("hard limit of steps")
  })

  test("gives no last step to a session that has done no work", async () => {
    const { step, prompt } = start({ cost: 1 }, { onHard: "handoff" })
    await step()
    prompt()
    expect(await step()).toContain("hard limit of cost")
  })
})

describe("onStop", () => {
  const append = "require('fs').appendFileSync(process.argv[1], (await Bun.stdin.text()) + '\\n')"

  test("runs once for each stop of a tree, with its arguments as they are", async () => {
    const configDirectory = scratch()
    const path = join(configDirectory, "a $HOME; *")
    const onStop = [process.execPath, "-e", append, path]
    const { guard, step, budget, prompt } = start({ cost: 1 }, { onStop }, { configDirectory })
    const reports = () => (existsSync(path) ? readFileSync(path, "utf8").trim().split("\n").map(JSON.parse) : [])
    for (const stops of [1, 2]) {
      await step()
      for (const session of [child, root, root]) await guard.admit(requestOf(session))
      prompt()
      await guard.admit(requestOf(root))
      await until(() => reports().length >= stops)
      budget("+1")
    }
    expect(reports()).toMatchObject([1, 2].map((cost) => ({ sessionID: "root", budget: "cost", cost })))
  })

  test.each([
    ["fails", "console.error('No route'); process.exit(3)", undefined, "exit code 3: No route"],
    ["hangs", "await Bun.sleep(1e6)", 200, "may take 0.2 s at most"],
  ])("that %s is reported", async (_, script, timeLimitMs, failure) => {
    const directory = scratch()
    const job = { command: [process.execPath, "-e", script], report: { directory }, session: root, timeLimitMs }
    expect(await runOnStop(job, directory)).toContain(failure)
  })

  test.each([
    ["a whole command line as the program", ["curl -d @- http://127.0.0.1:9/hook/SECRET"]],
    ["a key on its stderr", [process.execPath, "-e", "console.error('Bearer sk-SECRET123456'); process.exit(1)"]],
  ])("that fails with %s shows no secret", async (_, command) => {
    const directory = scratch()
    const failure = await runOnStop({ command, report: { directory }, session: root }, directory)
    expect([failure.includes("failed"), failure.includes("SECRET")]).toEqual([true, false])
  })

  test.skipIf(process.platform === "win32")("is no descendant of the host, whose tree may be killed", async () => {
    const directory = scratch()
    const script = `
      const parentOf = (pid) => Number(Bun.spawnSync(["ps", "-o", "ppid=", "-p", String(pid)]).stdout)
      const descends = (pid) => pid > 1 && (pid === ${process.pid} || descends(parentOf(pid)))
      while (descends(process.pid)) await Bun.sleep(25)
      process.exit(7)`
    const job = { command: [process.execPath, "-e", script], report: { directory }, session: root, timeLimitMs: 4000 }
    expect(await runOnStop(job, directory)).toContain("exit code 7")
  })

  test("is not taken from a project", async () => {
    const directory = scratch()
    writeFile(join(directory, ".opencode", "opencode-tripwire.jsonc"), { onStop: ["true"] })
    const { guard, step } = start({ steps: 1 }, {}, { directory, configDirectory: scratch() })
    await step()
    expect(guard.admit(requestOf(root))).toMatchObject({ action: "deny" })
  })
})

describe("time", () => {
  beforeEach(() => jest.useFakeTimers())
  afterEach(() => jest.useRealTimers())
  const pass = (ms) => jest.advanceTimersByTime(ms)

  test("the clock interrupts every session of the tree at its limit, and not before", async () => {
    const { host, step, prompt } = start({ minutes: 1.5 })
    for (const session of [root, child]) await step(session)
    pass(1.5 * MINUTE - 10)
    expect(host.interruptions).toEqual([])
    pass(20)
    expect(host.interruptions.map(({ session }) => session)).toEqual([root, child])
    prompt()
    expect(await step()).toContain("hard limit of minutes 1.5/1.5")
  })

  test("a request that is denied just as the time runs out does not save a session that hangs", async () => {
    const { host, step } = start({ minutes: 1 })
    await step()
    pass(MINUTE)
    expect(await step(child)).toContain("hard limit of minutes")
    pass(10)
    expect(host.interruptions.map(({ session }) => session)).toContain(root)
  })

  test.each([
    ["idle", ({ guard }) => [root, child].map((session) => guard.sessionEnded(session))],
    ["waiting for the user", ({ guard }) => [guard.sessionEnded(child), guard.waitingForUser(root, true)]],
    ["waiting for a subagent that waits for the user", ({ guard }) => guard.waitingForUser(child, true)],
  ])("it stands still while the session is %s", async (_, pause) => {
    const session = start({ minutes: 2 })
    for (const working of [root, child]) await session.step(working)
    pass(MINUTE)
    pause(session)
    pass(60 * MINUTE)
    expect([await session.step(), session.gauge("minutes").used]).toEqual([undefined, 1])
    expect(session.host.interruptions).toEqual([])
  })

  test("each prompt has the whole time, with no backstop", async () => {
    const { host, step, prompt } = start({ minutes: 1, cost: 0 })
    for (let prompts = 0; prompts < 20; prompts++) {
      prompt()
      expect(await step()).toBeUndefined()
      pass(0.9 * MINUTE)
    }
    expect(host.interruptions).toEqual([])
  })

  test("handoff has two more minutes for its last step", async () => {
    const { host, guard, step } = start({ minutes: 10 }, { onHard: "handoff" })
    await step()
    pass(11 * MINUTE)
    expect([guard.admit(requestOf(root)), host.interruptions]).toEqual([{ action: "last-step" }, []])
    pass(MINUTE + 10)
    expect(host.interruptions).toHaveLength(1)
  })

  test("so has block, which then stops the session", async () => {
    const { host, step } = start({ minutes: 10 }, { onHard: "block" })
    await step()
    pass(11 * MINUTE)
    expect([await step(), host.interruptions]).toEqual([undefined, []])
    pass(MINUTE + 10)
    expect([await step(), host.interruptions.length]).toEqual([expect.stringContaining("hard limit of minutes"), 1])
  })

  test.each([
    ["a limit", { minutes: 60 }, {}, { clockMs: expect.closeTo(50 * MINUTE) }],
    ["no limit", {}, {}, undefined],
    ["a limit that stops nothing", { minutes: 60 }, { onHard: "inject" }, undefined],
  ])("the time that is left for a wait, with %s", async (_, limits, rest, means) => {
    const { guard, step } = start(limits, rest)
    await step()
    pass(10 * MINUTE)
    expect(guard.assess(requestOf(root), {})).toEqual(means)
  })

  test("a delay that outlasts the clock is a stop, in the provider's words", () => {
    const { guard } = start({ minutes: 60 })
    const failed = (action) => guard.failed(requestOf(root), { delayMs: 240 * MINUTE, words: "No quota" }, { action })
    expect(["host", "wait", "fail"].map(failed)).toEqual([undefined, undefined, undefined])
    expect(failed("stop").message).toMatch(/asks to wait 4 h.*minutes 0\/60.*"No quota"/)
  })

  test("the clock ends a wait for a later try", async () => {
    const { guard, host, fly } = start({ minutes: 5 })
    const { request, end } = await fly()
    end({ how: "refused", status: 503 })
    guard.failed(request, { words: "Busy" }, { action: "wait", ms: 8 * MINUTE })
    pass(5 * MINUTE + 10)
    expect(host.interruptions).toHaveLength(1)
  })

  test("time asleep is no stall", async () => {
    const { endings } = await start().fly()
    const clocks = [performance, Date].map((clock) => {
      const woken = clock.now() + 600 * MINUTE
      return jest.spyOn(clock, "now").mockReturnValue(woken)
    })
    pass(5000)
    for (const clock of clocks) clock.mockRestore()
    expect(endings).toEqual([])
  })

  test("a stream with no event for 900 s is ended, to be retried", async () => {
    const { watcher, endings } = await start().fly()
    pass(899_000)
    watcher.event()
    pass(899_000)
    expect(endings).toEqual([])
    pass(2000)
    expect(endings).toMatchObject([{ action: "retry" }])
  })

  test.each([
    ["stallSeconds is 0", { stallSeconds: 0 }, {}, () => undefined],
    ["the wire cannot read the format", {}, { format: null }, () => undefined],
    ["the answer has ended", {}, {}, (_, flight) => flight.end()],
    ["the host waits for the user", {}, {}, (guard) => guard.waitingForUser(root, true)],
  ])("silence is no stall if %s", async (_, config, fields, act) => {
    const { guard, fly } = start({}, config)
    const flight = await fly(root, fields)
    act(guard, flight)
    pass(60 * MINUTE)
    expect(flight.endings).toEqual([])
  })
})
