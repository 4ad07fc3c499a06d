// Real OpenCode on real model servers, judged by what the model is given.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { startLlamaCpp, startOllama } from "./support.ts"

setDefaultTimeout(240_000)

const WINDOW = 16_384
const TASK = "Your task is to audit the heron service."
const QUESTION = "Which worker was the slowest?"
const paste = (chars) => `${logLines(chars)}\n\n${QUESTION}`

/** Passes everything on to `server`, and keeps each chat request. With `chatOnly`, it is a gateway that hides the rest. */
function recorder(server, { chatOnly = false } = {}) {
  const chats = []
  const proxy = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    async fetch(request) {
      const { pathname, search } = new URL(request.url)
      const isChat = pathname.endsWith("/chat/completions")
      if (chatOnly && !isChat) return new Response("Not found", { status: 404 })
      // llama.cpp refuses a pattern that is not anchored at both ends, and 2.x has one in a tool's schema.
      const body = (await request.text()).replaceAll('"^ses"', '"^ses.*$"') || undefined
      const response = await fetch(server.root + pathname + search, { method: request.method, body })
      const { status } = response
      const text = await response.text()
      if (isChat)
        chats.push({ body: JSON.parse(body), status, tokens: Number(/"prompt_tokens":(\d+)/.exec(text)?.[1]) })
      return new Response(text, { status, headers: { "content-type": response.headers.get("content-type") } })
    },
  })
  return { chats, url: `${proxy.url.origin}/v1`, [Symbol.dispose]: () => proxy.stop(true) }
}

/** OpenCode is told that the model has a window of 200k. */
function providerAt({ url }) {
  const models = { tiny: { limit: { context: 200_000, output: 4096 }, tool_call: true } }
  return { npm: "@ai-sdk/openai-compatible", options: { baseURL: url, apiKey: "none" }, models }
}

function homeOn(host, server, options) {
  const opencode = {
    provider: { local: providerAt(server) },
    model: "local/tiny",
    small_model: "local/tiny",
    agent: {},
  }
  return makeHome(host, { opencode, ...options })
}

/** The prompt after Ollama has dropped the messages that do not fit. */
async function rendered(ollama, { body }) {
  const response = await ollama.post("/v1/chat/completions", { ...body, stream: false, _debug_render_only: true })
  return (await response.json())._debug_info.rendered_template
}

describe.each(hosts)("OpenCode $version", (host) => {
  test("falls back from a used-up plan to Ollama, with signed thinking in the history", async () => {
    await using ollama = await startOllama(WINDOW)
    using proxy = recorder(ollama)
    const work = { reasoning: "Hm.", calls: [host.shell("echo heron")] }
    const reply = ({ step }) => (step ? refusal(429, "The usage limit has been reached") : work)
    using home = makeHome(host, { reply, format: "anthropic", concurrency: { fallback: { local: ["gpu/tiny"] } } })
    const { provider, ...rest } = JSON.parse(home.read(".config/opencode/opencode.json"))
    const opencode = { ...rest, provider: { ...provider, gpu: providerAt(proxy) }, enabled_providers: ["local", "gpu"] }
    home.write(".config/opencode/opencode.json", opencode)
    expect((await home.run(TASK, { timeout: 200_000 })).code).toBe(0)
    const [{ status, body }] = proxy.chats
    expect([status, body.messages.map(({ role }) => role)]).toEqual([200, ["system", "user", "assistant", "tool"]])
  })

  test("without the guard, Ollama drops the task and reports no error", async () => {
    await using ollama = await startOllama(WINDOW)
    using proxy = recorder(ollama)
    using home = homeOn(host, proxy, { install: "none" })
    const api = await serve(home)
    const session = await api.create()
    await api.prompt(session, TASK)
    await api.prompt(session, paste(100_000))
    expect(proxy.chats.at(-1)).toMatchObject({ status: 200, tokens: WINDOW })
    expect(await rendered(ollama, proxy.chats.at(-1))).not.toContain(TASK)
  })

  test("Ollama's prompt holds the task and the question, and whatever fits is sent whole", async () => {
    await using ollama = await startOllama(WINDOW)
    using proxy = recorder(ollama)
    using home = homeOn(host, proxy)
    const api = await serve(home)
    /** The last prompt as the model gets it. One that fills the window has lost its start. */
    async function given(window, ...prompts) {
      const session = await api.create()
      for (const prompt of prompts) await api.prompt(session, prompt)
      expect(proxy.chats.at(-1).tokens).toBeLessThan(window)
      return rendered(ollama, proxy.chats.at(-1))
    }

    // The model has never been loaded when this first request is fitted.
    const first = await given(WINDOW, `${TASK}\n\n${paste(100_000)}`)
    const later = await given(WINDOW, TASK, paste(100_000))
    for (const prompt of [first, later]) {
      expect(prompt).toContain(TASK)
      expect(prompt).toContain(QUESTION)
    }
    expect(await given(WINDOW, TASK, paste(8000))).toContain(paste(8000))

    await ollama.stop()
    await ollama.start(2 * WINDOW)
    expect(await given(2 * WINDOW, TASK, paste(35_000))).toContain(paste(35_000))
  })

  test("where Ollama's default window cannot hold the instructions, the user is told how to raise it", async () => {
    await using ollama = await startOllama(4096)
    using home = homeOn(host, ollama)
    const api = await serve(home)
    const session = await api.create()
    const stderr = []
    api.child.stderr.pipeTo(new WritableStream({ write: (chunk) => void stderr.push(chunk) }))
    await api.prompt(session, TASK)
    expect(await api.transcript(session)).toContain('"OK"')
    // 1.x has no toast without its terminal UI, and 2.x puts a notice in the session.
    const told = () => (host.major === 1 ? Buffer.concat(stderr).toString() : api.transcript(session))
    await until(async () => /4,096.*OLLAMA_CONTEXT_LENGTH/.test(await told()))
  })

  test.each([
    ["is fitted before it leaves", false, [200]],
    ["is refused behind a gateway, and answered in the same turn", true, [400, 200]],
  ])("a paste too large for llama.cpp %s", async (_, chatOnly, statuses) => {
    await using llama = await startLlamaCpp("--ctx-size", WINDOW, "--parallel", 1)
    using proxy = recorder(llama, { chatOnly })
    using home = homeOn(host, proxy)
    const { code, stdout } = await home.run(`${TASK}\n\n${paste(100_000)}`)
    expect(proxy.chats.map(({ status }) => status)).toEqual(statuses)
    expect([code, stdout.trim()]).toEqual([0, "OK"])
    const sent = JSON.stringify(proxy.chats.at(-1).body.messages)
    expect(sent).toContain(TASK)
    expect(sent).toContain(QUESTION)
  })
})
