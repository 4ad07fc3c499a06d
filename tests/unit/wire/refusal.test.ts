import { expect, test } from "bun:test"
import { readFileSync } from "node:fs"
import { readRefusal } from "../../../lib/wire/refusal.ts"

const sizeOf = (refusal) => readRefusal(refusal).size
const wrapped = (message) =>
  JSON.stringify({ type: "error", error: { type: "invalid_request_error", message }, request_id: "req_0113" })

// The meanings in refusals.jsonl are model-labelled. Its texts are as publicly quoted, with most envelopes and statuses
// reconstructed. Those marked "Made up" are look-alikes that a wrong reading would harm.
const corpus = readFileSync(`${import.meta.dir}/refusals.jsonl`, "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))

test.each(corpus)("$from: $text", ({ status, text, means }) => {
  const size = sizeOf({ status, text })
  if (!means) return expect(size).toBeUndefined()
  expect([size?.name, size?.value, size?.type]).toEqual([means.name, means.value, means.type])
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
  ["Prompt length exceeds the limit of mistral-large-2411", "contextLimit", undefined],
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
    expect(sizeOf({ status: 400, text: body })).toMatchObject({ name, value })
  }
})

test("a 413 is about bytes, whatever page comes with it", () => {
  const page =
    "<html><head><title>413 Request Entity Too Large</title></head><body><center>nginx/1.18.0</center></body></html>"
  for (const text of ["", "{}", page])
    expect(sizeOf({ status: 413, text })).toMatchObject({ name: "maxBodyBytes", value: undefined })
})

test("a provider's error is read inside a gateway's", () => {
  const text = JSON.stringify({
    error: {
      message: "Provider returned error",
      metadata: { raw: wrapped("prompt is too long: 9000 tokens > 8000 maximum") },
    },
  })
  expect(sizeOf({ status: 400, text })).toMatchObject({ name: "contextLimit", value: 8000 })
})

test("of an error's other fields, a window is read and a code is not", () => {
  const limitIn = (error) => sizeOf({ status: 400, text: JSON.stringify({ error }) }).value
  expect(
    limitIn({ message: "the request exceeds the available context size", n_prompt_tokens: 70_000, n_ctx: 65_536 }),
  ).toBe(65_536)
  expect(limitIn({ message: "Prompt exceeds max length", code: "12610" })).toBeUndefined()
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
  [400, "The prompt was rejected: it has more than 5000 blocked phrases"],
  [400, "Your prompt cannot be cached for more than 3600 seconds"],
])("%d %p teaches nothing", (status, text) => {
  for (const body of [text, wrapped(text)]) expect(sizeOf({ status, text: body })).toBeUndefined()
})

test("a named window is believed under any status, and beside advice to wait", () => {
  const text = wrapped("prompt is too long: 9000 tokens > 8000 maximum. Try again later.")
  for (const status of [500, 503, 429, 400, undefined])
    expect(sizeOf({ status, text })).toEqual({ name: "contextLimit", value: 8000, counted: 9000 })
})

test("a minute's tokens are told apart from a window", () => {
  const text = "Request too large on tokens per minute (TPM): Limit 12,000, Requested 49,885"
  expect(sizeOf({ status: 413, text })).toMatchObject({ value: 12_000, counted: 49_885, perMinute: true })
  expect(sizeOf({ text: "context length is 12000, you requested 49885" })).not.toHaveProperty("perMinute")
})

test("a gateway's error page is not read by its styles", () => {
  const text = "<html><style>.image { max-width: 960px }</style><h1>Bad gateway</h1></html>"
  expect(sizeOf({ status: 502, text })).toBeUndefined()
})

test("the host's word for too large is taken, unless the text names another limit", () => {
  expect(sizeOf({ text: "", overflow: true })).toMatchObject({ name: "maxBodyBytes" })
  expect(sizeOf({ text: "tools: 200 exceeds the limit of 128", overflow: true })).toBeUndefined()
})

