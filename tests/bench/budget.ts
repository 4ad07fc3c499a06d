// tripwire's check before a request, with an empty state file and with 100,000 steps in it.
import { join } from "node:path"
import { tripwire } from "../../lib/budget/tripwire.ts"
import { State } from "../../lib/store/state.ts"
import { draftOf, requestOf, scratch, sessionOf, stageHost, usageOf } from "../support/stage.ts"
import { median, quantile, table, timed } from "./figures.ts"

const STEPS_A_SESSION = 100

function recorded(steps) {
  const state = new State(join(scratch(), "state.db"))
  const guard = tripwire(stageHost({ budgets: { cost: { hard: 1e9 } } }, { state }))
  let count = 0
  async function step() {
    const session = sessionOf(`ses_${Bun.hash(String(Math.floor(count / STEPS_A_SESSION)))}`)
    const appendTo = { kind: "text", key: `msg_${++count}:0`, text: "" }
    const draft = draftOf(session, [{ id: appendTo.key, role: "user", pieces: [appendTo], appendTo }])
    const time = await timed(() => guard.shape(draft) ?? guard.admit(requestOf(session)))
    guard.requestEnded(requestOf(session), usageOf())
    if (count % STEPS_A_SESSION === 0) guard.sessionEnded(session)
    return time
  }
  return { step, steps, times: [] }
}

const files = [recorded(0), recorded(100_000)]
for (const file of files) for (let step = 0; step < file.steps; step++) await file.step()
for (let round = 0; round < 1000; round++) for (const file of files) file.times.push(await file.step())
table(
  ["Steps recorded", "Median", "99th percentile", "Of the empty file's"],
  files.map(({ steps, times }) => [
    steps,
    `${median(times).toFixed(3)} ms`,
    `${quantile(times, 0.99).toFixed(3)} ms`,
    `${(median(times) / median(files[0].times)).toFixed(2)}×`,
  ]),
)
