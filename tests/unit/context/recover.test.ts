// What refusals and answers teach, and what they must not.
import { afterEach, describe, expect, setDefaultTimeout, setSystemTime, test } from "bun:test"
import { DAY_MS } from "../../../lib/store/schema.ts"
import { chat, document, image, start } from "../../support/fitting.ts"
import { logLines, png } from "../../support/media.ts"
import { usageOf } from "../../support/stage.ts"
import { tuning } from "../../support/texts.ts"

setDefaultTimeout(60_000)
afterEach(() => setSystemTime())

const LARGE = { context: 200_000 }
const pasteOf = (chars) => [["user", logLines(chars)]]
const paste = pasteOf(200_000)
const TOO_LONG = "Input is too long"
const above = (limit, error) => (sent) => sent.tokens > limit && error
const named = (limit) => above(limit, `maximum context length is ${limit} tokens`)

describe("a limit", () => {
  test("that is named reaches other sessions only once a smaller request is answered, and holds for a week", async () => {
    const { send, refuse, accept, learned, another, host } = start({}, LARGE)
    await send(paste)
    expect(await refuse("maximum context length is 20000 tokens")).toEqual({ smaller: "named", action: "smaller" })
    const { tokens } = await send(paste)
    expect(tokens).toBeWithin(10_000, 20_000)
    expect((await another().send(paste)).changed).toEqual([])
    accept(tokens)
    expect(host.notices).toEqual([expect.stringContaining('20,000 tokens. "guardrails forget"')])
    expect((await another().send(paste)).tokens).toBeLessThan(20_000)
    const sharing = { state: host.state }
    expect((await start({}, { ...LARGE, name: "local/other" }, sharing).send(paste)).changed).toEqual([])
    expect((await start({}, { context: 256_000 }, sharing).send(paste)).changed).toEqual([])
    expect((await start({ contextLimitOverride: 256_000 }, LARGE, sharing).send(paste)).changed).toEqual([])
    setSystemTime(Date.now() + 6 * DAY_MS)
    expect(learned()).toEqual({ contextLimit: 20_000 })
    setSystemTime(Date.now() + 2 * DAY_MS)
    expect(learned()).toEqual({})
  })

  test("that is guessed holds in its session alone, until a compaction", async () => {
    const { prompt, send, learned, another, guard, request } = start({}, LARGE)
    const judge = above(60_000, TOO_LONG)
    const first = await prompt(paste, judge)
    expect([first.error, first.tries.length, learned()]).toEqual([undefined, 2, {}])
    expect((await another().send(paste)).changed).toEqual([])
    const second = await prompt([...paste, ["assistant", "More"]], judge)
    expect([second.tries.length, second.texts[0]]).toEqual([1, first.texts[0]])
    await send(paste, { kind: "compaction" })
    guard.requestEnded({ ...request, kind: "compaction" }, usageOf({ input: 30_000 }))
    expect((await send(paste)).changed).toEqual([])
  })

  test("that is guessed ends when the model's limits are changed", async () => {
    const { prompt, host, session } = start({}, LARGE)
    await prompt(paste, above(60_000, TOO_LONG))
    const { send } = start({}, { context: 256_000 }, { state: host.state })
    expect((await send(paste, { session })).changed).toEqual([])
  })

  test("is only a guess if the request does not exceed the number that is named", async () => {
    const { send, refuse } = start({}, LARGE)
    await send(paste)
    expect((await refuse("maximum context length is 150000 tokens", 500)).smaller).toBe("guess")
  })

  test("and its cuts are dropped when smaller requests fail too", async () => {
    const { prompt, learned, host, guard, session } = start({}, LARGE)
    expect((await prompt(paste, () => TOO_LONG)).tries.length).toBeWithin(3, 8)
    expect([learned(), host.notices, guard.snapshot(session)]).toEqual([{}, [], {}])
    expect((await prompt(paste)).changed).toEqual([])
  })

  test("is not kept for the next prompt when the turn's tries have run out", async () => {
    const { send, refuse, guard, session } = start({}, LARGE)
    await send(paste)
    await refuse(TOO_LONG)
    await send(paste)
    await refuse(TOO_LONG, 400, { canRetry: false, tries: Array(10).fill({ next: { action: "host" } }) })
    guard.sessionEnded(session)
    expect((await send(paste)).changed).toEqual([])
  })

  test("is not proved by the usage that a host reports for a refused request", async () => {
    const { send, refuse, accept, learned } = start({}, LARGE)
    await send(paste)
    await refuse("maximum context length is 20000 tokens")
    await send(paste)
    await refuse("Bad temperature")
    accept(0)
    expect(learned()).toEqual({})
  })

  test("is dropped too when the smaller request meets another error", async () => {
    const { prompt, learned } = start({}, LARGE)
    expect((await prompt(paste, ({ changed }) => (changed.length ? "Bad temperature" : TOO_LONG))).error).toBe(
      "Bad temperature",
    )
    expect([(await prompt(paste)).changed, learned()]).toEqual([[], {}])
  })

  test("is not guessed for a request with nothing to cut", async () => {
    const { tries, error } = await start({}, LARGE).prompt([["user", "hi"]], () => TOO_LONG)
    expect([tries.length, error]).toEqual([1, TOO_LONG])
  })

  test.each(["Context size has been exceeded.", TOO_LONG])("is not guessed while the host retries %p", async (text) => {
    const { prompt, learned } = start({}, LARGE)
    let errors = 3
    const { tries } = await prompt(paste, () => errors-- > 0 && [text, 500])
    expect([tries.flatMap(({ changed }) => changed), tries.length, learned()]).toEqual([[], 4, {}])
  })

  test("is not proved by the host's own retry of the whole request", async () => {
    const { send, refuse, accept, learned, guard, request } = start({}, LARGE, { inTurn: false })
    const { tokens } = await send(paste)
    await refuse("maximum context length is 20000 tokens")
    guard.admit(request)
    accept(tokens)
    expect([learned(), (await send(paste)).changed]).toEqual([{}, []])
  })

  test("waits for the next prompt where the turn cannot go on", async () => {
    const { prompt, host } = start({}, LARGE, { inTurn: false })
    const judge = above(75_000, TOO_LONG)
    expect((await prompt(paste, judge)).error).toBe(TOO_LONG)
    expect(host.notices).toEqual([expect.stringContaining("send any message")])
    expect((await prompt(paste, judge)).error).toBeUndefined()
  })

  test("far below what has been accepted is some other number", async () => {
    const { prompt } = start({}, LARGE)
    await prompt(pasteOf(60_000))
    expect((await prompt(paste, above(70_000, "context window exceeds limit 4013"))).tokens).toBeGreaterThan(20_000)
  })

  test("is forgotten when the provider reports more than it allows", async () => {
    const { prompt, step, learned } = start({}, LARGE)
    await prompt(paste, named(20_000))
    await step(paste, 2)
    expect(learned()).toEqual({})
  })

  test("that the request seemed to meet is allowed for from then on", async () => {
    const { prompt } = start({ charsPerToken: 4 }, { context: 64_000 })
    const judge = ({ tokens }) => tokens > 64_000 && `prompt is too long: ${tokens} tokens > 64000 maximum`
    const [first, second] = [await prompt(paste, judge), await prompt([...paste, ["assistant", "More"]], judge)]
    expect(first.tokens).toBeWithin(30_000, 60_000)
    expect([second.tries.length, second.texts[0]]).toEqual([1, first.texts[0]])
  })

  test("on a minute's tokens holds the input and the output together", async () => {
    const judge = ({ tokens, shaping }) => {
      const asked = tokens + Math.min(shaping.outputRoom, 32_000)
      return asked > 12_000 && [`Request too large on tokens per minute (TPM): Limit 12000, Requested ${asked}`, 413]
    }
    for (const messages of [paste, [["user", "hi"]]]) {
      const { tries, error } = await start({}, { ...LARGE, output: 32_000 }).prompt(messages, judge)
      expect([tries.length, error]).toEqual([2, undefined])
    }
  })

  test.each([
    ["PDF input is not supported", "application/pdf", ["m0:0"], { maxDocuments: 0 }],
    ["No endpoints found that support image input", "image/png", ["m0:1"], { maxImages: 0 }],
    ["This is not a multimodal model", "image/png", ["m0:0", "m0:1"], { maxImages: 0 }],
  ])("after %p puts a note in place of the %s", async (text, refused, notes, limits) => {
    const { prompt, learned } = start({}, LARGE)
    const messages = [["user", document(1), image(png(20, 20)), "Compare"]]
    const { changed, error } = await prompt(messages, ({ media }) => media.some(({ mime }) => mime === refused) && text)
    expect([changed, error, learned()]).toEqual([notes, undefined, limits])
  })
})

