// OpenAI's Chat Completions, with the reasoning and cost fields that compatible servers add.

const usageOf = ({ input, output, cached, cacheWrite, reasoning, cost, fields }) => ({
  ...fields,
  prompt_tokens: input,
  completion_tokens: output,
  total_tokens: input + output,
  prompt_tokens_details: { cached_tokens: cached, cache_write_tokens: cacheWrite || undefined },
  completion_tokens_details: { reasoning_tokens: reasoning },
  cost,
})

const errorBody = ({ message, code }) => ({ error: { message, code } })

export const chat = {
  name: "chat",
  path: /\/chat\/completions$/,
  read: (body) => ({ messages: body.messages, maxOutput: body.max_tokens ?? body.max_completion_tokens }),
  errorBody,
  writer({ id, request, usage }) {
    const head = { id, object: "chat.completion.chunk", created: 1, model: request.model }
    const chunk = (delta, finish_reason = null) => ({ ...head, choices: [{ index: 0, delta, finish_reason }] })
    let calls = 0
    return {
      start: () => [chunk({ role: "assistant", content: "" })],
      open({ kind, id, name }) {
        if (kind !== "call") return []
        return [chunk({ tool_calls: [{ index: calls++, id, type: "function", function: { name, arguments: "" } }] })]
      },
      delta({ kind }, text) {
        if (kind === "call") return [chunk({ tool_calls: [{ index: calls - 1, function: { arguments: text } }] })]
        return [chunk(kind === "text" ? { content: text } : { reasoning_content: text })]
      },
      close: () => [],
      finish: (reason) => [
        chunk({}, { stop: "stop", calls: "tool_calls", length: "length" }[reason]),
        ...(usage ? [{ ...head, choices: [], usage: usageOf(usage) }] : []),
        "[DONE]",
      ],
      error: (error) => [errorBody({ code: error.status, ...error })],
    }
  },
}
