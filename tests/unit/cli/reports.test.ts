import { Database } from "bun:sqlite"
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, mkdirSync, readFileSync, rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { PLUGINS, split } from "../../../lib/options.ts"
import { Pool } from "../../../lib/slots/pool.ts"
import { learn, learnedLimits, recall, store } from "../../../lib/store/fits.ts"
import { Ledger } from "../../../lib/store/ledger.ts"
import { recordLoad } from "../../../lib/store/loads.ts"
import { State } from "../../../lib/store/state.ts"
import { writeFile } from "../../support/home.ts"
import { commandHome, filesIn } from "../../support/upstream.ts"

setDefaultTimeout(60_000)

/** A clone's plugin files, and the state that a start of OpenCode leaves. */
function started({ home, config, statePath }, { plugins = PLUGINS, options, ...record } = {}) {
  const state = new State(statePath)
  for (const plugin of PLUGINS) writeFile(join(config, "plugins", `${plugin}.ts`), "")
  for (const plugin of plugins) {
    const place = {
      configDirectory: config,
      worktree: home,
      directory: home,
      ...(options && split(options, plugin)),
    }
    recordLoad(state, { plugin, host: "2.2.5", checkout: config, place, at: Date.now(), ...record })
  }
  return state
}

const statesOf = (report) => report.plugins.map(({ state }) => state)

describe("doctor", () => {
  test("fails before any load, and creates nothing", () => {
    using home = commandHome()
    expect(home.guardrails(["doctor"])).toMatchObject({ code: 1, stdout: expect.stringContaining("never loaded") })
    expect(home.guardrails(["status"]).code).toBe(0)
    expect(home.guardrails(["forget"]).code).toBe(0)
    expect(existsSync(dirname(home.statePath))).toBe(false)
  })

  test("names the host, and the layer of each setting", () => {
    using home = commandHome()
    started(home, { options: { budgets: { cost: { hard: 8 } } } })
    const project = join(home.home, "project")
    const [own, ofProject] = [home.config, join(project, ".opencode")].map((to) => join(to, "opencode-tripwire.jsonc"))
    writeFile(own, { onHard: "block" })
    writeFile(ofProject, { budgets: { edits: { hard: 3 } } })
    for (const folder of [".git", "src"]) mkdirSync(join(project, folder))

    const report = home.json(["doctor"], { cwd: join(project, "src"), env: { OPENCODE_TRIPWIRE_STEPS_HARD: "7" } })
    expect(report).toMatchObject({ ok: true, problems: [], state: { health: "sound" } })
    expect(report.plugins[1].settings).toEqual(
      expect.arrayContaining([
        { key: "budgets.cost.warn", value: 5, source: "default" },
        { key: "budgets.cost.hard", value: 8, source: "plugin options in opencode.json" },
        { key: "onHard", value: "block", source: own },
        { key: "budgets.edits.hard", value: 3, source: ofProject },
        { key: "budgets.steps.hard", value: 7, source: "OPENCODE_TRIPWIRE_STEPS_HARD" },
      ]),
    )
    expect(home.guardrails(["doctor"])).toMatchObject({ code: 0, stdout: expect.stringContaining("in OpenCode 2.2.5") })
  })

  test.each([
    ["a plugin that never loaded", { plugins: ["context-guard", "tripwire"] }, "provider-concurrency has never loaded"],
    ["a fault", { fault: "it broke" }, "it broke"],
    ["an install that is gone", { checkout: "/no/such/clone" }, "which is gone"],
    ["a misspelt option", { options: { tripwir: {} } }, 'did you mean "tripwire"?'],
  ])("fails on %s", (_, start, message) => {
    using home = commandHome()
    started(home, start)
    expect(home.guardrails(["doctor"])).toMatchObject({ code: 1, stdout: expect.stringContaining(message) })
  })

  test("fails on a bad config, and keeps its escape sequences from the terminal", () => {
    using home = commandHome()
    started(home)
    writeFile(join(home.config, "opencode.concurrency.json"), { "\u001b[2J\u009b": 1 })
    const { code, stdout } = home.guardrails(["doctor"])
    expect(code).toBe(1)
    expect(stdout).toContain('opencode.concurrency.json: ignoring "\uFFFD[2J\uFFFD"')
    expect(home.guardrails(["doctor", "--json"]).stdout).not.toContain("\u009b")
  })

  test("a deleted or disabled plugin is no failure, but all three deleted are", () => {
    using home = commandHome()
    started(home, { plugins: ["context-guard", "tripwire"] })
    rmSync(join(home.config, "plugins", "provider-concurrency.ts"))
    const report = home.json(["doctor"], { env: { OPENCODE_TRIPWIRE_DISABLED: "1" } })
    expect([report.ok, ...statesOf(report)]).toEqual([true, "ok", "disabled", "removed"])

    started(home)
    rmSync(join(home.config, "plugins", "tripwire.ts"))
    expect(statesOf(home.json(["doctor"]))).toEqual(["ok", "removed", "ok"])
    rmSync(join(home.config, "plugins"), { recursive: true })
    expect(home.guardrails(["doctor"]).code).toBe(1)
  })
})

