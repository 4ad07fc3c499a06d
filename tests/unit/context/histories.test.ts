// Generated histories, in each host's own format, through its reader and the guard and back.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import * as fc from "fast-check"
import { estimateTokens } from "../../../lib/base/estimate.ts"
import { contextGuard } from "../../../lib/context/guard.ts"
import { readMessages as readOne } from "../../../lib/host/v1/messages.ts"
import { readMessages as readTwo } from "../../../lib/host/v2/messages.ts"
import { logLines, png } from "../../support/media.ts"
import { draftOf, modelOf, sessionOf, stageHost } from "../../support/stage.ts"

setDefaultTimeout(60_000)

const SOURCES = [
  logLines(150_000),
  "😀漢字 ".repeat(30_000),
  "Some plain words. ".repeat(9000),
  '"\\\n\t{'.repeat(30_000),
]
const IMAGES = [png(30, 30), png(900, 40), Buffer.from("broken")].map((bytes) => bytes.toString("base64"))

const length = fc.oneof(
  { weight: 6, arbitrary: fc.integer({ min: 1, max: 3000 }) },
  { weight: 1, arbitrary: fc.nat(150_000) },
)
// An odd start or end splits a surrogate pair.
const text = fc
  .tuple(fc.nat(3), fc.nat(3), length)
  .map(([source, start, size]) => SOURCES[source].slice(start, start + size + 1))
const images = fc.array(fc.constantFrom(...IMAGES), { maxLength: 2 })
const call = fc.record({ input: text, output: text, failed: fc.boolean(), images })
const step = fc.record({
  text,
  signed: fc.option(fc.integer({ min: 1, max: 2000 })),
  calls: fc.array(call, { maxLength: 3 }),
})
const history = fc.array(fc.record({ text, images, steps: fc.array(step, { maxLength: 3 }) }), {
  minLength: 1,
  maxLength: 8,
})
const limits = fc.record({
  contextLimit: fc.constantFrom(2000, 8000, 32_000, 200_000),
  maxBodyBytes: fc.constantFrom(60_000, 1e9),
  maxImages: fc.constantFrom(0, 2, 100),
})

const inputOf = ({ input }) => ({ path: "file", edits: [{ text: input, count: 2, all: true, none: null }] })
const thought = (chars) => SOURCES[2].slice(0, chars)
const url = (data) => `data:image/png;base64,${data}`

class Asset {
  constructor({ source }) {
    Object.assign(this, { mediaType: source.mediaType, source })
  }
}

const formats = {
  "1.x": {
    build: (turns) =>
      turns.flatMap((turn, t) => {
        const file = (data) => ({ type: "file", mime: "image/png", url: url(data) })
        const tool = (made, index) => ({
          type: "tool",
          callID: `c${index}`,
          tool: "edit",
          state: made.failed
            ? { status: "error", input: inputOf(made), error: made.output }
            : {
                status: "completed",
                input: inputOf(made),
                output: made.output,
                time: {},
                attachments: made.images.map(file),
              },
        })
        const reasoning = ({ signed }) =>
          signed ? [{ type: "reasoning", text: thought(signed), metadata: { anthropic: { signature: signed } } }] : []
        return [
          { info: { id: `u${t}`, role: "user" }, parts: [{ type: "text", text: turn.text }, ...turn.images.map(file)] },
          ...turn.steps.map((made, s) => ({
            info: { id: `a${t}.${s}`, role: "assistant" },
            parts: [...reasoning(made), { type: "text", text: made.text }, ...made.calls.map(tool)],
          })),
        ]
      }),
    read(stored, model) {
      const messages = [...stored]
      const { entries, commit } = readOne(messages, model, false)
      const changed = () => {
        commit()
        return messages
      }
      return { entries, commit: changed }
    },
    ids: (messages) => messages.map(({ info }) => info.id),
    parts: (messages) => messages.flatMap(({ parts }) => parts),
    inputs: (parts) => parts.flatMap(({ state }) => state?.input ?? []),
    signature: (part) => part.metadata.anthropic.signature,
  },
  "2.x": {
    build: (turns) =>
      turns.flatMap((turn, t) => {
        const media = (data) => ({
          type: "media",
          media: new Asset({ source: { type: "base64", data, mediaType: "image/png" } }),
        })
        const result = ({ failed, output, images }) =>
          failed
            ? { type: "error", value: { error: { message: output } } }
            : {
                type: "content",
                value: [
                  { type: "text", text: output },
                  ...images.map((data) => ({ type: "file", mime: "image/png", uri: url(data) })),
                ],
              }
        const reasoning = ({ signed }) =>
          signed
            ? [{ type: "reasoning", text: thought(signed), providerMetadata: { anthropic: { signature: signed } } }]
            : []
        return [
          { id: `u${t}`, role: "user", content: [{ type: "text", text: turn.text }, ...turn.images.map(media)] },
          ...turn.steps.flatMap((made, s) => [
            {
              id: `a${t}.${s}`,
              role: "assistant",
              content: [
                ...reasoning(made),
                { type: "text", text: made.text },
                ...made.calls.map((one, c) => ({ type: "tool-call", id: `c${t}.${s}.${c}`, input: inputOf(one) })),
              ],
            },
            ...made.calls.map((one, c) => ({
              role: "tool",
              content: [{ type: "tool-result", id: `c${t}.${s}.${c}`, result: result(one) }],
            })),
          ]),
        ]
      }),
    read(stored, model) {
      const { entries, commit } = readTwo(stored, model)
      return { entries, commit: () => commit().messages }
    },
    ids: (messages) => messages.flatMap(({ id }) => id ?? []),
    parts: (messages) => messages.flatMap(({ content }) => content),
    inputs: (parts) => parts.flatMap(({ input }) => input ?? []),
    signature: (part) => part.providerMetadata.anthropic.signature,
  },
}

