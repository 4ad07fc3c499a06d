import { expect, test } from "bun:test"
import { readFileSync } from "node:fs"
import { readRefusal } from "../../../lib/context/refusal.ts"

const wrapped = (message) =>
  JSON.stringify({ type: "error", error: { type: "invalid_request_error", message }, request_id: "req_0113" })

// The meanings in refusals.jsonl are model-labelled. Its texts are as publicly quoted, with most envelopes and statuses
// reconstructed, apart from those marked "Made up", which vary the wording.
const corpus = readFileSync(`${import.meta.dir}/refusals.jsonl`, "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))

test.each(corpus)("$from: $text", ({ status, text, means }) => {
  const complaint = readRefusal({ status, text })
  if (!means) return expect(complaint).toBeUndefined()
  expect([complaint?.name, complaint?.value, complaint?.type]).toEqual([means.name, means.value, means.type])
})

const tooLarge = [
  ["prompt is too long: 210171 tokens > 200000 maximum", "contextLimit", 200_000],
  ["This model's maximum context length is 400000 tokens", "contextLimit", 400_000],
  [
    "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens (4904 in the messages, 4096 in the completion).",
    "contextLimit",
    8192,
  ],
  ["request (68879 tokens) exceeds the available context size (65536 tokens)", "contextLimit", 65_536],
  ["The input token count exceeds the maximum number of tokens allowed 1048576.", "contextLimit", 1_048_576],
  [
    "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    "contextLimit",
    1_048_576,
  ],
  [
    "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000, decrease input length",
    "contextLimit",
    200_000,
  ],
  ["max_tokens 4096 plus 30000 input tokens exceeds the context of 32768", "contextLimit", 32_768],
  ["Your 140,000-token prompt is over this deployment's 131,072 token limit.", "contextLimit", 131_072],
  ["Prompt contains 40000 tokens, too large for model with 32768 maximum context length", "contextLimit", 32_768],
  ["This endpoint accepts prompts of up to 32k tokens", "contextLimit", 32_000],
  [
    "Trying to keep the first 9000 tokens when context overflows. However, the model is loaded with context length of only 4096 tokens",
    "contextLimit",
    4096,
  ],
  ["invalid params, context window exceeds limit (2013)", "contextLimit", undefined],
  [
    "You passed 9000 input tokens and requested 32000 output tokens. The context length is only 40960 tokens, for a maximum input length of 8960",
    "contextLimit",
    40_960,
  ],
  ["Range of input length should be [1, 129024]", "contextLimit", 129_024],
  ["`inputs` tokens + `max_new_tokens` must be <= 32769. Given: 40000 `inputs` tokens", "contextLimit", 32_769],
  ["Prompt exceeds the limit of mistral-large-2411", "contextLimit", undefined],
  ["Total number of images exceeds the maximum allowed of 8", "maxImages", 8],
  ["The prompt exceeds the limit by 5000 tokens", "contextLimit", undefined],
  ["Your input exceeds the context window of this model", "contextLimit", undefined],
  ["Input is too long for requested model", "contextLimit", undefined],
  ["Please reduce the length of the messages or completion.", "contextLimit", undefined],
  ["request contains 51 images, exceeding the maximum of 50 allowed per request", "maxImages", 50],
  ["Image count 5 exceeds limit 4 per request.", "maxImages", 4],
  ["Too much media: 0 document pages + 103 images > 100", "maxImages", 100],
  ["At most 1 image(s) may be provided in one prompt.", "maxImages", 1],
  ["This model supports only 3 images per request, got 4", "maxImages", 3],
  ["Too many images", "maxImages", undefined],
  [
    "messages.3.content.0.image.source.base64: image exceeds 5 MB maximum: 5895160 bytes > 5242880 bytes",
    "maxImageBytes",
    5_242_880,
  ],
  ["Images must be smaller than 3.75MB", "maxImageBytes", 3_750_000],
  [
    "At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels",
    "maxImagePixels",
    2000,
  ],
  ["A maximum of 100 PDF pages may be provided.", "maxPdfPages", 100],
  ["The document contains 1200 pages which exceeds the supported page limit of 1000.", "maxPdfPages", 1000],
  ["Request Entity Too Large", "maxBodyBytes", undefined],
  ["Request payload size exceeds the limit: 20971520 bytes.", "maxBodyBytes", 20_971_520],
  ["Exceeded limit on max bytes to request body : 6291456", "maxBodyBytes", 6_291_456],
]

test.each(tooLarge)("%p", (text, name, value) => {
  for (const body of [text, wrapped(text)]) {
    expect(readRefusal({ status: 400, text: body })).toMatchObject({ name, value, passing: false })
  }
})

test("a 413 is about bytes, whatever page comes with it", () => {
  const page =
    "<html><head><title>413 Request Entity Too Large</title></head><body><center>nginx/1.18.0</center></body></html>"
  for (const text of ["", "{}", page])
    expect(readRefusal({ status: 413, text })).toMatchObject({ name: "maxBodyBytes", value: undefined })
})

test("a provider's error is read inside a gateway's", () => {
  const text = JSON.stringify({
    error: {
      message: "Provider returned error",
      metadata: { raw: wrapped("prompt is too long: 9000 tokens > 8000 maximum") },
    },
  })
  expect(readRefusal({ status: 400, text })).toMatchObject({ name: "contextLimit", value: 8000 })
})

test("of an error's other fields, a window is read and a code is not", () => {
  const limitIn = (error) => readRefusal({ status: 400, text: JSON.stringify({ error }) }).value
  expect(
    limitIn({ message: "the request exceeds the available context size", n_prompt_tokens: 70_000, n_ctx: 65_536 }),
  ).toBe(65_536)
  expect(limitIn({ message: "Prompt exceeds max length", code: "12610" })).toBeUndefined()
})

test("an overflow that parallel load can cause teaches nothing lasting", () => {
  expect(readRefusal({ status: 500, text: "Context size has been exceeded." })).toMatchObject({ passing: true })
})

test.each([
  [429, "Too many tokens, the maximum is 30000"],
  [400, "Too many tokens, please wait before trying again."],
  [400, "This request would exceed your rate limit of 20000 input tokens"],
  [400, "You exceeded your current quota of 100000 tokens"],
  [402, "This request requires more credits, or fewer max_tokens. You can only afford 2000"],
  [401, "The maximum lifetime of this token has been exceeded"],
  [403, "Prompt limit exceeded for this key"],
  [529, "Overloaded"],
  [500, "context deadline exceeded"],
  [500, "Internal server error"],
  [400, "max_tokens is too large: 32000. This model supports at most 16384 completion tokens"],
  [400, "Invalid 'input[5].call_id': string too long. Expected a string with maximum length 64"],
  [400, "Invalid 'tools': array too long. Expected an array with maximum length 128"],
  [400, "The maximum tokens you requested exceeds the model limit of 8192"],
  [400, "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"],
  [400, "max_tokens: Input should be less than or equal to 8192"],
  [400, "temperature must be less than 2"],
  [400, "A tool call has no result"],
])("%d %p teaches nothing", (status, text) => {
  for (const body of [text, wrapped(text)]) expect(readRefusal({ status, text: body })).toBeUndefined()
})

test("a server's fault that speaks of size may pass, and the same words in a stream or a 400 may not", () => {
  const text = wrapped("prompt is too long: 9000 tokens > 8000 maximum")
  const passes = [500, 502, 503, 400, undefined].map((status) => readRefusal({ status, text }).passing)
  expect(passes).toEqual([true, true, true, false, false])
})

test("a minute's tokens are told apart from a window", () => {
  const text = "Request too large on tokens per minute (TPM): Limit 12,000, Requested 49,885"
  expect(readRefusal({ status: 413, text })).toMatchObject({ value: 12_000, counted: 49_885, perMinute: true })
  expect(readRefusal({ text: "context length is 12000, you requested 49885" })).not.toHaveProperty("perMinute")
})

test("a gateway's error page is not read by its styles", () => {
  const text = "<html><style>.image { max-width: 960px }</style><h1>Bad gateway</h1></html>"
  expect(readRefusal({ status: 502, text })).toBeUndefined()
})

test("the host's word for too large is taken, unless the text names another limit", () => {
  expect(readRefusal({ text: "", overflow: true })).toMatchObject({ name: "maxBodyBytes" })
  expect(readRefusal({ text: "tools: 200 exceeds the limit of 128", overflow: true })).toBeUndefined()
})

test("only the start of a large page is read, so its length costs nothing", () => {
  const reason = " prompt is too long: 9000 tokens > 8000 maximum "
  for (const filler of ["a-", "<a ", "\\", '"message":"', "1", "1.", "max ", "<style ", "not a "]) {
    const page = filler.repeat(2_000_000)
    expect(readRefusal({ status: 400, text: page + reason })).toBeUndefined()
    expect(readRefusal({ status: 400, text: wrapped(reason) + page })).toMatchObject({ value: 8000 })
  }
})

test.each([
  "Animated GIF images are not supported",
  "Image type webp is not supported by this model",
  "SVG images are not allowed",
  "Password-protected PDFs are not supported",
  "Encrypted documents are not accepted",
  "Unsupported MIME type: audio/x-m4a",
  "The media type video/mp2t is not supported",
])("%p is about one attachment, and bans no others of its type", (text) => {
  expect(readRefusal({ status: 400, text })).toBeUndefined()
})
