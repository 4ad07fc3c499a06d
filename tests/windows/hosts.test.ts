// The Windows builds of both hosts, under Wine. Start it with `bun run test:windows`.
import { Database } from "bun:sqlite"
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { plain } from "../support/expect.ts"
import { until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { rawRefusal, refusal } from "../support/model-server.ts"
import { hard } from "../support/tripwire.ts"
import { bun, toLinux, windowsHome } from "./home.ts"

setDefaultTimeout(400_000)

const STATE = join(".local", "state", "opencode-guardrails", "state.db")

/** `spoil` gets the file's bytes, and where the pages of the sessions' tallies and their indexes start. */
function damage(path, spoil) {
  const db = new Database(path)
  const starts = db.query("SELECT (rootpage - 1) * 4096 FROM sqlite_master WHERE tbl_name = 'tallies'").values().flat()
  db.run("PRAGMA wal_checkpoint(TRUNCATE)")
  db.close()
  const bytes = readFileSync(path)
  spoil(bytes, starts)
  writeFileSync(path, bytes)
}

describe.concurrent.each(hosts)("OpenCode $major for Windows", (host) => {
  const works = (steps) => (request) =>
    request.step < steps ? { calls: [host.write(`file${request.step}.txt`, "x")] } : { text: "All done." }

  test("in a home with a space and an accent, a cap stops a run and a grant lifts it", async () => {
    using home = windowsHome(host, { tripwire: hard({ steps: 2 }), reply: works(3) })
    expect(home.profile).toStartWith("C:\\Zoë Müller\\")
    const { code, output } = await home.run("Go")
    expect(plain(output)).toContain("hard limit of steps 2/2")
    expect(plain(output)).toContain("-LiteralPath")
    expect(output).not.toContain("&&")
    expect([code, home.server.requests.length]).toEqual([1, 2])
    expect(existsSync(join(home.home, STATE))).toBe(true)

    const id = home.server.requests[0].session
    expect(await home.guardrails(["doctor"])).toMatchObject({ code: 0 })
    expect(await home.guardrails(["grant", id, "steps", "+2"])).toMatchObject({ code: 0 })
    expect(await home.run("Go on", { flags: ["-s", id] })).toMatchObject({ code: 0 })
    expect(home.server.requests).toHaveLength(4)
  })

  test("a paste that is too long is cut, and the agent can read its copy", async () => {
    const copyIn = (text) => text.match(/C:\\.*?\.txt/)[0]
    const reply = ({ step, last }) => (step ? {} : { calls: [host.read(copyIn(last), { offset: 2000, limit: 1 })] })
    using home = windowsHome(host, { context: 32_000, opencode: { compaction: { auto: false } }, reply })
    const log = logLines(300_000)
    expect(await home.run(`${log}\nWhich was the slowest?`)).toMatchObject({ code: 0 })
    const [first, second] = home.server.agent()
    const line = log.split("\n")[1999]
    expect(first.last).toContain("Which was the slowest?")
    expect(first.last).not.toContain(line)
    expect(copyIn(first.last)).toStartWith(home.profile)
    expect(readFileSync(toLinux(copyIn(first.last)), "utf8")).toContain(log)
    expect(second.last).toContain(line)
    expect(home.server.refused()).toBeEmpty()
  })

  test("a second process waits for the one slot, and takes it when the holder is killed", async () => {
    function reply({ child, step, prompt }) {
      if (child) return prompt.includes("first") ? new Promise(() => undefined) : {}
      return step ? {} : { calls: [host.delegate(`The ${prompt.includes("first") ? "first" : "second"} job`)] }
    }
    const concurrency = { mode: "queue", providerLimits: { local: 1 }, staleLeaseMs: 5000 }
    using home = windowsHome(host, { concurrency, reply })
    const leases = async () => JSON.parse((await home.guardrails(["status", "--json"])).stdout).slots
    const first = home.run("first")
    await until(() => home.server.children().length, 150_000)
    const second = home.run("second")
    await until(async () => (await leases()).length === 2, 150_000)
    await Bun.sleep(concurrency.staleLeaseMs)
    expect(home.server.children()).toHaveLength(1)

    const holder = (await leases()).find(({ held }) => held)
    expect(await home.exec(["taskkill", "/F", "/PID", String(holder.pid)])).toMatchObject({ code: 0 })
    expect(await second).toMatchObject({ code: 0 })
    expect(home.server.children().map(({ prompt }) => prompt.includes("second"))).toEqual([false, true])
    expect((await first).code).not.toBe(0)
  })

  test.each([
    ["damaged pages", (bytes, starts) => starts.map((start) => bytes.fill(0xff, start, start + 4096)), 3],
    ["nothing but garbage", (bytes) => bytes.fill("garbage"), 4],
  ])("a state file with %s is set aside, and the daily cap holds", async (_, spoil, requests) => {
    const reply = (request) => (request.prompt.includes("Once") ? {} : works(9)(request))
    using home = windowsHome(host, { tripwire: hard({ dailyCost: 3 }), reply })
    const path = join(home.home, STATE)
    expect(await home.run("Once")).toMatchObject({ code: 0 })
    damage(path, spoil)
    expect(plain((await home.run("Go")).output)).toContain("dailyCost $3.00/$3")
    expect(readdirSync(dirname(path)).join()).toMatch(/state\.db\.corrupt-\d+/)
    expect(plain((await home.run("Go")).output)).toContain("dailyCost $3.00/$3")
    expect(home.server.requests).toHaveLength(requests)
  })

  test.each([
    ["a cap", works(9), { budget: "steps" }],
    [
      "a provider's error",
      (request) => (request.step ? refusal(401, "Revoked") : works(1)(request)),
      { code: "provider-error" },
    ],
  ])("after %s, onStop gets its report and outlives the run", async (_, reply, report) => {
    const script = `
      const report = await Bun.stdin.text()
      while (!require("fs").existsSync(process.env.USERPROFILE + "/exited")) await Bun.sleep(100)
      await Bun.write(process.env.USERPROFILE + "/report", report)`
    using home = windowsHome(host, { tripwire: hard({ steps: 3 }, { onStop: [bun, "-e", script] }), reply })
    expect(await home.run("Go")).toMatchObject({ code: 1 })
    home.write("exited", "")
    await until(() => Bun.file(join(home.home, "report")).size, 30_000)
    expect(JSON.parse(home.read("report"))).toMatchObject({ ...report, directory: `${home.profile}\\project` })
  })

  test("an onStop that fails is reported", async () => {
    const onStop = ["cmd", "/c", "exit", "3"]
    using home = windowsHome(host, { tripwire: hard({ steps: 1 }, { onStop }), reply: works(9) })
    await home.run("Go")
    await until(async () => (await home.guardrails(["status"])).stdout.includes("cmd failed (exit code 3)"))
    expect(home.server.requests).toHaveLength(1)
  })

  test("a used-up plan hands the turn to the fallback, and the next run goes straight there", async () => {
    const error = { type: "usage_limit_reached", message: "The usage limit has been reached", resets_in_seconds: 9000 }
    const reply = ({ model }) => (model === "big" ? rawRefusal(429, { error }) : { text: "All done." })
    using home = windowsHome(host, { concurrency: { fallback: { "local/big": ["remote/other"] } }, reply })
    const done = { code: 0, output: expect.stringContaining("All done.") }
    expect(await home.run("Go")).toMatchObject(done)
    expect(await home.run("Go")).toMatchObject(done)
    expect(home.server.requests.map(({ model }) => model)).toEqual(["big", "other", "other"])
  })

  test("install knows its own clone by a path in other letter case", async () => {
    using home = windowsHome(host)
    const env = { USERPROFILE: home.profile.toLowerCase() }
    const at = `${home.profile}/.CONFIG/OpenCode`
    expect(await home.guardrails(["install"], { at, env })).toMatchObject({ code: 0 })
  })
})