describe("when instructions and tools alone are too large", () => {
  test("the sizes are given as advice, and no smaller request is tried", async () => {
    const { tries, advice } = await start({}, { context: 2100 }).prompt(
      [["user", "hi"]],
      () => "maximum context length is 2100 tokens",
    )
    expect(tries).toHaveLength(2)
    expect(advice).toMatch(/2,100 tokens.*Instructions and tools take about 2,000/)
  })

  test("the figures include tools that only the body shows", async () => {
    const body = JSON.stringify({ tools: [{ description: logLines(100_000) }], messages: [] })
    const { advice } = await start().prompt([["user", "hi"]], () => "maximum context length is 32000 tokens", { body })
    expect(advice).toMatch(/Of its 32,000 tokens.*take about 4\d,\d{3}\./)
  })
})

describe("a paste that only the estimate finds too large", () => {
  const hindi = [["user", tuning.hindi().repeat(40).slice(0, 50_000)]]

  test("goes whole, with the usual output, and is cut in the same turn if it is refused", async () => {
    const { changed, shaping } = await start().send(hindi)
    expect([changed, shaping.outputRoom, shaping.wantsSummary]).toEqual([[], 4096, false])
    for (const error of [TOO_LONG, "maximum context length is 32000 tokens"]) {
      const { prompt, learned } = start()
      const { tries, tokens } = await prompt(hindi, above(32_000, error))
      expect([tries.length, learned()]).toEqual([2, {}])
      expect(tokens).toBeWithin(20_000, 24_000)
    }
  })

  test("is cut at once where a refusal would cost the prompt, or the user has set the window", async () => {
    const guards = [
      start({}, {}, { inTurn: false }),
      start({ contextLimitOverride: 32_000 }),
      start({ targetRatio: 1 }),
    ]
    for (const { send } of guards) expect((await send(hindi)).changed).toEqual(["m0:0"])
  })

  test.each([400, 500])("stays whole after errors with status %d that are not about size", async (status) => {
    const { prompt } = start()
    for (let count = 0; count < 3; count++) expect((await prompt(hindi, () => ["Nope", status])).changed).toEqual([])
  })
})

