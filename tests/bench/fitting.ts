// context-guard's whole work on one request, from 1.x's messages and back, against JSON.stringify of them.
import { heapStats } from "bun:jsc"
import { contextGuard } from "../../lib/context/guard.ts"
import { readMessages } from "../../lib/host/v1-messages.ts"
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

/** Some garbage outlives a collection, held by the stack, so this is the least of several. */
async function heapBytes() {
  let least = Infinity
  for (let round = 0; round < 5; round++) {
    await Bun.sleep(20)
    Bun.gc(true)
    least = Math.min(least, heapStats().heapSize)
  }
  return least
}

const newGuard = () => contextGuard(stageHost({ saveCuts: false }))

async function memoryKept(json, context) {
  const held = [JSON.parse(json), newGuard()]
  globalThis.held = held
  const before = await heapBytes()
  await shape(held[1], [...held[0]], context)
  return (await heapBytes()) - before
}

async function measure(megabytes, context) {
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
  const times = Object.entries(samples).map(([name, values]) => [name, median(values)])
  return { ...Object.fromEntries(times), memory: await memoryKept(json, context) }
}

if (process.argv[2]) {
  console.log(JSON.stringify(await measure(...process.argv.slice(2).map(Number))))
  process.exit()
}

/** Each case has a process of its own, since the heap that one leaves behind changes the next one's times. */
const measureApart = (...args) =>
  JSON.parse(Bun.spawnSync([process.execPath, import.meta.path, ...args.map(String)]).stdout)

const rows = []
for (const [name, tokensPerMegabyte] of [
  ["fits", 1e6],
  ["must be cut to a tenth", 30_000],
]) {
  const [small, large] = [4, 40].map((megabytes) => measureApart(megabytes, megabytes * tokensPerMegabyte))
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
table(["History", "Request of a turn", "4 MB", "Of JSON.stringify", "Time at 40 MB", "Memory kept", "At 40 MB"], rows)
