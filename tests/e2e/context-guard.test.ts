import { afterAll, describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, readFileSync, statSync } from "node:fs"
import { countTokens } from "gpt-tokenizer/encoding/o200k_base"
import { expectEachExtendsTheLast, occurrences } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { hostConfig } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { logLines, pdf, png, seeded } from "../support/media.ts"
import { refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { randomContent } from "../support/sessions.ts"
import { tuning } from "../support/texts.ts"

setDefaultTimeout(180_000)

const QUESTION = "Which worker was the slowest?"
const NO_BUDGET = { budgets: { cost: { hard: 0 } } }
const THINKING = { options: { thinking: { type: "enabled", budgetTokens: 12_000 } }, reasoning: true }
const askAbout = (chars, seed = 1) => `${logLines(chars, seed)}\n${QUESTION}`
const copyNamedIn = (text) => text.match(/(?:whole text in|saved as|them in) (\S+)/)[1]
const isCut = ({ text }) => text.includes("[context-guard")
const callEach = (calls) => (request) =>
  calls[request.step] ? { calls: [calls[request.step]] } : { text: "Finished." }
const tooLong = (tokens) => `This model's maximum context length is 32000 tokens. You requested ${tokens} tokens.`

/** Replaces each long text by its length, as this plugin got it. */
const PRUNER = `
const prune = (part) => (part.text?.length > 20000 ? { ...part, text: "Pruned " + part.text.length } : part)
export default {
  id: "pruner",
  server: async () => ({
    "experimental.chat.messages.transform": async (_, { messages }) => {
      for (const message of messages) message.parts = message.parts.map(prune)
    },
  }),
  async setup({ session }) {
    await session?.hook("context", (event) => {
      event.messages = event.messages.map((message) => ({ ...message, content: message.content.map(prune) }))
    })
  },
}`

/** A case that teaches a limit has a provider of its own. */
const PROVIDERS = {
  local: {},
  narrow: { context: 32_000 },
  roomy: { output: 16_000 },
  tight: { output: 1000 },
  halved: {},
  full: { context: 64_000, output: 3000 },
  thinker: { format: "anthropic", context: 64_000, output: 32_000, modelFields: THINKING },
  gateway: { format: "anthropic" },
  capped: { context: 1_000_000 },
  bytes: { context: 1_000_000 },
  unstated: { context: 0, output: 0 },
  minute: { output: 32_000 },
  ...Object.fromEntries("images pages nopdf named unnamed failing summary".split(" ").map((id) => [id, {}])),
}
const LIMITS = { capped: { maxBodyBytes: 1_000_000 }, gateway: { maxImages: 2 } }

describe.each(hosts)("context-guard on OpenCode $version", (host) => {
  const homeWith = (options) => makeHome(host, { tripwire: NO_BUDGET, ...options })

  /** One host for many cases, started by the first that needs it. */
  function sharedHost(opencode = {}) {
    let started: Promise<{ home; api }>
    async function launch() {
      const home = homeWith({ guard: { limits: LIMITS } })
      const providerOf = (options) => hostConfig(home.server.url, options).provider.local
      const provider = Object.fromEntries(Object.entries(PROVIDERS).map(([id, options]) => [id, providerOf(options)]))
      const config = hostConfig(home.server.url, { opencode })
      home.write(".config/opencode/opencode.json", { ...config, provider, enabled_providers: Object.keys(provider) })
      return { home, api: await serve(home) }
    }
    afterAll(async () => (await started)?.home[Symbol.dispose]())
    /** A new session on that provider, whose server follows `script`. */
    return async (provider, script = {}, { untitled = false } = {}) => {
      started ??= launch()
      const { home, api } = await started
      const id = await api.create({ untitled })
      const seen = home.server.script(id, { window: PROVIDERS[provider].context || 128_000, ...script })
      const prompt = (text, model = "big") => api.prompt(id, text, `${provider}/${model}`)
      const compact = () => api.compact(id, `${provider}/big`)
      return {
        ...seen,
        id,
        home,
        prompt,
        compact,
        last: () => seen.requests.at(-1),
        transcript: () => api.transcript(id),
      }
    }
  }
  const open = sharedHost()
  const openUncompacted = sharedHost({ compaction: { auto: false } })

  describe.concurrent("under `opencode run`", () => {
    test("from a clone with no node_modules, a 600 KB log and its question are answered on a 32k window", async () => {
      using home = homeWith({ install: "fresh", context: 32_000 })
      const log = logLines(600_000)
      const { code } = await home.run(`${log}\n${QUESTION}`)
      const [first] = home.server.agent()
      expect(first.last).toContain(log.slice(0, 2500))
      expect(first.last).toContain(`${log.slice(-500)}\n${QUESTION}`)
      expect(first.tokens).toBeGreaterThan(32_000 / 2)
      expect(code).toBe(0)
      const api = await serve(home)
      await api.prompt(first.session, "And the fastest?")
      expect(home.server.agent().at(-1).text).toContain("And the fastest?")
      expect(home.server.refused()).toEqual([])
      expect(await api.transcript(first.session)).toContain(JSON.stringify(log).slice(1, -1))
    })

    test("cuts hold still over ten steps and a restart, and the model reads what was cut with no permission", async () => {
      const log = logLines(900_000)
      const reply = ({ step, text }) => {
        if (step === 0) return { calls: [host.read(copyNamedIn(text), { offset: 7001, limit: 1 })] }
        return step === 5 || step === 10 ? {} : { calls: [host.read("note", { offset: step, limit: 1 })] }
      }
      using home = homeWith({ context: 128_000, reply })
      home.write("project/note", logLines(2000))
      const flags = host.major === 2 ? ["--print-logs"] : []
      const command = [host.binary, "run", "--title", "t", ...host.flags, ...flags]
      const { output } = await home.exec(command, { stdin: `${log}\n${QUESTION}` })
      const { requests } = home.server
      const api = await serve(home)
      await api.prompt(requests[0].session, "Go on")
      expect(requests).toHaveLength(11)
      expectEachExtendsTheLast(requests)
      expect(requests[0].text).not.toContain("line=7000 ")
      expect(requests[1].last).toContain("line=7000 ")
      expect(occurrences(output, "context-guard: To fit")).toBe(1)

      const copy = copyNamedIn(requests[0].text)
      expect(readFileSync(copy, "utf8")).toContain(log)
      expect(statSync(copy).mode & 0o777).toBe(0o600)
      await api.remove(requests[0].session)
      await until(() => !existsSync(copy), 10_000)
    })

    test("the copy of a cut paste of minified JSON is exact", async () => {
      const json = JSON.stringify(Array.from({ length: 40_000 }, (_, id) => ({ id, name: "é" })))
      using home = homeWith({ context: 32_000 })
      const api = await serve(home)
      await api.prompt(await api.create(), json)
      expect(readFileSync(copyNamedIn(home.server.requests.at(-1).text), "utf8")).toBe(json)
    })

    const inStream = ({ tokens }) =>
      tokens > 32_000 ? { stream: [{ error: tooLong(tokens) }] } : { text: "Worker 7." }
    test.each([
      ["as a status", { window: 32_000, reply: () => ({ text: "Worker 7." }) }],
      ["inside a 200 stream", { reply: inStream }],
      ["over a WebSocket, or on 1.x in Responses", { format: "websocket", reply: inStream }],
    ])("a 200 KB log is answered in that run when a 32k window that nobody stated is refused %s", async (_, script) => {
      using home = homeWith({ context: 0, ...script })
      const { code, output } = await home.run(askAbout(200_000))
      const { kind, last, tokens, transport } = home.server.requests.at(-1)
      expect([code, kind]).toEqual([0, "agent"])
      expect(transport).toBe("format" in script && host.major === 2 ? "websocket" : "http")
      expect(last).toContain(QUESTION)
      expect(tokens).toBeWithin(16_000, 32_000)
      expect(output).toContain("Worker 7.")
      expect(output).not.toContain("maximum context length")
    })

    test("behind a proxy that compresses tool output, nothing is cut, and the low usage is told once", async () => {
      const reads = Array.from({ length: 8 }, (_, part) => host.read(`part${part}`))
      const reply = (request) => ({ ...callEach(reads)(request), usage: { input: Math.min(request.tokens, 7000) } })
      using home = homeWith({ context: 200_000, reply })
      for (const part of reads.keys()) home.write(`project/part${part}`, logLines(30_000, part + 1))
      const flags = host.major === 2 ? ["--print-logs"] : []
      const { code, output } = await home.exec([host.binary, "run", "--title", "t", ...host.flags, ...flags, "Read"])
      expect([code, home.server.agent().map(isCut)]).toEqual([0, Array(9).fill(false)])
      expect(occurrences(output, "Either a proxy")).toBe(1)
    })

    test.each([
      ["a model made FROM a loaded one is fitted to that one's window", "gguf", true],
      ["an MLX model, whose window is not enforced, is sent whole", "safetensors", false],
    ])("on Ollama, %s", async (_, format, cut) => {
      const loaded = { name: cut ? "m" : "big", digest: cut ? "a" : "b", context_length: 32_000, details: { format } }
      const routes = {
        "/api/tags": { models: [loaded, { name: "big", digest: "b", details: { format } }] },
        "/api/ps": { models: [loaded] },
        "/api/show": { modelfile: "FROM /blobs/sha256-1" },
      }
      using home = homeWith({})
      using ollama = Bun.serve({
        hostname: "127.0.0.1",
        port: 0,
        async fetch(request) {
          const { pathname } = new URL(request.url)
          if (!pathname.endsWith("/completions")) return Response.json(routes[pathname] ?? {})
          const { method, headers } = request
          return fetch(new URL(pathname, home.server.url), { method, headers, body: await request.text() })
        },
      })
      home.write(".config/opencode/opencode.json", hostConfig(`${ollama.url.origin}/v1`, {}))
      const { code } = await home.run(askAbout(150_000))
      expect([code, home.server.agent().map(isCut)]).toEqual([0, [cut]])
    })

    test("a pruning plugin that opencode.json lists runs first, so nothing is cut that it would have removed", async () => {
      const listed = host.major === 1 ? { plugin: ["./pruner"] } : { plugins: ["./pruner"] }
      using home = homeWith({ context: 32_000, opencode: listed })
      home.write(".config/opencode/pruner/package.json", { name: "pruner", type: "module", main: "index.js" })
      home.write(".config/opencode/pruner/index.js", PRUNER)
      await home.run(askAbout(200_000))
      expect(home.server.agent().map((request) => [isCut(request), /Pruned 20\d{4}/.test(request.last)])).toEqual([
        [false, true],
      ])
    })

    test.if(host.major === 1)("a summary whose messages are all the assistant's is fitted", async () => {
      const writes = [1, 2, 3, 4, 5, 6].map((seed) => host.write(`log${seed}`, logLines(25_000, seed)))
      const reply = (request) => (request.text.includes("Thanks") ? {} : callEach(writes)(request))
      const refuse = ({ model, tokens }) => model === "small" && tokens > 16_000 && refusal(400, "Too long")
      const compaction = { auto: false, tail_turns: 1, preserve_recent_tokens: 25_000 }
      using home = homeWith({ reply, refuse, opencode: { compaction } })
      const api = await serve(home)
      const id = await api.create()
      await api.prompt(id, "Write the logs")
      // This keeps the turn's last steps without its prompt, and they are all that the next summary is asked of.
      await api.compact(id)
      await api.prompt(id, "Thanks")
      await api.compact(id, "local/small")
      const summary = home.server.requests.at(-1)
      expect([summary.kind, isCut(summary), summary.text.includes("Thanks")]).toEqual(["compaction", true, false])
      expect(home.server.refused()).toEqual([])
    })

    test("with the wire off, a refusal costs no prompt on 2.x and one on 1.x", async () => {
      const refuse = ({ tokens }) => tokens > 32_000 && refusal(400, `We allow at most 32000 tokens, not ${tokens}`)
      using home = homeWith({ refuse, env: { OPENCODE_GUARDRAILS_WIRE: "0" } })
      const first = await home.run(askAbout(200_000))
      if (host.major === 1) expect(first.output).toContain("send any message")
      expect((host.major === 1 ? await home.next("hi") : first).code).toBe(0)
      expect(home.server.requests.at(-1).text).toContain(QUESTION)
      expect(home.server.refused()).toHaveLength(1)
    })
  })

  test("random sessions with unrelated errors give the same requests and errors as on a bare host", async () => {
    async function play(install) {
      const off = { enabled: false }
      using home = makeHome(host, {
        install,
        context: 48_000,
        tripwire: off,
        concurrency: off,
        opencode: { compaction: { auto: false } },
      })
      const api = await serve(home)
      const outcomes = []
      for (const seed of [1, 2, 3]) {
        const { text, error, random } = randomContent(seed)
        const id = await api.create()
        const reply = ({ messages }) => {
          const [status, message] = error() ?? []
          if (message) return refusal(status, message)
          return messages.at(-1).role === "user" && random(2)
            ? { calls: [host.read("file")], callId: `call${messages.length}` }
            : {}
        }
        const { requests, refused } = home.server.script(id, { reply })
        for (let turn = 0; turn < 6; turn++) {
          const [prompt, file] = [text(random(2) ? 3000 : 120_000), text(3000)]
          if ((requests.at(-1)?.tokens ?? 9000) + countTokens(prompt + file) > 42_000) continue
          home.write("project/file", file)
          await api.prompt(id, prompt)
        }
        const transcript = await api.transcript(id)
        expect(refused().filter((message) => !transcript.includes(message))).toEqual([])
        const bodies = requests.map(({ raw }) => raw.replaceAll(home.home, "~").replaceAll(id, "session"))
        outcomes.push({ bodies, refused: refused(), nearlyFull: requests.at(-1).tokens > 32_000 })
      }
      return outcomes
    }
    const [bare, guarded] = await Promise.all([play("bare"), play("started")])
    expect(guarded).toEqual(bare)
    expect(bare.flatMap(({ refused }) => refused).length).toBeGreaterThan(2)
    expect(bare.some(({ nearlyFull }) => nearlyFull)).toBe(true)
  })

  describe("cuts", () => {
    test("pastes of JSON, Chinese and base64 are answered, first or in a later turn", async () => {
      const random = seeded(7)
      const pastes = {
        json: JSON.stringify(Array.from({ length: 50_000 }, (_, id) => ({ id, name: `user${random(1e6)}`, ok: true }))),
        chinese: tuning.chinese().repeat(8),
        base64: png(300, 300, { noisy: true }).toString("base64"),
      }
      for (const [kind, paste] of Object.entries(pastes)) {
        for (const later of [false, true]) {
          const session = await open("narrow")
          if (later) await session.prompt("Hello")
          await session.prompt(`${paste}\nWhat is this ${kind}?`)
          const { text, refused } = session.agent().at(-1)
          expect(refused).toBeUndefined()
          expect(text).toContain(paste.slice(0, 2000))
          expect(text).toContain(`${paste.slice(-200)}\nWhat is this ${kind}?`)
        }
      }
    })

    test("a huge write input and ten big results in one step are answered", async () => {
      const content = logLines(300_000)
      const names = [..."0123456789"]
      const steps = [[host.write("huge.log", content)], names.map((name) => host.read(name))]
      const session = await open("narrow", {
        reply: ({ step }) => (steps[step] ? { calls: steps[step] } : { text: "Finished." }),
      })
      for (const name of names) session.home.write(`project/${name}`, logLines(45_000, Number(name) + 2))
      await session.prompt("Write the log")
      expect(await session.transcript()).toContain("Finished.")
      expect(session.home.read("project/huge.log")).toBe(content)
      expect(session.refused()).toEqual([])
    })

    test.each([
      ["english", 105_000],
      ["hindi", 60_000],
    ])("%s that fits arrives whole, though its estimate passes the window", async (language, tokens) => {
      const sample = `${tuning[language]()}\n`
      const prose = sample.repeat(Math.floor(tokens / countTokens(sample)))
      const session = await openUncompacted("local")
      await session.prompt(`${prose}${QUESTION}`)
      expect(session.requests).toHaveLength(1)
      expect(session.last().last.includes(`${prose}${QUESTION}`)).toBe(true)
    })

    // A step that may have room for all of its output asks for it, and can be refused as on a bare host.
    test.each([
      ["as configured", "roomy", 128_000, { refusals: 0, cuts: 0 }],
      ["with a threshold that is easy to step over", "tight", 128_000, { refusals: 0, cuts: 6 }],
      ["really half as large", "halved", 64_000, { refusals: 1, cuts: 6 }],
    ])("a session that grows is compacted once and goes on, in a window %s", async (_, provider, window, most) => {
      const summaries = () => session.requests.filter(({ kind, refused }) => kind === "compaction" && !refused)
      let after = 0
      const reply = ({ step }) =>
        (summaries().length && ++after > 2) || step > 40 ? { text: "Finished." } : { calls: [host.read(`part${step}`)] }
      const session = await open(provider, { window, reply })
      for (let part = 0; part <= 40; part++) session.home.write(`project/part${part}`, logLines(14_000, part + 1))
      await session.prompt("Read the parts")
      expect(summaries()).toHaveLength(1)
      expect(await session.transcript()).toContain("Finished.")
      // A step that may just fit asks for the usual output, as on a bare host, and for less if that is refused.
      const known = session.requests.slice(most.refusals && session.requests.findIndex(({ refused }) => refused) + 1)
      expect(session.refused().length - known.filter(({ refused }) => refused).length).toBe(most.refusals)
      for (const [index, { refused, tokens, maxOutput, text }] of known.entries()) {
        if (!refused) continue
        expect(tokens + maxOutput - window).toBeWithin(1, 1500)
        expect([known[index + 1].refused, known[index + 1].text === text]).toEqual([undefined, true])
      }
      expect(session.agent().filter(isCut).length).toBeLessThanOrEqual(most.cuts)
    })

    test("a summary of history at 95% of the window fits, with its instructions and output", async () => {
      const session = await openUncompacted("full")
      const used = () => (session.agent().at(-1)?.tokens ?? 0) / 64_000
      for (let turn = 1; turn < 40 && used() < 0.95; turn++)
        await session.prompt(logLines(used() < 0.75 ? 24_000 : 2000, turn))
      expect(used()).toBeGreaterThanOrEqual(0.95)
      await session.compact()
      expect(session.last().kind).toBe("compaction")
      expect(session.requests.filter(({ kind, refused }) => refused && kind === "compaction")).toEqual([])
    })

    test("old turns are left out whole for a small model, and are back for a large one", async () => {
      const refuse = ({ model, tokens }) => model === "small" && tokens > 16_000 && refusal(400, "Too long")
      const session = await openUncompacted("local", { refuse })
      for (let turn = 0; turn < 12; turn++) await session.prompt(`Turn ${turn}.\n${logLines(6000, turn + 1)}`)
      await session.prompt(QUESTION, "small")
      const small = session.last()
      expect(small.model).toBe("small")
      expect(small.prompt).toContain("Turn 0.")
      expect(small.text).toContain(QUESTION)
      expect(small.text).not.toContain("Turn 5.")
      expect(readFileSync(copyNamedIn(small.prompt), "utf8")).toContain("Turn 5.")
      await session.prompt("And now?")
      expect(session.last().text).toContain("Turn 5.")
      expect(session.refused()).toEqual([])
    })

    test("images are scaled to a known body cap, in a summary too, and broken media become a note", async () => {
      const refuse = ({ bytes }) => bytes > 1_000_000 && refusal(413, "Request Entity Too Large")
      const names = ["0.png", "1.png", "2.png", "3.png", "4.png", "page.pdf"]
      const session = await open("capped", { refuse, reply: callEach(names.map((name) => host.read(name))) })
      for (const [index, name] of names.entries())
        session.home.write(`project/${name}`, png(320, 320, { noisy: true, seed: index + 1 }))
      session.home.write("project/page.pdf", "<html>Not found</html>")
      await session.prompt("Look")
      expect([session.last().images.length, session.last().files]).toEqual([5, []])
      await session.compact()
      expect(session.last().kind).toBe("compaction")
      expect(session.refused()).toEqual([])
    })
  })

  describe("Claude's thinking", () => {
    test("no request is refused by a gateway that checks signatures when old images are left out", async () => {
      const refuse = ({ reasoning }) =>
        reasoning.some(({ bound }) => !bound) && refusal(400, "The block is bound to a different conversation.")
      const reads = ["s0.png", "s1.png", "s2.png", "s.txt", "s.txt", "s3.png"].map((name, step) =>
        host.read(name, name === "s.txt" ? { offset: step } : {}),
      )
      const reply = (request) => ({ reasoning: `Thought ${request.step}`, ...callEach(reads)(request) })
      const session = await open("gateway", { refuse, reply })
      for (const index of [0, 1, 2, 3]) session.home.write(`project/s${index}.png`, png(40, 40, { seed: index + 1 }))
      session.home.write("project/s.txt", logLines(900))
      await session.prompt("Look")
      await session.prompt("And now?")
      await session.compact()
      expect(session.refused()).toEqual([])
      const steps = session.agent()
      const thoughts = steps.map(({ reasoning }) => reasoning.map(({ text }) => text.at(-1)).join(""))
      expect(thoughts).toEqual(["", "0", "01", "0", "03", "034", "0", "06"])
      expectEachExtendsTheLast(steps.slice(3, 6).map(({ messages, tools }) => ({ body: { messages, tools } })))
    })

    test("its budget changes at most once while a session fills the window", async () => {
      const reads = Array.from({ length: 12 }, (_, part) => host.read(`think${part}`))
      const reply = (request) => ({ reasoning: "Hm.", ...callEach(reads)(request) })
      const session = await openUncompacted("thinker", { reply })
      for (const part of reads.keys()) session.home.write(`project/think${part}`, logLines(9500, part + 1))
      await session.prompt("Read the parts")
      const budgets = session.agent().map(({ body }) => body.thinking.budget_tokens)
      expect(budgets.filter((budget, step) => budget !== budgets[step - 1])).toEqual([12_000, 4000])
      expect(budgets.filter((budget) => budget === 4000).length).toBeGreaterThanOrEqual(5)
      expect(Math.max(...session.agent().map(({ tokens }) => tokens))).toBeGreaterThan(50_000)
      expect(session.last().refused).toBeUndefined()
    })
  })

  describe("refusals", () => {
    test("Azure's no_capacity, which speaks of size, cuts nothing in this session or the next", async () => {
      const message = "Your request exceeds the maximum usage size allowed during peak load"
      const error = { type: "too_many_requests", code: "no_capacity", message }
      const busy = { stream: [{ error }] }
      const session = await open("local", { reply: () => (session.requests.length > 1 ? {} : busy) })
      await session.prompt(askAbout(150_000))
      await session.prompt("Again")
      const other = await open("local")
      await other.prompt(askAbout(150_000))
      expect([...session.requests, ...other.requests].filter(isCut)).toEqual([])
      expect(session.last().text).toContain("Again")
    })

    test("a 400 that holds the word prompt and a number is shown, and nothing is cut afterwards", async () => {
      const error = "Invalid prompt: a tool's description has more than 1024 characters"
      let failing = true
      const session = await open("local", { refuse: () => failing && refusal(400, error) })
      await session.prompt(askAbout(50_000))
      expect(await session.transcript()).toContain(error)
      failing = false
      await session.prompt("Again")
      expect(session.last().text.includes(askAbout(50_000))).toBe(true)
    })

    test("one 400 that is not about size is shown, and nothing is cut afterwards", async () => {
      const error = "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
      const session = await open("local", {
        refuse: ({ last }) => last.includes("Fail now") && !session.refused().length && refusal(400, error),
      })
      await session.prompt(logLines(70_000))
      await session.prompt("Fail now")
      expect(session.requests).toHaveLength(2)
      expect(session.last().tokens).toBeGreaterThan(35_000)
      expect(await session.transcript()).toContain(error)
      await session.prompt("Again")
      const other = await open("local")
      await other.prompt(askAbout(150_000))
      expect(session.last().text.includes(logLines(70_000))).toBe(true)
      expect(other.last().text.includes(askAbout(150_000))).toBe(true)
    })

    test("when smaller requests fail too, the first error is shown, and the next prompt goes whole", async () => {
      let failing = true
      const refuse = () => failing && refusal(400, `Payload too big, ticket ${"abcdefghij"[session.refused().length]}`)
      const session = await open("failing", { refuse })
      await session.prompt(askAbout(150_000))
      expect(session.requests.length).toBeWithin(3, 8)
      expect((await session.transcript()).match(/ticket \w/g)).toEqual(expect.arrayContaining(["ticket a"]))
      failing = false
      await session.prompt("Again")
      expect(session.last().text.includes(askAbout(150_000))).toBe(true)
    })

    test("a cap of three images is learned, the newest arrive, and the next session is not refused", async () => {
      const refuse = ({ images }) =>
        images.length > 3 && refusal(400, `Image count ${images.length} exceeds limit 3 per request.`)
      const reply = callEach([0, 1, 2, 3].map((index) => host.read(`shot${index}.png`)))
      for (const refusals of [1, 0]) {
        const session = await open("images", { refuse, reply })
        for (const index of [0, 1, 2, 3])
          session.home.write(`project/shot${index}.png`, png(40, 40, { seed: index + 1 }))
        await session.prompt("Look")
        expect(session.refused()).toHaveLength(refusals)
        const { images, text } = session.last()
        expect(images).toEqual(
          [2, 3, 4].map((seed) => `data:image/png;base64,${png(40, 40, { seed }).toString("base64")}`),
        )
        expect(text).toMatch(/shot0\.png \(image\/png\) is left out/)
      }
    })

    test.each([
      ["counts their pages as images", "pages", 1, "Too many images in request: 6 > 5"],
      ["takes none", "nopdf", 0, "This gateway does not support PDF input"],
    ])("PDFs become notes, and that is remembered, when the provider %s", async (_, provider, most, error) => {
      const refuse = ({ files }) => files.length > most && refusal(400, error)
      for (const refusals of [1, 0]) {
        const session = await open(provider, { refuse, reply: callEach([host.read("a.pdf"), host.read("b.pdf")]) })
        for (const name of ["a", "b"]) session.home.write(`project/${name}.pdf`, pdf(3))
        await session.prompt("Compare")
        expect([session.refused().length, session.last().files.length]).toEqual([refusals, most])
        expect(session.last().text).toContain("a.pdf (application/pdf) is left out")
      }
    })

    const over = (limit, size, status, message) => ({
      window: Infinity,
      refuse: (request) => size(request) > limit && refusal(status, message(size(request))),
    })
    const tokensOf = ({ tokens }) => tokens
    const withOutput = ({ tokens, maxOutput }) => tokens + maxOutput
    test.each([
      [
        "a 413 that names no limit",
        "bytes",
        over(
          120_000,
          ({ bytes }) => bytes,
          413,
          () => "Request Entity Too Large",
        ),
      ],
      [
        "a window in words of its own",
        "named",
        over(32_000, tokensOf, 400, (size) => `Too big: ${size} tokens were sent, and we allow at most 32000 tokens`),
      ],
      [
        "a window that is not named",
        "unnamed",
        over(32_000, tokensOf, 400, () => "Input is too long for requested model"),
      ],
      ["a window of 8,192 on a model that states none", "unstated", { window: 8192 }],
      [
        "a 413 over a minute's tokens",
        "minute",
        over(
          12_000,
          withOutput,
          413,
          (size) => `Request too large on tokens per minute (TPM): Limit 12000, Requested ${size}`,
        ),
      ],
    ])(
      "%s is answered in the same turn, and only a named limit spares the next session",
      async (_, provider, script) => {
        for (const seed of [1, 2]) {
          const session = await open(provider, script)
          await session.prompt(askAbout(260_000, seed))
          expect(session.last()).toMatchObject({ kind: "agent", last: expect.stringContaining(QUESTION) })
          expect(session.last().refused).toBeUndefined()
          expect(session.refused().length > 0).toBe(seed === 1 || ["bytes", "unnamed"].includes(provider))
        }
      },
    )

    test("a refused summary is sent again, smaller", async () => {
      const refuse = ({ kind, tokens }) => kind === "compaction" && tokens > 32_000 && refusal(400, tooLong(tokens))
      const session = await openUncompacted("summary", { refuse })
      for (const seed of [1, 2, 3, 4]) await session.prompt(askAbout(50_000, seed))
      await session.compact()
      const summaries = session.requests.filter(({ kind }) => kind === "compaction")
      expect(summaries.map((summary) => [Boolean(summary.refused), isCut(summary)])).toEqual([
        [true, false],
        [false, true],
      ])
      expect(summaries[1].tokens).toBeGreaterThan(16_000)
    })
  })
})
