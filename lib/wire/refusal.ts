// The one reading of a provider's error: its status, headers and codes first, then only its own words.
import { parsed } from "../base/records.ts"
import { withoutKeys } from "../base/secrets.ts"
import type { Reading, Refusal } from "../core/failure.ts"
import { excessIn } from "./excess.ts"
import { quotaIn } from "./quota.ts"

/** A failed response repeats the request's instructions and tools, so its JSON can be long. */
const MAX_JSON = 1_000_000
/** The reason comes first. This bounds the work of every pattern. */
const MAX_READ = 4000
const MAX_DEPTH = 12
const MAX_WORDS = 400

/** The fields that hold or lead to the provider's words. Any other may be an echo of the request. */
const WORDED = /^(message|msg|errors?|details?|violations|metadata|raw|\d)$/
const CODED = /^(code|type|status|n_ctx|quotaId|retryDelay|retry_after_seconds|resets_at|resets_in_seconds)$/
const MARKUP = /<(style|script)\b.*?(<\/\1>|$)|<[/!]?[a-z][^<>]*>/gis

/** A plan, a balance or a day's allowance is used up, whatever delay comes with it. */
const USED_UP = [
  /usage.?limit/, // ChatGPT, OpenCode Go, Z.ai, MiniMax, Kimi: "The usage limit has been reached"
  /(credits|monthlylimit|userlimit)error/, // Zen, in a 401: "CreditsError"
  /code: (1308|1310)\b/, // Z.ai, whose words may be Chinese
  /no quota|free_quota|overage_limit|billing_not_configured/, // Copilot: "You have no quota"
  /per.?day|\b[rt]pd\b|(dai|week|month)ly (\w+ ){0,2}(limit|quota)/, // Groq, Gemini, OpenRouter: "free-models-per-day"
  /credit balance|spend(ing)?.(cap|limit)/, // Anthropic, in a 400: "Your credit balance is too low"
  /insufficient.(credit|balance|fund)/, // DeepSeek, OpenRouter: "Insufficient Balance"
  /budget.(has been )?exceeded/, // LiteLLM: "Budget has been exceeded!"
  /limit.{0,80}\bresets at \d{4}-/, // Claude Code: "You've hit your limit. Resets at 2026-05-15T15:00:00Z."
]
/** OpenAI's empty balance and Copilot's "quota exceeded". Others say the same of a limit that soon passes. */
const QUOTA = /insufficient_quota|quota.exceeded|exceeded your current quota/
const SOON_PASSES = [
  /per.?(second|min|hour)|\b[rt]pm\b/, // Vertex: "Quota exceeded for generate_content_requests_per_minute"
  /retrydelay/, // Gemini: "You exceeded your current quota", with a RetryInfo
  /#token-limit|increase your quota limit/, // Alibaba: "Allocated quota exceeded, please increase your quota limit"
]
const BUSY = [
  /overload/, // Anthropic: "overloaded_error"
  /rate.?limit/, // OpenAI: "rate_limit_exceeded"
  /too.many.requests|(no|at).capacity/, // Azure: "too_many_requests", "no_capacity"
  /resource.exhausted|high demand/, // Gemini: "This model is currently experiencing high demand"
  /throttl|please wait|again later/, // Bedrock: "Too many tokens, please wait before trying again."
  /server.{0,4}busy/, // Ollama: "server busy, please try again"
]
/** What stands for a 5xx inside a stream. */
const SERVER_FAULT = [
  /server.?(had an )?error|stream_read_error/, // OpenAI: "server_error"
  /type: api_error/, // Anthropic
  /service.?unavailable|status: (unavailable|internal)/, // Bedrock, Gemini: "serviceUnavailableException"
]
/** OpenAI, Groq and Azure: "try again in 11.054s", "in 1m26.4s", "retry after 6 seconds". */
const TRY_AGAIN = /(?:try again|retry) (?:in|after) (?:(\d+)h)?(?:(\d+)m)?([\d.]+) ?(ms|s)/
/** MiniMax, Z.ai and Claude Code: "resets at 2026-05-15T15:00:00Z". */
const DATE = /(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)[.\d]*(z|[+-]\d\d:\d\d)?/

export function readRefusal(refusal: Refusal, now: number = Date.now()): Reading {
  const codes: string[] = []
  const message = messageIn(refusal.text, codes, 0).replace(/\s+/g, " ").trim()
  const said = [message, ...codes]
    .join(". ")
    .slice(0, 2 * MAX_READ)
    .toLowerCase()
  const says = (patterns: RegExp[]) => patterns.some((pattern) => pattern.test(said))
  // Inside a stream, a gateway gives the status as the error's code.
  const status = refusal.status ?? Number(said.match(/\b(?:code|status): ([45]\d\d)\b/)?.[1] ?? 0)
  const delayMs = delayOf(refusal.headers, said, now)
  const words = quotable(message)
  const reading = { words, ...(delayMs !== undefined && { delayMs }) }

  // With extra usage on, Claude also marks as rejected the answers that it serves.
  const planRejects = status === 429 && refusal.headers?.get("anthropic-ratelimit-unified-status") === "rejected"
  if (status === 402 || planRejects || says(USED_UP) || (QUOTA.test(said) && !says(SOON_PASSES)))
    return { kind: "quota", ...reading, resetAt: resetOf(refusal.headers, said, now, delayMs) }

  const saysBusy = status === 408 || status === 429 || says(BUSY)
  const size = excessIn(said, status, saysBusy, refusal.overflow)
  if (size) return { kind: "size", ...reading, size }

  const busyInStream = status < 400 && (saysBusy || says(SERVER_FAULT) || says(SOON_PASSES))
  return { kind: status === 408 || status === 429 || status >= 500 || busyInStream ? "busy" : "other", ...reading }
}

