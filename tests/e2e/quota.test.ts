// A subscription's quota, as each plan sends it.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import { sharedHost } from "../support/cases.ts"
import { occurrences, plain } from "../support/expect.ts"
import { makeHome } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(240_000)

const RESET = Math.ceil(Date.now() / 1000) + 3 * 3600
const CLAUDE = "anthropic-ratelimit-unified"
const codex = (percent) => ({
  "x-codex-primary-used-percent": percent,
  "x-codex-primary-window-minutes": 300,
  "x-codex-primary-reset-at": RESET,
})
const claude = (percent) => ({ [`${CLAUDE}-5h-utilization`]: percent / 100, [`${CLAUDE}-5h-reset`]: RESET })
const copilot = (percent) => ({
  "x-quota-snapshot-premium_models": `ent=300&rem=${100 - percent}&rst=${new Date(RESET * 1000).toISOString()}`,
})

describe.concurrent.each(hosts)("quota on OpenCode $version", (host) => {
  const startCase = sharedHost(host, { providers: { claude: "anthropic", socket: "websocket" } })
  const work = (step, steps) => (step < steps ? { calls: [host.read(`missing-${step}`)] } : { text: "All done." })
  const files = { ".opencode/opencode-tripwire.jsonc": hard({ quota: 80 }) }

  function inFrame(percent, { calls, text }) {
    const primary = { used_percent: percent, window_minutes: 300, reset_at: RESET }
    return { stream: [{ event: { type: "codex.rate_limits", rate_limits: { primary } } }, text ?? { call: calls[0] }] }
  }
  const inHeaders = (headersOf) => (percent, reply) => ({ ...reply, headers: headersOf(percent) })

  test.each([
    ["Codex's headers", "local/big", inHeaders(codex)],
    ["Copilot's percent left", "local/big", inHeaders(copilot)],
    ["Claude's fraction", "claude/big", inHeaders(claude)],
    ...(host.major === 2 ? [["Codex's frame", "socket/big", inFrame]] : []),
  ])("%s: four requests, a stop that names the reset, and a grant", async (_, model, send) => {
    const reply = ({ step }) => send(50 + 10 * step, work(step, 4))
    const session = await startCase({ files, model, reply })
    await session.prompt("Go")
    expect(session.agent()).toHaveLength(4)
    expect(plain(await session.transcript())).toMatch(/hard limit of quota \w+ 80% · resets \d\d:\d\d/)
    await session.command("budget", "quota +10")
    await session.prompt("Go on")
    expect(session.agent()).toHaveLength(5)
  })

  /** 2.x's notices reach a file that is appended to, and not the socket by which a test reads output. */
  async function runLogged(home) {
    const run = [host.binary, "run", "--auto", "--title", "t", ...host.flags, "Go"]
    const { code } = await home.exec(["sh", "-c", 'exec "$@" >> ~/run.log 2>&1', "sh", ...run])
    return { code, output: home.read("run.log") }
  }

  const overage = { ...claude(100), [`${CLAUDE}-status`]: "rejected", [`${CLAUDE}-overage-in-use`]: "true" }

  test("overage is told of, and its stop holds through a restart until a grant from a shell", async () => {
    const reply = ({ step }) => ({ ...work(step, 2), headers: overage })
    using home = makeHome(host, { tripwire: hard({ quota: 150 }), reply })
    const guardrails = (...args) => home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), ...args])
    expect(occurrences((await runLogged(home)).output, "further use is billed")).toBe(1)
    const id = home.server.agent()[0].session
    expect((await home.run("Go on", { flags: ["-s", id] })).code).not.toBe(0)
    expect(home.server.agent()).toHaveLength(1)
    expect((await guardrails("status")).output).toContain("local: 5h 100% in overage · resets")
    const { plans } = JSON.parse((await guardrails("status", "--json")).output)
    expect(plans).toMatchObject([{ provider: "local", percent: 100, resetAt: RESET * 1000, overage: true }])
    await guardrails("grant", id, "quota", "+10")
    expect((await home.run("Go on", { flags: ["-s", id] })).code).toBe(0)
    expect(home.server.agent()).toHaveLength(3)
  })

  test("with no config the work finishes, and a last answer at 97 is told of once", async () => {
    const reply = ({ step }) => ({ ...work(step, 2), headers: codex(step < 2 ? 50 : 97) })
    using home = makeHome(host, { reply })
    const { code, output } = await runLogged(home)
    expect([code, home.server.agent().length, occurrences(output, "quota 5h 97%")]).toEqual([0, 3, 1])
  })
})
