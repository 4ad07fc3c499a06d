// One description of a request for all formats. Each format first puts its messages in Chat Completions' shape.
import { countTokens } from "gpt-tokenizer/encoding/o200k_base"

const IMAGE_TOKENS = 800

export const partsOf = (message) =>
  typeof message.content === "string" ? [{ type: "text", text: message.content }] : (message.content ?? [])

export const textOf = (message) =>
  partsOf(message)
    .map((part) => part.text ?? "")
    .join("\n")

export const textPart = (text) => ({ type: "text", text })

export const mediaPart = (url, filename) =>
  url.startsWith("data:image/")
    ? { type: "image_url", image_url: { url } }
    : { type: "file", file: { filename, file_data: url } }

export const toolCall = (id, name, input) => ({ id, type: "function", function: { name, arguments: input } })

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

const digest = (value) => Bun.hash(JSON.stringify(value)).toString(36)

/** Like Claude's, a signature covers the reasoning's text, and apart from that the tools and messages before it. */
export const sign = (text, { tools, messages }) => `signed.${digest(text)}.${digest([tools, messages])}`

function reasoningIn(messages, tools) {
  return messages.flatMap(({ thinking = [] }, index) =>
    thinking.map(({ text, signature }) => ({
      text,
      signature,
      bound: signature === sign(text, { tools, messages: messages.slice(0, index) }),
    })),
  )
}

function kindOf(messages, tools) {
  const last = textOf(messages.at(-1))
  if (/title generator/i.test(textOf(messages[0])) || last.endsWith("Reply with only the title.")) return "title"
  if (!tools.length || /MUST summarize|Update the existing checkpoint/.test(last)) return "compaction"
  return "agent"
}

/** `whole` is the body with the history that a WebSocket's frame leaves out. `earlier` are the server's requests. */
export function describe({ format, transport, url, headers, raw, body, whole = body }, earlier) {
  const { messages, model = whole.model, maxOutput } = format.read(whole, url)
  const { tools = [] } = whole
  const parts = messages.flatMap(partsOf)
  const images = parts.filter((part) => part.type === "image_url").map((part) => part.image_url.url)
  const calls = messages.flatMap((message) => message.tool_calls ?? []).map((call) => call.function.arguments)
  const reasoning = reasoningIn(messages, tools)
  const texts = [...messages.map(textOf), ...calls, ...reasoning.map(({ text }) => text)]
  const session = headers["x-opencode-session-id"] ?? headers["x-session-affinity"]
  const parent = headers["x-parent-session-id"]
  const kind = kindOf(messages, tools)
  return {
    format: format.name,
    transport,
    url,
    headers,
    raw,
    body,
    messages,
    tools,
    images,
    reasoning,
    session,
    parent,
    kind,
    model,
    maxOutput,
    child: parent !== undefined,
    files: parts.filter((part) => part.type === "file"),
    bytes: Buffer.byteLength(raw),
    text: texts.join("\n"),
    last: textOf(messages.at(-1)),
    prompt: textOf(messages.find((message) => message.role === "user")),
    step: earlier.filter((other) => other.session === session && other.kind === kind && !other.refused).length,
    tokens:
      [...texts, JSON.stringify(tools)].reduce((sum, text) => sum + tokensOf(text) + 4, 0) +
      images.length * IMAGE_TOKENS,
    chunks: 0,
    started: performance.now(),
  }
}

/** Why a strict provider would refuse the request, whatever its size. */
export function malformed({ format, messages, text, reasoning }) {
  const lateSystem = messages.slice(1).some((message) => message.role === "system")
  if (format === "chat" && lateSystem) return "System message must be at the beginning"
  if (messages.at(-1).role === "assistant") return "The conversation must end with a user message"
  if (!text.isWellFormed()) return "The request body is not valid JSON: no low surrogate in string"
  const edited = ({ text, signature }) => signature?.startsWith("signed.") && !signature.includes(digest(text))
  if (format === "anthropic" && reasoning.some(edited)) return "Invalid `signature` in `thinking` block"
  const open = new Set()
  for (const message of messages) {
    if (message.role === "tool" && !open.delete(message.tool_call_id)) return "A tool result has no call"
    if (message.role !== "tool" && open.size) return "A tool call has no result"
    for (const call of message.tool_calls ?? []) open.add(call.id)
  }
  return open.size ? "A tool call has no result" : undefined
}
