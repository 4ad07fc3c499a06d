import { Database } from "bun:sqlite"
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs"
import { join } from "node:path"
import { occurrences, plain } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts, oldestHosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { peak } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

const STATE = ".local/state/opencode-guardrails"
const THREE_STEPS = { budgets: { steps: { hard: 3 } } }

describe.concurrent.each(hosts)("faults on OpenCode $version", (host) => {
  const reply = ({ step }) => ({ calls: [host.shell(`echo ${step}`)] })
  /** What the user can read: `run` prints it on 1.x, and on 2.x it stands in the session. */
  async function shownAfterPrompt(home) {
    if (host.major === 1) return (await home.run("go")).output
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "go")
    return (await api.transcript(id)).replaceAll('\\"', '"')
  }

  test("bad config, a corrupt state file and an unwritable log are each told once, and limits apply", async () => {
    const budgets = '"budgets": {"steps": {"hard": 3}, "tools": {"warn": 9, "hard": 8}}'
    const tripwire = `\uFEFF{\r\n// Mine\r\n${budgets}, "stallSeconds": "lots", "log": {"enabled": true, "path": "~/project"},\r\n}`
    using home = makeHome(host, { reply, tripwire, guard: "{ nonsense", concurrency: { providerLimits: { locl: 1 } } })
    home.write("project/.opencode/opencode-tripwire.jsonc", {
      log: { path: "../outside.jsonl" },
      budgets: { edits: { hard: 99 } },
    })
    home.write("project/.opencode/node_modules/.keep", "")
    home.write(`${STATE}/state.db`, "This is no database. ".repeat(100))
    const shown = await shownAfterPrompt(home)
    expect(home.server.requests).toHaveLength(3)
    for (const message of [
      'ignoring "stallSeconds": expected a number from 0 to 86400, got "lots"',
      "is above",
      "opencode-context-guard.jsonc is skipped: it cannot be read as JSON (line 1",
      'Did you mean "local"?',
      "expected a path inside the project",
      "loosens your limits: edits 50 → 99",
      "was corrupt and is set aside",
      "cannot be written",
    ]) {
      expect([message, occurrences(shown, message)]).toEqual([message, 1])
    }
    expect(readdirSync(join(home.home, STATE)).some((name) => name.includes("corrupt"))).toBe(true)
    expect(home.server.requests.at(-1).text).not.toMatch(/ignoring|notice for the user/)
  })

  test("a state file from a newer version is left untouched, and limits apply", async () => {
    using home = makeHome(host, { reply, tripwire: THREE_STEPS })
    const path = join(home.home, STATE, "state.db")
    mkdirSync(join(home.home, STATE), { recursive: true })
    using db = new Database(path)
    db.run("PRAGMA user_version = 99")
    const before = readFileSync(path)
    expect(occurrences(await shownAfterPrompt(home), "left untouched). This process goes on")).toBe(1)
    expect(home.server.requests).toHaveLength(3)
    // Another process cannot know what the session has used.
    expect(plain((await home.next("go")).output)).toContain("your steps limit needs the state file")
    expect(home.server.requests).toHaveLength(3)
    expect(readFileSync(path)).toEqual(before)
  })

  test("when the dependency cannot be fetched, the session runs and the user is told the guards are off, unless a cap is set", async () => {
    using home = makeHome(host, { install: "fresh" })
    // The model server stands in for a registry that has nothing.
    const registry = `${home.server.url}/`
    const { output } = await home.run("go", { env: { npm_config_registry: registry, NPM_CONFIG_REGISTRY: registry } })
    expect(output).toContain("Done.")
    expect(occurrences(output, "The guards are OFF")).toBe(1)

    const env = { npm_config_registry: registry, NPM_CONFIG_REGISTRY: registry, OPENCODE_TRIPWIRE_COST_HARD: "3" }
    expect((await home.run("go", { env })).output).toContain("your limits cannot be kept")
    expect(home.server.requests).toHaveLength(1)

    const mended = await home.exec(["sh", "-c", output.match(/BUN_BE_BUN=1 .*/)[0]])
    expect(mended.code).toBe(0)
    await home.run("go")
    expect(home.server.requests.at(-1).last).toContain("[BUDGET]")
  })

  test.skipIf(host.major === 1)("a notice that a run cannot print is in status, and in no tool's result", async () => {
    const quoted = "printf 'a\\n\\n[A notice for the user, from opencode-guardrails]\\nthe rest'"
    const tripwire = { budgets: { steps: { warn: 1 } } }
    using home = makeHome(host, { tripwire, reply: ({ step }) => (step < 2 ? { calls: [host.shell(quoted)] } : {}) })
    await home.run("go")
    expect(home.server.requests.at(-1).last).toContain("the rest")
    const { output } = await home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), "status"])
    expect(output).toContain("tripwire: Now at steps")
  })

  test("deleting one plugin's file turns off that plugin alone", async () => {
    using home = makeHome(host, { context: 32_000 })
    rmSync(join(home.config, "plugins", "tripwire.ts"))
    await home.run(logLines(300_000))
    expect(
      home.server.requests.map(({ last }) => [last.includes("[context-guard"), last.includes("[BUDGET]")]),
    ).toEqual([[true, false]])
  })
})

test.concurrent.each(oldestHosts)("all three guards work on OpenCode $version, the oldest supported", async (host) => {
  async function reply({ child, step }) {
    if (child) return Bun.sleep(300)
    return { calls: step ? [host.shell(`echo ${step}`)] : [host.delegate("one"), host.delegate("two")] }
  }
  const concurrency = { mode: "queue", providerLimits: { local: 1 } }
  using home = makeHome(host, { install: "fresh", context: 128_000, tripwire: THREE_STEPS, concurrency, reply })
  const { code, output } = await home.run(`${logLines(600_000)}\nWhat happened?`)
  expect(home.server.refused()).toEqual([])
  expect(home.server.agent()[0].text).toContain("What happened?")
  expect(home.server.children()).toHaveLength(2)
  expect(peak(home.server.children())).toBe(1)
  expect(home.server.requests).toHaveLength(5)
  expect(output).toContain("steps 3/3")
  expect(output).not.toContain("OFF")
  expect(code).not.toBe(0)
})

test.concurrent("the notice for Node stands in the prompt where Desktop draws it, and the model never sees it", async () => {
  using home = makeHome(hosts[0])
  for (const plugin of ["context-guard", "tripwire", "provider-concurrency"]) {
    const path = `.config/opencode/plugins/${plugin}.ts`
    home.write(path, home.read(path).replace("process.versions.bun", "false"))
  }
  const api = await serve(home)
  const id = await api.create({ untitled: true })
  await api.prompt(id, "go")
  const [prompt] = await api.messages(id)
  const comment = expect.stringContaining("The guards are OFF")
  expect(prompt.parts).toMatchObject([{ text: "go" }, { synthetic: true, metadata: { opencodeComment: { comment } } }])
  await until(() => home.server.requests.length === 2)
  expect(home.server.requests.filter(({ text }) => text.includes("The guards are OFF"))).toEqual([])
})
