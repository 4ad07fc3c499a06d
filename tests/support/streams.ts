// The events of each format, and an answer that notes what the guards would be told.
import { Answer } from "../../lib/wire/answer.ts"
import { FORMATS } from "../../lib/wire/formats.ts"
import { requestOf, sessionOf } from "./stage.ts"

const chunk = (delta, finish_reason = null) => ({
  id: "chatcmpl-1",
  object: "chat.completion.chunk",
  model: "big",
  choices: [{ index: 0, delta, finish_reason }],
})

export const STREAMS = {
  chat: {
    opening: [chunk({ role: "assistant", content: "" })],
    say: (content) => chunk({ content }),
    closing: [
      chunk({}, "stop"),
      {
        choices: [],
        usage: { prompt_tokens: 100, completion_tokens: 12, prompt_tokens_details: { cached_tokens: 30 } },
      },
      "[DONE]",
    ],
    failure: (message) => ({ error: { message, code: 400 } }),
  },
  responses: {
    opening: [{ type: "response.created", response: { status: "in_progress", usage: null, error: null } }],
    say: (delta) => ({
      type: "response.output_text.delta",
      item_id: "msg_1",
      output_index: 0,
      content_index: 0,
      sequence_number: 4,
      logprobs: [],
      delta,
    }),
    closing: [
      {
        type: "response.completed",
        response: { usage: { input_tokens: 100, output_tokens: 12, input_tokens_details: { cached_tokens: 30 } } },
      },
    ],
    failure: (message) => ({ type: "response.failed", response: { error: { code: "invalid_prompt", message } } }),
  },
  anthropic: {
    opening: [
      {
        type: "message_start",
        message: { usage: { input_tokens: 70, cache_read_input_tokens: 30, output_tokens: 1 } },
      },
      { type: "ping" },
    ],
    say: (text) => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } }),
    closing: [
      { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { input_tokens: null, output_tokens: 12 } },
      { type: "message_stop" },
    ],
    failure: (message) => ({ type: "error", error: { type: "invalid_request_error", message } }),
  },
  gemini: {
    opening: [],
    say: (text) => ({ candidates: [{ content: { role: "model", parts: [{ text }] }, index: 0 }] }),
    closing: [
      {
        candidates: [{ finishReason: "STOP" }],
        usageMetadata: {
          promptTokenCount: 100,
          cachedContentTokenCount: 30,
          candidatesTokenCount: 8,
          thoughtsTokenCount: 4,
        },
      },
    ],
    failure: (message) => ({ error: { code: 400, message, status: "INVALID_ARGUMENT" } }),
  },
}

export const sse = (events) =>
  events
    .map(
      (event) =>
        `${event.type ? `event: ${event.type}\n` : ""}data: ${event === "[DONE]" ? event : JSON.stringify(event)}\n\n`,
    )
    .join("")

export function streamOf(chunks) {
  const rest = chunks[Symbol.iterator]()
  function pull(controller) {
    const { value, done } = rest.next()
    if (done) controller.close()
    else controller.enqueue(value)
  }
  return new ReadableStream({ pull })
}

/** A token of output costs a dollar. `remedy` is what the guards want done about a refusal. */
export function answerFor(format, { remedy } = {}) {
  const facts = { statuses: [], events: 0, content: [], endings: [], causes: [] }
  const request = requestOf(sessionOf("root"), { model: { costOf: ({ output }) => output } })
  const route = {
    request,
    url: "",
    format: FORMATS[format],
    body: "{}",
    planFor: () => ({ retries: false, triesLeft: 1 }),
  }
  const answer = new Answer(route, (flight) => {
    facts.flight = flight
    return {
      responded: (status) => facts.statuses.push(status),
      event: () => facts.events++,
      content: (content) => facts.content.push(content),
      async ended(ending, cause) {
        facts.endings.push(ending)
        if (cause) facts.causes.push(cause)
        return cause?.action ? cause : cause && remedy
      },
    }
  })
  return { answer, facts }
}
