// The providers' formats: where each is sent, the fields of its body, and what the events of its answer say.
// An event of any other shape says nothing.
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
}

export const FORMATS = {
  chat: {
    path: /\/chat\/completions$/,
    read: chat,
    messages: "messages",
    fixed: ["tools"],
    texts: ["text", "content"],
    sealed: ["arguments"],
    textType: "text",
    outputLimits: ["max_tokens", "max_completion_tokens"],
    isToolResult: ({ role }) => role === "tool",
    attachmentIn: ({ image_url, file }: Json) => inDataUrl(image_url?.url ?? file?.file_data),
  },
  responses: {
    path: /\/responses$/,
    read: responses,
    messages: "input",
    fixed: ["tools", "instructions"],
    texts: ["text", "content", "output"],
    sealed: ["arguments"],
    textType: "input_text",
    outputLimits: ["max_output_tokens"],
    isToolResult: ({ type }) => String(type).endsWith("_output"),
    attachmentIn: ({ image_url, file_data }) => inDataUrl(image_url ?? file_data),
  },
  anthropic: {
    path: /\/messages$|:streamRawPredict$/,
    read: anthropic,
    messages: "messages",
    fixed: ["tools", "system"],
    texts: ["text", "content"],
    sealed: ["thinking"],
    textType: "text",
    outputLimits: ["max_tokens"],
    isToolResult: ({ content }) => Array.isArray(content) && content.some((part) => part.type === "tool_result"),
    attachmentIn: ({ source }: Json) => inline(source?.media_type, source?.data),
  },
  gemini: {
    path: /:streamGenerateContent$/,
    read: gemini,
    messages: "contents",
    fixed: ["tools", "toolConfig", "systemInstruction"],
    texts: ["text", "content", "output"],
    sealed: [],
    settings: "generationConfig",
    outputLimits: ["maxOutputTokens"],
    isToolResult: ({ parts }) => Array.isArray(parts) && parts.some((part) => part.functionResponse),
    attachmentIn: ({ inlineData }: Json) => inline(inlineData?.mimeType, inlineData?.data),
  },
} satisfies Record<string, WireFormat>

export const formatOf = (url: string): WireFormat | undefined =>
  Object.values(FORMATS).find(({ path }) => path.test(url))

const inline = (mime: unknown, base64: unknown): Attachment | undefined =>
  typeof base64 === "string" ? { mime: String(mime), base64 } : undefined

const inDataUrl = (url: unknown): Attachment | undefined =>
  typeof url === "string" ? fromDataUrl(url, url.slice("data:".length, url.indexOf(";"))) : undefined

/** OpenAI's two formats count cached tokens within the input. */
function openAiTokens(input: number, output: number, details: Json): Partial<Tokens> {
  const [cacheRead, cacheWrite] = [details?.cached_tokens ?? 0, details?.cache_write_tokens ?? 0]
  return { input: input - cacheRead - cacheWrite, output, cacheRead, cacheWrite }
}

/** With the user's own key, OpenRouter's `cost` is only its fee, and the model's maker bills the rest. */
const statedCost = ({ cost, is_byok, cost_details }: Json): unknown =>
  is_byok ? cost + cost_details?.upstream_inference_cost : cost

function chat(event: Json, sink: Sink): void {
  const { delta, finish_reason, error } = event.choices?.[0] ?? {}
  if (delta) {
    sink.content("reasoning", delta.reasoning_content ?? delta.reasoning)
    sink.content("text", delta.content)
    for (const call of delta.tool_calls ?? []) {
      sink.content("call", call.function?.name)
      sink.content("call", call.function?.arguments)
    }
  }
  const { usage } = event
  if (usage)
    sink.usage(
      openAiTokens(usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details),
      statedCost(usage),
    )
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
  if (type === "response.output_item.added") sink.content("call", event.item?.name)
  const { usage, status, error, incomplete_details } = event.response ?? {}
  if (usage)
    sink.usage(openAiTokens(usage.input_tokens, usage.output_tokens, usage.input_tokens_details), statedCost(usage))
  if (type === "response.failed") sink.error(error ?? event)
  else if (type === "error" || event.error) sink.error({ status: event.status, ...(event.error ?? event) })
  if (type !== "response.completed" && type !== "response.incomplete" && type !== "response.done") return
  sink.finish(incomplete_details?.reason ?? status ?? "completed")
  sink.done()
}

function anthropic(event: Json, sink: Sink): void {
  const block = event.delta ?? event.content_block
  if (block) {
    sink.content("text", block.text)
    sink.content("reasoning", block.thinking)
    sink.content("call", block.partial_json ?? block.name)
    if (block.stop_reason) sink.finish(block.stop_reason)
  }
  const usage = event.usage ?? event.message?.usage
  if (usage) {
    const { input_tokens: input, output_tokens: output } = usage
    sink.usage({
      input,
      output,
      cacheRead: usage.cache_read_input_tokens,
      cacheWrite: usage.cache_creation_input_tokens,
    })
  }
  if (event.error) sink.error(event.error)
  if (event.type === "message_stop") sink.done()
}

function gemini(event: Json, sink: Sink): void {
  // Google's Code Assist wraps each event.
  const { candidates, usageMetadata: usage, promptFeedback } = event.response ?? event
  for (const part of candidates?.[0]?.content?.parts ?? []) {
    if (part.functionCall) sink.content("call", JSON.stringify(part.functionCall))
    else sink.content(part.thought ? "reasoning" : "text", part.text)
  }
  if (usage?.promptTokenCount !== undefined) {
    const cacheRead = usage.cachedContentTokenCount ?? 0
    const output = (usage.candidatesTokenCount ?? 0) + (usage.thoughtsTokenCount ?? 0)
    sink.usage({ input: usage.promptTokenCount - cacheRead, output, cacheRead })
  }
  sink.finish(candidates?.[0]?.finishReason ?? promptFeedback?.blockReason)
  if (event.error) sink.error(event.error)
}
