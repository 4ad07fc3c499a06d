// Google's streamGenerateContent.
import { mediaPart, textPart, toolCall } from "./request.ts"

const ERRORS = {
  400: "INVALID_ARGUMENT",
  401: "UNAUTHENTICATED",
  403: "PERMISSION_DENIED",
  404: "NOT_FOUND",
  429: "RESOURCE_EXHAUSTED",
  503: "UNAVAILABLE",
}

function contentOf(parts) {
  return parts.flatMap(({ text, thought, inlineData }) => {
    if (inlineData) return [mediaPart(`data:${inlineData.mimeType};base64,${inlineData.data}`)]
    return text === undefined || thought ? [] : [textPart(text)]
  })
}

// A call need not have an id, so results are paired with calls by their order.
function messagesOf({ role, parts }) {
  const all = (field) => parts.flatMap((part) => part[field] ?? [])
  const content = contentOf(parts)
  if (role === "model") {
    const tool_calls = all("functionCall").map(({ name, args }, index) => toolCall(index, name, JSON.stringify(args)))
    const thinking = parts
      .filter((part) => part.thought)
      .map(({ text, thoughtSignature }) => ({ text, signature: thoughtSignature ?? all("thoughtSignature")[0] }))
    return [{ role: "assistant", content, tool_calls, thinking }]
  }
  const results = all("functionResponse").map(({ response, parts = [] }, index) => {
    const text = typeof response.content === "string" ? response.content : JSON.stringify(response)
    return { role: "tool", tool_call_id: index, content: [textPart(text), ...contentOf(parts)] }
  })
  return [...results, ...(content.length ? [{ role, content }] : [])]
}

const usageOf = ({ input, output, cached, reasoning }) => ({
  promptTokenCount: input,
  candidatesTokenCount: output - reasoning,
  totalTokenCount: input + output,
  cachedContentTokenCount: cached || undefined,
  thoughtsTokenCount: reasoning || undefined,
})

const errorBody = ({ status = 500, message, code }) => ({
  error: { code: status, message, status: code ?? ERRORS[status] ?? "INTERNAL" },
})

export const gemini = {
  name: "gemini",
  path: /:streamGenerateContent$/,
  lineEnd: "\r\n",
  read: ({ systemInstruction, contents, generationConfig }, url) => ({
    messages: [...(systemInstruction ? [{ ...systemInstruction, role: "system" }] : []), ...contents].flatMap(
      messagesOf,
    ),
    model: url.match(/models\/([^:]+)/)[1],
    maxOutput: generationConfig?.maxOutputTokens,
  }),
  errorBody,
  writer({ id, request, usage }) {
    // The signature of the thoughts rides on the next part that is no thought.
    let thoughtSignature: string | undefined
    function chunk(part, finishReason) {
      const parts = [{ ...part, thoughtSignature }]
      thoughtSignature = undefined
      const usageMetadata = usage && usageOf(finishReason ? usage : { ...usage, output: 0, reasoning: 0 })
      const candidates = [{ content: { role: "model", parts }, finishReason, index: 0 }]
      return { candidates, usageMetadata, modelVersion: request.model, responseId: id }
    }
    return {
      start: () => [],
      open: () => [],
      delta: ({ kind }, text) => (kind === "call" ? [] : [chunk({ text, thought: kind === "reasoning" || undefined })]),
      close({ kind, name, text, signature }) {
        thoughtSignature ??= signature
        return kind === "call" ? [chunk({ functionCall: { name, args: JSON.parse(text) } })] : []
      },
      finish: (reason) => [chunk({ text: "" }, reason === "length" ? "MAX_TOKENS" : "STOP")],
      error: (error) => [errorBody(error)],
    }
  },
}
