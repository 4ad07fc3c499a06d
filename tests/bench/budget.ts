// tripwire's share of a step, from the draft to the host's report, with an empty state file and a well-used one.
import { join } from "node:path"
import { State } from "../../lib/store/state.ts"
import { draftOf, scratch, sessionOf, usageOf } from "../support/stage.ts"
import { start } from "../support/tripwire.ts"
import { median, quantile, table, timed } from "./figures.ts"

const STEPS_A_SESSION = 100
const ROUNDS = 1000

async function recorded(steps) {
  const state = new State(join(scratch(), "state.db"))
  const { guard, fly, call } = start({ cost: 1e9, edits: 1e9 }, {}, { state })
  let count = 0
  async function step() {
    const session = sessionOf(`ses_${Bun.hash(String(Math.floor(count / STEPS_A_SESSION)))}`)
    const appendTo = { kind: "text", key: `msg_${++count}:0`, text: "" }
    guard.shape(draftOf(session, [{ id: appendTo.key, role: "user", pieces: [appendTo], appendTo }]))
    const { request, say, end } = await fly(session)
    say("I will write the next file.")
    end({ usage: usageOf() })
    call(session, "write", { filePath: `src/file${count}.ts`, content: "x" })
    guard.requestEnded(request, usageOf())
    if (count % STEPS_A_SESSION === 0) guard.sessionEnded(session)
  }
  for (let done = 0; done < steps; done++) await step()
  return { step, steps, times: [] }
}

const files = [await recorded(0), await recorded(10_000)]
for (let round = 0; round < ROUNDS; round++) for (const file of files) file.times.push(await timed(file.step))
table(
  ["Steps recorded", "Median step", "99th percentile", "Of the empty file's"],
  files.map(({ steps, times }) => [
    steps,
    `${median(times).toFixed(3)} ms`,
    `${quantile(times, 0.99).toFixed(3)} ms`,
    `${(median(times) / median(files[0].times)).toFixed(2)}×`,
  ]),
)