function stringsIn(value) {
  if (typeof value === "string") return [value]
  return typeof value === "object" && value ? Object.values(value).flatMap(stringsIn) : []
}

describe.each(Object.entries(formats))("a %s history", (_, format) => {
  async function fitted(guard, stored) {
    const { entries, commit } = format.read(stored, modelOf())
    await guard.shape(draftOf(sessionOf("session"), entries, { output: 1000 }))
    return commit()
  }

  test("fits or says why not, stays well formed and paired, and is stable and never mutated", async () => {
    const seen = { untouched: 0, cut: 0, unfit: 0 }
    const property = fc.asyncProperty(history, limits, async (turns, local) => {
      const options = { saveCuts: false, limits: { local } }
      const host = stageHost(options)
      const guard = contextGuard(host)
      const stored = format.build(turns)
      const sent = await fitted(guard, stored)
      expect(stored).toEqual(format.build(turns))
      expect(await fitted(guard, stored)).toEqual(sent)

      const strings = stringsIn(sent)
      const parts = format.parts(sent)
      const idsOf = (type) => parts.filter((part) => part.type === type).map(({ id }) => id)
      expect(strings.every((string) => string.isWellFormed())).toBe(true)
      expect(idsOf("tool-result")).toEqual(idsOf("tool-call"))
      for (const input of format.inputs(parts)) expect(input).toEqual(inputOf({ input: expect.any(String) }))
      for (const part of parts.filter(({ type }) => type === "reasoning"))
        expect(part.text).toBe(thought(format.signature(part)))
      expect(format.ids(sent)).toEqual(expect.arrayContaining(["u0", `u${turns.length - 1}`]))

      const isImage = (string) => IMAGES.some((data) => string.endsWith(data)) || /^(data:|\/9j\/|iVBOR)/.test(string)
      expect(strings.filter(isImage).length).toBeLessThanOrEqual(local.maxImages)
      if (host.notices.some((notice) => notice.startsWith("No cut makes this request fit"))) {
        expect(local.contextLimit).toBeLessThan(32_000)
        seen.unfit++
        return
      }
      const content = strings.filter((string) => string.length > 12 && !isImage(string))
      expect(2000 + content.reduce((sum, string) => sum + estimateTokens(string), 0)).toBeLessThan(
        local.contextLimit - 250,
      )
      expect(8000 + Buffer.byteLength(JSON.stringify(sent))).toBeLessThan(local.maxBodyBytes)
      expect(await fitted(contextGuard(stageHost(options)), sent)).toEqual(sent)
      seen[host.notices.length ? "cut" : "untouched"]++
    })
    await fc.assert(property, { seed: 3, numRuns: Number(process.env.RUNS ?? 150), endOnFailure: true })
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(0)
  })
})

test("1.x: what the host never sends is not counted, and what it does send is", async () => {
  const huge = SOURCES[0]
  const tool = (state) => ({ type: "tool", tool: "bash", state: { input: {}, time: {}, ...state } })
  const assistant = (parts, info) => ({ info: { id: String(Math.random()), role: "assistant", ...info }, parts })
  const counted = (...messages) =>
    readOne(messages, modelOf(), false)
      .entries.flatMap(({ pieces }) => pieces)
      .filter(({ text }) => text === huge).length
  expect(
    counted(
      {
        info: { id: "u", role: "user" },
        parts: [
          { type: "text", text: "hi" },
          { type: "text", text: huge, ignored: true },
        ],
      },
      assistant([tool({ status: "completed", output: "ok", metadata: { output: huge } })]),
      assistant([tool({ status: "completed", output: huge, time: { compacted: 1 } })]),
      assistant([{ type: "text", text: huge }], { error: { name: "APIError" } }),
    ),
  ).toBe(0)
  expect(
    counted(
      assistant([{ type: "text", text: huge, ignored: true }]),
      assistant([tool({ status: "error", error: huge })]),
      assistant([tool({ status: "error", error: "Aborted", metadata: { interrupted: true, output: huge } })]),
      assistant([{ type: "text", text: huge }], { error: { name: "MessageAbortedError" } }),
    ),
  ).toBe(4)
})
