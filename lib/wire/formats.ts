// The providers' formats: where each is sent, the fields of its body, and what the events of its answer say.
// An event of any other shape says nothing.
import { recordsIn } from "../base/records.ts"
import type { Attachment, Content, Format, Tokens } from "../core/contract.ts"
import { fromDataUrl } from "../core/draft.ts"

/** Collects what one answer's events say. */
export interface Sink {
  content(kind: Content["kind"], text: unknown): void
  /** A later report replaces an earlier one, field by field. */
  usage(tokens: Partial<Tokens>, cost?: unknown): void
  finish(reason: unknown): void
  /** Nothing of the answer follows. */
  done(): void
  error(error: unknown): void
}

// biome-ignore lint/suspicious/noExplicitAny: JSON from a provider, read with optional chains and checked in the sink
type Json = any

export interface WireFormat extends Format {
  /** Matches the URL of a request, without its query. */
  path: RegExp
  read(event: Json, sink: Sink): void
  /** The fewest events that answer with this text. */
  answer(text: string): object[]
}

export const FORMATS = {
  chat: {
    path: /\/chat\/completions$|\/(mistralai|ai21)\/.*:streamRawPredict$/,
    read: chat,
    answer: (content) => [{ choices: [{ index: 0, delta: { content }, finish_reason: "stop" }] }],
    messages: "messages",
    fixed: ["tools"],
    texts: ["text", "content"],
    sealed: ["arguments"],
    textType: "text",
    outputLimits: ["max_tokens", "max_completion_tokens"],
    callsIn: ({ tool_calls }) => recordsIn(tool_calls),
    resultsIn: (message) => (message.role === "tool" ? [message] : []),
    toolFields: { call: "id", result: "tool_call_id", input: "arguments" },
    attachmentIn: ({ image_url, file }: Json) => inDataUrl(image_url?.url ?? file?.file_data),
  },
  responses: {
    path: /\/responses$/,
    read: responses,
    answer: (delta) => [
      { type: "response.output_item.added", output_index: 0, item: { type: "message", id: "msg" } },
      { type: "response.output_text.delta", item_id: "msg", delta },
      { type: "response.completed", response: {} },
    ],
    messages: "input",
    fixed: ["tools", "instructions"],
    texts: ["text", "content", "output"],
    sealed: ["arguments"],
    textType: "input_text",
    outputLimits: ["max_output_tokens"],
    callsIn: (item) => (String(item.type).endsWith("_call") ? [item] : []),
    resultsIn: (item) => (String(item.type).endsWith("_output") ? [item] : []),
    toolFields: { call: "call_id", result: "call_id", input: "arguments" },
    attachmentIn: ({ image_url, file_data }) => inDataUrl(image_url ?? file_data),
  },
  anthropic: {
    path: /\/messages$|:streamRawPredict$/,
    read: anthropic,
    answer: (text) => [
      { type: "content_block_start", index: 0, content_block: { type: "text", text } },
      { type: "message_delta", delta: { stop_reason: "end_turn" } },
      { type: "message_stop" },
    ],
    messages: "messages",
    fixed: ["tools", "system"],
    texts: ["text", "content"],
    sealed: ["thinking"],
    textType: "text",
    outputLimits: ["max_tokens"],
    callsIn: ({ content }) => recordsIn(content).filter(({ type }) => type === "tool_use"),
    resultsIn: ({ content }) => recordsIn(content).filter(({ type }) => type === "tool_result"),
    toolFields: { call: "id", result: "tool_use_id", input: "input" },
    attachmentIn: ({ source }: Json) => inline(source?.media_type, source?.data),
  },
  gemini: {
    path: /:streamGenerateContent$/,
    read: gemini,
    answer: (text) => [{ candidates: [{ content: { role: "model", parts: [{ text }] }, finishReason: "STOP" }] }],
    messages: "contents",
    fixed: ["tools", "toolConfig", "systemInstruction"],
    texts: ["text", "content", "output"],
    sealed: [],
    settings: "generationConfig",
    outputLimits: ["maxOutputTokens"],
    callsIn: ({ parts }) => recordsIn(recordsIn(parts).map((part) => part.functionCall)),
    resultsIn: ({ parts }) => recordsIn(recordsIn(parts).map((part) => part.functionResponse)),
    toolFields: { call: "id", result: "id", input: "args" },
    attachmentIn: ({ inlineData }: Json) => inline(inlineData?.mimeType, inlineData?.data),
  },
} satisfies Record<string, WireFormat>

