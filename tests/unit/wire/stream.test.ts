import { describe, expect, test } from "bun:test"
import * as fc from "fast-check"
import { FORMATS, formatOf } from "../../../lib/wire/formats.ts"
import { publicPart, receive } from "../../../lib/wire/http.ts"
import { answerFor, STREAMS, sse, streamOf } from "../../support/streams.ts"

const EVENT_STREAM = { headers: { "content-type": "text/event-stream" } }
const divert = (remedy) => (remedy.action === "again" ? "empty" : new Error(remedy.message))

function split(bytes, cuts) {
  const ends = [...new Set(cuts.map((cut) => cut % bytes.length)), bytes.length].sort((a, b) => a - b)
  return ends.map((end, index) => bytes.subarray(ends[index - 1] ?? 0, end))
}

async function pass(format, chunks, options = {}) {
  const { answer, facts } = answerFor(format, options)
  const response = await receive(new Response(streamOf(chunks), options.init ?? EVENT_STREAM), answer, divert)
  return { bytes: Buffer.from(await response.arrayBuffer()), facts }
}

const cuts = fc.array(fc.nat(), { maxLength: 40 })

describe.each(Object.entries(STREAMS))("%s", (format, { opening, say, closing, failure }) => {
  const healthy = (texts) => [...opening, ...texts.map(say), ...closing]

  test("split at any byte, the host gets the same bytes and the guard the same facts", async () => {
    const texts = fc.array(fc.string({ unit: "grapheme", minLength: 1 }), { minLength: 1, maxLength: 6 })
    const property = fc.asyncProperty(texts, fc.constantFrom("\n", "\r\n"), cuts, async (said, newline, at) => {
      const whole = Buffer.from(`: keep-alive\n\n${sse(healthy(said))}`.replaceAll("\n", newline))
      const { bytes, facts } = await pass(format, split(whole, at))
      expect(bytes).toEqual(whole)
      expect(facts.content.filter(({ kind }) => kind === "text").map(({ text }) => text)).toEqual(said)
      expect(facts.endings).toMatchObject([
        { how: "complete", status: 200, usage: { input: 70, output: 12, cacheRead: 30, cacheWrite: 0 } },
      ])
    })
    await fc.assert(property, { seed: 9, numRuns: 150 })
  })

  test("split at any byte, an error is kept from the host only if a guard has a remedy", async () => {
    const whole = Buffer.from(sse([...opening, failure("Too long")]))
    const property = fc.asyncProperty(cuts, async (at) => {
      const left = await pass(format, split(whole, at))
      expect(left.bytes).toEqual(whole)
      expect(left.facts.causes).toMatchObject([{ text: expect.stringContaining("Too long") }])
      const taken = await pass(format, split(whole, at), { remedy: { action: "again" } })
      expect(taken.bytes.toString()).not.toMatch(/data:(?!.*\}\n)|Too long/)
    })
    await fc.assert(property, { seed: 9, numRuns: 100 })
  })

  test("an error that is quoted in content is no error", async () => {
    const quoted = await pass(format, [Buffer.from(sse(healthy([sse([failure("Too long")])])))])
    expect(quoted.facts.endings).toMatchObject([{ how: "complete" }])
  })

  test("each chunk of content reaches the host before the next is read", async () => {
    const source = new TransformStream()
    const writer = source.writable.getWriter()
    const reader = (
      await receive(new Response(source.readable, EVENT_STREAM), answerFor(format).answer, divert)
    ).body.getReader()
    for (const text of [": ping", "\n\n", sse([...opening, say("One")]), "data: {", '"half']) {
      void writer.write(Buffer.from(text))
      expect(Buffer.from((await reader.read()).value).toString()).toBe(text)
    }
  })

  test("a stream that stops short is broken, and keeps the usage that came", async () => {
    const { facts } = await pass(format, [Buffer.from(sse([...opening, say("Half")]))])
    expect(facts.endings).toMatchObject([{ how: "broken", contentChars: 4 }])
    expect(facts.endings[0].usage?.input).toBe(format === "anthropic" ? 70 : undefined)
  })

  test("whatever it cannot parse passes untouched", async () => {
    const odd = fc.oneof(
      fc.uint8Array({ minLength: 1 }),
      fc.json().map((json) => Buffer.from(`data: ${json}\n\n`)),
    )
    const property = fc.asyncProperty(fc.array(odd, { minLength: 1 }), async (chunks) => {
      const { bytes, facts } = await pass(format, chunks)
      expect(bytes).toEqual(Buffer.concat(chunks))
      expect(facts.endings).toHaveLength(1)
    })
    await fc.assert(property, { seed: 9, numRuns: 100 })
  })
})

test.each([
  ["with the user's own key is its fee and what that key is billed", true, 0.25, 5.25],
  ["with that key and no fee is what the key is billed", true, 0, 5],
  ["with its credits already holds the upstream part", false, 5, 5],
])("OpenRouter's cost %s", async (_, is_byok, cost, total) => {
  const usage = { prompt_tokens: 9, completion_tokens: 1, cost, is_byok, cost_details: { upstream_inference_cost: 5 } }
  const { facts } = await pass("chat", [Buffer.from(sse([{ choices: [], usage }, "[DONE]"]))])
  expect(facts.endings[0].usage.cost).toBe(total)
})

