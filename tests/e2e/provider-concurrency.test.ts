import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { peak, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

const WORK_MS = 300
const jobOf = (request) => request.prompt.match(/job \S+/)?.[0]
const jobs = (server) => server.children().map(jobOf)
const finished = (server, count) => until(() => server.children().filter((request) => request.ended).length >= count)

/** `script` maps a job, or "root", to the calls of its first step. Every other step answers. */
function homeFor(host, script, { concurrency, reply, ...options } = {}) {
  return makeHome(host, {
    tripwire: { enabled: false },
    concurrency: { mode: "queue", providerLimits: { local: 1 }, ...concurrency },
    async reply(request) {
      if (request.child) await Bun.sleep(WORK_MS)
      const calls = request.step ? undefined : script[request.child ? jobOf(request) : "root"]
      return (await reply?.(request)) ?? { calls: typeof calls === "function" ? calls(request) : calls }
    },
    ...options,
  })
}

describe.concurrent.each(hosts)("provider-concurrency on OpenCode $version", (host) => {
  const tasks = (names, options) => [...names].map((name) => host.delegate(`job ${name}`, options))

  test("from a clone with no node_modules, four queued tasks run in turn though the first fails", async () => {
    const reply = (request) => {
      if (jobOf(request) === "job a") return refusal(400, "Bad request")
      return request.child && request.step < 2 ? { calls: [host.shell(`echo ${request.step}`)] } : undefined
    }
    using home = homeFor(host, { root: tasks("abcd") }, { install: "fresh", reply })
    const { code, output } = await home.run("go", { flags: host.major === 2 ? ["--print-logs"] : [] })
    expect(jobs(home.server).join("").replaceAll("job ", "")).toBe("abbbcccddd")
    expect(peak(home.server.children())).toBe(1)
    expect(output).toContain('A task for "worker" is queued for local, behind 3')
    expect(home.server.agent().filter((request) => !request.child)).toHaveLength(2)
    expect(code).toBe(0)
  })

  test("in reject mode one task runs, a forbidden provider gets none, and the parent goes on", async () => {
    const concurrency = { mode: "reject", providerLimits: { local: 1, remote: 0 } }
    using home = homeFor(host, { root: [...tasks("abcd"), ...tasks("e", { agent: "faraway" })] }, { concurrency })
    const { code } = await home.run("go")
    expect(jobs(home.server)).toEqual(["job a"])
    const { text } = home.server.requests.at(-1)
    expect(text.match(/local is full \(1 subagent at work, limit 1\)/g)).toHaveLength(3)
    expect(text).toContain("Delegating to remote is not allowed")
    expect(code).toBe(0)
  })

  test("three background tasks run in turn, and a reload in between changes nothing", async () => {
    using home = homeFor(host, { root: tasks("abc", { background: true }) })
    const api = await serve(home)
    await api.prompt(await api.create(), "go")
    // On 1.x a reload aborts every session.
    if (host.major === 2) await api.reload()
    await finished(home.server, 3)
    expect(jobs(home.server)).toEqual(["job a", "job b", "job c"])
    expect(peak(home.server.children())).toBe(1)
  })

  test("a child lends its slot to two grandchildren, and has it back before a rival", async () => {
    using home = homeFor(host, { root: tasks("ab"), "job a": tasks("xy") })
    await home.run("go")
    expect(jobs(home.server)).toEqual(["job a", "job x", "job y", "job a", "job b"])
    expect(peak(home.server.children())).toBe(1)
  })

  test("a holder starts a background child, which has a child of its own", async () => {
    using home = homeFor(host, { root: tasks("a"), "job a": tasks("x", { background: true }), "job x": tasks("y") })
    const api = await serve(home)
    await api.prompt(await api.create(), "go")
    await finished(home.server, 5)
    expect(jobs(home.server).filter((job) => job !== "job a")).toEqual(["job x", "job y", "job x"])
    expect(peak(home.server.children())).toBe(1)
  })

  test("two trees nest across two providers in opposite order", async () => {
    const agent = (model) => ({ mode: "subagent", description: "Works", permission: { task: "allow" }, model })
    const script = {
      root: [...tasks("a", { agent: "near" }), ...tasks("b", { agent: "far" })],
      "job a": tasks("x", { agent: "far" }),
      "job b": tasks("y", { agent: "near" }),
    }
    const opencode = { agent: { near: agent("local/big"), far: agent("remote/other") } }
    using home = homeFor(host, script, { opencode, concurrency: { providerLimits: {}, defaultLimit: 1 } })
    await home.run("go")
    const children = home.server.children()
    expect(children).toHaveLength(6)
    for (const model of ["big", "other"]) expect(peak(children.filter((request) => request.model === model))).toBe(1)
  })

  test("two one-slot models of one provider overlap, and each never overlaps itself", async () => {
    const opencode = { agent: { worker: { mode: "subagent" }, second: { mode: "subagent", model: "local/other" } } }
    const concurrency = { providerLimits: { local: 2 }, modelLimits: { "local/big": 1, "local/other": 1 } }
    const root = [...tasks("ab"), ...tasks("c", { agent: "second" })]
    using home = homeFor(
      host,
      { root },
      { opencode, concurrency, reply: ({ child }) => (child ? Bun.sleep(1200) : undefined) },
    )
    await home.run("go")
    const children = home.server.children()
    expect(children).toHaveLength(3)
    expect(peak(children)).toBe(2)
    expect(peak(children.filter(({ model }) => model === "big"))).toBe(1)
  })

  test.each([false, true])(
    "a parent aborted with two queued never starts them (background: %p)",
    async (background) => {
      const script = { root: ({ prompt }) => (prompt.startsWith("first") ? tasks("abc", { background }) : tasks("z")) }
      using home = homeFor(host, script, {
        reply: (request) =>
          jobOf(request) === "job a" || (request.prompt.startsWith("first") && request.step === 1)
            ? Bun.sleep(4000)
            : undefined,
      })
      const api = await serve(home)
      const id = await api.create()
      const prompted = api.prompt(id, "first")
      await until(() => home.server.requests.length > (background ? 2 : 1))
      await Bun.sleep(300)
      await api.abort(id)
      await prompted
      await api.prompt(await api.create(), "second")
      expect(jobs(home.server)).toEqual(["job a", "job z"])
      expect(peak(home.server.children())).toBe(1)
    },
  )

  test("a denied task frees its slot, a resumed one takes it again, and a wait can time out", async () => {
    let resume = ""
    const reply = (request) => {
      if (request.child) resume ||= request.session
      if (request.child) return request.last.includes("slowly") ? Bun.sleep(4000) : undefined
      return request.step === 1 ? { calls: [host.delegate("slowly", { resume }), ...tasks("late")] } : undefined
    }
    const root = [...tasks("n", { agent: "faraway" }), ...tasks("u", { agent: "unknown" }), ...tasks("a")]
    const concurrency = { queueTimeoutMs: 2500, agentProviderOverrides: { faraway: "local" } }
    const opencode = { permission: { task: { "*": "allow", faraway: "deny" } } }
    using home = homeFor(host, { root }, { concurrency, opencode, reply })
    await home.run("go")
    expect(home.server.children().map(({ session }) => session)).toEqual([resume, resume])
    expect(home.server.requests.at(-1).text).toContain("local was still full after 2500 ms")
  })

  test.each(["queue", "reject"])("slash commands' subagents are limited too, in %s mode", async (mode) => {
    const opencode = { command: { job: { template: "job $ARGUMENTS", agent: "worker", subtask: true } } }
    const reply = (request) => (request.child && jobOf(request) === "job a" ? Bun.sleep(2000) : undefined)
    using home = homeFor(host, {}, { opencode, reply, concurrency: { mode } })
    const api = await serve(home)
    const [first, second] = [await api.create(), await api.create()]
    const running = api.command(first, "job", "a")
    await until(() => home.server.children().length)
    await Promise.all([running, api.command(second, "job", "b")])
    await finished(home.server, mode === "queue" ? 2 : 1)
    await api.prompt(second, "still there?")
    expect(jobs(home.server)).toEqual(mode === "queue" ? ["job a", "job b"] : ["job a"])
    expect(peak(home.server.children())).toBe(1)
    expect(home.server.agent().some(({ text }) => text.includes("still there?"))).toBe(true)
  })

  test.each(hosts)(
    "a second terminal on $version waits for a slow holder, and takes over when it is killed",
    async (on) => {
      const script = { root: ({ prompt }) => (prompt.startsWith("first") ? tasks("a") : [on.delegate("job b")]) }
      const reply = (request) => (jobOf(request) === "job a" ? Bun.sleep(90_000) : undefined)
      using home = homeFor(host, script, { reply, concurrency: { staleLeaseMs: 1500 } })
      const api = await serve(home)
      api.prompt(await api.create(), "first").catch(() => undefined)
      await until(() => home.server.children().length)
      // The two versions cannot share one database of sessions.
      const second = home.run("second", { on, env: { XDG_DATA_HOME: `${home.home}/second` } })
      await until(() => home.server.requests.length === 3)
      await Bun.sleep(2500)
      expect(jobs(home.server)).toEqual(["job a"])
      api.child.kill("SIGKILL")
      const killed = performance.now()
      expect((await second).code).toBe(0)
      expect(jobs(home.server)).toEqual(["job a", "job b"])
      expect(home.server.children()[1].started).toBeGreaterThan(killed)
    },
  )
})

test("a task sent to the background later keeps its slot on 2.x", async () => {
  const host = hosts[1]
  const reply = (request) => {
    if (jobOf(request) === "job a") return Bun.sleep(2500)
    return !request.child && request.step === 1 ? { calls: [host.delegate("job b")] } : undefined
  }
  using home = homeFor(host, { root: [host.delegate("job a")] }, { reply })
  const api = await serve(home)
  const id = await api.create()
  const prompted = api.prompt(id, "go")
  await until(() => home.server.children().length)
  await api.background(id)
  await prompted
  await finished(home.server, 2)
  const [first] = home.server.children()
  expect(home.server.agent().filter(({ child }) => !child)[1].started).toBeLessThan(first.ended)
  expect(peak(home.server.children())).toBe(1)
})

test("calls that share one id leak no slot on 1.x", async () => {
  const host = hosts[0]
  const calls = [..."abc"].map((name) => host.delegate(`job ${name}`))
  using home = homeFor(
    host,
    {},
    { reply: ({ child, step }) => (child || step ? undefined : { calls, callId: "same" }) },
  )
  await home.run("go")
  expect(jobs(home.server).sort()).toEqual(["job a", "job b", "job c"])
  expect(peak(home.server.children())).toBe(1)
})