test("only the start of a large page is read, so its length costs nothing", () => {
  const reason = " prompt is too long: 9000 tokens > 8000 maximum "
  for (const filler of ["a-", "<a ", "\\", '"message":"', "1", "1.", "max ", "<style ", "not a ", "[", "{", " "]) {
    const page = filler.repeat(2_000_000)
    expect(sizeOf({ status: 400, text: `event:${page}${reason}` })).toBeUndefined()
    expect(sizeOf({ status: 400, text: wrapped(reason) + page })).toMatchObject({ value: 8000 })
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
  expect(sizeOf({ status: 400, text })).toBeUndefined()
})

const error = (fields) => JSON.stringify({ error: fields })
const failed = (fields, instructions = "") =>
  JSON.stringify({ type: "response.failed", response: { instructions, error: fields } })
const gemini = (quotaId) =>
  error({
    code: 429,
    message: "You exceeded your current quota, please check your plan and billing details.",
    status: "RESOURCE_EXHAUSTED",
    details: [{ violations: [{ quotaId }] }, { retryDelay: "36.5s" }],
  })
const PEAK = "Your request exceeds the maximum usage size allowed during peak load"
const NO_BALANCE = "You exceeded your current quota, please check your plan and billing details."

test.each([
  ["quota", 429, error({ type: "usage_limit_reached", message: "The usage limit has been reached" })],
  ["quota", undefined, failed({ code: "subscription_sharing_usage_limit_exceeded" })],
  ["quota", 402, '{"message":"You have no quota","code":"quota_exceeded"}'],
  ["quota", undefined, error({ code: "overage_limit_reached" })],
  ["quota", undefined, error({ code: "billing_not_configured" })],
  ["quota", 429, "quota exceeded"],
  ...["Go", "Free", "Black"].map((plan) => ["quota", 429, error({ type: `${plan}UsageLimitError`, message: "No" })]),
  ...["Credits", "MonthlyLimit", "UserLimit"].map((name) => ["quota", 401, error({ type: `${name}Error` })]),
  ["quota", 429, error({ code: "1308", message: "已达到 5 小时的使用上限" })],
  ["quota", 429, error({ code: "1310", message: "Weekly/Monthly Limit Exhausted" })],
  ["quota", 429, "usage limit exceeded, 5-hour usage limit reached, resets at 2026-05-15T15:00:00Z (2056)"],
  ["quota", 403, error({ type: "access_terminated_error", message: "You've reached your weekly (7-day) usage limit" })],
  ["quota", undefined, "You've hit your limit. Resets at 2026-05-15T15:00:00Z."],
  ["quota", 429, error({ code: "insufficient_quota", message: NO_BALANCE })],
  ["quota", 400, wrapped("Your credit balance is too low to access the Anthropic API.")],
  ["quota", 429, "Rate limit exceeded: free-models-per-day"],
  ["quota", 429, gemini("GenerateRequestsPerDayPerProjectPerModel-FreeTier")],
  ["busy", 429, gemini("GenerateRequestsPerMinutePerProjectPerModel-FreeTier")],
  ["busy", 429, gemini()],
  ["busy", 429, "Resource has been exhausted (e.g. check quota)."],
  ["busy", 429, error({ code: "insufficient_quota", message: `${NO_BALANCE} See error-code#token-limit` })],
  ["busy", 429, error({ code: "insufficient_quota", message: "Quota exceeded, please increase your quota limit." })],
  ["busy", 429, "request_quota_exceeded: the limit on requests per second is reached"],
  ["busy", 429, "Rate limit reached on tokens per minute (TPM): Limit 6000, Used 5000, Requested 2000. See billing"],
  ["busy", 500, `error parsing tool call: raw='import "context"; const maxFrame = 16384', err=invalid character`],
  ["busy", 408, ""],
  ["busy", 502, "<html><h1>Bad gateway</h1></html>"],
  ["busy", undefined, error({ type: "too_many_requests", code: "no_capacity", message: PEAK })],
  ["busy", undefined, error({ type: "overloaded_error", message: "Overloaded" })],
  ["busy", undefined, error({ type: "api_error", message: "Unknown" })],
  ["busy", undefined, error({ code: 502, message: "Provider returned error" })],
  ["busy", undefined, error({ code: "stream_read_error" })],
  ["busy", undefined, failed({ code: "server_error", message: "Sorry" }, "Mind the usage limit.")],
  ["other", undefined, failed({ code: "invalid_prompt", message: "No" }, "If overloaded, prompt is too long")],
  ["other", undefined, failed(null, "Mind the rate limit.")],
  ["other", 400, error({ type: "server_error", message: "Invalid request parameters" })],
  ["other", 401, "Incorrect API key provided"],
])("%s: %p %s", (kind, status, text) => {
  expect(readRefusal({ status, text }).kind).toBe(kind)
})

test("a busy provider is not about size, though the host takes it so", () => {
  expect(readRefusal({ text: error({ code: "no_capacity", message: PEAK }), overflow: true }).kind).toBe("busy")
})

test("Claude's headers tell a used-up plan from a rate limit, and from extra usage", () => {
  const kindOf = (status, state) => {
    const headers = new Headers({ "anthropic-ratelimit-unified-status": state })
    return readRefusal({ status, headers, text: "This request would exceed your account's rate limit" }).kind
  }
  expect([kindOf(429, "rejected"), kindOf(429, "allowed"), kindOf(529, "rejected")]).toEqual(["quota", "busy", "busy"])
})

const NOW = Date.parse("2026-01-01T00:00:00Z")

test.each([
  [{ "retry-after-ms": "250", "retry-after": "1" }, "", 250],
  [{ "retry-after-ms": "0", "retry-after": "1" }, "", 1000],
  [{ "retry-after": "1.5" }, gemini(), 1500],
  [{ "retry-after": "0" }, "", 0],
  [{ "retry-after": "Thu, 01 Jan 2026 04:00:00 GMT" }, "", 14_400_000],
  [{ "retry-after": "Wed, 31 Dec 2025 23:00:00 GMT" }, "", 0],
  [{ "retry-after": `${NOW / 1000 + 30}` }, "", 30_000],
  [{ "retry-after": `${NOW + 30_000}` }, "", 30_000],
  [{ "retry-after": "soon" }, "Too many requests", undefined],
  [{}, gemini(), 36_500],
  [{}, JSON.stringify({ message: gemini() }), 36_500],
  [{}, error({ message: "Slow down", metadata: { retry_after_seconds: 7 } }), 7000],
  [{}, "Please try again in 11.054s.", 11_054],
  [{}, "Please try again in 120ms.", 120],
  [{}, "Please try again in 1m26.4s.", 86_400],
  [{}, "Please retry after 6 seconds.", 6000],
  [{}, failed({ message: "No" }, "Try again in 5s."), undefined],
])("headers %j and body %p ask for %p ms", (headers, text, expected) => {
  expect(readRefusal({ status: 429, headers: new Headers(headers), text }, NOW).delayMs).toBe(expected)
})

test("an asctime date is in UTC, wherever the user is", () => {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone
  process.env.TZ = "America/Los_Angeles"
  const { delayMs } = readRefusal(
    { headers: new Headers({ "retry-after": "Thu Jan  1 00:00:30 2026" }), text: "" },
    NOW,
  )
  process.env.TZ = zone
  expect(delayMs).toBe(30_000)
})

test.each([
  [wrapped('Say "no"\n\tto  café'), 'Say "no" to café'],
  [error({ message: "Provider returned error", metadata: { raw: wrapped("Busy") } }), "Provider returned error: Busy"],
  [`event: error\ndata: ${wrapped("Busy")}\n\n`, "Busy"],
  ['{"error":{"message":"Cut \\"short', 'Cut "short'],
  [failed({ message: "Sorry" }, wrapped("An echo").repeat(1000)), "Sorry"],
  ["<html><style>p { color: red }</style><h1>Bad gateway</h1></html>", "Bad gateway"],
  [wrapped('Invalid schema {"type":"object"} in <tool>'), 'Invalid schema {"type":"object"} in <tool>'],
  [wrapped("\u001b[2JGone"), "Gone"],
  [wrapped("ab ".repeat(500)), `${"ab ".repeat(133)}…`],
])("the words of error %# are the provider's message on one line", (text, words) => {
  expect(readRefusal({ text }).words).toBe(words)
})

test.each([
  ["Incorrect API key provided: sk-proj-abcDEF123456xyz.", "Incorrect API key provided: ***."],
  ["Bad header Bearer 9f8e7d6c5b4a39281706", "Bad header Bearer ***"],
  ["GET /v1?key=AIzaSyA1234567890abcdefgh failed", "GET /v1?key=*** failed"],
  [`No account has ${"a1".repeat(16)}.Zx81kLm0Qp`, "No account has ***"],
  ["The proxy http://me:hunter2@proxy.example is down", "The proxy http://***@proxy.example is down"],
  ["\u001b[2J\u001b]0;title\u0007sk-\u001b[1mabcdefgh1234 is\u0000 revoked\u202e", "*** is revoked"],
  ["claude-sonnet-4-5-20250929 has a token limit of 200000 (req_011CTkf8rpQ2vLmN3xYz7AbC)", undefined],
])("the words of %j hold no key and no control code", (message, words = message) => {
  expect(readRefusal({ status: 401, text: JSON.stringify({ error: { message } }) }).words).toBe(words)
})

test.each([
  ["Bad file data: unsupported MIME type 'audio/mpeg'.", "audio"],
  ["This file has the unsupported media type video/mp4", "video"],
  ["Unsupported MIME type 'image/tiff'", undefined],
  ["Unsupported file. Supported types: audio/mpeg", undefined],
])("%s refuses the type %p", (text, type) => {
  const size = sizeOf({ status: 400, text })
  expect(["audio", "video", "image"].find((name) => name === size?.type)).toBe(type)
})
