// Going on with another model, waiting for a reset, and answers that end too soon, on the real hosts.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { plain } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { formats } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { rawRefusal, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

const AT_ONCE = { "retry-after-ms": "10" }
const usedUp = (seconds = 9568, headers = {}) => {
  const error = { type: "usage_limit_reached", message: "The usage limit has been reached", resets_in_seconds: seconds }
  return rawRefusal(429, { error }, headers)
}
const concurrency = { fallback: { "local/big": ["remote/other"] } }
const modelOf = ({ model }) => model
const modelsAsked = ({ server }) => server.requests.map(modelOf).join(" ")
const done = { code: 0, output: expect.stringContaining("All done.") }

describe.concurrent.each(hosts)("on OpenCode $version", (host) => {
  const work = { calls: [host.shell("echo step-result")] }
  const hasWorked = ({ text }) => /step-result\\n|step-result\n/.test(text)
  /** One step of work, after which "big" gets `failure`. Any other model finishes. */
  const failsAfterAStep = (failure) => (request) => {
    if (modelOf(request) !== "big") return { text: "All done." }
    return hasWorked(request) ? failure(request) : { ...work, reasoning: "Hm." }
  }
  /** The output of a run that finishes, appended to a file, which a standalone 2.x server can write notices to. */
  async function told(home) {
    const run = [host.binary, "run", "--auto", "--title", "t", ...host.flags, "Go"]
    const result = await home.exec(["sh", "-c", '"$@" >> ../log 2>&1 && cat ../log', "sh", ...run])
    expect(result).toMatchObject(done)
    return result.output
  }
  const guardrails = (home, ...args) => home.exec([process.execPath, `${home.config}/bin/guardrails.ts`, ...args])

  test("a used-up plan hands the turn to the next model, and other runs go straight there until forget", async () => {
    using home = makeHome(host, { reply: failsAfterAStep(() => usedUp()), concurrency })
    expect(await told(home)).toMatch(/Going on with remote\/other.*guardrails forget/)
    const [, refused, answered] = home.server.requests
    expect(answered.body.messages.map(({ role }) => role)).toEqual(refused.body.messages.map(({ role }) => role))
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big other other")
    expect(await guardrails(home, "forget", "local/big")).toMatchObject({ code: 0 })
    expect(await home.next("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big other other big big other")
  })

  test("a subagent's parent gets the result from the next model", async () => {
    const reply = (request) => {
      if (request.child) return modelOf(request) === "big" ? usedUp() : { text: "The child's result." }
      return request.text.includes("The child's result.") ? { text: "All done." } : { calls: [host.delegate("job")] }
    }
    using home = makeHome(host, { reply, concurrency })
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big other big")
  })

  /** Each step fills the window until there is a summary. The plan of "big" is used up when the first is asked for. */
  function refusesSummary(inChild = false) {
    const full = { calls: [host.shell("echo step-result")], usage: { input: 126_000 } }
    function reply(request) {
      if (inChild && !request.child)
        return request.text.includes("All done.") ? { text: "All done." } : { calls: [host.delegate("job")] }
      return request.text.includes("The next model's summary") ? { text: "All done." } : full
    }
    const aside = (request) =>
      modelOf(request) === "big" ? usedUp(9568, AT_ONCE) : { text: "## Objective\n- The next model's summary." }
    return { reply, aside, concurrency, free: true }
  }
  const summaries = ({ server }) => server.requests.filter(({ kind }) => kind !== "agent")

  test.each(formats)("a summary that is refused in the %s format is written by the next model", async (format) => {
    using home = makeHome(host, { ...refusesSummary(), format, providers: { remote: "chat" } })
    expect(await home.run("Go to Lisbon")).toMatchObject(done)
    expect(modelsAsked(home)).toMatch(/^big big( other)+$/)
    const [refused, written] = summaries(home)
    expect([summaries(home).length, modelOf(refused), modelOf(written)]).toEqual([2, "big", "other"])
    expect([written.text.includes("Go to Lisbon"), written.text.includes("step-result")]).toEqual([true, true])
  })

  test("so is a subagent's, and its parent gets the result", async () => {
    using home = makeHome(host, refusesSummary(true))
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toMatch(/^big big big( other)+ big$/)
  })

  test("the next model's summary has the earlier turns, and counts at its price", async () => {
    const script = refusesSummary()
    const reply = (request) => (/Go on|next model's/.test(request.text) ? script.reply(request) : {})
    const tripwire = { prices: { "remote/other": { output: 100_000 } } }
    // When it keeps a turn whole, 1.x stores its request for the summary a second time.
    const opencode = host.major === 1 ? { compaction: { tail_turns: 1 } } : {}
    using home = makeHome(host, { ...script, reply, tripwire, opencode })
    await home.run("Go to Lisbon")
    expect(await home.next("Go on")).toMatchObject(done)
    expect(summaries(home).at(-1).text).toContain("Go to Lisbon")
    const { today } = JSON.parse((await guardrails(home, "status", "--json")).stdout)
    expect(today.used).toBe(home.server.requests.filter((request) => modelOf(request) === "other").length)
  })

  test("a summary that every model refuses ends the turn with their errors, and loses no history", async () => {
    let isBroken = true
    function refuse(request) {
      if (!isBroken || request === home.server.requests[0]) return undefined
      return modelOf(request) === "big" ? usedUp(9568, AT_ONCE) : refusal(401, "Bad key")
    }
    using home = makeHome(host, { ...refusesSummary(), refuse })
    const { code, output } = await home.run("Go to Lisbon")
    expect([code, plain(output)]).toEqual([1, expect.stringMatching(/usage limit[\s\S]*Bad key/)])
    isBroken = false
    expect(await home.next("Go on")).toMatchObject(done)
    expect(summaries(home).at(-1).text).toContain("Go to Lisbon")
  })

  test("a summary goes on to a third model, past one that refuses the key", async () => {
    const refuse = (request) => modelOf(request) === "other" && refusal(401, "Bad key")
    const fallback = { "local/big": ["remote/other", "remote/third"] }
    using home = makeHome(host, { ...refusesSummary(), refuse, model: "local/third", concurrency: { fallback } })
    expect(await home.run("Go", { flags: ["-m", "local/big"] })).toMatchObject(done)
    expect(modelOf(summaries(home).at(-1))).toBe("third")
  })

  test.if(host.major === 2)("a summary that lacks the host's headings is asked for again, with them", async () => {
    const script = refusesSummary()
    const sloppy = [{ text: "Here is what happened." }]
    const aside = (request) => (modelOf(request) === "other" && sloppy.pop()) || script.aside(request)
    const refuse = (request) => modelOf(request) === "big" && request !== home.server.requests[0] && usedUp()
    using home = makeHome(host, { ...script, aside, refuse })
    expect(await home.run("Go")).toMatchObject(done)
    expect(summaries(home).at(-1).last).toMatch(/## Objective[\s\S]*did not fill in/)
  })

  test.if(host.major === 2)("half a summary from the next model takes the place of no history", async () => {
    const script = refusesSummary()
    const half = [{ text: "## Objective\n- Half", finish: "length" }]
    const aside = (request) => (modelOf(request) === "other" && half.pop()) || script.aside(request)
    using home = makeHome(host, { ...script, aside })
    const { code, output } = await home.run("Go to Lisbon")
    expect([code, plain(output)]).toEqual([1, expect.stringContaining("Its summary ended early")])
    expect(await home.next("Go on")).toMatchObject(done)
    expect(summaries(home).at(-1).text).toContain("Go to Lisbon")
  })

  test.if(host.major === 1)("summaries that every model is too busy for cost one more step each", async () => {
    const aside = () => refusal(503, "Down", AT_ONCE)
    using home = makeHome(host, { ...refusesSummary(), aside, concurrency: { ...concurrency, waitMinutes: 0 } })
    const { code, output } = await home.run("Go")
    expect([code, home.server.agent().map(modelOf)]).toEqual([1, ["big", "other", "big"]])
    expect(plain(output)).toMatch(/Error: .*Down/)
  })

  test.if(host.major === 2)("Esc ends the next model's summary", async () => {
    const script = refusesSummary()
    const aside = (request) => (modelOf(request) === "big" ? usedUp() : { stream: ["## Obj", { pause: Infinity }] })
    using home = makeHome(host, { ...script, aside })
    const api = await serve(home)
    const id = await api.create()
    const prompted = api.prompt(id, "Go")
    await until(() => summaries(home)[1]?.chunks)
    await api.abort(id)
    await prompted
    await until(() => summaries(home)[1].left)
    expect(modelsAsked(home)).toBe("big big other")
  })

  test("a summary by the compaction agent's own model moves the session to no other", async () => {
    const opencode = { agent: { compaction: { model: "local/big" } } }
    using home = makeHome(host, { ...refusesSummary(), opencode, concurrency: { ...concurrency, waitMinutes: 0 } })
    expect((await home.run("Go", { flags: ["-m", "local/small"] })).code).toBe(1)
    expect(modelsAsked(home)).toMatch(/^small( big)+$/)
  })

  test("a 503 that lasts goes to the next model after three tries, and one that passes does not", async () => {
    let failures = 2
    const reply = failsAfterAStep(() => (failures-- > 0 ? refusal(503, "Down", AT_ONCE) : { text: "All done." }))
    using home = makeHome(host, { reply, concurrency })
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big big big")
    home.server.requests.length = 0
    failures = Infinity
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big big big other")
  })

  test("a next model that refuses the key does not end work that the first can finish", async () => {
    let failures = 3
    const first = failsAfterAStep(() => (failures-- > 0 ? refusal(503, "Down", AT_ONCE) : { text: "All done." }))
    const reply = (request) => (modelOf(request) === "big" ? first(request) : refusal(401, "Bad key"))
    using home = makeHome(host, { reply, concurrency })
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big big big other big")
    // The first model has answered, so new prompts no longer pass it over.
    expect(await home.next("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big big big other big big")
  })

  test("a prompt that passes over the first model returns to it if the next one refuses", async () => {
    const replies = [usedUp(), { text: "All done." }, refusal(401, "Bad key"), { text: "All done." }]
    using home = makeHome(host, { reply: () => replies.shift(), concurrency })
    await home.run("Go")
    expect(await home.next("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big other other big")
  })

  test("a subagent keeps its own model, though that also stands in for its parent's", async () => {
    async function reply(request) {
      if (request.child) return { text: "The child's result." }
      if (modelOf(request) === "big") return usedUp(1)
      if (request.text.includes("The child's result.")) return { text: "All done." }
      await Bun.sleep(1000)
      return { calls: [host.delegate("job")] }
    }
    const opencode = { agent: { worker: { mode: "subagent", description: "Works", model: "remote/other" } } }
    using home = makeHome(host, { reply, concurrency, opencode })
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big other other other")
  })

  test("two used-up models that name each other are asked once each", async () => {
    using home = makeHome(host, {
      reply: () => usedUp(),
      concurrency: { fallback: { local: ["remote/other"], remote: ["local/big"] } },
    })
    const { code, output } = await home.run("Go")
    expect([code, modelsAsked(home)]).toEqual([1, "big other"])
    expect(plain(output)).toMatch(/local\/big resets in 3 h, until .*"waitMinutes"/)
  })

  test("a bad request goes to no other model, and doctor names one that OpenCode lacks", async () => {
    const fallback = { local: ["remote/otter", "remote/other"] }
    using home = makeHome(host, { reply: () => refusal(400, "Unknown parameter"), concurrency: { fallback } })
    expect([(await home.run("Go")).code, modelsAsked(home)]).toEqual([1, "big"])
    expect((await guardrails(home, "doctor")).output).toContain('"remote/otter"')
  })

  test("a free next model answers though the day's cap is spent", async () => {
    const reply = (request) => (modelOf(request) === "big" ? usedUp() : { text: "All done." })
    const tripwire = { budgets: { dailyCost: { hard: 1 } }, prices: { "local/other": { output: 1e6 } } }
    using home = makeHome(host, { reply, concurrency, tripwire, free: true })
    await home.run("Go", { flags: ["-m", "local/other"] })
    expect((await home.run("Go", { flags: ["-m", "local/other"] })).code).toBe(1)
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("other big other")
  })

  test("after the reset a prompt returns to the first model, unless the user has chosen another", async () => {
    let refusals = 1
    const reply = (request) => (modelOf(request) === "big" && refusals-- > 0 ? usedUp(1) : { text: "All done." })
    using home = makeHome(host, { reply, concurrency })
    await home.run("Go")
    await Bun.sleep(1000)
    await home.next("Go")
    refusals = 1
    await home.next("Go")
    await Bun.sleep(1000)
    await home.next("Go", { flags: ["-m", "remote/small"] })
    await home.next("Go")
    expect(modelsAsked(home)).toBe("big other big big other small small")
  })

  test("the next model's smaller window is fitted, and its price counts", async () => {
    const reply = (request) =>
      modelOf(request) === "big" ? usedUp() : { calls: [host.shell(`echo ${Math.random()}`)] }
    const refuse = (request) => modelOf(request) === "small" && request.tokens > 16_000 && refusal(400, "Too long")
    const options = { reply, refuse, tripwire: { budgets: { cost: { hard: 2 } } } }
    using home = makeHome(host, { ...options, concurrency: { fallback: { local: ["remote/small"] } } })
    const { code, output } = await home.run(logLines(120_000))
    expect([code, home.server.refused().length, modelsAsked(home)]).toEqual([1, 1, "big small small"])
    expect(plain(output)).toContain("cost $2.00/$2")
  })

  test.each([
    ["anthropic", "responses"],
    ["responses", "anthropic"],
    ["gemini", "chat"],
    ["chat", "gemini"],
    ["websocket", "chat"],
  ])("a history with signed thinking goes from %s to %s", async (format, remote) => {
    using home = makeHome(host, { reply: failsAfterAStep(() => usedUp()), concurrency, format, providers: { remote } })
    expect(await home.run("Go")).toMatchObject(done)
    const last = home.server.requests.at(-1)
    expect([modelsAsked(home), last.format, hasWorked(last)]).toEqual(["big big other", remote, true])
  })

  test("an entry's variant is used, and otherwise the session's is kept", async () => {
    const variants = { low: { reasoningEffort: "low" }, high: { reasoningEffort: "high" } }
    const reply = (request) => (modelOf(request) === "small" ? { text: "All done." } : usedUp())
    const fallback = { local: ["remote/other#high", "remote/small"] }
    using home = makeHome(host, { reply, concurrency: { fallback }, modelFields: { variants, reasoning: true } })
    const flags = host.major === 1 ? ["--variant", "low"] : ["-m", "local/big#low"]
    expect(await home.run("Go", { flags })).toMatchObject(done)
    expect(home.server.requests.map(({ body }) => body.reasoning_effort)).toEqual(["low", "high", "low"])
  })

  test("with no chain, a reset beyond the host's retries and headerTimeout is waited for", async () => {
    let resetAt = 0
    const reply = failsAfterAStep(() => {
      resetAt ||= Date.now() + 5000
      return Date.now() < resetAt ? usedUp(Math.ceil((resetAt - Date.now()) / 1000)) : { text: "All done." }
    })
    const hasty = (request) => {
      const answer = reply(request)
      // A delay in a header would be the reset, so the host's retries are used up by an outage instead.
      return answer.refusal && host.major === 1 && home.server.requests.length < 7
        ? refusal(503, "Down", AT_ONCE)
        : answer
    }
    using home = makeHome(host, { reply: hasty, providerOptions: { headerTimeout: 1000 } })
    expect(await told(home)).toMatch(/Waiting \d+ s, until \d\d:\d\d/)
    expect(home.server.refused().filter((text) => text.includes("usage limit")).length).toBeLessThan(2)
  })

  test("a quota per minute, which 2.x never retries, is waited out in mid-task", async () => {
    const limited = [refusal(429, "Quota exceeded for requests_per_minute_per_project.", AT_ONCE)]
    using home = makeHome(host, { reply: failsAfterAStep(() => limited.pop() ?? { text: "All done." }) })
    expect(await home.run("Go")).toMatchObject(done)
    expect(modelsAsked(home)).toBe("big big big")
  })

  test("Esc ends a wait of hours", async () => {
    const spent = rawRefusal(402, { error: { message: "You have no quota", resets_in_seconds: 14_000 } })
    using home = makeHome(host, { reply: ({ step }) => (step ? {} : spent), concurrency: { waitMinutes: 480 } })
    const api = await serve(home)
    const id = await api.create()
    const prompt = api.prompt(id, "Go")
    await until(async () => (await guardrails(home, "status")).output.includes("waiting"))
    await api.abort(id)
    await prompt
    expect(home.server.requests).toHaveLength(1)
  })
})

describe.concurrent("on OpenCode 1.x", () => {
  const [host] = hosts
  const midTask =
    (answer) =>
    ({ step }) =>
      step ? answer : { calls: [host.shell("echo hi")] }

  const onlyReasons = { stream: [{ reasoning: "Hm, hm." }], finish: "length" }

  test.each([
    ["an unknown error inside a stream", { stream: ["Half", { error: { message: "Something odd", code: "odd" } }] }],
    ["stream_read_error", { stream: [{ error: { message: "stream_read_error", code: "stream_read_error" } }] }],
    ["a step that only reasons", onlyReasons],
  ])("in mid-task, %s is asked again", async (_, tooSoon) => {
    const replies = [{ calls: [host.shell("echo hi")] }, tooSoon, tooSoon, { text: "All done." }]
    using home = makeHome(host, { reply: () => replies.shift() })
    expect(await home.run("Go")).toMatchObject(done)
    expect(home.server.requests).toHaveLength(4)
  })

  test("the next model is not asked to finish half an answer", async () => {
    const half = { stream: ["Half", { pause: 500 }, { error: { message: "The usage limit has been reached" } }] }
    const reply = (request) => (modelOf(request) === "big" ? midTask(half)(request) : { text: "All done." })
    using home = makeHome(host, { reply, concurrency })
    expect(await home.run("Go")).toMatchObject(done)
    expect([modelsAsked(home), home.server.requests.at(-1).body.messages.at(-1).role]).toEqual([
      "big big other",
      "tool",
    ])
  })

  test.each([
    ["its agent", "local/big", "other"],
    ["its agent and model", "remote/small", "small"],
  ])("a prompt that is queued before a switch keeps %s", async (_, chosen, answering) => {
    const queued = Promise.withResolvers()
    async function reply(request) {
      if (modelOf(request) !== "big") return { text: "All done." }
      await queued.promise
      return refusal(503, "Down", AT_ONCE)
    }
    using home = makeHome(host, { reply, concurrency })
    const api = await serve(home)
    const id = await api.create()
    const prompts = [api.prompt(id, "Go")]
    await until(() => home.server.requests.length)
    prompts.push(api.prompt(id, "Only plan", chosen, "plan"))
    await until(async () => (await api.transcript(id)).includes("Only plan"))
    queued.resolve()
    await Promise.all(prompts)
    expect((await api.messages(id)).at(-1).info).toMatchObject({ agent: "plan", modelID: answering })
  })

  test("a prompt that is queued during an outage does not end the wait", async () => {
    const queued = Promise.withResolvers()
    async function reply({ step }) {
      const tries = home.server.requests.length - 1
      if (tries === 7) await queued.promise
      if (!step) return { calls: [host.shell("echo hi")] }
      return tries < 9 ? refusal(503, "Down", AT_ONCE) : { text: "All done." }
    }
    using home = makeHome(host, { reply })
    const api = await serve(home)
    const id = await api.create()
    const prompts = [api.prompt(id, "Go")]
    await until(() => home.server.requests.length === 8)
    prompts.push(api.prompt(id, "And the README"))
    await until(async () => (await api.transcript(id)).includes("And the README"))
    queued.resolve()
    await Promise.all(prompts)
    expect(await api.transcript(id)).toContain("All done.")
  })

  /** It sends a refused request again by itself, as if with its next account or without a beta header. */
  const RESENDING_PLUGIN = `
    async function resend(url, init, account = 1) {
      const headers = { ...Object.fromEntries(new Headers(init.headers)), account: String(account) }
      const response = await fetch(url, { ...init, headers })
      return response.ok || account === 8 ? response : resend(url, init, account + 1)
    }
    const auth = { provider: "local", loader: async () => ({ fetch: resend }), methods: [] }
    export default { id: "auth", server: async () => ({ auth }) }`

  test.each([
    ["seven used-up accounts", usedUp()],
    ["a 400 that no repair cures", refusal(400, "The long context beta is not available")],
  ])("an auth plugin still gets past %s", async (_, refused) => {
    function reply({ step, headers }) {
      if (!step) return { reasoning: "Hm.", calls: [host.shell("echo hi")] }
      return headers.account === "8" ? { text: "All done." } : refused
    }
    using home = makeHome(host, { reply, format: "anthropic" })
    home.write(".local/share/opencode/auth.json", { local: { type: "api", key: "stored" } })
    home.write(".config/opencode/plugins/auth.ts", RESENDING_PLUGIN)
    expect(await home.run("Go")).toMatchObject(done)
    expect(home.server.requests.at(-1).raw).toContain("Hm.")
  })

  test("a refusal of content inside a stream is not asked again", async () => {
    using home = makeHome(host, { reply: midTask({ stream: [{ error: { message: "No", code: "content_filter" } }] }) })
    expect([(await home.run("Go")).code, home.server.requests.length]).toEqual([1, 2])
  })

  test("work that only reasons three times fails aloud", async () => {
    using home = makeHome(host, { reply: midTask(onlyReasons) })
    const { code, output } = await home.run("Go")
    expect([code, home.server.requests.length]).toEqual([1, 4])
    expect(plain(output)).toContain("spent all its output on reasoning")
  })

  test("an answer that reaches its limit while it speaks is left alone, and the user is told", async () => {
    using home = makeHome(host, { reply: midTask({ reasoning: "Hm.", text: "All done.", finish: "length" }) })
    expect(await home.run("Go")).toMatchObject({ code: 0, output: expect.stringMatching(/All done[\s\S]*cut short/) })
    expect(home.server.requests).toHaveLength(2)
  })
})
