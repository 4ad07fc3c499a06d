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
  [
    "an error that the provider says not to retry",
    { ...busy, headers: new Headers({ "x-should-retry": "false" }) },
    { retries: false },
    patient,
    "host",
  ],
  ["a limit per minute that the host never retries", busy, { retries: false }, patient, "wait"],
  [
    "a history that only another model has had mended",
    other,
    { retries: false, model: "b/1", tries: [tried("repair")] },
    { repairable: true },
    "repair",
  ],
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

test("an overflow reaches the host as one, though another error came before it", () => {
  const overflow = { ...size, status: 400, text: "Too long" }
  const where = standing({ tries: [tried("host", { ...busy, status: 503 }), tried("smaller", overflow)] })
  expect(lastWord({ ...overflow, text: "Still" }, where, {})).toEqual({
    action: "surface",
    status: 400,
    text: "Too long",
  })
})

test("after a repair that changed nothing the error stays a response, unless the host would retry that anew", () => {
  const refused = { ...other, status: 400, text: "No" }
  const after = (...tries) => lastWord(refused, standing({ tries: [...tries, tried("repair", refused)] }), {})
  expect(after()).toEqual({ action: "surface", status: 400, text: "No" })
  expect(after({ ...tried("host", refused), retries: true }).action).toBe("deny")
})

describe("with a chain", () => {
  const chain = { first: "a/1#high", fallbacks: ["a/1#high", "b/1#high", "c/1#low"], ...patient }
  const on = (model, ...tries) => standing({ model, maySwitch: true, tries })
  const at = (model, failure, action = "host") => ({ ...tried(action, failure), model, retries: true })
  const to = (model) => ({ action: "switch", model })
  const resets = (minutes) => ({ ...quota, resetAt: minutes * MINUTE })
  const leftA = at("a/1", quota, "switch")
  const downB = at("b/1", busy, "switch")
  const allDown = (triesLeft) => ({ ...on("a/1", at("a/1", busy), downB, at("c/1", busy)), retries: false, triesLeft })

  test.each([
    ["a used-up quota", quota, on("a/1"), to("b/1#high")],
    ["the next one's too", quota, on("b/1", leftA), to("c/1#low")],
    ["the last one's", quota, on("c/1", leftA, at("b/1", quota, "switch")), { action: "fail" }],
    ["a second 503", busy, on("a/1", at("a/1", busy)), { action: "host" }],
    ["a third 503", busy, on("a/1", at("a/1", busy), at("a/1", busy)), to("b/1#high")],
    ["the next model's first 503", busy, on("b/1", leftA, leftA, leftA), { action: "host" }],
    ["a 503 that asks for an hour", { ...busy, delayMs: 60 * MINUTE }, on("a/1"), to("b/1#high")],
    ["a bad request", other, { ...on("a/1"), retries: false }, { action: "host" }],
    ["a request that no other model can take over", quota, { ...on("a/1"), maySwitch: false }, { action: "host" }],
    ["the next model's 401, when the first was only down", other, on("b/1", at("a/1", busy, "switch")), to("a/1#high")],
    ["a stand-in's 401, when the first has not been asked", other, { ...on("b/1"), retries: false }, to("a/1#high")],
    ["the next model's 401, when the first is used up", { ...other, status: 401 }, on("b/1", leftA), to("c/1#low")],
    ["its 400", { ...other, status: 400 }, { ...on("b/1", leftA), retries: false }, { action: "fail" }],
    ["the first model's 401", { ...other, status: 401 }, { ...on("a/1"), retries: false }, { action: "host" }],
    ["the last one's quota, when another was only down", quota, on("c/1", leftA, downB), to("b/1#high")],
    ["an outage of all", busy, allDown(Infinity), { action: "wait", ms: 1000, model: "b/1#high" }],
    ["the same, at the last try", busy, allDown(1), { action: "wait", ms: 10 * MINUTE }],
    ["a stand-in's error that the host retries", other, on("b/1"), { action: "host" }],
    [
      "the last model's quota, when another resets sooner",
      resets(500),
      on("c/1", at("a/1", resets(300), "switch"), at("b/1", resets(5), "switch")),
      { action: "wait", ms: 5 * MINUTE + 1000, model: "b/1#high" },
    ],
  ])("what follows %s", (_, failure, where, next) => expect(afterFailure(failure, where, chain)).toEqual(next))

  const failures = fc.constantFrom(busy, quota, other, { ...other, status: 401 }, resets(2), resets(-1), {
    ...quota,
    delayMs: MINUTE,
  })

  test.each([
    ["in any order", (cycle, { tries }) => cycle[tries.length % cycle.length]],
    ["that are alike for each model", (cycle, { model }) => cycle[model.charCodeAt(0) % cycle.length]],
  ])("every run of failures %s ends, and goes only to models that the user named", (_, failureAt) => {
    const property = fc.property(fc.array(failures, { minLength: 1, maxLength: 12 }), (cycle) => {
      const where = on("a/1")
      for (let retriesLeft = 5; ; ) {
        const failure = failureAt(cycle, where)
        const retries = retriesLeft > 0 && failure.kind !== "other"
        const next = afterFailure(failure, { ...where, retries }, chain)
        if (next.action === "fail" || (next.action === "host" && !retries)) return
        expect([undefined, ...chain.fallbacks]).toContain(next.model)
        expect(where.tries.push({ failure, model: where.model, retries, next, at: where.now })).toBeLessThan(300)
        // On 1.x each step that we start has new retries.
        retriesLeft = next.action === "host" ? retriesLeft - 1 : next.action === "wait" ? 0 : 5
        Object.assign(where, { now: where.now + (next.ms ?? 2000), model: next.model?.split("#")[0] ?? where.model })
      }
    })
    fc.assert(property, { seed: 21, numRuns: 2000 })
  })
})

test.each([
  ["within waitMinutes", 9, {}, patient, "wait"],
  ["while the host still retries", 9, { retries: true }, patient, "host"],
  ["beyond waitMinutes", 11, {}, patient, "fail"],
  ["beyond the clock", 9, {}, { ...patient, clockMs: MINUTE }, "fail"],
  ["that has passed already", -1, {}, patient, "fail"],
])("a reset %s", (_, minutes, fields, means, action) => {
  const where = standing({ retries: false, midTask: false, ...fields })
  expect(afterFailure({ ...quota, resetAt: minutes * MINUTE }, where, means).action).toBe(action)
})
