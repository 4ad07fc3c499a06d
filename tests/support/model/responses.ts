// OpenAI's Responses. Its events are the same over HTTP and over a WebSocket.
import { mediaPart, partsOf, textPart, toolCall } from "./request.ts"

const contentOf = (content) =>
  partsOf({ content }).map(({ text, image_url, file_data, filename }) =>
    text === undefined ? mediaPart(image_url ?? file_data, filename) : textPart(text),
  )

function messagesOf({ instructions, input }) {
  const messages = instructions ? [{ role: "system", content: instructions }] : []
  // The items of one answer make one message.
  function assistant() {
    if (messages.at(-1)?.role !== "assistant")
      messages.push({ role: "assistant", content: [], tool_calls: [], thinking: [] })
    return messages.at(-1)
  }
  for (const item of input) {
    const { type, role, call_id } = item
    if (type === "function_call") assistant().tool_calls.push(toolCall(call_id, item.name, item.arguments))
    else if (type === "function_call_output")
      messages.push({ role: "tool", tool_call_id: call_id, content: contentOf(item.output) })
    else if (type === "reasoning")
      assistant().thinking.push({
        text: item.summary.map(({ text }) => text).join(""),
        signature: item.encrypted_content,
      })
    else if (role === "assistant") assistant().content.push(...contentOf(item.content))
    else if (role) messages.push({ role: role === "developer" ? "system" : role, content: contentOf(item.content) })
  }
  return messages
}

const usageOf = ({ input, output, cached, reasoning, cost }) => ({
  input_tokens: input,
  input_tokens_details: { cached_tokens: cached },
  output_tokens: output,
  output_tokens_details: { reasoning_tokens: reasoning },
  total_tokens: input + output,
  cost,
})

function errorBody({ status = 500, message, code = null }) {
  const type = status < 500 ? "invalid_request_error" : "server_error"
  return { error: { message, type, param: null, code: code ?? (status === 429 ? "rate_limit_exceeded" : null) } }
}

/** For each kind of block: its item, and the names and fields of the events about its one part. */
const KINDS = {
  text: {
    item: (_, parts) => ({ type: "message", role: "assistant", content: parts }),
    part: (text) => ({ type: "output_text", text, annotations: [] }),
    partEvent: "content_part",
    textEvent: "output_text",
    place: { content_index: 0 },
  },
  reasoning: {
    item: ({ signature }, parts) => ({ type: "reasoning", summary: parts, encrypted_content: signature }),
    part: (text) => ({ type: "summary_text", text }),
    partEvent: "reasoning_summary_part",
    textEvent: "reasoning_summary_text",
    place: { summary_index: 0 },
  },
  call: {
    item: ({ id, name, text }) => ({ type: "function_call", call_id: id, name, arguments: text }),
    textEvent: "function_call_arguments",
  },
}

export const responses = {
  name: "responses",
  path: /\/responses$/,
  namesEvents: true,
  read: (body) => ({ messages: messagesOf(body), maxOutput: body.max_output_tokens }),
  errorBody,
  writer({ id, request, usage }) {
    const output = []
    let sequence = 0
    const event = (type, fields) => ({ type: `response.${type}`, sequence_number: sequence++, ...fields })
    const whole = (type, status, fields) =>
      event(type, {
        response: { id, object: "response", created_at: 1, model: request.model, status, output, ...fields },
      })
    const itemId = ({ index }) => `${id}_${index}`
    const about = (block, type, fields) =>
      event(type, { item_id: itemId(block), output_index: block.index, ...KINDS[block.kind].place, ...fields })
    return {
      start: () => ["created", "in_progress"].map((type) => whole(type, "in_progress", { output: [], usage: null })),
      open(block) {
        const { item, part, partEvent } = KINDS[block.kind]
        const added = { id: itemId(block), status: "in_progress", ...item(block, []) }
        return [
          event("output_item.added", { output_index: block.index, item: added }),
          ...(part ? [about(block, `${partEvent}.added`, { part: part("") })] : []),
        ]
      },
      delta: (block, delta) => [about(block, `${KINDS[block.kind].textEvent}.delta`, { delta })],
      close(block) {
        const { item, part, partEvent, textEvent } = KINDS[block.kind]
        const { text } = block
        output.push({ id: itemId(block), status: "completed", ...item(block, [part?.(text)]) })
        return [
          about(block, `${textEvent}.done`, part ? { text } : { arguments: text }),
          ...(part ? [about(block, `${partEvent}.done`, { part: part(text) })] : []),
          event("output_item.done", { output_index: block.index, item: output.at(-1) }),
        ]
      },
      finish(reason) {
        const status = reason === "length" ? "incomplete" : "completed"
        const incomplete_details = reason === "length" ? { reason: "max_output_tokens" } : null
        return [whole(status, status, { incomplete_details, usage: usage && usageOf(usage) })]
      },
      error(fault) {
        const { error } = errorBody(fault)
        return [
          { type: "error", sequence_number: sequence++, error: { ...error, code: error.code ?? error.type } },
          whole("failed", "failed", { error: { code: error.code ?? error.type, message: error.message }, usage: null }),
        ]
      },
    }
  },
}
