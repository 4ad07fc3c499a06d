// Cases share a host. The config is the whole machine's, so each case has a provider of its own.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { sharedHost } from "../support/cases.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { peak, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(120_000)

const WORK_MS = 150
const CONFIG_FILE = ".config/opencode/opencode.concurrency.json"
const PROVIDERS = "nest deep near far models abort leave deny asks mixed tool raise reload command later same".split(
  " ",
)
const QUEUE = {
  mode: "queue",
  defaultLimit: 1,
  providerLimits: { models: 2 },
  modelLimits: { "models/big": 1, "models/other": 1 },
}

/** Another plugin, whose tool runs a child session and waits for it. */
const HELPER_PLUGIN = `export const Helper = async ({ client }) => ({ tool: { helper: { description: "Asks", args: {},
  async execute(_, { sessionID }) {
    const { data } = await client.session.create({ body: { parentID: sessionID, title: "t" } })
    const body = { model: { providerID: "tool", modelID: "big" }, parts: [{ type: "text", text: "job x" }] }
    await client.session.prompt({ path: { id: data.id }, body })
    return "Helped."
  } } } })`

const jobOf = (request) => request.prompt.match(/job (\S+)/)?.[1]
const jobs = (view) => view.children().map(jobOf).join("")
const finished = (view, count) => until(() => view.children().filter(({ ended }) => ended).length >= count)
const agentOn = (model) => ({ mode: "subagent", description: "Works", permission: { task: "allow" }, model })

/** `script` maps a job, or "root", to the calls of its first step. Every other step answers. */
const scripted = (script, reply) => async (request) => {
  if (request.child) await Bun.sleep(WORK_MS)
  return (
    (await reply?.(request)) ?? { calls: request.step ? undefined : script[request.child ? jobOf(request) : "root"] }
  )
}

/** A `reply` that keeps job a at work until `release` is called. */
function holdingA() {
  const { promise, resolve } = Promise.withResolvers()
  return { reply: (request) => (request.child && jobOf(request) === "a" ? promise : undefined), release: resolve }
}

