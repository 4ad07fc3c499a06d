// The team's store against real Valkey. Each State stands for a process, and each state file for a machine.
import { afterAll, beforeAll, describe, expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import { sqliteLeases } from "../../lib/store/leases.ts"
import { teamLeases } from "../../lib/store/redis/leases.ts"
import { readTeam, teamSpend } from "../../lib/store/redis/spend.ts"
import { State } from "../../lib/store/state.ts"
import { teamStress } from "../bench/stress.ts"
import { repo, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { leaseContract, leaseOf, markOf, read, write } from "../support/lease-contract.ts"
import { scratch } from "../support/stage.ts"
import { BUN_FLAGS } from "../support/upstream.ts"
import { startValkey } from "./support.ts"

setDefaultTimeout(240_000)

let shared = null
beforeAll(async () => {
  shared = await startValkey()
}, 600_000)
afterAll(() => shared[Symbol.asyncDispose]())

const teamOn = ({ url }, fields) => ({ redisUrl: url, prefix: crypto.randomUUID(), ...fields })
/** For a script that runs in another process. */
const from = (file) => `(await import(${JSON.stringify(join(import.meta.dir, "..", "..", "lib", "store", file))}))`
const newMachine = () => join(scratch(), "state.db")

function processOn(team, path = newMachine()) {
  const state = new State(path)
  return { state, leases: teamLeases(team, state, sqliteLeases(state)), spend: teamSpend(team, state) }
}

async function command({ url }, name, ...args) {
  const client = new Bun.RedisClient(url)
  return client.send(name, args).finally(() => client.close())
}

/** The problems that `doctor` finds with the server, in the Bun of a host. */
async function doctor(url, { binary } = hosts[0]) {
  const env = { HOME: scratch(), BUN_BE_BUN: "1", OPENCODE_GUARDRAILS_REDIS_URL: url }
  const run = Bun.$`${binary} ${BUN_FLAGS} ${join(repo, "bin", "guardrails.ts")} doctor --json`
  const { problems } = await run.cwd(env.HOME).env(env).nothrow().json()
  return problems.filter((text) => text.includes("team's server"))
}

describe("the contract", () => {
  leaseContract((count) => {
    const team = teamOn(shared)
    return Array.from({ length: count }, () => processOn(team).leases)
  })
})

test("a prefix keeps teams apart, a lease names its machine, and every key expires", async () => {
  const team = teamOn(shared, { machine: "desk" })
  const [ours, theirs] = [processOn(team), processOn(teamOn(shared))]
  await write(ours.leases, leaseOf(), markOf())
  ours.spend.add(1.25)
  await ours.spend.refresh()
  expect(await readTeam(team)).toMatchObject({ spent: 1.25, leases: [{ machine: "desk" }], marks: [{ kind: "pause" }] })
  expect([await read(theirs.leases), await theirs.spend.refresh()]).toMatchObject([{ leases: [], marks: [] }, 0])
  const keys = await command(shared, "KEYS", `${team.prefix}:*`)
  expect(keys).toHaveLength(2)
  for (const key of keys) expect(await command(shared, "TTL", key)).toBeGreaterThan(0)
})

test("a process on this machine counts once, whether or not it is in the team", async () => {
  const [team, path] = [teamOn(shared), newMachine()]
  await write(processOn(team, path).leases, leaseOf({ pid: 1 }), markOf({ kind: "sent" }))
  await write(sqliteLeases(new State(path)), leaseOf({ pid: 2 }))
  const { leases, marks } = await read(processOn(team, path).leases)
  expect([leases.map(({ pid }) => pid).sort(), marks.length]).toEqual([[1, 2], 1])
})

test("in an outage the machine stands in and says so once, and then it rejoins and its spend counts once", async () => {
  await using valkey = await startValkey()
  const [team, path] = [teamOn(valkey), newMachine()]
  const [here, sibling, far] = [processOn(team, path), processOn(team, path), processOn(team)]
  const lease = leaseOf()
  await write(here.leases, lease)
  far.spend.add(2)
  await far.spend.refresh()
  here.spend.add(0.1)
  expect(await here.spend.refresh()).toBeCloseTo(2.1)

  await valkey.stop()
  expect((await read(sibling.leases)).leases).toMatchObject([{ held: true }])
  here.spend.add(0.2)
  sibling.spend.add(4)
  expect(await here.spend.refresh()).toBeCloseTo(6.3)
  const told = here.state.problems
  expect(told).toEqual([expect.stringContaining(`${valkey.url} cannot be used`)])
  await Bun.sleep(1500)
  expect(here.state.problems).toEqual(told)

  // The server comes back empty, and the far machine sends it nothing.
  await valkey.start()
  expect((await read(processOn(team).leases)).recovering).toBe(true)
  await until(async () => (await readTeam(team)).spent > 6.29 && !here.state.problems.length)
  await write(here.leases, lease)
  await until(async () => !(await read(far.leases)).recovering)
  expect((await read(far.leases)).leases).toMatchObject([{ held: true }])
  for (const { spend } of [here, sibling, far]) expect(await spend.refresh()).toBeCloseTo(6.3)
  expect((await readTeam(team)).spent).toBeCloseTo(6.3)
})

test("a cost that is corrected downward is set against the next", async () => {
  const { spend } = processOn(teamOn(shared))
  for (const cost of [2, -1, 3]) spend.add(cost)
  expect(await spend.refresh()).toBe(4)
})

test("the spend of a process that ended during an outage is sent by the next on its machine", async () => {
  await using valkey = await startValkey()
  const [team, path] = [teamOn(valkey), newMachine()]
  await valkey.stop()
  const state = `new ${from("state.ts")}.State(${JSON.stringify(path)})`
  const script = `${from("redis/spend.ts")}.teamSpend(${JSON.stringify(team)}, ${state}).add(3)`
  expect(await Bun.spawn([process.execPath, "-e", script]).exited).toBe(0)
  await valkey.start()
  processOn(team, path)
  await until(async () => (await readTeam(team)).spent === 3)
})

test("a server that stops answering holds up one call, and a write that it takes late counts once", async () => {
  await using valkey = await startValkey()
  const team = teamOn(valkey)
  const { state, spend } = processOn(team)
  await spend.refresh()
  await command(valkey, "CLIENT", "PAUSE", "4000", "ALL")
  spend.add(1)
  expect(await spend.refresh()).toBe(1)
  expect(state.problems).toEqual([expect.stringContaining("it does not answer")])
  await until(() => !state.problems.length)
  expect((await readTeam(team)).spent).toBe(1)
})

test.each([
  ["is a replica", "READONLY", (port) => `REPLICAOF 127.0.0.1 ${port}`, "REPLICAOF NO ONE"],
  ["is full", "OOM", () => "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"],
  ["pauses writes", "it does not answer", () => "CLIENT PAUSE 200000 WRITE", "CLIENT UNPAUSE"],
])("a server that %s fails doctor, and gets no work until it can be written to", async (_, cause, harm, mend) => {
  await using valkey = await startValkey()
  const team = teamOn(valkey)
  const { state, spend, leases } = processOn(team)
  await spend.refresh()
  expect([await doctor(valkey.url), await command(valkey, "KEYS", "*")]).toEqual([[], []])

  await command(valkey, ...harm(shared.port).split(" "))
  spend.add(1)
  await until(() => state.problems.length)
  const told = state.problems
  expect([told, await doctor(valkey.url)]).toEqual(Array(2).fill([expect.stringContaining(cause)]))
  for (let step = 0; step < 4; step++) {
    await Bun.sleep(400)
    // A call that waited for the server would lose to this timer.
    expect(await Promise.race([spend.refresh(), Bun.sleep(1000)])).toBe(1)
    expect([(await read(leases)).leases, state.problems]).toEqual([[], told])
  }
  await write(leases, leaseOf())
  expect((await read(leases)).leases).toHaveLength(1)

  await command(valkey, ...mend.split(" "))
  await until(() => !state.problems.length)
  expect((await readTeam(team)).spent).toBe(1)
})

test("the user that docs/team.md makes can do all of a team's work, and needs each of its commands", async () => {
  await using valkey = await startValkey()
  const [line] = (await Bun.file(join(repo, "docs", "team.md")).text()).match(/^ACL SETUSER .*/m)
  await command(valkey, ...line.split(" "))
  const team = teamOn({ url: valkey.url.replace("//", "//guardrails:CHANGE-ME@") }, { prefix: "guardrails" })
  await command(valkey, "CONFIG", "RESETSTAT")
  const { state, spend, leases } = processOn({ ...team, redisUrl: `${team.redisUrl}/1` })
  await write(leases, leaseOf(), markOf())
  spend.add(1)
  expect([await spend.refresh(), state.problems]).toEqual([1, []])
  await leases.update(() => ({ entries: [leaseOf()], grants: true }))
  expect(await command(valkey, "ACL", "LOG")).toEqual([])
  const used = await command(valkey, "INFO", "commandstats")
  for (const [, name] of line.matchAll(/ \+(\w+)/g)) expect(used).toContain(`cmdstat_${name}:`)
  expect(await doctor(team.redisUrl)).toEqual([])
})

test.each(hosts)("doctor on OpenCode $version names a wrong or missing password", async (host) => {
  await using valkey = await startValkey("--requirepass", "right")
  const found = ["//:right@", "//:wrong@", "//"].map((start) => doctor(valkey.url.replace("//", start), host))
  expect(await Promise.all(found)).toEqual([
    [],
    [expect.stringContaining("WRONGPASS")],
    [expect.stringContaining("NOAUTH")],
  ])
})

test("a connection that the server closed while idle is made again with no notice", async () => {
  await using valkey = await startValkey()
  const { state, leases } = processOn(teamOn(valkey))
  await write(leases, leaseOf())
  await command(valkey, "CLIENT", "KILL", "TYPE", "normal")
  await Bun.sleep(100)
  expect([(await read(leases)).leases.length, state.problems]).toEqual([1, []])
})

test("a password is used and never shown, and a wrong one is named as the cause", async () => {
  await using valkey = await startValkey("--requirepass", "s3cret/@")
  const withPassword = (password) => teamOn({ url: valkey.url.replace("//", `//:${encodeURIComponent(password)}@`) })
  const right = await readTeam(withPassword("s3cret/@"))
  const { state, spend } = processOn(withPassword("s3cret"))
  await spend.refresh()
  expect([right.problem, state.problems]).toEqual([undefined, [expect.stringMatching(/password|auth/i)]])
  expect(JSON.stringify([right, state.problems])).not.toContain("s3cret")
})

test("rediss:// reaches a server whose certificate is trusted, and no other", async () => {
  const [cert, key] = ["cert.pem", "key.pem"].map((name) => join(scratch(), name))
  const names = ["-subj", "/CN=valkey", "-addext", "subjectAltName=IP:127.0.0.1"]
  await Bun.$`openssl req -x509 -newkey rsa:2048 -nodes -keyout ${key} -out ${cert} ${names}`.quiet()
  await using valkey = await startValkey("--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no")
  const admin = new Bun.RedisClient(valkey.url)
  await admin.send("CONFIG", ["SET", "port", "0"])
  await admin.send("CONFIG", ["SET", "tls-port", String(valkey.port)])
  admin.close()
  const team = teamOn({ url: valkey.url.replace("redis:", "rediss:") })
  const script = `console.log((await ${from("redis/spend.ts")}.readTeam(${JSON.stringify(team)})).problem)`
  expect(await Bun.$`NODE_EXTRA_CA_CERTS=${cert} ${process.execPath} -e ${script}`.text()).toBe("undefined\n")
  expect((await readTeam(team)).problem).toContain("cannot be used")
})

test.each([false, true])("the team's code is loaded only if there is a URL (%p)", async (hasUrl) => {
  const script = `const { stageHost } = await ${from("../../tests/support/stage.ts")}
    ;${from("../slots/guard.ts")}.providerConcurrency(stageHost({ scope: "team" }))
    ;${from("../budget/guard.ts")}.tripwire(stageHost())
    await Bun.sleep(500)
    console.log(Object.keys(require.cache).some((path) => path.includes("/store/redis/")))
    process.exit()`
  const url = hasUrl ? shared.url : ""
  expect(await Bun.$`OPENCODE_GUARDRAILS_REDIS_URL=${url} ${process.execPath} -e ${script}`.text()).toContain(
    `${hasUrl}`,
  )
})

test("16 processes, 2,000 acquisitions, random kills and a restart of the server lose and exceed no slot", async () => {
  const result = await teamStress()
  expect(result).toMatchObject({ restarts: 1, lostSlots: 0, errors: [] })
  expect(result.peak).toBeOneOf([2, 3])
})