test("every event but a keep-alive is a sign of life, even one with no content", async () => {
  const { facts } = await pass("chat", [Buffer.from(`: alive\n\n${sse([{ type: "ping" }, { prompt_progress: {} }])}`)])
  expect(facts.events).toBe(1)
})

test("a connection that fails in mid-answer is a failure that may pass, and the host gets its error", async () => {
  const { answer, facts } = answerFor("chat")
  const source = new ReadableStream({ pull: (stream) => stream.error(new Error("The socket was closed")) })
  await expect((await receive(new Response(source, EVENT_STREAM), answer, divert)).text()).rejects.toThrow("socket")
  expect(facts.causes).toMatchObject([{ kind: "busy", words: "The socket was closed" }])
})

test("a WebSocket has responded at its first frame, even one with no content", () => {
  const { answer, facts } = answerFor("responses")
  for (const type of ["response.created", "keepalive"]) answer.readFrame(JSON.stringify({ type }))
  expect(facts.statuses).toEqual([200])
})

test("another format is seen to end, and is not read", async () => {
  const whole = Buffer.from(sse([STREAMS.chat.failure("Too long")]))
  const { bytes, facts } = await pass(undefined, [whole], { remedy: { action: "again" } })
  expect([bytes, facts.endings[0].how, facts.causes]).toEqual([whole, "complete", []])
})

test("an event written on several lines is read, and so is a last one with no newline", async () => {
  const { facts } = await pass("chat", [
    Buffer.from('data: {"choices":\ndata: [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]'),
  ])
  expect([facts.content, facts.endings[0].how]).toEqual([[{ kind: "text", text: "Hi" }], "complete"])
})

test.each([
  ["after its finish", STREAMS.chat.closing.slice(0, 1), "complete"],
  ["before it", [], "cancelled"],
])("a stream that the host cancels %s is closed at the source", async (_, closing, how) => {
  let cancelled = false
  const source = new ReadableStream({
    start: (controller) => controller.enqueue(Buffer.from(sse([STREAMS.chat.say("Hi"), ...closing]))),
    cancel() {
      cancelled = true
    },
  })
  const { answer, facts } = answerFor("chat")
  const reader = (await receive(new Response(source, EVENT_STREAM), answer, divert)).body.getReader()
  await reader.read()
  await reader.cancel()
  expect([cancelled, facts.endings.map((ending) => ending.how)]).toEqual([true, [how]])
})

test.each([
  ["its cost comes later", true, 2],
  ["the provider never closes it", false, undefined],
])("a stream that the host cancels at its last event ends when %s", async (_, statesCost, cost) => {
  const { readable, writable } = new TransformStream()
  const provider = writable.getWriter()
  const { answer, facts } = answerFor("chat")
  const reader = (await receive(new Response(readable, EVENT_STREAM), answer, divert)).body.getReader()
  void provider.write(Buffer.from(sse(STREAMS.chat.closing)))
  await reader.read()
  const cancelled = reader.cancel()
  if (statesCost) await provider.write(Buffer.from(sse([{ choices: [], cost: "2" }]))).then(() => provider.close())
  await cancelled
  expect(facts.endings.map(({ how, usage }) => [how, usage.cost])).toEqual([["complete", cost]])
})

test("a guard can end a stream that sends nothing", async () => {
  const { answer, facts } = answerFor("chat")
  const response = await receive(new Response(new ReadableStream(), EVENT_STREAM), answer, divert)
  setTimeout(() => facts.flight.end({ action: "retry", message: "Stalled" }))
  await expect(response.text()).rejects.toThrow("Stalled")
  expect(facts.endings).toMatchObject([{ how: "cut" }])
})

test("an error status reaches the host as it came", async () => {
  const { answer, facts } = answerFor("chat")
  const response = new Response("Slow down", { status: 429, headers: { "retry-after": "3" } })
  expect(await receive(response, answer, divert)).toBe(response)
  expect(await response.text()).toBe("Slow down")
  expect(facts.causes).toMatchObject([{ status: 429, text: "Slow down" }])
  expect(facts.causes[0].headers.get("retry-after")).toBe("3")
})

test.each([
  ["https://user:key@example.com/v1/chat/completions?api-key=key", "chat"],
  ["https://example.com/backend-api/codex/responses", "responses"],
  ["https://example.com/v1/messages?beta=true", "anthropic"],
  ["https://example.com/publishers/anthropic/models/claude:streamRawPredict", "anthropic"],
  ["https://example.com/v1beta/models/gemini:streamGenerateContent?alt=sse&key=key", "gemini"],
  ["https://example.com/model/claude/converse-stream", undefined],
])("%s is %p, and its key is not shown", (url, format) => {
  expect(formatOf(publicPart(url))).toBe(FORMATS[format])
  expect(publicPart(url)).not.toContain("key")
})