describe.concurrent.each(hosts)("provider-concurrency on OpenCode $version", (host) => {
  const tasks = (names, options) => [...names].map((name) => host.delegate(`job ${name}`, options))
  const shared = sharedHost(host, {
    tripwire: { enabled: false },
    concurrency: QUEUE,
    providers: Object.fromEntries(PROVIDERS.map((name) => [name, "chat"])),
    opencode: {
      agent: {
        worker: agentOn(),
        near: agentOn("near/big"),
        far: agentOn("far/big"),
        second: agentOn("models/other"),
        banned: agentOn(),
        asking: agentOn(),
        commanded: agentOn("command/big"),
      },
      permission: { task: { "*": "allow", banned: "deny", asking: "ask" } },
      command: { job: { template: "job $ARGUMENTS", agent: "commanded", subtask: true } },
    },
  })
  const start = (provider, script, reply, files) =>
    shared({ model: `${provider}/big`, reply: scripted(script, reply), files })
  const homeFor = (script, { concurrency, reply, ...options } = {}) =>
    makeHome(host, {
      tripwire: { enabled: false },
      concurrency: { mode: "queue", providerLimits: { local: 1 }, ...concurrency },
      reply: scripted(script, reply),
      ...options,
    })

  test("from a clone with no node_modules, four queued tasks run in turn though the first fails", async () => {
    const reply = (request) => {
      if (jobOf(request) === "a") return refusal(400, "Bad request")
      return request.child && request.step < 2 ? { calls: [host.shell(`echo ${request.step}`)] } : undefined
    }
    using home = homeFor({ root: tasks("abcd") }, { install: "fresh", reply })
    const { code, output } = await home.run("go", { flags: host.major === 2 ? ["--print-logs"] : [] })
    expect(jobs(home.server)).toBe("abbbcccddd")
    expect(peak(home.server.children())).toBe(1)
    expect(output).toContain('A task for "worker" is queued for local, behind 3')
    expect(home.server.agent().filter((request) => !request.child)).toHaveLength(2)
    expect(code).toBe(0)
  })

  test("in reject mode one task runs and the user is told why; then, in queue mode, a wait times out", async () => {
    const concurrency = { mode: "reject", providerLimits: { local: 1, remote: 0 } }
    const { reply: hold, release } = holdingA()
    const reply = (request) =>
      request.last.includes("once more") ? { calls: [host.delegate("job late")] } : hold(request)
    const opencode = { command: { job: { template: "job $ARGUMENTS", agent: "worker", subtask: true } } }
    const root = [...tasks("a", { background: true }), ...tasks("bcd"), ...tasks("e", { agent: "faraway" })]
    using home = homeFor({ root }, { concurrency, reply, opencode })
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "go")
    const { text } = home.server.agent().findLast(({ child }) => !child)
    expect(text.match(/local is full \(1 subagent at work, limit 1\)/g)).toHaveLength(3)
    expect(text).toContain("Delegating to remote is not allowed")

    const other = await api.create()
    await api.command(other, "job", "f")
    await until(async () => (await api.transcript(other)).includes("local is full"))

    home.write(CONFIG_FILE, { ...concurrency, mode: "queue", queueTimeoutMs: 300 })
    await api.prompt(id, "once more")
    expect(home.server.agent().findLast(({ session }) => session === id).last).toContain("still full after 300 ms")
    expect(jobs(home.server)).toBe("a")
    release()
    api.child.kill("SIGKILL")
    expect(await api.child.stderr.text()).toContain(
      'rejected, as local is full (1 subagent at work in this OpenCode, limit 1). To queue such tasks, set "mode": "queue"',
    )
  })

  test("a child lends its slot to two grandchildren, and has it back before a rival", async () => {
    const session = await start("nest", { root: tasks("ab"), a: tasks("xy") })
    await session.prompt("go")
    expect([jobs(session), peak(session.children())]).toEqual(["axyab", 1])
  })

  test("a background holder starts a background child, which has a child of its own", async () => {
    const background = { background: true }
    const session = await start("deep", { root: tasks("a", background), a: tasks("x", background), x: tasks("y") })
    await session.prompt("go")
    await finished(session, 5)
    expect([jobs(session).replaceAll("a", ""), peak(session.children())]).toEqual(["xyx", 1])
  })

  test("two trees nest across two providers in opposite order", async () => {
    const [near, far] = [{ agent: "near" }, { agent: "far" }]
    const script = { root: [...tasks("a", near), ...tasks("b", far)], a: tasks("x", far), b: tasks("y", near) }
    const session = await start("near", script)
    await session.prompt("go")
    const peakOf = (names) => peak(session.children().filter((request) => names.includes(jobOf(request))))
    expect([session.children().length, peakOf("ay"), peakOf("bx")]).toEqual([6, 1, 1])
  })

  test("two one-slot models of one provider overlap, and each never overlaps itself", async () => {
    const { reply, release } = holdingA()
    const session = await start("models", { root: [...tasks("ab"), ...tasks("c", { agent: "second" })] }, reply)
    const prompted = session.prompt("go")
    await until(() => session.children().length === 2)
    release()
    await prompted
    expect(jobs(session)).toBeOneOf(["acb", "cab"])
    expect(peak(session.children().filter(({ model }) => model === "big"))).toBe(1)
  })

  test.each([
    ["abort", false],
    ["leave", true],
  ])("a parent aborted with two queued sends nothing more (%s, background: %p)", async (provider, background) => {
    const { reply: hold, release } = holdingA()
    const reply = (request) => (!request.child && request.step === 1 ? new Promise(() => undefined) : hold(request))
    const session = await start(provider, { root: tasks("abc", { background }) }, reply)
    const prompted = session.prompt("go")
    const sent = background ? 3 : 2
    await until(() => session.requests.length === sent)
    await Bun.sleep(300)
    await session.api.abort(session.id)
    await prompted
    await Bun.sleep(1500)
    expect(session.requests).toHaveLength(sent)
    release()
    const next = await start(provider, { root: tasks("z") })
    await next.prompt("go")
    expect([jobs(session), jobs(next)]).toEqual(["a", "z"])
  })

  test("a denied task frees its slot, and a resumed one takes it again", async () => {
    let resume = ""
    const reply = ({ child, session, step }) => {
      if (child) resume ||= session
      return !child && step === 1 ? { calls: [host.delegate("more", { resume }), ...tasks("b")] } : undefined
    }
    const root = [...tasks("n", { agent: "banned" }), ...tasks("u", { agent: "unknown" }), ...tasks("a")]
    const session = await start("deny", { root }, reply)
    await session.prompt("go")
    expect([jobs(session), peak(session.children())]).toEqual(["aab", 1])
  })

  test("three tasks are queued, the user rejects each permission, and the session ends", async () => {
    const session = await start("asks", { root: tasks("abc", { agent: "asking" }) })
    let ended = false
    const prompted = session.prompt("go").then(() => (ended = true))
    await session.api.asked(session.id)
    await until(async () => {
      const asked = (await session.api.permissions()).find(({ sessionID }) => sessionID === session.id)
      if (asked) await session.api.answer(asked, "reject")
      return ended
    }, 30_000)
    await prompted
    const next = await start("asks", { root: tasks("z") })
    await next.prompt("go")
    expect([jobs(session), jobs(next)]).toEqual(["", "z"])
  })

  // 1.x asks for one at a time.
  test.if(host.major === 2)("a task that is allowed does not wait for one whose permission is still open", async () => {
    const session = await start("mixed", { root: tasks("ab", { agent: "asking" }) })
    const prompted = session.prompt("go")
    const open = async () => (await session.api.permissions()).filter(({ sessionID }) => sessionID === session.id)
    await until(async () => (await open()).length === 2)
    const [first, second] = await open()
    await session.api.answer(second, "once")
    await finished(session, 1)
    await session.api.answer(first, "reject")
    await prompted
    expect(session.children()).toHaveLength(1)
  })

  test("a config edit keeps the waiters, and a raised limit frees them with no new prompt", async () => {
    const { reply, release } = holdingA()
    const session = await start("raise", { root: tasks("abc") }, reply)
    const prompted = session.prompt("go")
    await until(() => session.children().length)
    session.home.write(CONFIG_FILE, { ...QUEUE, staleLeaseMs: 500_000 })
    await (await start("raise", {})).prompt("The config is read again")
    expect(jobs(session)).toBe("a")
    session.home.write(CONFIG_FILE, { ...QUEUE, providerLimits: { ...QUEUE.providerLimits, raise: 2 } })
    await finished(session, 2)
    release()
    await prompted
    expect([jobs(session), peak(session.children())]).toEqual(["abc", 2])
  })

  test("slash commands' subagents queue too", async () => {
    const { reply, release } = holdingA()
    const [first, second] = [await start("command", {}, reply), await start("command", {})]
    const running = [first.command("job", "a")]
    await until(() => first.children().length)
    running.push(second.command("job", "b"))
    await Bun.sleep(1000)
    release()
    await Promise.all([...running, finished(second, 1)])
    expect(peak([...first.children(), ...second.children()])).toBe(1)
  })

  test.if(host.major === 1)("another plugin's tool opens a child session while its parent holds the slot", async () => {
    const files = { ".opencode/plugins/helper.ts": HELPER_PLUGIN }
    const session = await start("tool", { root: tasks("ab"), a: [["helper", {}]] }, undefined, files)
    await session.prompt("go")
    expect([jobs(session), peak(session.children())]).toEqual(["axab", 1])
  })

  test.if(host.major === 1)("calls that share one id leak no slot", async () => {
    const reply = ({ child, step }) => (child || step ? undefined : { calls: tasks("abc"), callId: "same" })
    const session = await start("same", {}, reply)
    await session.prompt("go")
    expect([[...jobs(session)].sort().join(""), peak(session.children())]).toEqual(["abc", 1])
  })

  test.if(host.major === 2)("a task sent to the background later keeps its slot", async () => {
    const { reply: hold, release } = holdingA()
    const reply = (request) => (!request.child && request.step === 1 ? { calls: tasks("b") } : hold(request))
    const session = await start("later", { root: tasks("a") }, reply)
    const prompted = session.prompt("go")
    await until(() => session.children().length)
    await session.api.background(session.id)
    await until(async () => (await session.transcript()).includes("is queued for later"))
    release()
    await prompted
    expect([jobs(session), peak(session.children())]).toEqual(["ab", 1])
  })

  // On 1.x a reload aborts every session.
  test.if(host.major === 2)("queued tasks, in the background or not, outlast a reload of the plugins", async () => {
    const { reply, release } = holdingA()
    using home = homeFor({ root: [...tasks("ab"), ...tasks("c", { background: true }), ...tasks("d")] }, { reply })
    const api = await serve(home)
    const prompted = api.prompt(await api.create(), "go")
    await until(() => home.server.children().length)
    await api.reload()
    release()
    await finished(home.server, 4)
    await prompted
    expect([jobs(home.server), peak(home.server.children())]).toEqual(["abcd", 1])
  })

  test("a terminal of the other version waits for a slow holder, and takes over when it is killed", async () => {
    const on = hosts.find((other) => other !== host)
    const { reply: hold } = holdingA()
    const reply = (request) => (request.last.startsWith("second") ? { calls: [on.delegate("job b")] } : hold(request))
    using home = homeFor({ root: tasks("a") }, { reply, concurrency: { staleLeaseMs: 1000 } })
    const api = await serve(home)
    api.prompt(await api.create(), "first").catch(() => undefined)
    await until(() => home.server.children().length)
    // The two versions cannot share one database of sessions.
    const second = home.run("second", { on, env: { XDG_DATA_HOME: `${home.home}/second` } })
    await until(() => home.server.requests.length === 3)
    await Bun.sleep(1500)
    expect(jobs(home.server)).toBe("a")
    api.child.kill("SIGKILL")
    expect([(await second).code, jobs(home.server)]).toEqual([0, "ab"])
  })
})
