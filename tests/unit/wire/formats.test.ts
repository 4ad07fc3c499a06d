// Each way in which providers write content, tokens and cost in the four formats.
import { expect, test } from "bun:test"
import { FORMATS, formatOf } from "../../../lib/wire/formats.ts"
import { receive } from "../../../lib/wire/http.ts"
import { answerFor, sse } from "../../support/streams.ts"

async function read(format, ...events) {
  const { answer, facts } = answerFor(format)
  await (await receive(new Response(sse(events)), answer, () => undefined)).text()
  return { ...facts.endings[0], content: facts.content.map(({ kind, text }) => `${kind}: ${text}`) }
}

const delta = (delta) => ({ choices: [{ delta }] })
const item = (item) => ({ type: "response.output_item.added", item })
const text = (text) => ({ type: "text", text })

// biome-ignore format: one case a line
test.each([
  ["a list of parts", "chat", delta({ content: [{ thinking: [text("Hm")] }, text("Hi")] }), ["reasoning: Hm", "text: Hi"]],
  ["a refusal", "chat", delta({ content: "", refusal: "No" }), ["text: No"]],
  ["speech", "chat", delta({ audio: { transcript: "Hi" } }), ["text: Hi"]],
  ["a whole message", "chat", { choices: [{ message: { content: "Hi" } }] }, ["text: Hi"]],
  ["a delta beside the message so far", "chat", { choices: [{ delta: { content: "i" }, message: { content: "Hi" } }] }, ["text: i"]],
  ["Copilot's reasoning", "chat", delta({ reasoning_text: "Hm" }), ["reasoning: Hm"]],
  ["reasoning in details", "chat", delta({ reasoning_details: [{ summary: "Hm" }, { data: "sealed" }] }), ["reasoning: Hm"]],
  ["reasoning given twice", "chat", delta({ reasoning: "Hm", reasoning_details: [text("Hm")] }), ["reasoning: Hm"]],
  ["a call in the old form", "chat", delta({ function_call: { name: "ls" } }), ["call: ls"]],
  ["a custom tool's call", "chat", delta({ tool_calls: [{ custom: { input: "ls" } }] }), ["call: ls"]],
  ["a tool item with no name", "responses", item({ type: "shell_call" }), ["call: shell_call"]],
  ["an item that is no call", "responses", item({ type: "reasoning" }), []],
  ["a call in the opening message", "anthropic", { message: { content: [{ name: "ls" }] } }, ["call: ls"]],
  ["code for the provider to run", "gemini", { candidates: [{ content: { parts: [{ executableCode: {} }] } }] }, ["call: {}"]],
])("content: %s", async (_, format, event, content) => expect((await read(format, event)).content).toEqual(content))

const counts = { prompt_tokens: 100, completion_tokens: 10, total_tokens: 110 }
const usage = (fields) => ({ usage: { ...counts, ...fields } })
const details = (prompt_tokens_details, fields) => usage({ prompt_tokens_details, ...fields })
const turn = (input_tokens, output_tokens) => ({ input_tokens, output_tokens, cache_read_input_tokens: 4 })

