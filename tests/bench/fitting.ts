// context-guard's whole work on one request, from 1.x's messages and back, against JSON.stringify of them.
import { contextGuard } from "../../lib/context/guard.ts"
import { readMessages } from "../../lib/host/v1/messages.ts"
import { logLines } from "../support/media.ts"
import { draftOf, modelOf, requestOf, sessionOf, stageHost, usageOf } from "../support/stage.ts"
import { tuning } from "../support/texts.ts"
import { median, table, timed } from "./figures.ts"

const RESULT_CHARS = 12_000
const SOURCES = [tuning.typescript(), logLines(24_000), tuning.english(), tuning.prettyJson()]
const session = sessionOf("session")

function historyOf(megabytes) {
  const steps = Array.from({ length: Math.round((megabytes * 1e6) / RESULT_CHARS) }, (_, step) => {
    const output = `${step} ${SOURCES[step % SOURCES.length].slice(step % 5000).slice(0, RESULT_CHARS)}`
    const state = { status: "completed", input: { filePath: `src/file${step}.ts` }, output, time: {} }
    return {
      info: { id: `step${step}`, role: "assistant" },
      parts: [
        { type: "text", text: "Next." },
        { type: "tool", tool: "read", state },
      ],
    }
  })
  return JSON.stringify([
    { info: { id: "task", role: "user" }, parts: [{ type: "text", text: "Read it all." }] },
    ...steps,
  ])
}

async function shape(guard, messages, context) {
  const { entries, commit } = readMessages(messages, modelOf(), false)
  await guard.shape(draftOf(session, entries, { context }))
  commit()
}

const newGuard = () => contextGuard(stageHost({ saveCuts: false }))

/** By resident size, because the heap's own figures miscount strings that share their characters. */
async function memory(megabytes, context) {
  const [messages, guard] = [JSON.parse(historyOf(megabytes)), newGuard()]
  Bun.gc(true)
  await Bun.sleep(1000)
  const before = process.memoryUsage.rss()
  await shape(guard, [...messages], context)
  return process.memoryUsage.rss() - before
}

async function times(megabytes, context) {
  const json = historyOf(megabytes)
  const samples = { stringify: [], first: [], later: [] }
  for (let round = 0; round < 31; round++) {
    const guard = newGuard()
    // The host reads its history afresh for every request.
    const [plain, first, later] = [JSON.parse(json), JSON.parse(json), JSON.parse(json)]
    Bun.gc(true)
    samples.stringify.push(await timed(() => JSON.stringify(plain)))
    samples.first.push(await timed(() => shape(guard, first, context)))
    guard.requestEnded(requestOf(session), usageOf())
    samples.later.push(await timed(() => shape(guard, later, context)))
  }
  return Object.fromEntries(Object.entries(samples).map(([name, values]) => [name, median(values)]))
}

if (process.argv[2]) {
  console.log(JSON.stringify(await { times, memory }[process.argv[2]](...process.argv.slice(3).map(Number))))
  process.exit()
}

/** Each measure has a process of its own, since the heap that one leaves behind changes the next. */
const apart = (...args) => JSON.parse(Bun.spawnSync([process.execPath, import.meta.path, ...args.map(String)]).stdout)

const measure = (...size) => ({
  ...apart("times", ...size),
  memory: median(Array.from({ length: 5 }, () => apart("memory", ...size))),
})

const rows = []
for (const [name, tokensPerMegabyte] of [
  ["fits", 1e6],
  ["must be cut to a tenth", 30_000],
]) {
  const [small, large] = [4, 40].map((megabytes) => measure(megabytes, megabytes * tokensPerMegabyte))
  const growth = (field) => `${(large[field] / small[field]).toFixed(1)}×`
  for (const request of ["first", "later"]) {
    const memory = request === "first" ? [`${(small.memory / 1e6).toFixed(1)} MB`, growth("memory")] : ["", ""]
    rows.push([
      name,
      request,
      `${small[request].toFixed(1)} ms`,
      `${(small[request] / small.stringify).toFixed(2)}×`,
      growth(request),
      ...memory,
    ])
  }
}
table(["History", "Request of a turn", "4 MB", "Of JSON.stringify", "Time at 40 MB", "More memory", "At 40 MB"], rows)