export const formatOf = (url: string): WireFormat | undefined =>
  Object.values(FORMATS).find(({ path }) => path.test(url))

/** The text with which a request's last message ends, if it does. */
export function lastTextIn(body: string, { messages }: Format): string {
  const { parts, content = parts } = JSON.parse(body)[messages]?.at(-1) ?? {}
  return typeof content === "string" ? content : (content?.at(-1)?.text ?? "")
}

const inline = (mime: unknown, base64: unknown): Attachment | undefined =>
  typeof base64 === "string" ? { mime: String(mime), base64 } : undefined

const inDataUrl = (url: unknown): Attachment | undefined =>
  typeof url === "string" ? fromDataUrl(url, url.slice("data:".length, url.indexOf(";"))) : undefined

/** The usage of OpenAI's two formats, under each name that the providers who copy them use. */
function openAiTokens(usage: Json): Partial<Tokens> {
  const all = { ...usage, ...usage.prompt_tokens_details, ...usage.input_tokens_details }
  const [prompt, output] = [all.prompt_tokens ?? all.input_tokens, all.completion_tokens ?? all.output_tokens]
  if (prompt === undefined && output === undefined) return {}
  const cacheRead =
    all.cached_tokens || all.num_cached_tokens || all.prompt_cache_hit_tokens || all.cache_read_input_tokens || 0
  const cacheWrite = all.cache_write_tokens || all.cache_creation_input_tokens || all.cache_creation_tokens || 0
  const cached = cacheRead + cacheWrite
  // Most count cached tokens within the prompt, and reasoning within the output. The total gives away those who do not.
  const beyond = all.total_tokens - prompt - output
  const isApart = cached > prompt || (beyond === cached && beyond !== all.completion_tokens_details?.reasoning_tokens)
  const input = isApart ? prompt : prompt - cached
  return { input, output: Math.max(output ?? 0, all.total_tokens - input - cached || 0), cacheRead, cacheWrite }
}

/** Passes on an event's tokens with the dollars that it states, which may also come in an event of their own. */
function report(sink: Sink, event: Json, usage: Json, tokensOf: (usage: Json) => Partial<Tokens>): void {
  const copilot = event.copilot_usage ?? event.response?.copilot_usage
  if (!usage && !copilot && event.cost === undefined) return
  const { cost, is_byok, cost_details, market_cost, cost_in_usd_ticks, estimated_cost } = usage ?? {}
  const stated = [
    // With the user's own key, a gateway's `cost` is only its fee, and the model's maker bills the rest.
    is_byok ? cost + (cost_details?.upstream_inference_cost ?? market_cost) : Number.parseFloat(cost),
    cost?.total_cost ?? cost?.usd ?? estimated_cost, // Perplexity, Hyper, DeepInfra
    (cost_in_usd_ticks ?? Number.NaN) / 1e10, // xAI
    (copilot?.total_nano_aiu ?? Number.NaN) / 1e11,
    event.cost?.usd ?? Number.parseFloat(event.cost), // Venice, and OpenCode's Go and Zen
  ].find(Number.isFinite)
  if (usage || stated !== undefined) sink.usage(usage ? tokensOf(usage) : {}, stated)
}

/** Content is a text or a list of parts, and Mistral's thinking is such a list inside a part. */
function readParts(sink: Sink, kind: Content["kind"], content: Json): void {
  if (!Array.isArray(content)) sink.content(kind, content?.text ?? content?.summary ?? content)
  else for (const part of content) readParts(sink, part?.thinking ? "reasoning" : kind, part?.thinking ?? part)
}

