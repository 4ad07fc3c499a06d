// Each way to install, as the README gives it, with the command run by the host's own binary.
// Each case starts its host once. tests/ui/install.test.ts starts it after an update, and goes on after a stop.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { readFileSync, rmSync } from "node:fs"
import { join, relative } from "node:path"
import { makeHome, markInstalled, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { serve } from "../support/serve.ts"
import { BUN_FLAGS, filesIn, git, makeUpstream } from "../support/upstream.ts"

setDefaultTimeout(180_000)

const CONCURRENCY = "opencode.concurrency.json"
const TWO_STEPS = { budgets: { steps: { hard: 2 } } }
const STOP = "hard limit of steps 2/2"
const OWN_PLUGIN = `export default { id: "mine", server: async () => ({}), setup() {} }\n`

describe.each(hosts)("OpenCode $version", (host) => {
  /** The model works for three steps, and answers in the fourth. */
  const reply = ({ step }) => (step < 3 ? { calls: [host.write(`file-${step}.txt`, "text")] } : {})

  const guardrails = (home, from, ...args) =>
    home.exec([host.binary, ...BUN_FLAGS, join(from, "bin", "guardrails.ts"), ...args], { env: { BUN_BE_BUN: "1" } })

  const doctor = async (home, from) => JSON.parse((await guardrails(home, from, "doctor", "--json")).stdout)

  const entryFor = (spec, options) =>
    host.major === 1 ? { plugin: [[spec, options]] } : { plugins: [{ package: spec, options }] }

  async function expectStopped(home) {
    const run = await home.run("Work")
    expect(run).toMatchObject({ code: 1, output: expect.stringContaining(STOP) })
    expect(home.server.agent()).toHaveLength(2)
    return run
  }

  /** From a clone that is in place to its removal. `own` are the user's files in the config directory. */
  async function liveThrough(home, upstream, from, own) {
    expect((await guardrails(home, from, "doctor")).code).toBe(0)
    rmSync(join(from, "node_modules"), { recursive: true })

    await expectStopped(home)
    const healthy = { state: "ok", lastLoad: { host: host.version, checkout: from } }
    expect(await doctor(home, from)).toMatchObject({ ok: true, plugins: [healthy, healthy, healthy] })
    expect((await guardrails(home, from, "status")).stdout).toMatch(/█{10} +steps +2\/2 +LIMIT[\s\S]*Stopped at/)

    const newer = (text) => `${text}\n`
    upstream.release({ [CONCURRENCY]: newer, "package.json": newer, "lib/ui/layout.ts": (text) => `${text}// newer\n` })
    expect(await guardrails(home, from, "update")).toMatchObject({ code: 0 })
    expect(readFileSync(join(from, "lib", "ui", "layout.ts"), "utf8")).toEndWith("// newer\n")

    expect(await guardrails(home, from, "uninstall")).toMatchObject({ code: 0 })
    const left = filesIn(home.config)
    expect(left).toMatchObject(own)
    const ofOpenCode = /^(node_modules\/|package(-lock)?\.json$)/
    expect(Object.keys(left).filter((file) => !(file in own) && !ofOpenCode.test(file))).toEqual([])
  }

  function writeOwn(home, files) {
    const own = {
      [CONCURRENCY]: '{ "mode": "queue" }\r\n',
      "opencode-tripwire.jsonc": JSON.stringify(TWO_STEPS),
      ...files,
    }
    for (const [file, text] of Object.entries(own)) writeFile(join(home.config, file), text)
    return own
  }

  test.concurrent("install fails if the registry does not give valibot", async () => {
    using home = makeHome(host, { install: "none" })
    const from = join(home.config, "guardrails")
    git(home.home, "clone", "-q", makeUpstream(join(home.home, "upstream")).url, from)
    // The model server stands in for a registry that has nothing.
    Object.assign(home.env, { npm_config_registry: `${home.server.url}/`, NPM_CONFIG_REGISTRY: `${home.server.url}/` })
    const { code, stdout, output } = await guardrails(home, from, "install")
    expect([code, stdout, output]).toEqual([1, "", expect.stringContaining("valibot could not be installed")])
  })

  test.concurrent("a clone as the config directory: install, trip, update, remove", async () => {
    using home = makeHome(host, { install: "none", reply })
    const upstream = makeUpstream(join(home.home, "upstream"))
    const settings = filesIn(home.config)
    rmSync(home.config, { recursive: true })
    git(home.home, "clone", "-q", upstream.url, home.config)
    await liveThrough(home, upstream, home.config, writeOwn(home, settings))
  })

  test.concurrent("a clone in a lived-in directory: install, trip, update, remove", async () => {
    using home = makeHome(host, { install: "none", reply })
    const upstream = makeUpstream(join(home.home, "upstream"))
    const lock = JSON.stringify({ packages: { "": { dependencies: { "@opencode-ai/plugin": "*" } } } })
    const files = { "package.json": "{}", "package-lock.json": lock, "node_modules/.keep": "", ".gitignore": "mine\n" }
    const own = writeOwn(home, { ...filesIn(home.config), ...files, "plugins/mine.ts": OWN_PLUGIN })
    const from = join(home.config, "guardrails")
    git(home.home, "clone", "-q", upstream.url, from)
    expect(await guardrails(home, from, "install")).toMatchObject({ code: 0 })
    await liveThrough(home, upstream, from, own)
    expect(filesIn(home.config)).toEqual(own)
  })

  test.concurrent("the package from a git URL, added by the host's own command", async () => {
    using home = makeHome(host, { install: "none", tripwire: TWO_STEPS, reply })
    markInstalled(home.config)
    const upstream = makeUpstream(join(home.home, "upstream"))
    const add = host.major === 1 ? ["plugin", "--global"] : ["plugin", "add"]
    expect(await home.exec([host.binary, ...add, `git+${upstream.url}`])).toMatchObject({ code: 0 })
    await expectStopped(home)

    const cache = join(home.home, ".cache", "opencode")
    const [from] = new Bun.Glob("**/node_modules/opencode-guardrails").scanSync({ cwd: cache, onlyFiles: false })
    expect(await doctor(home, join(cache, from))).toMatchObject({ ok: true })
  })

  test.concurrent("the package from a tarball, with options in the global opencode.json", async () => {
    using home = makeHome(host, { install: "none", reply })
    markInstalled(home.config)
    const { folder } = makeUpstream(join(home.home, "upstream"))
    const tarball = join(home.home, "guardrails.tgz")
    expect(await home.exec([process.execPath, "pm", "pack", "--filename", tarball], { cwd: folder })).toMatchObject({
      code: 0,
    })
    const entry = entryFor(`file:${tarball}`, { ...TWO_STEPS, targetRatio: 0.6 })
    home.write(".config/opencode/opencode.json", {
      ...JSON.parse(home.read(".config/opencode/opencode.json")),
      ...entry,
    })
    await expectStopped(home)

    const { plugins, problems } = await doctor(home, folder)
    expect(problems).toEqual([])
    expect(plugins[0].settings).toContainEqual({
      key: "targetRatio",
      value: 0.6,
      source: expect.stringContaining("options"),
      differs: true,
    })
  })

  test.concurrent("a second install of another version declines aloud, and the first still guards", async () => {
    using home = makeHome(host, { tripwire: TWO_STEPS, reply })
    const { folder } = makeUpstream(join(home.home, "upstream"))
    markInstalled(folder)
    const file = relative(home.home, join(folder, "lib/base/process.ts"))
    home.write(file, home.read(file).replace(/VERSION = ".*"/, 'VERSION = "9.9.9"'))
    home.write("project/opencode.json", entryFor(folder, {}))
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "Work")
    expect(await api.transcript(id)).toMatch(/are OFF, and so are their options: version [\d.]+ is installed too/)
    expect(home.server.requests).toHaveLength(2)
  })

  test.concurrent("a clone, and a folder in a project's opencode.json: nothing counts twice", async () => {
    // A second gate would find the one slot taken by the first.
    const concurrency = { providerLimits: { local: 1 } }
    const delegating = ({ child }) => (child ? {} : { calls: [host.delegate("Do it")] })
    using home = makeHome(host, { concurrency, reply: delegating })
    const { folder } = makeUpstream(join(home.home, "upstream"))
    home.write("project/opencode.json", entryFor(folder, TWO_STEPS))

    expect(await home.run("Work")).toMatchObject({ code: 1, output: expect.stringContaining(STOP) })
    expect(home.server.agent().map(({ child }) => child)).toEqual([false, true, false, true])
    expect(home.server.agent()[0].text.match(/\[BUDGET\]/g)).toHaveLength(1)
    const { today, sessions } = JSON.parse((await guardrails(home, home.config, "status", "--json")).stdout)
    expect(today.used).toBeCloseTo(4)
    expect(sessions[0].gauges).toContainEqual(expect.objectContaining({ name: "steps", used: 2, hard: 2 }))
  })
})
