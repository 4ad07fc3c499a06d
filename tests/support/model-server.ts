// An OpenAI-compatible model on loopback. It counts true tokens and refuses what real providers refuse.
import { countTokens } from "gpt-tokenizer/encoding/o200k_base"

export const OUTPUT_TOKENS = 10
const IMAGE_TOKENS = 800
const SUMMARY = "## Objective\n- Go on with the work."

export const refusal = (status, message, headers = {}) => ({ refusal: { status, message, headers } })

const partsOf = (message) =>
  typeof message.content === "string" ? [{ type: "text", text: message.content }] : (message.content ?? [])

export const textOf = (message) =>
  partsOf(message)
    .map((part) => part.text ?? "")
    .join("\n")

const counted = new Map()
function tokensOf(text) {
  if (!counted.has(text)) {
    // The tokenizer is quadratic in the length of an unbroken run.
    const chunks = text.match(/[\s\S]{1,2000}/g) ?? []
    counted.set(
      text,
      chunks.reduce((sum, chunk) => sum + countTokens(chunk), 0),
    )
  }
  return counted.get(text)
}

function kindOf(body) {
  const last = textOf(body.messages.at(-1))
  if (/title generator/i.test(textOf(body.messages[0])) || last.endsWith("Reply with only the title.")) return "title"
  if (!body.tools?.length || /MUST summarize|Update the existing checkpoint/.test(last)) return "compaction"
  return "agent"
}

function describe(raw, headers, earlier) {
  const body = JSON.parse(raw)
  const { messages } = body
  const parts = messages.flatMap(partsOf)
  const images = parts.filter((part) => part.type === "image_url").map((part) => part.image_url.url)
  const calls = messages.flatMap((message) => message.tool_calls ?? []).map((call) => call.function.arguments)
  const texts = [...messages.map(textOf), ...calls]
  const session = headers.get("x-opencode-session-id") ?? headers.get("x-session-affinity")
  const kind = kindOf(body)
  return {
    body,
    messages,
    images,
    session,
    kind,
    model: body.model,
    child: headers.has("x-parent-session-id"),
    files: parts.filter((part) => part.type === "file"),
    bytes: Buffer.byteLength(raw),
    text: texts.join("\n"),
    last: textOf(messages.at(-1)),
    prompt: textOf(messages.find((message) => message.role === "user")),
    step: earlier.filter((other) => other.session === session && other.kind === kind && !other.refused).length,
    tokens:
      [...texts, JSON.stringify(body.tools ?? [])].reduce((sum, text) => sum + tokensOf(text) + 4, 0) +
      images.length * IMAGE_TOKENS,
    started: performance.now(),
  }
}

function malformed({ messages, text }) {
  if (messages.slice(1).some((message) => message.role === "system")) return "System message must be at the beginning"
  if (messages.at(-1).role === "assistant") return "The conversation must end with a user message"
  if (!text.isWellFormed()) return "The request body is not valid JSON: no low surrogate in string"
  const open = new Set()
  for (const message of messages) {
    if (message.role === "tool" && !open.delete(message.tool_call_id)) return "A tool result has no call"
    if (message.role !== "tool" && open.size) return "A tool call has no result"
    for (const call of message.tool_calls ?? []) open.add(call.id)
  }
  return open.size ? "A tool call has no result" : undefined
}

let callCount = 0
function stream(request, reply) {
  const calls = (reply.calls ?? []).map(([name, input], index) => ({
    index,
    id: reply.callId ?? `call_${++callCount}`,
    type: "function",
    function: { name, arguments: JSON.stringify(input) },
  }))
  const usage = {
    prompt_tokens: request.tokens,
    completion_tokens: OUTPUT_TOKENS,
    total_tokens: request.tokens + OUTPUT_TOKENS,
    prompt_tokens_details: { cached_tokens: reply.cachedTokens ?? 0 },
  }
  const chunks = [
    { choices: [{ index: 0, delta: calls.length ? { tool_calls: calls } : { content: reply.text ?? "Done." } }] },
    { choices: [{ index: 0, delta: {}, finish_reason: calls.length ? "tool_calls" : "stop" }], usage },
  ]
  const events = chunks.map((chunk) => `data: ${JSON.stringify({ id: "reply", model: request.model, ...chunk })}\n\n`)
  return new Response(`${events.join("")}data: [DONE]\n\n`, { headers: { "content-type": "text/event-stream" } })
}

/**
 * `reply(request)` scripts the agent: `{ text }`, `{ calls: [[tool, input]] }` or `refusal(...)`, and may wait.
 * `refuse(request)` adds a provider's own rule, for every kind of request.
 */
export function modelServer({ window = Infinity, reply = () => ({}), refuse = () => undefined } = {}) {
  const requests = []

  async function answer(request) {
    const fault = malformed(request)
    if (fault) return refusal(400, fault)
    const own = refuse(request)
    if (own) return own
    const wanted = request.tokens + (request.body.max_tokens ?? request.body.max_completion_tokens ?? 0)
    if (wanted > window) {
      return refusal(400, `This model's maximum context length is ${window} tokens. You requested ${wanted} tokens.`)
    }
    if (request.kind === "agent") return (await reply(request)) ?? {}
    return { text: request.kind === "title" ? "A title" : SUMMARY }
  }

  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 0,
    async fetch(incoming) {
      if (!incoming.url.endsWith("/chat/completions")) return new Response("Not found", { status: 404 })
      const request = describe(await incoming.text(), incoming.headers, requests)
      requests.push(request)
      incoming.signal.addEventListener("abort", () => {
        request.ended ??= performance.now()
      })
      const answered = await answer(request)
      request.ended ??= performance.now()
      if (!answered.refusal) return stream(request, answered)
      const { status, message, headers } = answered.refusal
      request.refused = message
      return Response.json({ error: { message } }, { status, headers })
    },
  })

  return {
    url: `http://127.0.0.1:${server.port}/v1`,
    requests,
    agent: () => requests.filter((request) => request.kind === "agent"),
    children: () => requests.filter((request) => request.child),
    refused: () => requests.filter((request) => request.refused).map((request) => request.refused),
    stop: () => server.stop(true),
  }
}

/** The most requests that were open at one moment. */
export function peak(requests) {
  const openAt = (time) => requests.filter((other) => other.started <= time && time < (other.ended ?? Infinity))
  return Math.max(0, ...requests.map((request) => openAt(request.started).length))
}
