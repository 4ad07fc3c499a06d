import { expect, test } from "bun:test"
import { readRefusal } from "../../../lib/wire/refusal.ts"

const NOW = Date.parse("2027-01-01T00:00:00Z")
const HOUR = 3_600_000
const limit = { type: "usage_limit_reached", message: "No more" }
const claude = { status: "rejected", "5h-utilization": "1", "5h-reset": NOW / 1000 + 3600 }

test.each([
  ["seconds from now, before a time", { ...limit, resets_in_seconds: 3600, resets_at: 1_700_000_000 }, {}, HOUR],
  ["Unix seconds", { ...limit, resets_at: NOW / 1000 + 3600 }, {}, HOUR],
  ["retry-after", limit, { "retry-after": "3600" }, HOUR],
  ["Z.ai's time in China", { code: "1308", message: "Your limit will reset at 2027-01-01 09:00:00" }, {}, HOUR],
  ["a time with its zone", { message: "usage limit reached, resets at 2027-01-01T01:00:00.000Z (2056)" }, {}, HOUR],
  ["a time with no zone", { message: "usage limit reached, resets at 2027-01-01 09:00:00" }, {}, undefined],
  [
    "a plan's headers",
    { message: "Over" },
    Object.entries(claude).map(([name, value]) => [`anthropic-ratelimit-unified-${name}`, value]),
    HOUR,
  ],
  ["nothing", limit, {}, undefined],
])("a reset is read from %s", (_, error, headers, ms) => {
  const reading = readRefusal({ status: 429, text: JSON.stringify({ error }), headers: new Headers(headers) }, NOW)
  expect([reading.kind, reading.resetAt]).toEqual(["quota", ms && NOW + ms])
})
