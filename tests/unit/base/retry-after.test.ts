import { expect, test } from "bun:test"
import { retryAfterMs } from "../../../lib/base/retry-after.ts"

const NOW = Date.parse("2026-01-01T00:00:00Z")
const gemini = JSON.stringify({ error: { details: [{ retryDelay: "36.5s" }] } })

test.each([
  [{ "retry-after-ms": "250", "retry-after": "1" }, "", 250],
  [{ "retry-after": "1.5" }, "", 1500],
  [{ "retry-after": "0" }, gemini, 0],
  [{ "retry-after": "Thu, 01 Jan 2026 04:00:00 GMT" }, "", 14_400_000],
  [{ "retry-after": "Wed, 31 Dec 2025 23:00:00 GMT" }, "", 0],
  [{ "retry-after": "soon" }, "Too many requests", undefined],
  [undefined, gemini, 36_500],
  [undefined, JSON.stringify({ message: gemini }), 36_500],
])("headers %j and body %p ask for %p ms", (headers, text, expected) => {
  expect(retryAfterMs({ headers: headers && new Headers(headers), text }, NOW)).toBe(expected)
})
