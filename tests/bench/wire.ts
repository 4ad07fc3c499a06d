// Reading a stream on the wire, against JSON.parse of its events, and the memory that a longer one takes.
import { Pipeline } from "../../lib/core/pipeline.ts"
import { depart, receive } from "../../lib/wire/http.ts"
import { modelOf } from "../support/stage.ts"
import { STREAMS, sse, streamOf } from "../support/streams.ts"
import { median, table, target, timed } from "./figures.ts"

const EVENTS = 10_000
/** About 4 KB, as a fast stream arrives. */
const EVENTS_A_CHUNK = 25

const PATHS = {
  chat: "/chat/completions",
  responses: "/responses",
  anthropic: "/messages",
  gemini: ":streamGenerateContent",
}

const pipeline = new Pipeline("/bench")
let chars = 0
const guard = { watch: () => ({ content: ({ text }) => (chars += text.length) }) }
const client = { parentOf: async () => undefined }
await pipeline.guards.join({ id: "bench", client, guards: [{ name: "tripwire", guard, notices: [] }] })
const tracked = await pipeline.claim("bench")

const eventsOf = (format, count) => Array.from({ length: count }, (_, index) => STREAMS[format].say(` word${index}`))

async function tapped(format, chunks) {
  await pipeline.admit(tracked, { kind: "step", model: modelOf() })
  const { answer } = await depart(pipeline, tracked, { url: PATHS[format], body: "" }, () => undefined)
  return (await receive(new Response(streamOf(chunks)), answer)).body
}

async function drain(stream) {
  for (const reader = stream.getReader(); !(await reader.read()).done; );
}

/** The least that any reader does: decode each chunk, parse its events and pass it on. */
function parsedOnly(_, chunks) {
  const source = streamOf(chunks).getReader()
  async function pull(host) {
    const { value, done } = await source.read()
    if (done) return host.close()
    const text = value.toString()
    for (let at = text.indexOf("data:"); at >= 0; at = text.indexOf("data:", at + 1)) {
      JSON.parse(text.slice(at + "data:".length, text.indexOf("\n", at)))
    }
    host.enqueue(value)
  }
  return new ReadableStream({ pull }, { highWaterMark: 0 })
}

async function times(format, eventsAChunk, read = tapped) {
  const events = eventsOf(format, EVENTS)
  const texts = events.map((event) => JSON.stringify(event))
  const chunks = Array.from({ length: EVENTS / eventsAChunk }, (_, index) =>
    Buffer.from(sse(events.slice(index * eventsAChunk, (index + 1) * eventsAChunk))),
  )
  const ratios = []
  for (let round = 0; round < 41; round++) {
    const parsing = await timed(() => texts.reduce((_, text) => JSON.parse(text)))
    const bare = await timed(() => drain(streamOf(chunks)))
    const reading = await timed(async () => drain(await read(format, chunks)))
    ratios.push((reading - bare) / parsing)
  }
  return median(ratios)
}

/** The most that is still reachable at any of ten points in the stream. */
async function kilobytesHeld(format, count) {
  const chunk = sse(eventsOf(format, EVENTS_A_CHUNK))
  const reachable = () => Bun.gc(true)
  const samples = []
  function* chunks() {
    for (let sent = 0; sent < count; sent += EVENTS_A_CHUNK) {
      if (sent % (count / 10) === 0) samples.push(reachable())
      yield Buffer.from(chunk)
    }
  }
  await drain(await tapped(format, chunks()))
  return `${((Math.max(...samples) - samples[0]) / 1000).toFixed(0)} KB`
}

const rows = []
const speedsOfAll = []
for (const format of Object.keys(STREAMS)) {
  const speeds = [await times(format, EVENTS_A_CHUNK), await times(format, 1)]
  speedsOfAll.push(speeds[0])
  const shown = speeds.map((ratio) => `${ratio.toFixed(2)}×`)
  rows.push([format, ...shown, await kilobytesHeld(format, EVENTS), await kilobytesHeld(format, EVENTS * 10)])
}
if (!chars) throw new Error("The guard saw no content.")
table(["Format", "Of JSON.parse", "With one event a chunk", "Growth, 10,000 events", "100,000 events"], rows)
const slowest = Math.max(...speedsOfAll)
const least = await times(Object.keys(STREAMS)[speedsOfAll.indexOf(slowest)], EVENTS_A_CHUNK, parsedOnly)
const floor = `${least.toFixed(2)} × only to split, parse and pass them on`
target("Reading 10,000 events in the slowest format", slowest, 2, "× JSON.parse", { floor })
