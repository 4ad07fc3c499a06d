import { Database } from "bun:sqlite"
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, utimesSync } from "node:fs"
import { dirname, join } from "node:path"
import { tripwire } from "../../../lib/budget/guard.ts"
import { PLUGINS, split } from "../../../lib/options.ts"
import {
  recentLoads,
  recordBusy,
  recordLoad,
  recordProcess,
  recordSession,
  recordSight,
} from "../../../lib/store/diagnostics.ts"
import { markUsedUp, usedUpModels } from "../../../lib/store/fallbacks.ts"
import { allLearned, learn } from "../../../lib/store/fits.ts"

import { sqliteLeases } from "../../../lib/store/leases.ts"

import { ledgerOf } from "../../../lib/store/ledger.ts"
import { State } from "../../../lib/store/state.ts"
import { repo, writeFile } from "../../support/home.ts"
import { requestOf, sessionOf, stageHost, usageOf } from "../../support/stage.ts"
import { commandHome, filesIn } from "../../support/upstream.ts"

setDefaultTimeout(60_000)

/** A clone's plugin files, and the state that a start of OpenCode leaves. */
function started({ home, config, statePath }, { plugins = PLUGINS, options, origin, ...record } = {}) {
  const state = new State(statePath)
  for (const plugin of PLUGINS) writeFile(join(config, "plugins", `${plugin}.ts`), "")
  for (const plugin of plugins) {
    const place = {
      major: 2,
      configDirectory: config,
      worktree: home,
      directory: home,
      ...(options && split(options, plugin)),
      ...origin,
    }
    recordLoad(state, { plugin, host: "2.2.5", checkout: config, place, at: Date.now(), ...record })
  }
  return state
}

const statesOf = (report) => report.plugins.map(({ state }) => state)

