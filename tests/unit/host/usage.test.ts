import { expect, test } from "bun:test"
import { costBy } from "../../../lib/host/usage.ts"

test.each([
  [200_000, 0, 0.2],
  [100_000, 100_001, 0.2],
  [1_000_000, 0, 3],
])("%d tokens of input and %d cached ones are priced by the highest tier that they pass", (input, cacheRead, cost) => {
  const list = [{ input: 1 }, { tier: { size: 500_000 }, input: 3 }, { tier: { size: 200_000 }, input: 2 }]
  expect(costBy(list, { input, cacheRead, cacheWrite: 0, output: 0 })).toBe(cost)
})

test("a one-hour cache write costs twice the input price, which may be the user's", () => {
  const list = [{ input: 4, cache: { write: 5 } }]
  const tokens = { input: 0, output: 0, cacheRead: 0, cacheWrite: 3e6, cacheWriteHour: 1e6 }
  expect([costBy(list, tokens), costBy(list, tokens, { input: 1 })]).toEqual([18, 12])
})
