// Replays agents' runs through tripwire with its default config, and keeps count of what each budget does to them.
import { appendFileSync, rmSync } from "node:fs"
import { join } from "node:path"
import { digest } from "../../lib/base/text.ts"
import { BUDGET_NAMES, BUDGETS } from "../../lib/budget/budgets.ts"
import { draftOf, entriesOf, scratch, usageOf } from "../support/stage.ts"
import { root, start } from "../support/tripwire.ts"

const LOOP_STEPS = 10
const MOST_WARNED_OF_REPEATS = 0.01
const SLOW_MS = 2000

/** For each unlabelled prompt, the budgets that warned and those that stopped it. */
const unlabelled = []
const loops = { labelled: 0, told: 0 }

export async function replayRun({ prompts, loop }) {
  const folder = scratch()
  const session = { ...start(), folder, lastRead: new Map(), steps: 0 }
  const results = []
  try {
    for (const steps of prompts) results.push(await replayPrompt(session, steps))
  } finally {
    session.guard.closing()
    rmSync(folder, { recursive: true })
  }
  if (loop) {
    const isTold = results.some((result) => result.isTold)
    loops.labelled++
    loops.told += Number(isTold)
    return !isTold && (/answer/.test(loop) || prompts.some(hasQuickLoop)) ? [`never told of ${loop}`] : []
  }
  unlabelled.push(...results)
  return results.flatMap(({ stopped, wasCut }, index) => [
    ...["repeats", "reads"].filter((name) => stopped.has(name)).map((name) => `${name} stops prompt ${index + 1}`),
    ...(wasCut ? [`an answer to prompt ${index + 1} is cut as endless`] : []),
  ])
}

async function replayPrompt(session, steps) {
  const { guard } = session
  const result = { warned: new Set(), stopped: new Set(), isTold: false, wasCut: false }
  const atTier = (...tiers) =>
    guard.snapshot(root).budget.gauges.flatMap(({ name, tier }) => (tiers.includes(tier) ? name : []))
  /** Notes a stop, and lifts it as a user would, so that the rest of the run is seen too. */
  function lift() {
    for (const name of atTier("hard")) result.stopped.add(name)
    session.budget("reset")
  }

  session.prompt()
  // Spend carries over from earlier prompts, and warns only once.
  const warnedBefore = atTier("warn", "hard")
  for (const { calls = [], says, long, cost = 0, compacts } of steps) {
    const entries = entriesOf(["user", "Go on."])
    entries[0].appendTo.key = `step ${session.steps++}`
    guard.shape(draftOf(root, entries))
    result.isTold ||= !!entries[0].appendTo.suffix?.includes("Warning (repeats)")

    let flight = await session.fly()
    if (flight.stop) {
      flight.end({ how: "cancelled", status: undefined })
      lift()
      flight = await session.fly()
      if (flight.stop) throw new Error(`a reset does not lift this stop: ${flight.stop}`)
    }
    for (const [kind, text] of typeof long?.[0] === "string" ? [long] : (long ?? []))
      for (const part of text.match(/.{1,200}/gs)) flight.say(part, kind)
    if (says) flight.say("Words.")
    if (calls.length) flight.say("tool", "call")
    if (flight.endings.length) Object.assign(result, { isTold: true, wasCut: true })
    flight.end({ usage: usageOf({ cost }) })
    for (const call of calls) if (session.call(root, ...callFrom(session, call))) lift()
    guard.requestEnded(flight.request, usageOf({ cost }))
    if (compacts) guard.compacted(root)
    for (const name of atTier("warn", "hard")) if (!warnedBefore.includes(name)) result.warned.add(name)
  }
  return result
}

function callFrom({ folder, lastRead }, [tool, args, recorded, failed, slow]) {
  // The digits of a failure are ignored, which would make different hashes alike.
  const result = /^[\da-f]+$/.test(recorded) ? recorded.replace(/\d/g, (digit) => "ghijklmnop"[digit]) : recorded
  const outcome = { result, failed: !!failed, durationMs: slow ? SLOW_MS : 5 }
  if (tool !== "read" || !args.filePath) return [tool, args, outcome]
  // tripwire looks at the file itself, so a real one changes whenever the same read gives another result.
  const filePath = join(folder, digest(args.filePath))
  const key = JSON.stringify(args)
  if (!failed) appendFileSync(filePath, (lastRead.get(key) ?? result) === result ? "" : "changed")
  lastRead.set(key, result)
  return [tool, { ...args, filePath }, outcome]
}

/** Slow calls may be waiting for something, so a loop of them need not be told of. */
function hasQuickLoop(steps) {
  const seen = new Set()
  let inRow = 0
  return steps.some(({ calls = [] }) => {
    const keys = calls.map((call) => JSON.stringify(call.slice(0, 3)))
    inRow = keys.every((key) => seen.has(key)) && !calls.some(([, , , , slow]) => slow) ? inRow + 1 : 0
    for (const key of keys) seen.add(key)
    return inRow >= LOOP_STEPS
  })
}

/** What the default budgets did to all the runs that were replayed. */
export function summaryOfRuns() {
  const lines = loops.labelled ? [`Told of ${loops.told} of ${loops.labelled} labelled loops.`] : []
  if (!unlabelled.length) return { lines, faults: [] }
  const count = (what, name) => unlabelled.filter((prompt) => prompt[what].has(name)).length
  const share = (number) => `${((100 * number) / unlabelled.length).toFixed(2)}% (${number})`.padEnd(14)
  lines.push(`Of ${unlabelled.length} unlabelled prompts:`)
  for (const name of BUDGET_NAMES.filter((name) => BUDGETS[name].hard))
    lines.push(
      `  ${name.padEnd(12)} warns ${share(count("warned", name))} stops ${share(count("stopped", name))}`.trimEnd(),
    )
  const isNoisy = count("warned", "repeats") >= unlabelled.length * MOST_WARNED_OF_REPEATS
  return { lines, faults: isNoisy ? ["repeats warns in 1% or more of the unlabelled prompts"] : [] }
}
