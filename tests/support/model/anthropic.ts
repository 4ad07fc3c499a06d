// Anthropic's Messages.
import { mediaPart, partsOf, textPart, toolCall } from "./request.ts"

const ERRORS = {
  400: "invalid_request_error",
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  529: "overloaded_error",
}

function contentOf(blocks) {
  return blocks.flatMap(({ type, text, source, title }) => {
    if (type === "text") return [textPart(text)]
    return source ? [mediaPart(`data:${source.media_type};base64,${source.data}`, title)] : []
  })
}

function messagesOf(message) {
  const blocks = partsOf(message)
  const all = (type) => blocks.filter((block) => block.type === type)
  const content = contentOf(blocks)
  if (message.role === "assistant") {
    const tool_calls = all("tool_use").map(({ id, name, input }) => toolCall(id, name, JSON.stringify(input)))
    const thinking = all("thinking").map(({ thinking, signature }) => ({ text: thinking, signature }))
    return [{ role: "assistant", content, tool_calls, thinking }]
  }
  // The API wants results before any other block, so a result that comes later keeps its place and is refused.
  const result = (block) => ({ role: "tool", tool_call_id: block.tool_use_id, content: contentOf(partsOf(block)) })
  const results = all("tool_result").map(result)
  const rest = content.length ? [{ role: message.role, content }] : []
  return blocks[0]?.type === "tool_result" ? [...results, ...rest] : [...rest, ...results]
}

const usageOf = ({ input, output, cached, cacheWrite, cost, fields }) => ({
  ...fields,
  input_tokens: input - cached - cacheWrite,
  cache_creation_input_tokens: cacheWrite,
  cache_read_input_tokens: cached,
  output_tokens: output,
  cost,
})

const errorBody = ({ status, message, code }) => ({
  type: "error",
  error: { type: code ?? ERRORS[status] ?? "api_error", message },
})

export const anthropic = {
  name: "anthropic",
  path: /\/messages$/,
  namesEvents: true,
  read: ({ system, messages, max_tokens }) => ({
    messages: [...(system ? [{ role: "system", content: system }] : []), ...messages].flatMap(messagesOf),
    maxOutput: max_tokens,
  }),
  errorBody,
  writer({ id, request, usage }) {
    const delta = (index, delta) => ({ type: "content_block_delta", index, delta })
    return {
      start() {
        const message = { id, type: "message", role: "assistant", model: request.model, content: [], stop_reason: null }
        const first = usage && usageOf({ ...usage, output: Math.min(1, usage.output), cost: undefined })
        return [{ type: "message_start", message: { ...message, stop_sequence: null, usage: first } }, { type: "ping" }]
      },
      open({ kind, index, id, name }) {
        const blocks = {
          text: { type: "text", text: "" },
          reasoning: { type: "thinking", thinking: "", signature: "" },
          call: { type: "tool_use", id, name, input: {} },
        }
        return [{ type: "content_block_start", index, content_block: blocks[kind] }]
      },
      delta({ kind, index }, text) {
        const deltas = {
          text: { type: "text_delta", text },
          reasoning: { type: "thinking_delta", thinking: text },
          call: { type: "input_json_delta", partial_json: text },
        }
        return [delta(index, deltas[kind])]
      },
      close: ({ index, signature }) => [
        ...(signature ? [delta(index, { type: "signature_delta", signature })] : []),
        { type: "content_block_stop", index },
      ],
      finish(reason) {
        const stop_reason = { stop: "end_turn", calls: "tool_use", length: "max_tokens" }[reason]
        const last = usage && { output_tokens: usage.output, cost: usage.cost }
        return [
          { type: "message_delta", delta: { stop_reason, stop_sequence: null }, usage: last },
          { type: "message_stop" },
        ]
      },
      error: (error) => [errorBody(error)],
    }
  },
}
