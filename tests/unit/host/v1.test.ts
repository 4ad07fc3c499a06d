import { expect, mock, test } from "bun:test"
import * as fc from "fast-check"
import { wrapClient } from "../../../lib/host/v1/client.ts"
import { isRetried, retriable, unretriable, WORD_JOINER } from "../../../lib/host/v1/errors.ts"
import { limitOutput } from "../../../lib/host/v1/messages.ts"

test("no number in a stop looks to 1.x like a status to retry", () => {
  for (let number = 0; number < 60_000; number++) expect(unretriable(String(number))).not.toMatch(/429|50[0234]|524/)
})

test.each([
  "Rate limit",
  "rate_limit",
  "Too Many Requests",
  "overloaded",
  "try again in",
  "try again later",
  "RESOURCE_EXHAUSTED",
  "request timed out",
  "server_error",
  "at capacity",
  "ECONNRESET",
  "Unavailable.tsx",
  "exhausted",
  "too_many_requests",
  "Internal server error",
])("a stop that quotes %p does not hold those words, and reads the same", (words) => {
  const stop = unretriable(`The provider said: ${words}.`)
  expect(stop).not.toContain(words)
  expect(stop.replaceAll(WORD_JOINER, "")).toBe(`The provider said: ${words}.`)
})

test("no mix of those words is left for 1.x to retry, though they overlap", () => {
  const parts = [
    "5",
    "0",
    "24",
    "29",
    "4",
    "resource",
    "_",
    " ",
    "exhausted",
    "service",
    "unavailable",
    "stream",
    "timeout",
  ]
  const property = fc.property(fc.array(fc.constantFrom(...parts)), (words) => {
    expect(isRetried({ kind: "other", text: unretriable(words.join("")) })).toBe(false)
  })
  fc.assert(property, { seed: 17, numRuns: 2000 })
})

test("a session's id in a stop is not retried, and a shell reads it as it was", () => {
  const id = "ses_4a503ffe429Econn"
  const shown = unretriable(id)
  expect(shown).not.toMatch(/503|429|econn/i)
  expect(Bun.spawnSync(["sh", "-c", `printf %s ${shown}`]).stdout.toString()).toBe(id)
})

test("an error that is to be retried holds words that 1.x retries", () => {
  expect(retriable("No content")).toContain("retry your request")
})

test.each([
  [100_000, 32_000, 16_000],
  [40_000, 24_000, 16_000],
  [10_000, 5000, 5000],
])("on 1.x, room for %d tokens is shared between output and thinking", (room, maxOutputTokens, budgetTokens) => {
  const params = { maxOutputTokens: 32_000, options: { thinking: { type: "enabled", budgetTokens: 16_000 } } }
  limitOutput(params, room)
  expect(params).toEqual({ maxOutputTokens, options: { thinking: { type: "enabled", budgetTokens } } })
})

test.each([
  ["a tool that runs", "answered", true, 1, 1],
  ["a stream that the wire cannot see", "sent", false, 0, 1],
  ["a stream that the wire has ended", "failed", true, 0, 0],
  ["a session between requests", "answered", false, 0, 0],
])("an interrupt aborts only what would not end by itself: %s", (_, outcome, seen, calls, aborts) => {
  const abort = mock(async () => undefined)
  const tracked = { session: { id: "a" }, request: { outcome, seen }, calls: { size: calls } }
  wrapClient({ client: { session: { abort } } }).abort(tracked, { message: "" })
  expect(abort).toHaveBeenCalledTimes(aborts)
})
