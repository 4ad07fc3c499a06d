// A mistake in a config never removes a cap, and nothing in one is ignored in silence.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { sharedHost } from "../support/cases.ts"
import { makeHome, markInstalled, until, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(180_000)

const FILE = ".opencode/opencode-tripwire.jsonc"
const NO_COMMA = '{\n"budgets": {"cost": {"hard": 3}}\n"onHard": "abort"}'

describe.concurrent.each(hosts)("config on OpenCode $version", (host) => {
  const startCase = sharedHost(host, { guard: { saveCuts: false } })
  const work = ({ step }) => ({ calls: [host.read(`missing-${step}`)] })

  async function start(files, script) {
    const session = await startCase({ files, reply: work, ...script })
    const { home, project } = session
    const settings = { cwd: project, env: { BUN_BE_BUN: "1" } }
    return {
      ...session,
      save: (content) => writeFile(join(project, FILE), content),
      said: async () => (await session.transcript()).replace(/\\+"/g, '"'),
      guardrails: (...args) => home.exec([host.binary, join(home.config, "bin", "guardrails.ts"), ...args], settings),
    }
  }

  test("nothing is sent, not even a title, until each mistake is mended, and then $3 is $3", async () => {
    const session = await start({ [FILE]: NO_COMMA }, { untitled: true })
    async function expectRefusal(cause) {
      await session.prompt("Go")
      expect(await session.said()).toContain(cause)
      expect(session.requests).toEqual([])
    }
    await expectRefusal("opencode-tripwire.jsonc: it cannot be read as JSON (line 3")
    session.save('{"budgets": {"cost": {"hard": 3}},\n"budgets": {"steps": {"hard": 50}}}')
    await expectRefusal('"budgets": given again on line 2')
    rmSync(join(session.project, FILE))
    symlinkSync("moved", join(session.project, FILE))
    await expectRefusal("is a link to nothing")
    session.save(hard({ cost: { hard: "$3" } }))
    await session.prompt("Go")
    expect(session.requests.length).toBeWithin(3, 5)
    expect(await session.said()).toContain("hard limit of cost")
  })

  test("a cap holds from a .opencode above the folder where OpenCode runs, inside the repository", async () => {
    using home = makeHome(host, { reply: work })
    home.write(`project/app/${FILE}`, hard({ cost: 3 }))
    markInstalled(join(home.project, "app", ".opencode"))
    home.write("project/app/src/a.txt", "")
    await home.run("Go", { cwd: join(home.project, "app", "src") })
    expect(home.server.requests).toHaveLength(3)
  })

  test("run fails on a bad variable and names it, and on 1.x prints the notices", async () => {
    using home = makeHome(host, { tripwire: { prices: { "local/Big": { input: 1 } } } })
    const { code, output } = await home.run("Go", { untitled: true, env: { OPENCODE_TRIPWIRE_COST_HARD: "3 bucks" } })
    expect([code, home.server.requests]).toEqual([1, []])
    expect(output).toContain('OPENCODE_TRIPWIRE_COST_HARD: "budgets.cost.hard": expected a number')
    if (host.major === 2) return
    home.write("project/opencode-tripwire.jsonc", hard({ cost: 3 }))
    expect((await home.run("Go")).output).toMatch(/is not read.*Did you mean "local\/big"/s)
  })

  test("a stop at the day's cap holds when a comma is dropped, whatever is granted", async () => {
    const session = await start({ [FILE]: hard({ dailyCost: 1 }) })
    await session.prompt("Go")
    const sent = session.requests.length
    session.save(NO_COMMA)
    await session.command("budget", "+5")
    expect(await session.guardrails("grant", session.id, "+5")).toMatchObject({ code: 1 })
    await session.prompt("Go")
    session.save(hard({ dailyCost: 1 }))
    await session.prompt("Go")
    expect(session.requests).toHaveLength(sent)
  })

  test("a run and its subagent go on under the last good config while another prompt is refused", async () => {
    async function reply(request) {
      if (request.child || request.step) return work(request)
      session.save(NO_COMMA)
      const other = await session.api.create()
      await session.api.prompt(other, "Go")
      refusal = await session.api.transcript(other)
      return { calls: [host.delegate("job")] }
    }
    let refusal = ""
    const session = await start({ [FILE]: hard({ cost: 4 }) }, { reply })
    await session.prompt("Go")
    expect(refusal).toContain("Nothing was sent")
    expect(session.requests.length).toBeWithin(4, 6)
  })

  test("context-guard goes on with its last good config", async () => {
    const file = ".opencode/opencode-context-guard.jsonc"
    const session = await start({ [file]: { contextLimitOverride: 32_000 } }, { reply: () => ({}) })
    await session.prompt("Go")
    writeFile(join(session.project, file), "{ oops")
    await session.prompt("A long line of a log.\n".repeat(10_000))
    expect(session.requests.at(-1).text).toContain("[context-guard")
  })

  test("the first prompt and doctor name stray files, and a price for a model that OpenCode lacks", async () => {
    const strays = [
      ".opencode/opencode.tripwire.json",
      ".opencode/plugins/opencode-tripwire.jsonc",
      "opencode-tripwire.jsonc",
    ]
    const files = Object.fromEntries(strays.map((path) => [path, hard({ cost: 3 })]))
    const session = await start({ ...files, [FILE]: { prices: { "local/Big": { input: 1 } } } }, { reply: () => ({}) })
    await session.prompt("Go")
    const texts = [...strays.map((path) => `${session.project}/${path} is not read`), 'Did you mean "local/big"?']
    const { code, output } = await session.guardrails("doctor")
    expect([code, texts.filter((text) => !output.includes(text))]).toEqual([1, []])
    // 1.x shows notices as toasts, which no session stores.
    if (host.major === 2) await until(() => session.said().then((said) => texts.every((text) => said.includes(text))))
  })

  test('a project may have the default log and block "Bash", and cannot turn saveCuts on', async () => {
    const log = { enabled: true, path: "~/.config/opencode/opencode-tripwire.sessions.jsonl", every: 1 }
    const files = {
      [FILE]: hard({ steps: 1 }, { log, onHard: "block", blockTools: ["Bash"] }),
      ".opencode/opencode-context-guard.jsonc": { saveCuts: true, contextLimitOverride: 32_000 },
    }
    const reply = ({ step }) => (step < 2 ? { calls: [host.shell(`touch ran-${step}`)] } : {})
    const session = await start(files, { reply })
    await session.prompt("A long line of a log.\n".repeat(10_000))
    expect([0, 1].map((step) => existsSync(join(session.project, `ran-${step}`)))).toEqual([true, false])
    expect(session.requests[0].text).toContain("[context-guard")
    expect(session.requests[0].text).not.toContain("tool-output")
    expect(session.home.read(log.path.slice(2))).toContain(session.id)
    const { problems } = JSON.parse((await session.guardrails("doctor", "--json")).stdout)
    expect(problems).toEqual([expect.stringContaining('ignoring "saveCuts"')])
  })
})
