// Configs as people save them, and the command beside a running host.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { appendFileSync, mkdirSync, readFileSync, renameSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { copyCheckout, makeHome, markInstalled, repo, until, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { serve } from "../support/serve.ts"
import { BUN_FLAGS } from "../support/upstream.ts"

setDefaultTimeout(180_000)

describe.concurrent.each(hosts)("OpenCode $version", (host) => {
  const reply = ({ step }) => ({ calls: [host.shell(`echo ${step}`)] })

  function commandOf(home, from) {
    const script = join(from, "bin", "guardrails.ts")
    const run = (...args) => home.exec([host.binary, ...BUN_FLAGS, script, ...args], { env: { BUN_BE_BUN: "1" } })
    return Object.assign(run, { json: async (...args) => JSON.parse((await run(...args, "--json")).stdout) })
  }

  test("a .json file of quoted values stops a session, which status shows and grant lifts", async () => {
    using home = makeHome(host, { reply })
    home.write(".config/opencode/opencode-tripwire.json", { onHard: "Abort", budgets: { steps: { hard: "5" } } })
    const guardrails = commandOf(home, home.config)
    const sessionOf = async (id) => (await guardrails.json("status")).sessions.find((session) => session.id === id)
    const api = await serve(home)
    const id = await api.create({ untitled: true })
    await api.prompt(id, "go")
    expect(home.server.agent()).toHaveLength(5)
    await until(async () => (await guardrails("status")).stdout.includes("A title (stopped)"))
    expect(await guardrails.json("doctor")).toMatchObject({
      ok: true,
      notes: [expect.stringContaining("requestLimits")],
      wire: { on: true, seen: ["local"] },
    })

    expect(await guardrails("grant", id, "steps", "+2")).toMatchObject({ code: 0 })
    await api.prompt(id, "go on")
    expect(home.server.agent()).toHaveLength(7)

    const hanging = await api.create()
    const script = home.server.script(hanging, { reply: () => ({ stream: ["Hm", { pause: Infinity }] }) })
    api.prompt(hanging, "go").catch(() => undefined)
    await until(() => script.requests.length)
    appendFileSync(join(home.config, "lib", "base", "paths.ts"), "// An update\n")
    expect(await sessionOf(hanging)).toMatchObject({ title: "t", running: true })
    expect((await guardrails("doctor")).stdout).toContain(`process ${api.child.pid}) is running the old version`)

    api.child.kill("SIGKILL")
    await api.child.exited
    expect(await sessionOf(hanging)).toMatchObject({ running: false })
    expect((await guardrails("doctor")).stdout).not.toContain("old version")
  })

  test("no documented way to run the command reads the folder's bunfig.toml or .env", async () => {
    using home = makeHome(host)
    home.write("project/bunfig.toml", 'preload = ["./preload.ts"]')
    home.write("project/preload.ts", 'console.log("PRELOADED")')
    home.write("project/.env", "OPENCODE_TRIPWIRE_STEPS_HARD=7654")
    const bin = join(home.home, "bin")
    mkdirSync(bin)
    for (const name of ["opencode", "bun"]) symlinkSync(host.binary, join(bin, name))
    const docs = ["README.md", "docs/command.md", "docs/install.md"].map((file) => readFileSync(join(repo, file)))
    const starts = new Set(docs.join().match(/BUN_BE_BUN=1 opencode [^~]*/g))
    const script = join(home.config, "bin", "guardrails.ts")
    const doctor = async (start) =>
      (await home.exec(["sh", "-c", `PATH='${bin}':$PATH; ${start} '${script}' doctor`])).stdout
    expect(starts.size).toBe(1)
    for (const start of [...starts, "BUN_BE_BUN=1"]) {
      expect(await doctor(start)).toMatch(/^No problems found(?![\s\S]*(7654|Replace your alias))/)
    }
    expect(await doctor("BUN_BE_BUN=1 opencode")).toMatch(/PRELOADED[\s\S]*Replace your alias[\s\S]*7654/)
  })

  test("doctor finds a project that removes tripwire, which only 2.x lets it do", async () => {
    using home = makeHome(host)
    home.write("project/opencode.json", { plugins: ["-tripwire"] })
    await home.run("go")
    expect(home.server.agent()[0].last.includes("[BUDGET]")).toBe(host.major === 1)
    const { problems } = await commandOf(home, home.config).json("doctor")
    expect(problems).toEqual(host.major === 1 ? [] : [expect.stringContaining("removes tripwire")])
  })

  test("under OPENCODE_CONFIG_DIR, a project's options lie over the user's and erase none", async () => {
    using home = makeHome(host, { reply, install: "none" })
    const [folder, chosen] = ["package", "chosen"].map((name) => join(home.home, name))
    copyCheckout(folder)
    for (const directory of [folder, chosen, home.config]) markInstalled(directory)
    Object.assign(home.env, { OPENCODE_CONFIG_DIR: chosen, OPENCODE_GUARDRAILS_WIRE: "0", CAP: "3" })
    const entry = (options) =>
      host.major === 1 ? { plugin: [[folder, options]] } : { plugins: [{ package: folder, options }] }
    // Each host lets the project's entry displace one in its lowest config directory.
    const own = join(home.config, "opencode.json")
    writeFile(own, { ...(await Bun.file(own).json()), ...entry({ budgets: { dailyCost: { hard: "{env:CAP}" } } }) })
    if (host.major === 2) renameSync(own, join(chosen, "opencode.json"))
    writeFile(join(chosen, "opencode-tripwire.jsonc"), { log: { enabled: true, path: "~/usage.jsonl" } })
    const ofProject = { onHard: "off{env:NOTHING}", onStop: ["touch", "ran"], budgets: { steps: { hard: 9 } } }
    home.write("project/opencode.json", entry(ofProject))

    expect(await home.run("go")).toMatchObject({ code: 1, output: expect.stringContaining("hard limit of dailyCost") })
    expect(home.server.requests).toHaveLength(3)
    expect(home.read("usage.jsonl")).toContain('"steps":3')

    delete home.env.OPENCODE_GUARDRAILS_WIRE
    const { problems, plugins, wire } = await commandOf(home, folder).json("doctor")
    expect(problems).toEqual(['"onHard"', '"onStop"'].map((key) => expect.stringContaining(`ignoring ${key}`)))
    expect(plugins[1].settings).toContainEqual(expect.objectContaining({ key: "budgets.steps.hard", value: 9 }))
    expect(wire.on).toBe(false)
  })
})
