// context-guard's whole work on one request, from 1.x's messages and back, against JSON.stringify of them.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { toolOutputDirectory } from "../../lib/base/paths.ts"
import { contextGuard } from "../../lib/context/guard.ts"
import { readMessages } from "../../lib/host/v1/messages.ts"
import { logLines } from "../support/media.ts"
import { draftOf, modelOf, requestOf, sessionOf, stageHost, usageOf } from "../support/stage.ts"
import { tuning } from "../support/texts.ts"
import { median, table, target, timed } from "./figures.ts"

const RESULT_CHARS = { long: 12_000, short: 200 }
const SOURCES = [tuning.typescript(), logLines(24_000), tuning.english(), tuning.prettyJson()]
const session = sessionOf("session")
const prompt = (text) => ({ info: { id: "task", role: "user" }, parts: [{ type: "text", text }] })

function historyOf(megabytes, chars) {
  const steps = Array.from({ length: Math.round((megabytes * 1e6) / chars) }, (_, step) => {
    const output = `${step} ${SOURCES[step % SOURCES.length].slice(step % 5000).slice(0, chars)}`
    const state = { status: "completed", input: { filePath: `src/file${step}.ts` }, output, time: {} }
    return {
      info: { id: `step${step}`, role: "assistant" },
      parts: [
        { type: "text", text: "Next." },
        { type: "tool", tool: "read", state },
      ],
    }
  })
  return JSON.stringify([prompt("Read it all."), ...steps])
}

async function shape(guard, messages, context) {
  const { entries, commit } = readMessages(messages, modelOf(), false)
  await guard.shape(draftOf(session, entries, { context }))
  commit()
}

const newGuard = (saveCuts = false) => contextGuard(stageHost({ saveCuts }))

/** By resident size, because the heap's own figures miscount strings that share their characters. */
async function memory(megabytes, chars, context) {
  const [messages, guard] = [JSON.parse(historyOf(megabytes, chars)), newGuard()]
  Bun.gc(true)
  await Bun.sleep(1000)
  const before = process.memoryUsage.rss()
  await shape(guard, [...messages], context)
  return process.memoryUsage.rss() - before
}

/** `unseen` is the session's first request on this machine, `first` that of its next turn, and `later` a step after. */
async function times(megabytes, chars, context) {
  const json = historyOf(megabytes, chars)
  const samples = { stringify: [], unseen: [], first: [], later: [] }
  for (let round = 0; round < (megabytes > 4 || chars === RESULT_CHARS.short ? 5 : 21); round++) {
    const guard = newGuard()
    // The host reads its history afresh for every request.
    const [plain, ...histories] = Object.keys(samples).map(() => JSON.parse(json))
    Bun.gc(true)
    samples.stringify.push(await timed(() => JSON.stringify(plain)))
    for (const request of ["unseen", "first", "later"]) {
      samples[request].push(await timed(() => shape(guard, histories.pop(), context)))
      guard.requestEnded(requestOf(session), usageOf())
      if (request === "unseen") guard.sessionEnded(session)
    }
  }
  return Object.fromEntries(Object.entries(samples).map(([name, values]) => [name, median(values)]))
}

const HEAVY = {
  "20,000 messages, cut to 128k": () => JSON.parse(historyOf(4, RESULT_CHARS.short)),
  "330 results cut and saved, beside 10,000 older copies"() {
    const folder = join(toolOutputDirectory(), "guardrails", "older")
    mkdirSync(folder, { recursive: true })
    for (let copy = 0; copy < 10_000; copy++) writeFileSync(join(folder, `${copy}.txt`), "copy")
    const [task, ...steps] = JSON.parse(historyOf(4, RESULT_CHARS.long))
    return [task, { ...steps[0], parts: steps.flatMap(({ parts }) => parts) }]
  },
  "A paste of 10 MB": () => JSON.parse(JSON.stringify([prompt(logLines(1e6).repeat(10))])),
  "A paste of 100 MB": () => JSON.parse(JSON.stringify([prompt(logLines(1e6).repeat(100))])),
}

/** The whole time, with copies saved, and the longest that a timer was kept waiting. */
async function blocking(index) {
  process.env.XDG_DATA_HOME = mkdtempSync(join(tmpdir(), "guardrails-bench-"))
  const messages = Object.values(HEAVY)[index]()
  Bun.gc(true)
  let [last, block] = [performance.now(), 0]
  const timer = setInterval(() => {
    block = Math.max(block, performance.now() - last)
    last = performance.now()
  })
  const whole = await timed(() => shape(newGuard(true), messages, 128_000))
  await Bun.sleep(500)
  clearInterval(timer)
  rmSync(process.env.XDG_DATA_HOME, { recursive: true })
  return { whole, block }
}

if (process.argv[2]) {
  console.log(JSON.stringify(await { times, memory, blocking }[process.argv[2]](...process.argv.slice(3).map(Number))))
  process.exit()
}

/** Each measure has a process of its own, since the heap that one leaves behind changes the next. */
const apart = (...args) => JSON.parse(Bun.spawnSync([process.execPath, import.meta.path, ...args.map(String)]).stdout)
const thrice = (...args) => [1, 2, 3].map(() => apart(...args))
const ratiosOf = ({ stringify, unseen, first, later }) => [
  `${stringify.toFixed(1)} ms`,
  ...[unseen, first, later].map((time) => `${(time / stringify).toFixed(2)}×`),
]

let measuring: number | undefined
const rows = [
  ["it fits", RESULT_CHARS.long, 1e6],
  ["it is cut to a tenth", RESULT_CHARS.long, 30_000],
].map(([name, chars, tokensPerMegabyte]: [string, number, number]) => {
  const [small, large] = [4, 40].map((megabytes) => apart("times", megabytes, chars, megabytes * tokensPerMegabyte))
  target(`First request of a turn, 4 MB, when ${name}`, small.first / small.stringify, 1, "× JSON.stringify")
  const unseen = small.unseen / small.stringify
  const floor = measuring && `${measuring.toFixed(2)} × to measure it, with nothing to cut`
  measuring ??= unseen
  target(`A history never seen, as after a fork, when ${name}`, unseen, 1, "× JSON.stringify", { floor })
  const more = median(thrice("memory", 4, chars, 4 * tokensPerMegabyte))
  const growth = `${(large.first / small.first).toFixed(1)}×`
  return [`330 results of 12 KB; ${name}`, ...ratiosOf(small), growth, `${(more / 1e6).toFixed(1)} MB`]
})
rows.push(["20,000 results of 200 bytes; it fits", ...ratiosOf(apart("times", 4, RESULT_CHARS.short, 4e6)), "", ""])
table(
  ["4 MB of history", "JSON.stringify", "Never seen", "First of a turn", "Later step", "Time at 40 MB", "More memory"],
  rows,
)

table(
  ["One request", "Whole time", "Longest block of the event loop"],
  Object.keys(HEAVY).map((name, index) => {
    const runs = thrice("blocking", index)
    const [whole, block] = ["whole", "block"].map((field) => median(runs.map((run) => run[field])))
    if (!name.includes("paste")) target(`Longest block of the event loop: ${name}`, block, 100, "ms")
    return [name, `${whole.toFixed(0)} ms`, `${block.toFixed(0)} ms`]
  }),
)
