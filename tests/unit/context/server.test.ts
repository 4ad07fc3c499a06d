// LM Studio's and vLLM's answers are shaped as their makers document them. tests/servers has real Ollama and llama.cpp.
import { expect, spyOn, test } from "bun:test"
import { askServer, forgetServed, servedBy } from "../../../lib/context/server.ts"
import { start } from "../../support/fitting.ts"
import { logLines } from "../../support/media.ts"

let servers = 0

/** A route gives JSON or a response. Each server has a path of its own, as ports recur and answers are remembered. */
function serve(routes) {
  const prefix = `/server-${servers++}`
  const asked = []
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const path = new URL(request.url).pathname.replace(prefix, "")
      asked.push(path)
      const answer = (await routes[path]?.(request)) ?? new Response("Not found", { status: 404 })
      return answer instanceof Response ? answer : Response.json(answer)
    },
  })
  const baseURL = `${server.url.origin}${prefix}/v1/`
  return {
    asked,
    baseURL,
    model: (name) => ({ name: `mine/${name}`, baseURL }),
    [Symbol.dispose]: () => server.stop(true),
  }
}

const vllm = (max_model_len) => ({
  "/v1/models": () => ({
    data: [
      { id: "Qwen/Qwen3-8B", parent: null, max_model_len },
      { id: "adapter", parent: "Qwen/Qwen3-8B", max_model_len: null },
    ],
  }),
})

test("vLLM is asked for the model by the name that requests use", async () => {
  using server = serve(vllm(32_768))
  for (const model of [
    server.model("Qwen/Qwen3-8B"),
    server.model("adapter"),
    { ...server.model("x"), id: "adapter" },
  ]) {
    expect(await askServer(model)).toEqual({ server: "vLLM", window: 32_768 })
  }
  expect(await askServer(server.model("other"))).toBeUndefined()
})

test.each([0, -1, 1.5, "8192", null])("a window of %p is no answer", async (window) => {
  using server = serve(vllm(window))
  expect(await servedBy(server.model("adapter"))).toBeUndefined()
})

test("a window that a refusal named gives way to a larger one that the server states later", async () => {
  const routes = { "/v1/models": () => ({ data: [] }) }
  using server = serve(routes)
  const model = { ...server.model("adapter"), context: 128_000 }
  const messages = [["user", logLines(120_000)]]
  const first = start({}, model)
  await first.send(messages)
  await first.refuse("This model's maximum context length is 16384 tokens. You requested 50000 tokens.")
  await first.step(messages)
  const isCut = async () =>
    (await start({}, model, { state: first.host.state }).send(messages)).texts[0] !== messages[0][1]
  expect(await isCut()).toBe(true)
  Object.assign(routes, vllm(128_000))
  expect(await isCut()).toBe(false)
})

test("LM Studio is asked until it has loaded the model, and then only when the answer is forgotten", async () => {
  const loaded_instances = []
  using server = serve({
    "/api/v1/models": () => ({ models: [{ key: "google/gemma", max_context_length: 262_144, loaded_instances }] }),
  })
  const model = server.model("google/gemma")
  expect(await servedBy(model)).toBeUndefined()
  loaded_instances.push({ id: "google/gemma", config: { context_length: 4096, parallel: 4 } })
  expect(await servedBy(model)).toEqual({ server: "LM Studio", window: 4096, slots: 4 })

  loaded_instances.unshift({ id: "google/gemma:2", config: { context_length: 9000 } })
  loaded_instances[1].config.context_length = 8192
  server.asked.length = 0
  expect(await servedBy(model)).toMatchObject({ window: 4096 })
  forgetServed(model)
  expect(await Promise.all([servedBy(model), servedBy(model)])).toMatchObject([{ window: 8192 }, { window: 8192 }])
  expect(server.asked).toEqual(["/api/v1/models"])
  expect(await servedBy(server.model("google/gemma:2"))).toMatchObject({ window: 9000 })
})

test("Ollama is not made to load a cloud model, nor any model for a report", async () => {
  const models = [
    { name: "big:cloud", digest: "a", remote_host: "https://example.com" },
    { name: "small:latest", digest: "b" },
  ]
  using server = serve({ "/api/ps": () => ({ models: [] }), "/api/tags": () => ({ models }) })
  await servedBy(server.model("big:cloud"))
  await askServer(server.model("small"))
  expect(server.asked).not.toContain("/api/generate")
  await servedBy(server.model("small"))
  expect(server.asked).toContain("/api/generate")
})

test("a loaded model's window is used where a proxy lets no load through", async () => {
  const listing = () => ({ models: [{ name: "small:latest", digest: "b", context_length: 4096 }] })
  using server = serve({ "/api/ps": listing, "/api/tags": listing })
  expect(await servedBy(server.model("small"))).toEqual({ server: "Ollama", window: 4096 })
})

test("a model that Ollama runs under another's name has the window of the one with its weights", async () => {
  const weights = { m: "1", coder: "1", other: "2", cold: "3" }
  const listed = Object.keys(weights).map((name) => ({ name, digest: name }))
  const running = [
    { ...listed[2], context_length: 2048 },
    { ...listed[0], context_length: 8192 },
  ]
  using server = serve({
    "/api/tags": () => ({ models: listed }),
    "/api/ps": () => ({ models: running }),
    "/api/show": async (request) => ({
      modelfile: `# FROM x\n\nFROM /blobs/${weights[(await request.json()).model]}\n`,
    }),
  })
  expect(await servedBy(server.model("coder"))).toEqual({ server: "Ollama", window: 8192 })
  expect(await servedBy(server.model("cold"))).toBeUndefined()
})

test("a redirect is not followed", async () => {
  using elsewhere = serve(vllm(8192))
  using server = serve({ "/v1/models": () => Response.redirect(`${elsewhere.baseURL}models`) })
  expect(await servedBy(server.model("adapter"))).toBeUndefined()
  expect(elsewhere.asked).toEqual([])
})

test("a server that never answers holds up one step, and no later one", async () => {
  using server = serve({ "/props": () => new Promise(() => {}) })
  expect(await servedBy(server.model("any"))).toBeUndefined()
  server.asked.length = 0
  expect(await servedBy(server.model("any"))).toBeUndefined()
  expect(server.asked).toEqual([])
})

test("a hosted provider is never asked", async () => {
  using fetching = spyOn(globalThis, "fetch").mockRejectedValue(new Error("No network"))
  for (const baseURL of ["https://api.example.com/v1", "not a URL", undefined]) {
    expect(await servedBy({ name: "ollama/any", baseURL })).toBeUndefined()
  }
  expect(fetching).not.toHaveBeenCalled()
})