describe("the state file", () => {
  test("a corrupt one is named, and left where it is", () => {
    using home = commandHome()
    writeFile(home.statePath, "not a database ".repeat(100))
    const before = filesIn(dirname(home.statePath))
    for (const command of ["doctor", "status", "forget"]) {
      const { code, stdout, stderr } = home.guardrails([command])
      expect([code, stdout + stderr]).toEqual([1, expect.stringContaining(`${home.statePath} cannot be used`)])
    }
    expect(filesIn(dirname(home.statePath))).toEqual(before)
  })

  test("one from a newer version is not touched", () => {
    using home = commandHome()
    mkdirSync(dirname(home.statePath), { recursive: true })
    new Database(home.statePath).run("PRAGMA user_version = 999")
    const before = readFileSync(home.statePath)
    const report = home.json(["doctor"])
    expect(report.problems).toEqual([expect.stringContaining("newer version")])
    expect(statesOf(report)).toEqual(["unknown", "unknown", "unknown"])
    expect(home.json(["forget"]).error).toContain("newer version")
    expect(readFileSync(home.statePath)).toEqual(before)
  })

  test("reading leaves a sound one as it was", () => {
    using home = commandHome()
    started(home).read((db) => db.close())
    const before = readFileSync(home.statePath)
    expect(["doctor", "status"].map((command) => home.guardrails([command]).code)).toEqual([0, 0])
    expect(readFileSync(home.statePath)).toEqual(before)
  })
})

describe("status", () => {
  test("shows spending, bars, stops and cuts", () => {
    using home = commandHome()
    const state = started(home, { options: { budgets: { steps: { hard: 10 }, dailyCost: { hard: 20 } } } })
    const ledger = new Ledger(state, home.home)
    ledger.update({ id: "main", ancestors: [], root: "main" }, (account) => {
      Object.assign(account.own, { steps: 10, stop: "Out of steps." })
      account.root.tree.cost = account.spentToday = 6
    })
    ledger.update({ id: "child", ancestors: ["main"], root: "main" }, (account) => {
      account.own.stop = "Out of edits."
    })
    store(state, "main", "local/big", { ...recall(state, "main", "local/big"), cuts: "shortened 1 text" })
    store(state, "uncut", "local/big", recall(state, "uncut", "local/big"))

    const { code, stdout } = home.guardrails(["status"])
    expect(code).toBe(0)
    expect(stdout).toMatch(/███░{7} +dailyCost +\$6\.00\/\$20/)
    expect(stdout).toMatch(/█████░{5} +cost +\$6\.00\/\$12 +warning/)
    expect(stdout).toMatch(/█{10} +steps +10\/10 +LIMIT\n +Out of steps\.\n +Subagent child: Out of edits\./)
    expect(stdout).toContain("local/big: shortened 1 text")
    expect(home.json(["status"])).toMatchObject({ sessions: [{ id: "main" }], cuts: [{ session: "main" }] })
  })

  test("shows the slots of live processes only", () => {
    using home = commandHome()
    const state = started(home)
    const pool = new Pool(state)
    const target = { provider: "ollama", model: "ollama/qwen3", providerLimit: 1, modelLimit: null }
    const places = [pool.join(target), pool.join(target)]
    state.read((db) => db.run("INSERT INTO leases (owner, pid, provider, held, since) VALUES ('dead', 1, 'x', 1, 0)"))
    const { slots } = home.json(["status"])
    const { stdout } = home.guardrails(["status"])
    for (const place of places) pool.leave(place)
    expect(slots).toMatchObject([true, false].map((held) => ({ held, provider: "ollama", pid: process.pid })))
    expect(stdout).toMatch(/held +ollama\/qwen3.*\n +queued +ollama\/qwen3/)
  })
})

test("forget drops one model's learned limits, or all", () => {
  using home = commandHome()
  const state = started(home)
  for (const model of ["a/one", "a/two", "a/three"])
    learn(state, { model, basis: "" }, "contextLimit", 32_000, 24, false)
  expect(home.guardrails(["doctor"]).stdout).toContain("a/one  contextLimit 32,000, named by the provider")

  for (const unknown of ["", "a/%", "' OR 1 --"]) expect(home.guardrails(["forget", unknown]).code).toBe(1)
  expect(home.json(["forget", "a/one"]).forgotten).toMatchObject([{ model: "a/one" }])
  expect(["a/one", "a/two"].map((model) => learnedLimits(state, { model, basis: "" }))).toEqual([
    {},
    { contextLimit: 32_000 },
  ])
  expect(home.guardrails(["forget"]).stdout).toBe("Forgot 2 learned limits.\n")
  expect(home.json(["doctor"]).learned).toEqual([])
})
