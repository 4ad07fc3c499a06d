// Request limits and refusals, by the model server's own count. Each case on a shared host has its own provider.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { sharedHost, startCase } from "../support/cases.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { peak, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(120_000)

const TIMEOUT_MS = 5000
const ONE_AT_A_TIME = ["local", "timed", "terminals", "socket", "broken"]
const PROVIDERS = [...ONE_AT_A_TIME, "narrow", "free", "overloaded"]

const after = (ms, ...pieces) => ({ stream: [{ pause: ms }, ...pieces] })
const unanswered = ({ requests }) => requests.filter(({ ended, left, refused }) => !ended || left || refused)

describe.concurrent.each(hosts)("request pacing on OpenCode $version", (host) => {
  const tasks = (count) => Array.from({ length: count }, (_, index) => host.delegate(`job ${index}`))
  const shared = sharedHost(host, {
    tripwire: { enabled: false },
    concurrency: {
      requestLimits: Object.fromEntries(ONE_AT_A_TIME.map((name) => [name, { inFlight: 1 }])),
    },
    providers: { ...Object.fromEntries(PROVIDERS.map((name) => [name, "chat"])), socket: "websocket" },
    providerOptions: { headerTimeout: TIMEOUT_MS, chunkTimeout: TIMEOUT_MS },
  })
  const start = (provider, script) => shared({ model: `${provider}/big`, ...script })

  test("a server that takes two at once and refuses the rest finishes eight tasks, with no limit set", async () => {
    const isFull = (request) =>
      session.children().filter((other) => other !== request && !other.ended && !other.refused).length >= 2
    const session = await start("narrow", {
      refuse: (request) => request.child && isFull(request) && refusal(429, "Too many concurrent requests"),
      reply: ({ child, step }) => (child ? after(4000, "Job done.") : { calls: step ? undefined : tasks(8) }),
    })
    await session.prompt("go")
    expect(session.requests.at(-1).text.match(/Job done\./g)).toHaveLength(8)
    expect(session.refused().length).toBeGreaterThan(0)
  })

  test("with inFlight 1, a title, its session and their subagents go one at a time", async () => {
    const session = await start("local", {
      untitled: true,
      aside: () => after(700, "A title"),
      reply: ({ child, step }) => (child || step ? after(200, "Done.") : { calls: tasks(2) }),
    })
    await session.prompt("go")
    await until(() => session.requests.length === 5 && !unanswered(session).length)
    expect(session.requests.filter(({ kind }) => kind === "title")).toHaveLength(1)
    expect(peak(session.requests)).toBe(1)
  })

  test("over a WebSocket too, inFlight 1 holds and frees its slot before the tools run", async () => {
    const reply = ({ child, step }) => (child || step ? after(200, "Done.") : { calls: tasks(3) })
    const session = await start("socket", { reply })
    await session.prompt("go")
    expect([session.requests.length, peak(session.requests), unanswered(session)]).toEqual([5, 1, []])
  })

  test("a request that waits longer than the host's timeouts is sent once, as soon as it can be", async () => {
    const holder = await start("timed", {
      reply: () => ({
        stream: Array(7)
          .fill(["a", { pause: 1000 }])
          .flat(),
      }),
    })
    const waiter = await start("timed")
    const held = holder.prompt("go")
    await until(() => holder.requests.length)
    const asked = performance.now()
    await Promise.all([held, waiter.prompt("go")])
    expect(waiter.requests.map(({ started }) => started - asked > TIMEOUT_MS)).toEqual([true])
    expect(peak([...holder.requests, ...waiter.requests])).toBe(1)
    const transcript = await waiter.transcript()
    expect(transcript).toContain("Done.")
    expect(transcript).not.toMatch(/timed? ?out|"retry"/i)
  })

  test("a request that fails, breaks off or is aborted frees its slot", async () => {
    const failing = await start("broken", { reply: () => refusal(400, "Bad request") })
    await failing.prompt("go")
    const dropped = await start("broken", { reply: ({ step }) => (step ? after(60_000) : { drop: true }) })
    const prompted = dropped.prompt("go")
    await until(() => dropped.requests.length === 2)
    await dropped.api.abort(dropped.id)
    await prompted
    const next = await start("broken")
    await next.prompt("go")
    expect([next.requests.length, unanswered(next)]).toEqual([1, []])
  })

  test("two terminals share inFlight 1, and one that is suspended at the head of the queue is passed", async () => {
    const { promise: released, resolve: release } = Promise.withResolvers()
    async function* slowly() {
      while (!(await Promise.race([released, Bun.sleep(200)]))) yield "a"
      yield "Done."
    }
    const [holder, last] = [await start("terminals", { reply: () => ({ stream: slowly }) }), await start("terminals")]
    const { home } = holder
    const second = await serve({
      ...home,
      spawn: (command, options) =>
        home.spawn(command, { ...options, env: { ...options.env, XDG_DATA_HOME: `${home.home}/second` } }),
    })
    const id = await second.create()
    const head = home.server.script(id, { reply: () => after(200, "Done.") })
    const told = []
    void second.child.stderr.pipeTo(new WritableStream({ write: (chunk) => void told.push(Buffer.from(chunk)) }))

    const prompts = [holder.prompt("go")]
    await until(() => holder.requests.length)
    prompts.push(second.prompt(id, "go", "terminals/big"))
    await until(() =>
      /A request is queued for terminals, behind 1 \(1 request in flight in process \d+, limit 1\)/.test(told.join("")),
    )
    second.child.kill("SIGSTOP")
    const passing = last.prompt("go")
    release(true)
    await passing
    second.child.kill("SIGCONT")
    await Promise.all(prompts)
    second.child.kill("SIGKILL")
    const requests = [holder, last, head].flatMap((view) => view.requests)
    expect([requests.length, peak(requests), unanswered({ requests })]).toEqual([3, 1, []])
  })

  test("a 429 is sent again after its stated second, while another subagent still streams", async () => {
    const jobOf = (index) => session.children().filter(({ text }) => text.includes(`job ${index}`))
    async function* untilRetried() {
      for (; jobOf(1).length < 2; await Bun.sleep(200)) yield "a"
      yield "Done."
    }
    const session = await start("free", {
      async reply(request) {
        if (!request.child) return { calls: request.step ? undefined : tasks(2) }
        if (jobOf(0).includes(request)) return { stream: untilRetried }
        await until(() => jobOf(0).length)
        return jobOf(1).length === 1 ? refusal(429, "Slow down", { "retry-after": "1" }) : {}
      },
    })
    await session.prompt("go")
    const [first, again] = jobOf(1)
    expect(again.started - first.ended).toBeWithin(950, 30_000)
    expect([jobOf(0).length, jobOf(1).length]).toEqual([1, 2])
  })

  test("while one model is asked to wait, another of its provider takes five steps", async () => {
    const refused = await start("free", { reply: () => refusal(429, "Slow down", { "retry-after": "60" }) })
    const reply = ({ step }) => (step < 4 ? { calls: [host.shell(`echo ${step}`)] } : {})
    const other = await start("free", { model: "free/other", reply })
    const prompted = refused.prompt("go")
    await until(() => refused.refused().length)
    await other.prompt("go")
    expect([refused.requests.length, other.requests.length, unanswered(other)]).toEqual([1, 5, []])
    expect(other.requests.at(-1).started - refused.requests[0].ended).toBeLessThan(55_000)
    await refused.api.abort(refused.id)
    await prompted
  })

  test("a 429 that asks for 9 minutes does not hold a restarted host", async () => {
    const refuse = () => home.server.requests.length === 1 && refusal(429, "Slow down", { "retry-after": "540" })
    using home = makeHome(host, { refuse })
    const first = await serve(home)
    const id = await first.create()
    const prompted = first.prompt(id, "go").catch(() => undefined)
    await until(async () => home.server.refused().length)
    // By now a guard would have stored whatever it makes of the refusal.
    await Bun.sleep(1000)
    first.child.kill("SIGKILL")
    await prompted
    const { code, output } = await home.run("go")
    expect([code, output]).toEqual([0, expect.stringContaining("Done.")])
  })

  test("a stated delay holds a limit's queue, but no longer than waitMinutes", async () => {
    using home = makeHome(host, { concurrency: { waitMinutes: 0.1, requestLimits: { local: { inFlight: 1 } } } })
    const served = await serve(home)
    const refused = await startCase(home, served, { reply: () => refusal(429, "Slow down", { "retry-after": "500" }) })
    const bystander = await startCase(home, served)
    const prompted = refused.prompt("go")
    await until(() => refused.refused().length, 60_000)
    await bystander.prompt("go")
    await refused.api.abort(refused.id)
    await prompted
    expect([refused.requests.length, bystander.requests.length]).toEqual([1, 1])
    expect(bystander.requests[0].started - refused.requests[0].started).toBeWithin(5900, 60_000)
  })

  test("a request that tripwire stops leaves its place in the minute to the next", async () => {
    using home = makeHome(host, {
      tripwire: { budgets: { steps: { warn: 0, hard: 1 } } },
      concurrency: { requestLimits: { local: { perMinute: 2 } } },
    })
    const served = await serve(home)
    const stopped = await startCase(home, served, { reply: () => ({ calls: [host.shell("echo again")] }) })
    const next = await startCase(home, served)
    await stopped.prompt("go")
    await next.prompt("go")
    expect([stopped.requests.length, next.requests.length]).toEqual([1, 1])
    expect(next.requests[0].started - stopped.requests[0].started).toBeLessThan(55_000)
  })

  test("an overload inside a stream is waited out too", async () => {
    const reply = () => (session.requests.length === 1 ? { stream: [{ error: "Overloaded" }] } : {})
    const session = await start("overloaded", { reply })
    await session.prompt("go")
    expect(session.requests).toHaveLength(2)
    expect(await session.transcript()).toContain("Done.")
  })
})