/** An error's words as they may be shown, stored and passed on. */
export function quotable(message: string): string {
  const safe = withoutKeys(
    Bun.stripANSI(message)
      .replace(/\s+/g, " ")
      .replace(/[\p{Cc}\p{Bidi_Control}]/gu, ""),
  )
  return (safe.length > MAX_WORDS ? `${safe.slice(0, MAX_WORDS - 1)}…` : safe).toWellFormed()
}

/** The words in an error, which may be JSON inside JSON or a web page. Its codes are added to `codes`. */
function messageIn(value: unknown, codes: string[], depth: number): string {
  if (!value || depth > MAX_DEPTH) return ""
  if (typeof value === "string") {
    const text = value.slice(0, MAX_JSON).replace(/^(event: ?\S+\s+)?data:/, "")
    const [start, end] = [text.indexOf("{"), text.lastIndexOf("}") + 1]
    const json = parsed(text.slice(start, end))
    const inner = messageIn(json, codes, depth + 1)
    if (inner) return (text.slice(0, start) + inner + text.slice(end)).slice(0, MAX_READ)
    const plain = text.slice(0, MAX_READ).replace(/"instructions"\s*:.*/s, "")
    // JSON that was cut short still shows its message.
    const quoted = parsed(`"${plain.match(/"message"\s*:\s*"((?:[^"\\]|\\.)+)/)?.[1] ?? ""}"`)
    return String(quoted || (/^\s*</.test(plain) && /<\/|<style/i.test(plain) ? plain.replace(MARKUP, " ") : plain))
  }
  const { type, response } = value as { type?: unknown; response?: { error?: unknown } }
  if (type === "response.failed") return messageIn(response?.error, codes, depth + 1) || "The response failed."
  const messages = Object.entries(value).map(([key, field]) => {
    if (CODED.test(key) && typeof field !== "object") codes.push(`${key}: ${field}`)
    return WORDED.test(key) ? messageIn(field, codes, depth + 1) : ""
  })
  return [...new Set(messages.filter(Boolean))].join(": ")
}

function delayOf(headers: Headers | undefined, said: string, now: number): number | undefined {
  const [, hours = 0, minutes = 0, rest, unit] = said.match(TRY_AGAIN) ?? []
  const stated = [
    Number.parseFloat(headers?.get("retry-after-ms") ?? ""),
    retryAfterMs(headers?.get("retry-after") ?? "", now),
    // Gemini's RetryInfo, and OpenRouter's metadata.
    Number(said.match(/(?:retrydelay|retry_after_seconds): ([\d.]+)/)?.[1]) * 1000,
    (Number(hours) * 60 + Number(minutes)) * 60_000 + Number(rest) * (unit === "ms" ? 1 : 1000),
  ].filter(Number.isFinite)
  // Azure sends `retry-after-ms: 0` beside `retry-after: 1`.
  return stated.length ? Math.round(stated.find((ms) => ms > 0) ?? 0) : undefined
}

function resetOf(headers: Headers | undefined, said: string, now: number, delayMs?: number): number | undefined {
  // Z.ai names no zone, and means China's.
  const unmarked = /code: (1308|1310)\b/.test(said) ? "+08:00" : "?"
  const [, day, time, zone = unmarked] = said.match(DATE) ?? []
  const quota = quotaIn(headers, now)
  return [
    // A length of time comes first, as it holds though this machine's clock is wrong.
    now + Number(said.match(/resets_in_seconds: (\d+)/)?.[1]) * 1000,
    now + (delayMs || Number.NaN),
    Number(said.match(/resets_at: (\d{10})\b/)?.[1]) * 1000,
    Date.parse(`${day}T${time}${zone}`.toUpperCase()),
    quota && quota.percent >= 100 ? quota.resetAt : undefined,
  ].find(Number.isFinite)
}

function retryAfterMs(header: string, now: number): number {
  // An asctime date names no zone, and is in UTC.
  if (!/^[\d.]+$/.test(header)) return Date.parse(header.replace(/:\d\d \d{4}$/, "$& GMT")) - now
  // No one asks for a wait of 30 years, so such a number is a time since 1970, in seconds or milliseconds.
  const number = Number(header)
  if (number > 1e12) return number - now
  return number * 1000 - (number > 1e9 ? now : 0)
}
