// What `doctor` and `status` learn from real servers.
import { expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import { PLUGINS, split } from "../../lib/options.ts"

import { recordLoad } from "../../lib/store/diagnostics.ts"
import { sqliteLeases } from "../../lib/store/leases.ts"

import { teamLeases } from "../../lib/store/redis/leases.ts"
import { teamSpend } from "../../lib/store/redis/spend.ts"
import { State } from "../../lib/store/state.ts"
import { writeFile } from "../support/home.ts"
import { commandHome } from "../support/upstream.ts"
import { startLlamaCpp, startValkey } from "./support.ts"

setDefaultTimeout(120_000)

test("doctor names a local server's window, and suggests a limit of its slots until there is one", async () => {
  await using server = await startLlamaCpp("--ctx-size", 8192, "--parallel", 2)
  using home = commandHome()
  const models = { tiny: { limit: { context: 32_000 } } }
  writeFile(join(home.config, "opencode.json"), { provider: { gpu: { options: { baseURL: server.url }, models } } })
  const narrow = expect.stringContaining("gpu/tiny is listed with 32,000 tokens, but llama.cpp serves 4,096")
  expect(home.json(["doctor"]).notes).toEqual([narrow, expect.stringContaining('{"gpu": {"inFlight": 2}}')])

  writeFile(join(home.config, "opencode.concurrency.json"), { requestLimits: { "gpu/tiny": { inFlight: 2 } } })
  expect(home.json(["doctor"]).notes).toEqual([narrow])
  await server.stop()
  expect(home.guardrails(["doctor"]).stdout).toContain(`gpu at 127.0.0.1:${server.port} does not answer`)
})

test("status shows another machine's slots and spend, and nothing shows the password", async () => {
  await using valkey = await startValkey("--requirepass", "hunter2")
  const redisUrl = valkey.url.replace("//", "//:hunter2@")
  const [team, other] = [{ redisUrl, prefix: "guardrails", machine: "laptop" }, new State()]
  const spend = teamSpend(team, other)
  spend.add(2.5)
  await spend.refresh()
  const lease = { counts: "requests", provider: "gpu", model: null, limits: [], ticket: 1, held: true, pid: 7 }
  await teamLeases(team, other, sqliteLeases(other)).update(() => ({
    entries: [{ ...lease, id: "lease", since: Date.now(), ttlMs: 10_000 }],
  }))

  using home = commandHome()
  const options = { team: { redisUrl } }
  writeFile(join(home.config, "opencode.json"), { plugin: [["opencode-guardrails", options]] })
  const state = new State(home.statePath)
  for (const plugin of PLUGINS) {
    const place = { configDirectory: home.config, worktree: home.home, directory: home.home, ...split(options, plugin) }
    recordLoad(state, { plugin, host: "1.19.5", checkout: home.home, place, at: Date.now() })
  }
  expect(home.guardrails(["status"]).stdout).toMatch(/\$2\.50 spent .*\n +held +gpu +a request of process 7 on laptop/)
  expect(home.guardrails(["doctor"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`${valkey.url} answers`),
  })

  const env = { OPENCODE_GUARDRAILS_REDIS_URL: redisUrl.replace("hunter2", "hunter3") }
  expect(home.json(["doctor"], { env })).toMatchObject({
    ok: false,
    problems: [expect.stringContaining("cannot be used")],
  })
  for (const args of [
    ["doctor", "--all"],
    ["doctor", "--json"],
    ["status", "--json"],
  ]) {
    for (const settings of [{}, { env }])
      expect(JSON.stringify(home.guardrails(args, settings))).not.toContain("hunter")
  }
})