function chat(event: Json, sink: Sink): void {
  const { message, delta = message, finish_reason, error, usage } = event.choices?.[0] ?? {}
  if (delta) {
    const { reasoning_content, reasoning, reasoning_text, reasoning_details, function_call } = delta
    readParts(sink, "reasoning", reasoning_content || reasoning || reasoning_text || reasoning_details)
    readParts(sink, "text", delta.content || delta.refusal || delta.audio?.transcript)
    for (const call of delta.tool_calls ?? (function_call ? [function_call] : [])) {
      const { name, arguments: args, input } = call.function ?? call.custom ?? call
      sink.content("call", name)
      sink.content("call", args ?? input)
    }
  }
  report(sink, event, event.usage ?? event.x_groq?.usage ?? usage, openAiTokens)
  if (finish_reason) sink.finish(finish_reason)
  if (event.error ?? error) sink.error(event.error ?? error)
}

function responses(event: Json, sink: Sink): void {
  const type: string = event.type ?? ""
  const isText = type === "response.output_text.delta" || type === "response.refusal.delta"
  if (isText || type.endsWith(".delta")) {
    sink.content(isText ? "text" : type.includes("reasoning") ? "reasoning" : "call", event.delta)
    return
  }
  // The items of the provider's own tools, such as `shell_call`, have a type and no name.
  if (type === "response.output_item.added" && !["message", "reasoning"].includes(event.item?.type))
    sink.content("call", event.item?.name ?? event.item?.type)
  const { usage, status, error, incomplete_details } = event.response ?? {}
  report(sink, event, usage, openAiTokens)
  if (type === "response.failed") sink.error(error ?? event)
  else if (type === "error" || event.error) sink.error({ status: event.status, ...(event.error ?? event) })
  if (type !== "response.completed" && type !== "response.incomplete" && type !== "response.done") return
  sink.finish(incomplete_details?.reason ?? status ?? "completed")
  sink.done()
}

function anthropicTokens(usage: Json): Partial<Tokens> {
  // The outer counts leave out the iterations that a compaction or an advisor took, which are billed too.
  const turns: Json[] = usage.iterations?.length ? usage.iterations : [usage]
  const sum = (countOf: (turn: Json) => number | undefined) =>
    turns.map(countOf).reduce((total, count) => (total ?? 0) + (count ?? 0))
  return {
    input: sum((turn) => turn.input_tokens),
    output: sum((turn) => turn.output_tokens),
    cacheRead: sum((turn) => turn.cache_read_input_tokens),
    cacheWrite: sum((turn) => turn.cache_creation_input_tokens),
    cacheWriteHour: sum((turn) => turn.cache_creation?.ephemeral_1h_input_tokens),
  }
}

function anthropic(event: Json, sink: Sink): void {
  // A call that the model's own code makes comes whole, in the opening message.
  for (const block of event.message?.content ?? [event.delta ?? event.content_block ?? {}]) {
    sink.content("text", block.text)
    sink.content("reasoning", block.thinking)
    sink.content("call", block.partial_json ?? block.name)
  }
  sink.finish((event.delta ?? event.message)?.stop_reason)
  report(sink, event, event.usage ?? event.message?.usage, anthropicTokens)
  if (event.error) sink.error(event.error)
  if (event.type === "message_stop") sink.done()
}

function gemini(event: Json, sink: Sink): void {
  // Google's Code Assist wraps each event.
  const { candidates, usageMetadata: usage, promptFeedback } = event.response ?? event
  for (const part of candidates?.[0]?.content?.parts ?? []) {
    const call = part.functionCall ?? part.executableCode ?? part.toolCall
    if (call) sink.content("call", JSON.stringify(call))
    else sink.content(part.thought ? "reasoning" : "text", part.text)
  }
  report(sink, event, usage?.promptTokenCount === undefined ? undefined : usage, (counts) => ({
    input: counts.promptTokenCount + (counts.toolUsePromptTokenCount ?? 0) - (counts.cachedContentTokenCount ?? 0),
    output: (counts.candidatesTokenCount ?? 0) + (counts.thoughtsTokenCount ?? 0),
    cacheRead: counts.cachedContentTokenCount ?? 0,
  }))
  sink.finish(candidates?.[0]?.finishReason ?? promptFeedback?.blockReason)
  if (event.error) sink.error(event.error)
}
