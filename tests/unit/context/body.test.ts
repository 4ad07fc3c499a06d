// A refused summary, fitted in each provider's own format.
import { expect, test } from "bun:test"
import { FORMATS } from "../../../lib/wire/formats.ts"
import { start } from "../../support/fitting.ts"
import { logLines, png } from "../../support/media.ts"

const log = logLines(200_000)
const data = png(9, 9).toString("base64")
const url = `data:image/png;base64,${data}`
const call = JSON.stringify({ path: "log" })
const note = expect.stringContaining("is left out")

const BODIES = {
  chat: (text, media = { type: "image_url", image_url: { url } }, output = 32_000) => ({
    max_tokens: output,
    messages: [
      { role: "system", content: "Rules" },
      { role: "user", content: [media] },
      { role: "assistant", content: null, tool_calls: [{ id: "c", function: { name: "read", arguments: call } }] },
      { role: "tool", tool_call_id: "c", content: text },
      { role: "user", content: "Summarise" },
    ],
  }),
  responses: (text, media = { type: "input_image", image_url: url }, output = 32_000) => ({
    max_output_tokens: output,
    instructions: "Rules",
    input: [
      { role: "user", content: [media] },
      { type: "function_call", call_id: "c", name: "read", arguments: call },
      { type: "function_call_output", call_id: "c", output: text },
      { role: "user", content: [{ type: "input_text", text: "Summarise" }] },
    ],
  }),
  anthropic: (
    text,
    media = { type: "image", source: { type: "base64", media_type: "image/png", data } },
    output = 32_000,
  ) => ({
    max_tokens: output,
    system: [{ type: "text", text: "Rules" }],
    messages: [
      { role: "user", content: [media] },
      {
        role: "assistant",
        content: [
          ...(text === log ? [{ type: "thinking", thinking: "Hm", signature: "s" }] : []),
          { type: "tool_use", id: "c", input: {} },
        ],
      },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "c", content: text }] },
    ],
  }),
  gemini: (text, media = { inlineData: { mimeType: "image/png", data } }, output = 32_000) => ({
    generationConfig: { maxOutputTokens: output },
    contents: [
      { role: "user", parts: [media] },
      { role: "model", parts: [{ functionCall: { name: "read", args: {} }, thoughtSignature: "s" }] },
      { role: "user", parts: [{ functionResponse: { name: "read", response: { content: text } } }] },
    ],
  }),
}

test.each([
  ["chat", { type: "text", text: note }],
  ["responses", { type: "input_text", text: note }],
  ["anthropic", { type: "text", text: note }],
  ["gemini", { text: note }],
])("in %s, text, attachments and output are cut, and the rest is as it was", async (format, placeholder) => {
  const model = { context: 200_000, output: 32_000 }
  const stage = start({}, model)
  const { send } = stage
  const refuse = (text, body) => stage.refuse(text, 400, { kind: "compaction", body, format: FORMATS[format] })
  await send([["user", log, { mime: "image/png", bytes: png(9, 9) }]], { kind: "compaction", reshapeable: false })
  const first = await refuse("maximum context length is 32000 tokens", JSON.stringify(BODIES[format](log)))
  const second = await refuse("This model supports up to 0 images", first.body)
  const cut = expect.stringMatching(/of 200,0\d\d characters are cut/)
  expect(JSON.parse(first.body)).toEqual(BODIES[format](cut, undefined, expect.any(Number)))
  expect(JSON.parse(second.body)).toEqual(BODIES[format](cut, placeholder, expect.any(Number)))
  expect(second.body.length).toBeWithin(40_000, 62_000)
  expect(Number(second.body.match(/okens":(\d+)/)[1])).toBeWithin(4000, 8000)
})

const TOO_LONG = "maximum context length is 32000 tokens"

test("a refused summary whose body cannot be read is left to the host", async () => {
  const stage = start({}, { context: 200_000 })
  await stage.send([["user", log]], { kind: "compaction" })
  expect(await stage.refuse(TOO_LONG, 400, { kind: "compaction" })).toEqual({ action: "host" })
})

test("a summary that follows a refused step is sent again from its own body", async () => {
  const stage = start({}, { context: 200_000 })
  await stage.send([["user", log]])
  await stage.refuse("Input is too long", 400, { body: JSON.stringify({ messages: [{ role: "user", content: log }] }) })
  await stage.send([["user", log]], { kind: "compaction" })
  expect(
    (await stage.refuse(TOO_LONG, 400, { kind: "compaction", body: JSON.stringify(BODIES.chat(log)) })).body,
  ).toContain("Summarise")
})