test("a step that may just fit asks for the usual output, and after a refusal for less, with nothing cut", async () => {
  const { prompt, learned } = start({}, { context: 64_000, output: 16_000 })
  const judge = ({ tokens, shaping }) => tokens + shaping.outputRoom > 64_000 && TOO_LONG
  const { tries, error } = await prompt(pasteOf(106_000), judge)
  expect(tries.map(({ changed, shaping }) => [changed, shaping.outputRoom < 16_000])).toEqual([
    [[], false],
    [[], true],
  ])
  expect([error, learned()]).toEqual([undefined, {}])
})

describe("a local server", () => {
  function ollama(window) {
    const models = [{ name: "big:latest", digest: "d", context_length: window }]
    return Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: () => Response.json({ models }) })
  }

  test("is fitted to the window that it serves, unless the user has set one", async () => {
    using server = ollama(16_384)
    const model = { ...LARGE, baseURL: server.url.href }
    const { prompt, host } = start({}, model)
    expect((await prompt(pasteOf(34_000))).tokens).toBeWithin(10_000, 13_000)
    expect(host.notices).toEqual([
      expect.stringMatching(/Ollama serves.*16,384.*OLLAMA_CONTEXT_LENGTH.*limit\.context/),
    ])
    expect((await start({ limits: { local: { contextLimit: 150_000 } } }, model).send(paste)).changed).toEqual([])
  })

  test("is sent the whole request when its window cannot hold the instructions, and the user is told", async () => {
    using server = ollama(2048)
    const { prompt, host } = start({}, { ...LARGE, baseURL: server.url.href })
    const { changed, shaping } = await prompt(pasteOf(9000))
    expect([changed, shaping.outputRoom]).toEqual([[], undefined])
    expect(host.notices).toEqual([expect.stringMatching(/Of its 2,048 tokens.*about 2,000.*OLLAMA_CONTEXT_LENGTH/)])
  })
})

describe("usage", () => {
  /** Twelve turns of about 3,000 tokens each, with the usage that `report` makes of each request. */
  async function grow(report, model = LARGE, fields = {}) {
    const { send, accept, host } = start({}, model)
    const messages = chat(12, 7000)
    let [before, everCut] = [0, false]
    for (let length = 1; length < messages.length; length += 2) {
      const { tokens, omitted, changed, shaping } = await send(messages.slice(0, length), fields)
      accept(report(tokens, before))
      before = tokens
      everCut ||= omitted.length + changed.length > 0 || shaping.wantsSummary
    }
    return { everCut, notices: host.notices }
  }

  test.each([
    ["stops at 8,192 tokens", (tokens) => Math.min(tokens, 8192), LARGE],
    ["counts only what was not cached", (tokens, before) => tokens - before, LARGE],
    [
      "is of a history that a proxy has compressed into the window",
      (tokens) => 2000 + tokens / 10,
      { context: 16_000 },
    ],
  ])("that %s cuts nothing, and brings one notice with both causes", async (_, report, model) => {
    expect(await grow(report, model)).toEqual({
      everCut: false,
      notices: [expect.stringMatching(/Either a proxy.*or the server drops.*"local\/big": \{ "contextLimit"/)],
    })
  })

  test.each([
    ["is a placeholder", () => 100, {}],
    ["comes from a thrifty tokenizer", (tokens) => tokens * 0.7, {}],
    [
      "is of a history that a later plugin has pruned",
      (tokens) => Math.min(tokens, 8192),
      { body: " ".repeat(20_000) },
    ],
  ])("that %s brings no notice", async (_, report, fields) => {
    expect(await grow(report, LARGE, fields)).toEqual({ everCut: false, notices: [] })
  })

  test("that is low does not loosen a window that the user has set", async () => {
    const { step } = start({ contextLimitOverride: 32_000 })
    const history = pasteOf(50_000)
    await step(history, 0.25)
    expect((await step([...history, ["assistant", logLines(50_000, 2)]])).tokens).toBeLessThan(32_000)
  })
})