describe("doctor", () => {
  test("says so if the package has loaded elsewhere, and no config lists it here", () => {
    using home = commandHome()
    const place = { major: 2, configDirectory: home.config, worktree: "/other", directory: "/other", options: {} }
    const [state, checkout] = [new State(home.statePath), join(home.config, "rails")]
    mkdirSync(checkout, { recursive: true })
    for (const plugin of PLUGINS) recordLoad(state, { plugin, host: "2.2.5", checkout, place, at: Date.now() })
    expect(home.json(["doctor"]).problems).toEqual([expect.stringContaining("will not find the plugins")])
    for (const entry of ["opencode-guardrails", "./rails"]) {
      writeFile(join(home.config, "opencode.json"), { plugin: [entry] })
      expect(home.json(["doctor"]).problems).toEqual([])
    }
  })

  test("suggests a limit for a provider that often refuses", () => {
    using home = commandHome()
    const state = started(home)
    for (let count = 0; count < 12; count++) recordBusy(state, "groq")
    expect(home.json(["doctor"]).notes).toEqual([expect.stringMatching(/^groq was too busy for 12 .*"requestLimits"/)])
  })

  test("says once that nothing is installed, exits 1, and creates nothing", () => {
    using home = commandHome()
    const { code, stdout } = home.guardrails(["doctor"])
    expect([code, stdout]).toEqual([1, expect.stringContaining("not loaded yet")])
    expect(stdout).not.toContain("failed")
    expect(home.json(["doctor"]).problems).toHaveLength(1)
    expect(home.guardrails(["grant", "ses_1", "+5"]).code).toBe(1)
    expect(home.guardrails(["status"]).code).toBe(0)
    expect(home.guardrails(["forget"]).code).toBe(0)
    expect(existsSync(dirname(home.statePath))).toBe(false)
  })

  test.each([
    ["a clone", "plugins/tripwire.ts", ""],
    ["the package", "opencode.json", { plugin: ["opencode-guardrails"] }],
  ])("exits 0 for %s that has not run yet", (_, file, content) => {
    using home = commandHome()
    writeFile(join(home.config, file), content)
    expect(home.json(["doctor"])).toMatchObject({ ok: true, notes: [expect.stringContaining("not loaded yet")] })
  })

  test.each([
    [["sh", "-c", "SECRET"], 0],
    [["no-such-program", "SECRET"], 1],
    [["~/no-such-program"], 1],
    [["sh -c SECRET"], 1],
    ["sh -c SECRET", 1],
  ])("shows and records only the program of onStop %j, and exits %d", (onStop, code) => {
    using home = commandHome()
    expect(JSON.stringify(recentLoads(started(home, { options: { onStop } })))).not.toContain("SECRET")
    writeFile(join(home.config, "opencode-tripwire.jsonc"), { onStop })
    for (const flags of [[], ["--all"], ["--json"]]) {
      const result = home.guardrails(["doctor", ...flags])
      expect(result).toMatchObject({ code, stdout: expect.stringContaining("onStop") })
      expect(result.stdout).not.toContain("SECRET")
    }
  })

  test.each([
    [["-tripwire"], 1],
    [["-*"], 3],
    [["-*", "tripwire"], 2],
    [["-other", "-opencode.*"], 0],
  ])("a project whose plugins are %j removes %d of ours", (plugins, count) => {
    using home = commandHome()
    started(home)
    const cwd = join(home.home, "project")
    writeFile(join(cwd, "opencode.json"), { plugins })
    expect(home.json(["doctor"], { cwd }).problems).toEqual(Array(count).fill(expect.stringContaining("removes")))
  })

  test("fails on a mistake in the package's options before they have ever loaded", () => {
    using home = commandHome()
    writeFile(join(home.config, "opencode.json"), { plugin: [["opencode-guardrails", { budgest: {} }]] })
    expect(home.json(["doctor"])).toMatchObject({ ok: false, problems: [expect.stringContaining("budgest")] })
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
    expect(report.plugins[1].settings.map(({ differs, ...setting }) => setting)).toEqual(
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

  test("fits a screen with the problems first and no default, and --all shows the rest", () => {
    using home = commandHome()
    started(home)
    copyFileSync(join(repo, "opencode.concurrency.json"), join(home.config, "opencode.concurrency.json"))
    const budgets = Object.fromEntries(
      ["cost", "steps", "edits", "tools", "reads"].map((name) => [name, { warn: 1, hard: 77 }]),
    )
    writeFile(join(home.config, "opencode-tripwire.jsonc"), { budgets, onHrad: "off" })
    const [short, long] = [[], ["--all"]].map((flags) => home.guardrails(["doctor", ...flags]).stdout)
    expect(short.split("\n").length).toBeLessThanOrEqual(24)
    expect(short).toMatch(/^Problems\n.*onHrad[\s\S]*budgets\.cost\.hard +77[\s\S]*3 more, which --all shows/)
    for (const hidden of ["budgets.reads.hard", "staleLeaseMs", "saveCuts", home.statePath]) {
      expect([short.includes(hidden), long.includes(hidden)]).toEqual([false, true])
    }
  })

  test("lists only the keys that were set in an entry of a map", () => {
    using home = commandHome()
    started(home)
    writeFile(join(home.config, "opencode.concurrency.json"), { requestLimits: { gpu: { inFlight: 1 } } })
    const { stdout } = home.guardrails(["doctor"])
    expect(stdout.match(/requestLimits\S+ \S+/g)).toEqual(["requestLimits.gpu.inFlight 1"])
  })

  test("does not carry one project's options to another", () => {
    using home = commandHome()
    const origin = { directory: "/elsewhere", projectOptions: true, userOptions: { enabled: true } }
    started(home, { origin: { ...origin, options: { enabled: false } } })
    expect(statesOf(home.json(["doctor"]))).toEqual(["ok", "ok", "ok"])
  })

  test("names what is missing where the wire is off or cannot see, and still exits 0", () => {
    using home = commandHome()
    const state = started(home)
    recordSight(state, "plain", "seen")
    expect(home.json(["doctor"])).toMatchObject({ notes: [], wire: { on: true, seen: ["plain"] } })
    recordSight(state, "socket", "missed")
    recordSight(state, "bedrock", "unreadable")
    const { ok, notes } = home.json(["doctor"])
    expect([ok, ...notes]).toEqual([
      true,
      expect.stringMatching(/socket.*same turn.*inside streams.*pacing/),
      expect.stringMatching(/bedrock.*inside streams.*cut streams\.$/),
    ])
    const off = home.json(["doctor"], { env: { OPENCODE_GUARDRAILS_WIRE: "0" } })
    expect(off.notes).toEqual([expect.stringMatching(/wire off.*same turn.*pacing/)])
  })

  test("says that the running version is old only after an update", () => {
    using home = commandHome()
    const file = join(home.config, "lib", "plugins.ts")
    writeFile(file, "")
    const at = Date.now() + 1000
    utimesSync(file, new Date(), new Date(at + 1000))
    const state = started(home, { at })
    expect(home.json(["doctor"]).notes).toEqual([])
    recordProcess(state, { host: "2.2.5", checkout: home.config })
    expect(home.json(["doctor"])).toMatchObject({
      ok: true,
      notes: [expect.stringContaining(`process ${process.pid})`)],
    })
  })

  test("asks for install while a nested clone's UI is not connected", () => {
    using home = commandHome()
    started(home)
    writeFile(join(home.config, "guardrails/plugins/guardrails-ui/tui.ts"), "")
    expect(home.json(["doctor"]).notes).toEqual([expect.stringContaining('Run "guardrails install"')])
    writeFile(join(home.config, "plugins/guardrails-ui/tui.ts"), "")
    expect(home.json(["doctor"]).notes).toEqual([])
  })

  test("says that 2.x passes over the clone while OPENCODE_CONFIG_DIR is set", () => {
    using home = commandHome()
    const notesOn = (major) => {
      started(home, { origin: { major } })
      return home.json(["doctor"], { env: { OPENCODE_CONFIG_DIR: join(home.home, "other") } }).notes
    }
    expect([notesOn(1), notesOn(2)]).toEqual([[], [expect.stringContaining("does not load the clone")]])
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
    const json = home.guardrails(["doctor", "--json"]).stdout
    expect(json).not.toContain("\u009b")
    expect(JSON.parse(json).problems).toEqual([expect.stringContaining('"\u001b[2J\u009b"')])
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

/** Runs steps of a dollar each until tripwire denies one, and returns how many were sent. */
async function work(state, { home }, session, options) {
  const guard = tripwire(stageHost(options, { state, directory: home }))
  let sent = 0
  while (true) {
    const request = requestOf(session)
    if ((await guard.admit(request))?.action === "deny") break
    guard.requestEnded(request, usageOf())
    sent++
  }
  guard.sessionEnded(session)
  return sent
}

const main = sessionOf("main")
const steps = (hard) => ({ budgets: { steps: { hard } } })

describe("status", () => {
  test("names a mistake that hides a cap and a model that is passed over, and otherwise neither", () => {
    using home = commandHome()
    const state = started(home)
    expect(home.guardrails(["status"]).stdout).toStartWith("Today")
    writeFile(join(home.config, "opencode-tripwire.jsonc"), { budgets: { dailyCots: { hard: 5 } } })
    const until = Date.now() + 3_600_000
    markUsedUp(state, { model: "openai/gpt", until })
    expect(home.guardrails(["status"]).stdout).toMatch(/refuses prompts.*dailyCots.*Passed over\s+openai\/gpt +until/s)
    expect(home.json(["status"])).toMatchObject({
      mistakes: [expect.stringContaining("dailyCots")],
      usedUp: [{ model: "openai/gpt", until }],
    })
  })

  test("shows titles, spending, cuts, and each stop with its limit as it was then", async () => {
    using home = commandHome()
    const state = started(home, { options: { budgets: { steps: { hard: 50 }, dailyCost: { hard: 20 } } } })
    await work(state, home, sessionOf("child", main), steps(2))
    await work(state, home, main, steps(4))
    recordSession(state, "main", { title: "Fix\nthe \u001b[2Jbuild" })
    const cuts = (session, memory) => [session, "local/big", JSON.stringify(memory), Date.now()]
    for (const row of [cuts("main", { cuts: "shortened 1 text" }), cuts("uncut", {})]) {
      state.write((db) => db.run("INSERT INTO session_fits VALUES (?, ?, ?, ?)", row))
    }

    const { code, stdout } = home.guardrails(["status"])
    expect(code).toBe(0)
    expect(stdout).toContain("Fix the \uFFFD[2Jbuild (stopped)")
    expect(stdout).toMatch(/███░{7} +dailyCost +\$6\.00\/\$20/)
    expect(stdout).toMatch(/█████░{5} +cost +\$6\.00\/\$12 +warning/)
    expect(stdout).toMatch(
      /█{10} +steps +4\/4 +LIMIT[\s\S]*hard limit of steps 4\/4[\s\S]*Subagent child: .*steps 2\/2/,
    )
    expect(stdout).toContain("local/big: shortened 1 text")
    expect(home.json(["status"])).toMatchObject({
      today: { name: "dailyCost", used: 6, warn: 0, hard: 20, tier: "ok" },
      sessions: [
        { id: "main", directory: home.home, running: false, stops: [{ session: "main" }, { session: "child" }] },
      ],
      cuts: [{ session: "main" }],
    })

    recordSession(state, "main", { running: true })
    expect(home.guardrails(["status"]).stdout).toContain("build (running)")
  })

  test("keeps unfinished sessions behind any number of finished ones, and tells them apart", async () => {
    using home = commandHome()
    const state = started(home)
    const ledger = ledgerOf(state)
    const begin = (id, change) => {
      ledger.change(sessionOf(id), home.home, () => undefined)
      recordSession(state, id, change)
    }
    await work(state, home, sessionOf("child", main), steps(1))
    await work(state, home, main, steps(1))
    begin("failed", { running: false, end: { outcome: "failed", code: "provider-error", reason: "No such key" } })
    for (const id of ["killed", "waiting"]) begin(id, { running: true })
    recordSession(state, "waiting", { until: Date.now() + 3_600_000 })
    state.write((db) => db.run("UPDATE session_activity SET owner = 'dead' WHERE session = 'killed'"))
    state.write((db) => db.run("UPDATE tallies SET updated = updated - 60000"))
    for (let id = 0; id < 30; id++) begin(`done ${id}`, { running: false, end: { outcome: "done" } })
    ledger.commit()

    expect(
      home
        .json(["status"])
        .sessions.map(({ outcome }) => outcome)
        .sort(),
    ).toEqual([...Array(10).fill("done"), "failed", "killed", "stopped", "waiting"])
    expect(home.json(["status", "child"]).sessions).toMatchObject([
      { id: "main", stops: ["main", "child"].map((session) => ({ session, code: "hard-limit", budget: "steps" })) },
    ])
    expect(home.json(["status", "failed"]).sessions[0].stops).toEqual([
      { session: "failed", code: "provider-error", budget: null, reason: "No such key", handoff: null },
    ])
    expect(home.guardrails(["status", "waiting"]).stdout).toMatch(/^No title \(waiting until [\d-]+ \d\d:\d\d\)/)
    expect(home.guardrails(["status", "' OR 1 --"])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("no session"),
    })
  })

  test("shows pauses, and the slots of live processes only", async () => {
    using home = commandHome()
    const state = started(home)
    const target = { provider: "ollama", model: "ollama/qwen3" }
    const lease = (counts, held, ticket) => ({
      ...target,
      counts,
      held,
      ticket,
      limits: [],
      pid: 7,
      since: 0,
      id: String(ticket),
      ttlMs: 60_000,
    })
    const store = sqliteLeases(state)
    const pause = { ...target, id: "pause", kind: "pause", amount: 0, ttlMs: 60_000 }
    const entries = [lease("subagents", false, 2), lease("subagents", true, 1), lease("requests", true, 3), pause]
    await store.update(() => ({ entries }))
    const dead = [JSON.stringify(lease("subagents", true, 4)), Date.now()]
    state.write((db) => db.run("INSERT INTO slots VALUES ('4', 'dead', ?, ?)", dead))
    const { slots } = home.json(["status"])
    const { stdout } = home.guardrails(["status"])
    expect(slots).toEqual([true, false].map((held) => ({ ...target, held, pid: 7, since: 0 })))
    expect(stdout).toMatch(
      /paused +ollama\/qwen3 .*\n +held +ollama\/qwen3.*\n +queued +ollama\/qwen3.*\n +held .* a request/,
    )
  })
})

test("grant lifts a stop by what it is given, and exits 1 when nothing changed", async () => {
  using home = commandHome()
  const options = { budgets: { cost: { warn: 0, hard: 2 } } }
  const state = started(home, { options })
  expect(await work(state, home, main, options)).toBe(2)
  for (const args of [
    ["other", "+5"],
    ["main", "5"],
    ["main", "stpes", "+5"],
    ["main", "+0"],
  ]) {
    const { code, stderr } = home.guardrails(["grant", ...args])
    expect([code, stderr]).toEqual([1, expect.stringContaining("Nothing changed")])
  }
  writeFile(join(home.config, "opencode-tripwire.jsonc"), { budgest: {} })
  expect(home.json(["grant", "main", "+3"]).error).toContain("Mend the config first")
  rmSync(join(home.config, "opencode-tripwire.jsonc"))
  expect(await work(state, home, main, options)).toBe(0)
  expect(home.json(["grant", "main", "+3"])).toMatchObject({
    ok: true,
    message: expect.stringContaining("now $5"),
  })
  expect(await work(state, home, main, options)).toBe(3)
})

test("a failed write names the state file", () => {
  using home = commandHome()
  const refuse = "CREATE TRIGGER refuse BEFORE DELETE ON used_up BEGIN SELECT raise(FAIL, 'no room'); END"
  started(home).write((db) => db.run(`INSERT INTO used_up VALUES ('a/one', 9e15); ${refuse}`))
  expect(home.json(["forget"])).toEqual({
    ok: false,
    error: `The state file ${home.statePath} cannot be used (no room).`,
  })
})

test("forget has a used-up model asked again, and a mark ends by itself at the reset", () => {
  using home = commandHome()
  const state = started(home)
  for (const model of ["a/one", "a/two"]) markUsedUp(state, { model, until: Date.now() + 3_600_000 })
  markUsedUp(state, { model: "a/reset", until: Date.now() - 1 })
  expect(home.guardrails(["forget", "a/one"]).stdout).toContain("a/one will be asked again.")
  expect(usedUpModels(state)).toMatchObject([{ model: "a/two" }])
})

test("forget drops one model's learned limits, or all", () => {
  using home = commandHome()
  const state = started(home)
  const limit = { name: "contextLimit", value: 32_000 }
  for (const model of ["a/one", "a/two", "a/three"]) learn(state, model, "", limit, 24)
  expect(home.guardrails(["doctor"]).stdout).toContain("a/one  contextLimit 32,000, named by the provider")

  for (const unknown of ["", "a/%", "' OR 1 --"]) expect(home.guardrails(["forget", unknown]).code).toBe(1)
  expect(home.json(["forget", "a/one"]).forgotten).toMatchObject([{ model: "a/one" }])
  expect(allLearned(state).map(({ model }) => model)).toEqual(["a/three", "a/two"])
  expect(home.guardrails(["forget"]).stdout).toBe("Forgot 2 learned limits.\n")
  expect(home.json(["doctor"]).learned).toEqual([])
})