// biome-ignore format: one case a line
test.each([
  ["under x_groq", "chat", { x_groq: usage() }, [100, 10, 0, 0]],
  ["inside the choice", "chat", { choices: [usage({ cached_tokens: 30 })] }, [70, 10, 30, 0]],
  ["with Mistral's cache count", "chat", usage({ num_cached_tokens: 30 }), [70, 10, 30, 0]],
  ["with DeepSeek's cache hits", "chat", usage({ prompt_cache_hit_tokens: 30 }), [70, 10, 30, 0]],
  ["with Anthropic's names", "chat", usage({ cache_read_input_tokens: 30, cache_creation_input_tokens: 5 }), [65, 10, 30, 5]],
  ["with LiteLLM's cache writes", "chat", details({ cache_creation_tokens: 5 }), [95, 10, 0, 5]],
  ["with cached ones apart from the prompt", "chat", details({ cached_tokens: 30 }, { total_tokens: 140 }), [100, 10, 30, 0]],
  ["with more cached than the prompt", "chat", details({ cached_tokens: 300 }, { total_tokens: undefined }), [100, 10, 300, 0]],
  ["with reasoning only in the total", "chat", details({ cached_tokens: 30 }, { total_tokens: 160 }), [70, 60, 30, 0]],
  ["with reasoning as long as the cache", "chat", details({ cached_tokens: 30 }, { total_tokens: 140, completion_tokens_details: { reasoning_tokens: 30 } }), [70, 40, 30, 0]],
  ["over iterations", "anthropic", { usage: { ...turn(9, 1), iterations: [turn(500, 20), turn(9, 1)] } }, [509, 21, 8, 0]],
  ["with what tools gave", "gemini", { usageMetadata: { promptTokenCount: 9, toolUsePromptTokenCount: 50, thoughtsTokenCount: 2 } }, [59, 2, 0, 0]],
])("tokens %s", async (_, format, event, [input, output, cacheRead, cacheWrite]) =>
  expect((await read(format, event)).usage).toMatchObject({ input, output, cacheRead, cacheWrite }),
)

test("cache writes for an hour outlast a later report that leaves them out", async () => {
  const first = { cache_creation_input_tokens: 50, cache_creation: { ephemeral_1h_input_tokens: 20 } }
  const { usage } = await read("anthropic", { message: { usage: first } }, { usage: { output_tokens: 3 } })
  expect(usage).toMatchObject({ cacheWrite: 50, cacheWriteHour: 20, output: 3 })
})

// biome-ignore format: one case a line
test.each([
  ["xAI", "chat", [usage({ cost_in_usd_ticks: 5e9 })]],
  ["Perplexity", "chat", [usage({ cost: { request_cost: 0.1, total_cost: 0.5 } })]],
  ["DeepInfra", "chat", [usage({ estimated_cost: 0.5 })]],
  ["Venice", "chat", [{ ...usage(), cost: { usd: 0.5 } }]],
  ["Vercel with the user's own key", "chat", [usage({ cost: 0, is_byok: true, market_cost: 0.5 })]],
  ["Copilot", "responses", [{ type: "response.completed", response: {}, copilot_usage: { total_nano_aiu: 5e10 } }]],
  ["OpenRouter in Anthropic's format", "anthropic", [{ usage: { output_tokens: 3, cost: 0.5 } }]],
  ["Zen after the finish", "chat", [{ choices: [{ finish_reason: "stop" }], ...usage() }, { choices: [], cost: "0.5" }]],
  ["Zen after [DONE]", "chat", [usage(), "[DONE]", { choices: [], cost: "0.5" }]],
  ["Zen after message_stop", "anthropic", [{ type: "message_stop" }, { type: "ping", cost: "0.5" }]],
  ["Zen after response.completed", "responses", [{ type: "response.completed" }, { type: "ping", cost: "0.5" }]],
  ["Zen in a ping", "gemini", [{ type: "ping", cost: "0.5" }]],
])("the cost is read from %s", async (_, format, events) => expect((await read(format, ...events)).usage.cost).toBe(0.5))

test("a cost of null is not one of zero", async () => {
  const ending = await read("chat", { ...usage({ cost: null, cost_in_usd_ticks: null }), cost: null })
  expect(ending.usage.cost).toBeUndefined()
})

test("an opening message that has its finish is complete", async () => {
  expect((await read("anthropic", { message: { stop_reason: "tool_use" } })).finish).toBe("tool_use")
})

test("Vertex serves Mistral with chat events", () => {
  expect(formatOf("https://example.com/publishers/mistralai/models/codestral:streamRawPredict")).toBe(FORMATS.chat)
})

test.each([0.5, "0.5", { usd: 0.5 }])("a cost of %j in a later usage keeps the tokens before it", async (cost) => {
  const { usage: counted } = await read("chat", usage({ cached_tokens: 30 }), { usage: { cost } })
  expect(counted).toMatchObject({ input: 70, output: 10, cacheRead: 30, cost: 0.5 })
})
