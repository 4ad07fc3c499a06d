// What real servers say of their windows, and how their real errors are read.
import { expect, setDefaultTimeout, test } from "bun:test"
import { askServer, forgetServed, servedBy } from "../../lib/context/server.ts"
import { readRefusal } from "../../lib/wire/refusal.ts"
import { logLines, pdf, png } from "../support/media.ts"
import { startLlamaCpp, startOllama } from "./support.ts"

setDefaultTimeout(180_000)

const modelOn = (server, name = "tiny") => ({ name: `local/${name}`, baseURL: server.url })
const chat = (server, content, { path = "/v1/chat/completions", ...rest } = {}) =>
  server.post(path, { model: "tiny", messages: [{ role: "user", content }], ...rest })
const read = async (response) => readRefusal({ status: response.status, text: await response.text() }).size
const image = { type: "image_url", image_url: { url: `data:image/png;base64,${png(8, 8).toBase64()}` } }

test("Ollama tells the window that a request will get, whatever was loaded before", async () => {
  await using ollama = await startOllama(4096)
  const model = modelOn(ollama)
  const again = () => {
    forgetServed(model)
    return servedBy(model)
  }
  expect(await askServer(model)).toBeUndefined()
  expect(await servedBy(model)).toEqual({ server: "Ollama", window: 4096 })
  expect(await askServer(modelOn(ollama, "Tiny:latest"))).toMatchObject({ window: 4096 })
  expect(await servedBy(modelOn(ollama, "absent"))).toBeUndefined()

  // The window is what it really keeps of a request, which it answers with no error.
  const { usage, choices } = await (await chat(ollama, logLines(30_000))).json()
  expect(choices[0].message.content).toBe("OK")
  expect(usage.prompt_tokens).toBeWithin(4000, 4097)

  await ollama.post("/api/copy", { source: "tiny", destination: "copy" })
  expect(await servedBy(modelOn(ollama, "copy"))).toMatchObject({ window: 4096 })

  await ollama.post("/api/create", { model: "coder", from: "tiny", system: "Write code.", stream: false })
  expect(await servedBy(modelOn(ollama, "coder"))).toMatchObject({ window: 4096 })
  const { models } = await (await fetch(`${ollama.root}/api/ps`)).json()
  expect(models.map(({ name }) => name)).toEqual(["tiny:latest"])

  await ollama.post("/api/generate", { model: "tiny", options: { num_ctx: 2048 } })
  expect(await askServer(model)).toMatchObject({ window: 2048 })
  expect(await again()).toMatchObject({ window: 4096 })

  await ollama.stop()
  expect(await servedBy(model)).toMatchObject({ window: 4096 })
  await ollama.start(8192)
  expect(await again()).toMatchObject({ window: 8192 })

  expect(await read(await chat(ollama, "hi", { model: "absent" }))).toBeUndefined()
})

test("llama.cpp tells one slot's window, and its errors are read", async () => {
  await using llama = await startLlamaCpp("--ctx-size", 8192, "--parallel", 2)
  expect(await servedBy(modelOn(llama))).toEqual({ server: "llama.cpp", window: 4096, slots: 2 })

  const paste = logLines(30_000)
  for (const path of ["/v1/chat/completions", "/v1/messages", "/v1/responses"]) {
    for (const stream of [false, true]) {
      const complaint = await read(await chat(llama, paste, { path, stream, input: paste, max_tokens: 100 }))
      expect(complaint).toMatchObject({ name: "contextLimit", value: 4096 })
      expect(complaint.counted).toBeGreaterThan(10_000)
    }
  }
  const document = { type: "file", file: { file_data: `data:application/pdf;base64,${pdf(1).toBase64()}` } }
  expect(await read(await chat(llama, [image]))).toMatchObject({ name: "attachmentType", type: "image" })
  expect(await read(await chat(llama, [document]))).toMatchObject({ name: "attachmentType", type: undefined })
  expect(await read(await chat(llama, "hi", { tool_choice: "sometimes" }))).toBeUndefined()
})

test("requests that use up llama.cpp's shared memory get an error that names no limit", async () => {
  await using llama = await startLlamaCpp("--ctx-size", 4096, "--parallel", 2, "--kv-unified")
  expect(await servedBy(modelOn(llama))).toMatchObject({ window: 4096, slots: 2 })
  const long = { ignore_eos: true, max_tokens: 1000, stream: true }
  const streams = await Promise.all([1, 2].map(async (seed) => (await chat(llama, logLines(6000, seed), long)).text()))
  const text = streams.join("").match(/\{"error".*/)[0]
  expect(readRefusal({ text }).size?.value).toBeUndefined()
  expect(readRefusal({ text }).words).toContain("Context size has been exceeded")
})
