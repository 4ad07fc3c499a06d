// Rows as the first release wrote them.
import { expect, test } from "bun:test"
import { digest } from "../../../lib/base/text.ts"
import { addOldRow } from "../../../lib/store/upgrade.ts"
import { start } from "../../support/fitting.ts"
import { logLines } from "../../support/media.ts"

const HASH_OF_LIMITS = "38wzjixuvaakg"
const history = [
  ["user", logLines(200_000)],
  ["assistant", logLines(30_000, 2)],
]
const cutToTwentyThousand = {
  plan: { amounts: { "m0:0": 26_311, "m1:0": 3814 }, omitted: [] },
  passed: { contextLimit: 15_964, maxBodyBytes: 38_590 },
  trials: {},
  terms: "2wyeb5fa4rnyd",
  calibration: { base: 2000, ratio: 1.034, fixed: 2000 },
  through: "m1",
}

function updated(memory, guessed) {
  const guard = start({ saveCuts: false }, { context: 200_000 })
  guard.host.state.write((db) => {
    addOldRow(db, "fits", [guard.session.id, "local/big", JSON.stringify(memory), Date.now()])
    if (guessed === undefined) return
    addOldRow(db, "learned", ["local/big", "contextLimit", 20_000, Number(guessed), HASH_OF_LIMITS, Date.now() + 1e6])
  })
  return guard
}

test("its cuts and a named limit hold, so the next request extends its last one byte for byte", async () => {
  const { texts } = await updated(cutToTwentyThousand, false).send([...history, ["user", "Go on"]])
  expect(digest(JSON.stringify(texts.slice(0, -1)))).toBe("nkr0zcw6unr2")
})

test("a limit that it guessed, or was about to try, cuts nothing", async () => {
  expect((await updated({}, true).send(history)).changed).toEqual([])
  const trials = { contextLimit: { value: 9000, cause: "guess", hours: 1 } }
  expect((await updated({ trials }, undefined).send(history)).changed).toEqual([])
})

test("its cuts and a named limit hold for the first config that they meet, and no other", async () => {
  const first = updated(cutToTwentyThousand, false)
  await first.prompt(history)
  const raised = start({ contextLimitOverride: 300_000 }, { context: 200_000 }, { state: first.host.state })
  raised.session.id = first.session.id
  expect((await raised.send(history)).changed).toEqual([])
})
