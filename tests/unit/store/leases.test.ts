import { expect, test } from "bun:test"
import { join } from "node:path"
import { sqliteLeases } from "../../../lib/store/leases.ts"
import { State } from "../../../lib/store/state.ts"
import { stress } from "../../bench/stress.ts"
import { leaseContract } from "../../support/lease-contract.ts"
import { scratch } from "../../support/stage.ts"

leaseContract((count) => {
  const path = join(scratch(), "state.db")
  return Array.from({ length: count }, () => sqliteLeases(new State(path)))
})

test("eight processes that create the file together and are killed at random lose and exceed nothing", async () => {
  const result = await stress({ acquisitions: 300, killEveryMs: 400 })
  expect(result).toMatchObject({ errors: [], lostSlots: 0 })
  // On a busy machine, not every slot is in use at one moment.
  expect(result.peak).toBeWithin(1, result.limit + 1)
}, 120_000)
