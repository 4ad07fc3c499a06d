import { afterEach, beforeEach, expect, jest, test } from "bun:test"
import { audienceOf } from "../../../lib/core/snapshot.ts"

beforeEach(() => jest.useFakeTimers())
afterEach(() => jest.useRealTimers())

function stage() {
  const listeners = new Set()
  const counts = { snapshots: 0, announcements: 0 }
  const source = {
    snapshot: async () => ({ cuts: `${++counts.snapshots}` }),
    listeners,
  }
  const audience = audienceOf(source, async () => counts.announcements++)
  const change = () => [...listeners].map((listener) => listener("root"))
  function work(seconds) {
    for (let ms = 0; ms < seconds * 1000; ms += 10) {
      change()
      jest.advanceTimersByTime(10)
    }
  }
  return { audience, counts, change, work }
}

test("a run that nobody watches costs one announcement and no snapshot", () => {
  const { counts, work } = stage()
  work(10)
  expect(counts).toEqual({ snapshots: 0, announcements: 1 })
})

test("a UI hears once of all changes since it asked", async () => {
  const { audience, counts, work } = stage()
  for (const round of [1, 2]) {
    expect(await audience.answer("root")).toEqual({ cuts: `${round}` })
    work(1)
    expect(counts.announcements).toBe(round)
  }
})

test("nothing is sent after the stop", () => {
  const { audience, counts, change, work } = stage()
  change()
  audience.stop()
  work(1)
  expect(counts.announcements).toBe(0)
})
