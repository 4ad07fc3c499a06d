// Two homes that share nothing but a model server and real Valkey.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { peak, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { startValkey } from "./support.ts"

setDefaultTimeout(600_000)

describe.each(hosts)("a team on OpenCode $version", (host) => {
  test("with a limit of 1, four tasks in two homes run one at a time and all finish", async () => {
    await using valkey = await startValkey()
    const bothAsked = Promise.withResolvers()
    let asked = 0
    async function reply({ step, parent }) {
      if (parent) return { stream: [{ pause: 1000 }, "Done."] }
      if (step) return {}
      if (++asked === 2) bothAsked.resolve()
      await bothAsked.promise
      return { calls: [host.delegate("one"), host.delegate("two")] }
    }
    const concurrency = { scope: "team", mode: "queue", providerLimits: { local: 1 } }
    using one = makeHome(host, { concurrency, reply, env: { OPENCODE_GUARDRAILS_REDIS_URL: valkey.url } })
    using two = makeHome(host, { concurrency: { ...concurrency, team: { redisUrl: valkey.url } }, server: one.server })
    const results = await Promise.all([one.run("go"), two.run("go")])
    const done = one.server.children().filter(({ ended, left }) => ended && !left)
    expect([peak(one.server.children()), done.length, ...results.map(({ code }) => code)]).toEqual([1, 4, 0, 0])
  })

  test("two homes at once share inFlight 1, a pause and $4, and the server learns no prompt, path or key", async () => {
    await using valkey = await startValkey("--appendonly", "yes", "--appendfsync", "always")
    const options = {
      concurrency: { scope: "team", requestLimits: { local: { inFlight: 1 } } },
      tripwire: { budgets: { teamDailyCost: { hard: 4 } } },
      env: { OPENCODE_GUARDRAILS_REDIS_URL: valkey.url, OPENCODE_GUARDRAILS_MACHINE: "desk" },
      providerOptions: { apiKey: "private-key" },
    }
    const refuse = () => one.server.requests.length === 1 && refusal(429, "Slow down", { "retry-after": "5" })
    const reply = ({ step }) => ({ stream: [{ pause: 300 }, { call: host.shell(`echo ${step}`) }] })
    using one = makeHome(host, { ...options, refuse, reply })
    using two = makeHome(host, { ...options, server: one.server })
    await Promise.all([one.run("private prompt"), two.run("private prompt")])
    const [refused, ...paid] = one.server.requests
    expect([paid.length, peak(paid), new Set(paid.map(({ session }) => session)).size]).toEqual([4, 1, 2])
    expect(paid[0].started - refused.ended).toBeGreaterThan(4950)
    const written = await Bun.$`cat ${valkey.directory}/appendonlydir/*.aof`.text()
    expect(written).toContain('"machine":"desk"')
    for (const secret of ["private", one.home, two.home]) expect(written).not.toContain(secret)
  })

  test("a teamDailyCost of $4 allows two homes 4 requests, though one is made during an outage", async () => {
    await using valkey = await startValkey()
    const options = {
      tripwire: { budgets: { teamDailyCost: { hard: 4 } } },
      env: { OPENCODE_GUARDRAILS_REDIS_URL: valkey.url },
    }
    const reply = ({ step, text }) => (text.includes("Keep going") ? { calls: [host.shell(`echo ${step}`)] } : {})
    using one = makeHome(host, { ...options, reply })
    using two = makeHome(host, { ...options, server: one.server })
    const stays = await serve(one)
    const session = await stays.create()

    await stays.prompt(session, "Answer once")
    await valkey.stop()
    await stays.prompt(session, "Answer once more")
    await valkey.start()
    const status = () =>
      two.exec([process.execPath, join(two.config, "bin", "guardrails.ts"), "status"]).then(({ output }) => output)
    await until(async () => (await status()).includes("$2.00"))

    const { code, output } = await two.run("Keep going")
    expect(output).toContain("teamDailyCost $4.00/$4")
    expect(code).not.toBe(0)
    await stays.prompt(session, "Keep going")
    expect(await stays.transcript(session)).toContain("teamDailyCost $4.00/$4")
    expect(one.server.requests).toHaveLength(4)
  })
})
