import { describe, expect, test } from "bun:test"
import * as fc from "fast-check"
import { afterFailure, lastWord } from "../../../lib/core/failure.ts"

const MINUTE = 60_000
const failureOf = (kind, fields) => ({ kind, words: `A ${kind} error`, text: "", canRetry: true, ...fields })
const [busy, size, quota, other] = ["busy", "size", "quota", "other"].map((kind) => failureOf(kind))
const tried = (action, failure = busy, at = 0) => ({ failure, next: { action }, at })
const standing = (fields) => ({ retries: true, triesLeft: Infinity, tries: [], midTask: true, now: 0, ...fields })
const gaveUp = { retries: false, tries: [tried("host")] }
const patient = { waitMs: 10 * MINUTE }

test.each([
  ["an error that the host retries", busy, {}, patient, "host"],
  ["a size that the error names, though the host would retry", size, {}, { smaller: "named" }, "smaller"],
  ["a guess at a size, where the host would retry", size, {}, { smaller: "guess" }, "host"],
  ["a guess at a size, where it would not", size, { retries: false }, { smaller: "guess" }, "smaller"],
  ["a guess at a size, near the end of the only retries", size, { triesLeft: 3 }, { smaller: "guess" }, "smaller"],
  ["a size, where no try is left", size, { retries: false, triesLeft: 0 }, { smaller: "named" }, "host"],
  ["six smaller tries", size, { retries: false, tries: Array(6).fill(tried("smaller")) }, { smaller: "named" }, "fail"],
  ["a history that can be mended", other, { retries: false }, { repairable: true }, "repair"],
  ["the same, where the host would retry", other, {}, { repairable: true }, "host"],
  ["the same, where no try is left", other, { retries: false, triesLeft: 0 }, { repairable: true }, "host"],
  ["the same, after a repair", other, { retries: false, tries: [tried("repair")] }, { repairable: true }, "fail"],
  ["a request that cannot fit", size, { retries: false }, { advice: "No cut helps" }, "fail"],
  ["a delay that outlasts the clock", { ...busy, delayMs: 2 * MINUTE }, {}, { clockMs: MINUTE }, "stop"],
  ["a delay within the clock", { ...busy, delayMs: MINUTE }, {}, { clockMs: 2 * MINUTE }, "host"],
  [
    "a delay that the host would not wait for",
    { ...other, delayMs: MINUTE },
    { retries: false },
    { clockMs: 1 },
    "host",
  ],
  ["an outage in mid-task", busy, gaveUp, patient, "wait"],
  ["an outage at a prompt's first request", busy, { ...gaveUp, midTask: false }, patient, "host"],
  ["an outage with waitMinutes 0", busy, gaveUp, { waitMs: 0 }, "host"],
  ["an outage that asks for longer than waitMinutes", { ...busy, delayMs: 11 * MINUTE }, gaveUp, patient, "host"],
  ["an error that the provider says not to retry", busy, { retries: false }, patient, "host"],
  ["a used-up quota", quota, gaveUp, patient, "host"],
  ["a bad request", other, gaveUp, patient, "host"],
  ["a wait that is used up", busy, { retries: false, tries: [tried("wait")], now: 10 * MINUTE }, patient, "fail"],
  [
    "the same, while the host has retries",
    busy,
    { triesLeft: 1, tries: [tried("wait")], now: 10 * MINUTE },
    patient,
    "host",
  ],
])("what follows %s", (_, failure, fields, means, action) => {
  expect(afterFailure(failure, standing(fields), means).action).toBe(action)
})

describe("in an outage", () => {
  /** Our waits, after the host has made its own `ownTries` in a minute. */
  function waitsIn(waitMs, ownTries, allTries) {
    const tries = Array(ownTries).fill(tried("host"))
    const waits = []
    for (let now = MINUTE; ; now += waits.at(-1)) {
      const triesLeft = allTries - tries.length - 1
      const next = afterFailure(busy, standing({ retries: false, triesLeft, tries, now }), { waitMs })
      if (next.action !== "wait") return waits
      tries.push({ failure: busy, next, at: now })
      waits.push(next.ms)
    }
  }

  test.each([
    ["1.x", 5, Infinity],
    ["2.x", 7, 11],
  ])("on %s the waits grow, and the last try comes when waitMinutes is up", (_, ownTries, allTries) => {
    const property = fc.property(fc.integer({ min: 1000, max: 600 * MINUTE }), (waitMs) => {
      const waits = waitsIn(waitMs, ownTries, allTries)
      expect(waits.reduce((total, ms) => total + ms)).toBe(waitMs)
      expect(waits.slice(0, -1)).toEqual(waits.slice(0, -1).toSorted((a, b) => a - b))
    })
    fc.assert(property, { seed: 17 })
  })

  test("a stated delay is kept", () => {
    expect(afterFailure({ ...busy, delayMs: 5 * MINUTE }, standing(gaveUp), patient).ms).toBe(5 * MINUTE)
  })
})

test("a failed turn begins with the provider's first error, and ours comes last", () => {
  const { message: text } = lastWord(other, standing({ tries: [tried("smaller", size)] }), { advice: "Ours" })
  expect(text).toBe("A size error\nAt the last try: A other error\nOurs")
})
