// The wire's contract, by a scripted guard on each real host and in each format.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { rmSync } from "node:fs"
import { join } from "node:path"
import { occurrences, plain } from "../support/expect.ts"
import { makeHome, repo, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { OUTPUT_TOKENS, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { filesIn } from "../support/upstream.ts"

setDefaultTimeout(240_000)

const STOP = "tripwire: Stopped by the test, after a rate limit of 500."

const STATE = ".local/state/opencode-guardrails"
/** Each host's way for a plugin to sign requests. */
const AUTH_PLUGIN = `
  const signed = (headers) => ({ ...Object.fromEntries(new Headers(headers)), authorization: "Bearer secret-token" })
  const loader = async () => ({ fetch: (url, init) => fetch(url, { ...init, headers: signed(init.headers) }) })
  export default {
    id: "auth",
    server: async () => ({ auth: { provider: "local", loader, methods: [] } }),
    async setup({ session }) {
      await session?.hook("http.request", (event) => {
        event.request = new Request(event.request, { headers: signed(event.request.headers) })
      })
    },
  }`

function guardedHome(host, options) {
  const home = makeHome(host, options)
  rmSync(join(home.config, "plugins"), { recursive: true })
  home.write("facts", "")
  home.write(
    ".config/opencode/plugins/scripted.ts",
    `const { definePlugin } = await import(import.meta.resolve("../lib/plugins.ts"))
    const { scriptedGuard } = await import(import.meta.resolve(${JSON.stringify(join(repo, "tests/support/scripted-guard.ts"))}))
    export default definePlugin("scripted", { tripwire: async () => scriptedGuard(${JSON.stringify(join(home.home, "facts"))}) })`,
  )
  const factsOf = (id, field) =>
    home
      .read("facts")
      .split("\n")
      .flatMap((line) => (line ? JSON.parse(line) : []))
      .filter((fact) => fact.session === id && field in fact)
  return Object.assign(home, { factsOf })
}

/** Plays one prompt in a new session. `replies` are the provider's answers in turn, and then it says "Done." */
async function play(home, api, model, prompt, replies, { untitled, aside } = {}) {
  const id = await api.create({ untitled })
  const { requests } = home.server.script(id, { reply: () => replies.shift(), aside })
  await api.prompt(id, prompt, model)
  const seen = () => home.server.requests.filter(({ session }) => session === id)
  return { id, requests, seen, facts: (field) => home.factsOf(id, field), transcript: plain(await api.transcript(id)) }
}

async function* endless(first) {
  yield first
  while (true) yield* ["more ", { pause: 20 }]
}

describe.concurrent.each(hosts)("the wire on OpenCode $version", (host) => {
  const formats = ["chat", "responses", "anthropic", "gemini", ...(host.major === 2 ? ["websocket"] : [])]

  test("in each format a guard waits, sees content and usage, ends a stream and sends again", async () => {
    using home = guardedHome(host, { providers: Object.fromEntries(formats.map((name) => [`p${name}`, name])) })
    const api = await serve(home)

    async function check(name) {
      const go = (...args) => play(home, api, `p${name}/big`, ...args)
      const usage = { input: 900, output: OUTPUT_TOKENS, cached: 300 }
      const first = { reasoning: "Hm.", calls: [host.read("missing")], usage, headers: { "x-test": "seen" } }
      const healthy = await go("HOLD", [first, { stream: ["Hé", "llo"] }])
      const counted = { input: 600, output: OUTPUT_TOKENS, cacheRead: 300, cacheWrite: 0 }
      expect(healthy.facts("how")).toMatchObject([
        { how: "complete", reasoning: "Hm.", call: expect.stringContaining("missing"), usage: counted },
        { how: "complete", text: "Héllo" },
      ])
      expect(healthy.facts("reported")[0].reported).toEqual({ ...counted, cost: 1 })
      expect(healthy.facts("over")).toHaveLength(2)
      expect(healthy.facts("released")[0].released).toBeLessThan(
        performance.timeOrigin + healthy.seen()[0].started + 20,
      )
      if (name !== "websocket") expect(healthy.facts("header")[0]).toMatchObject({ status: 200, header: "seen" })
      expect(healthy.transcript).toContain("Héllo")

      const stopped = await go("Go", [{ stream: () => endless("STOP") }])
      expect(stopped.transcript).toContain(STOP)
      await until(() => stopped.seen()[0].left)
      expect(stopped.seen()).toHaveLength(1)
      expect(stopped.facts("how")).toMatchObject([{ how: "cut" }])

      const overflow = "This model's maximum context length is 8192 tokens, so try smaller"
      const reshaped = await go("Go", [refusal(400, overflow), { stream: [{ error: overflow }] }])
      expect(reshaped.seen().map(({ last }) => last)).toEqual(["Go", "Go\n\nRESHAPED", "Go\n\nRESHAPED"])
      expect(reshaped.facts("admit").map(({ retry }) => retry)).toEqual([false, true, true])
      expect(reshaped.facts("reported")).toHaveLength(1)
      expect(reshaped.transcript).toContain("Done.")
      expect(reshaped.transcript).not.toContain("maximum context length")

      const retried = await go("Go", [{ stream: () => endless("AGAIN") }])
      expect(retried.seen()).toHaveLength(2)
      expect(retried.transcript).toContain("Done.")
    }

    const results = await Promise.allSettled(formats.map(check))
    expect(results.flatMap(({ reason }, index) => (reason ? `${formats[index]}: ${reason.stack}` : []))).toEqual([])
  })

  test("titles, summaries and subagents are watched, and the rest of the contract holds", async () => {
    using home = guardedHome(host)
    const api = await serve(home)
    const go = (...args) => play(home, api, undefined, ...args)
    const once = (...left) => ({ aside: () => left.shift() })

    const titled = await go("FIRST", [], { untitled: true })
    const titles = () => titled.facts("how").filter(({ kind }) => kind === "title")
    await until(() => titles().length)
    expect(titles()).toMatchObject([{ how: "complete", usage: { output: OUTPUT_TOKENS } }])

    const summarised = await go("FIRST", [], once(refusal(400, "Please try smaller")))
    await api.compact(summarised.id)
    expect(summarised.facts("how").slice(1)).toMatchObject([
      { kind: "compaction", how: "refused" },
      { kind: "compaction", how: "complete" },
    ])
    expect(summarised.seen().at(-1).text).toContain("SECOND")

    const parent = await go("Go", [{ calls: [host.delegate("job")] }])
    const child = home.server.children().at(-1).session
    expect(home.factsOf(child, "how")).toMatchObject([{ how: "complete" }])
    expect([parent.facts("prompted").length, home.factsOf(child, "prompted").length]).toEqual([1, 0])

    const told = await go("Go", [{ calls: [host.shell("echo TELL $GUARD_SESSION; exit 3")] }])
    expect(told.seen()).toHaveLength(2)
    expect(told.seen()[1].text).toContain(`TELL ${told.id}`)
    expect(told.seen()[1].messages.at(-1).role).toBe("user")
    expect(told.seen()[1].last).toBe("A word for the model")
    expect(told.facts("toolFailed")).toMatchObject([{ toolFailed: true }])
    expect(told.facts("prompted")).toHaveLength(1)

    expect((await go("Go", [refusal(429, "Please deny")])).transcript).toContain(STOP)
    expect((await go("Go", [refusal(400, "Please advise")])).transcript).toContain("Please advise\\nSome advice")
    const unrelated = await go("Go", [refusal(400, "A bad temperature")])
    expect(unrelated.transcript).toContain("A bad temperature")
    expect(unrelated.facts("refusal")).toHaveLength(1)

    const dropped = await go("Go", [{ drop: true }])
    expect(dropped.facts("how").map(({ how }) => how)).toEqual(["broken", "complete"])

    const id = await api.create()
    home.server.script(id, { reply: () => ({ stream: () => endless("On") }) })
    const prompted = api.prompt(id, "Go")
    await until(() => home.factsOf(id, "status").length)
    await api.abort(id)
    await prompted
    await until(() => home.factsOf(id, "over").length)
    expect(home.factsOf(id, "how")).toMatchObject([{ how: "cancelled" }])
  })

  test.each([
    ["a last step", "LAST", { text: "My last words." }],
    ["an interrupted command", "Go", { calls: [host.shell("sleep 100")] }],
  ])("after %s, `run` gives the reason and fails", async (_, prompt, reply) => {
    using home = guardedHome(host, { reply: () => reply })
    const { code, output } = await home.run(prompt)
    expect(plain(output)).toContain(STOP)
    if (reply.text) expect(output).toContain(reply.text)
    else if (host.major === 2) expect(output).toContain("The command was interrupted.")
    expect(home.server.requests).toHaveLength(1)
    expect(code).toBe(1)
  })

  test("`run` prints a notice that the model never reads, and an auth plugin's own fetch still works", async () => {
    const replies = [refusal(429, "Slow down", { "retry-after-ms": "10" }), { calls: [host.write("a.txt", "WARN")] }]
    using home = guardedHome(host, { reply: () => replies.shift() })
    home.write(".local/share/opencode/auth.json", host.major === 1 ? { local: { type: "api", key: "stored" } } : {})
    home.write(".config/opencode/plugins/auth.ts", AUTH_PLUGIN)
    // Appended to a file, which a standalone 2.x server can write to.
    const run = [host.binary, "run", "--auto", "--title", "t", ...host.flags, "Go"]
    const { code, output } = await home.exec(["sh", "-c", '"$@" >> ../log 2>&1 && cat ../log', "sh", ...run])
    const { requests } = home.server
    expect(occurrences(output, "tripwire: A word for the user")).toBe(1)
    expect(requests.map(({ headers }) => headers.authorization)).toEqual(Array(3).fill("Bearer secret-token"))
    expect(requests[2].raw).not.toMatch(/word for the user|notice/)
    expect(requests.flatMap(({ headers }) => Object.keys(headers)).join()).not.toMatch(/guard/)
    expect(Object.values(filesIn(join(home.home, STATE))).join()).not.toContain("secret-token")
    expect(code).toBe(0)
  })

  test("with the wire off, guards hear of steps and refusals from the host, and doctor says what is missing", async () => {
    const replies = [{ calls: [host.shell("echo WARN")] }, refusal(400, "A bad temperature")]
    using home = guardedHome(host, { reply: () => replies.shift(), env: { OPENCODE_GUARDRAILS_WIRE: "0" } })
    // Appended to a file, which a standalone 2.x server can write to.
    const run = [host.binary, "run", "--auto", "--title", "t", ...host.flags, "Go"]
    const { output } = await home.exec(["sh", "-c", '"$@" >> ../log 2>&1; cat ../log', "sh", ...run])
    const facts = (field) => home.factsOf(home.server.requests[0].session, field)
    expect(output).toContain("A bad temperature")
    expect(occurrences(output, "tripwire: A word for the user")).toBe(1)
    expect([facts("how").length, facts("reported").length, facts("refusal").length]).toEqual([0, 1, 1])
    expect(facts("over")).toHaveLength(2)
    const doctor = await home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), "doctor"])
    expect(doctor.output).toContain("OPENCODE_GUARDRAILS_WIRE")
  })
})
