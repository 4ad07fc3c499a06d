import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, mkdirSync, readFileSync, rmSync, truncateSync, utimesSync } from "node:fs"
import { join } from "node:path"
import { sweep } from "../../../lib/context/copies.ts"
import { inspect } from "../../../lib/context/measure/media.ts"
import { DAY_MS } from "../../../lib/store/schema.ts"
import { chat, document, image, start } from "../../support/fitting.ts"
import { logLines, pdf, png } from "../../support/media.ts"
import { scratch } from "../../support/stage.ts"

setDefaultTimeout(60_000)

/** Where a refusal would cost the prompt, the estimate alone decides what is cut. */
const cautious = (options, model) => start(options, model, { inTurn: false })

describe("cuts", () => {
  test("the biggest goes first, and uses the room there is", async () => {
    const { changed, tokens, texts } = await cautious().send([["user", logLines(10_000), logLines(400_000), "Why?"]])
    expect(changed).toEqual(["m0:1"])
    expect(tokens).toBeWithin(32_000 * 0.65, 32_000 * 0.75)
    expect(texts[1]).toMatch(/[\d,]+ of 400,0\d\d characters are cut here, from line \d+/)
  })

  test("what the provider has accepted is left alone, and only the new part is cut", async () => {
    const { step } = cautious()
    const history = [["user", logLines(45_000)]]
    expect((await step(history)).changed).toEqual([])
    const { changed, tokens } = await step([...history, ["assistant", logLines(30_000)]])
    expect(changed).toEqual(["m1:0"])
    expect(tokens).toBeLessThan(30_000)
  })

  test("with no compaction, history is cut seldom, and the first request and newest turn stay", async () => {
    const { step } = cautious()
    const messages = chat(120)
    let [breaks, last, peak] = [0, [], 0]
    for (let length = 1; length < messages.length; length += 2) {
      const { texts, tokens } = await step(messages.slice(0, length))
      if (!last.every((text, index) => text === texts[index])) breaks++
      expect([texts[0].slice(0, 6), texts.at(-1)]).toEqual(["Turn 0", messages[length - 1][1]])
      ;[last, peak] = [texts, Math.max(peak, tokens)]
    }
    expect(peak).toBeWithin(32_000 * 0.9, 32_000 - 2048)
    expect(breaks).toBeWithin(1, 14)
  })

  test("one long turn loses its oldest steps", async () => {
    const steps = Array.from({ length: 80 }, (_, step) => ["assistant", logLines(1500, step + 1)])
    const { omitted, texts } = await cautious().send([["user", "The task"], ...steps])
    expect(omitted).toEqual(omitted.map((_, index) => `m${index + 1}`))
    expect(texts[0]).toMatch(new RegExp(`^The task.*${omitted.length} older messages`, "s"))
    expect(texts.at(-1)).toBe(steps.at(-1)[1])
  })

  test("a summary stays when the turns around it are left out", async () => {
    const prepare = (entries) => Object.assign(entries[5], { pinned: true })
    const { omitted } = await cautious().send(chat(90), { prepare })
    expect(["m4", "m5", "m6"].map((id) => omitted.includes(id))).toEqual([true, false, true])
  })

  test("a set targetRatio is a ceiling, and an unset one is not", async () => {
    const messages = [["user", logLines(50_000)]]
    expect((await cautious().send(messages)).changed).toEqual([])
    expect((await cautious({ targetRatio: 0.75 }).send(messages)).tokens).toBeLessThan(24_000)
  })

  test("a set charsPerToken is obeyed, whatever the provider reports", async () => {
    const { step } = cautious({ charsPerToken: 10 })
    const messages = [["user", logLines(250_000)]]
    await step(messages)
    expect((await step(messages)).changed).toEqual([])
    expect((await cautious({ charsPerToken: 1 }).send([["user", "word ".repeat(7000)]])).changed).toEqual(["m0:0"])
  })

  test("a set minString and keepString hold even when nothing else fits", async () => {
    const results = [["user", ...Array.from({ length: 30 }, (_, seed) => logLines(7000, seed + 1))]]
    expect((await cautious().send(results)).tokens).toBeLessThan(30_000)
    expect((await cautious({ minString: 8000 }).send(results)).changed).toEqual([])
    const { texts } = await cautious({ keepString: 4000 }).send(results)
    expect(texts[0]).toStartWith(results[0][1].slice(0, 4000))
  })

  test("the estimate is corrected by reported usage, cached tokens included", async () => {
    const history = [["user", logLines(40_000)]]
    const next = [...history, ["assistant", logLines(25_000)]]
    for (const [scale, changed] of [
      [1, ["m1:0"]],
      [0.5, []],
    ]) {
      const { step } = cautious()
      await step(history, scale)
      expect((await step(next)).changed).toEqual(changed)
    }
  })

  test("tools that the host does not show are not charged to history", async () => {
    const { send, accept } = cautious({}, { context: 128_000 })
    const history = [["user", logLines(55_000)]]
    accept((await send(history)).tokens + 30_000)
    expect((await send([...history, ["assistant", logLines(90_000)]])).changed).toEqual([])
  })

  test("history that the host has a count for is not cut for the estimate's error", async () => {
    const messages = [
      ["user", "Some plain words. ".repeat(6500)],
      ["assistant", "Yes"],
      ["user", "hi"],
    ]
    const counting = (tokens) => ({ counted: async () => ({ tokens, answer: "m1" }) })
    expect((await cautious().send(messages)).changed).toEqual(["m0:0"])
    expect((await cautious().send(messages, counting(27_000))).changed).toEqual([])
    expect((await cautious().send(messages, counting(9000))).changed).toEqual(["m0:0"])
  })

  test("a summary is asked for when history has filled the window, and not for one big paste", async () => {
    const wanted = async (options, chars) => {
      const { step } = cautious(options)
      await step([["user", logLines(chars)]])
      return (
        await step([
          ["user", logLines(chars)],
          ["assistant", logLines(90_000)],
        ])
      ).shaping.wantsSummary
    }
    expect([await wanted({}, 52_000), await wanted({}, 9000), await wanted({ targetRatio: 0.9 }, 52_000)]).toEqual([
      true,
      false,
      false,
    ])
  })

  test("usage that a server does not really count corrects nothing", async () => {
    const { send, accept } = cautious()
    await send([["user", logLines(40_000)]])
    accept(10)
    expect(
      (
        await send([
          ["user", logLines(40_000)],
          ["assistant", logLines(40_000)],
        ])
      ).tokens,
    ).toBeLessThan(30_000)
  })

  test("half a surrogate pair is mended, and no cut splits an emoji", async () => {
    const { texts } = await cautious().send([["user", "broken \ud83d end", `x${"😀".repeat(100_000)}`]])
    expect(texts[0]).toBe("broken \uFFFD end")
    expect(texts[1]).toMatch(/^x(😀)+\n\n\[context-guard[^\uFFFD]*\]\n\n(😀)+$/u)
  })

  test.each([
    [{ contextLimit: 16_000 }, { context: 0 }],
    [{ contextLimitOverride: 16_000 }, {}],
    [
      {
        contextLimitOverride: 90_000,
        limits: { local: { contextLimit: 50_000 }, "local/big": { contextLimit: 16_000 } },
      },
      {},
    ],
    [{}, { context: 400_000, input: 16_000 }],
  ])("%j with a model of %j leaves 16,000 tokens", async (options, model) => {
    expect((await cautious(options, model).send([["user", logLines(400_000)]])).tokens).toBeWithin(10_000, 12_000)
  })

  test("the last step is left out only if the request then fits", async () => {
    const sealed = (...ids) => ({
      prepare: (entries) => entries.map(({ id, pieces }) => Object.assign(pieces[0], { sealed: ids.includes(id) })),
    })
    const messages = [
      ["user", logLines(90_000)],
      ["assistant", logLines(90_000, 2)],
    ]
    expect((await cautious().send(messages, sealed("m1"))).omitted).toEqual(["m1"])
    expect((await cautious().send(messages, sealed("m0", "m1"))).omitted).toEqual([])
    const shortStrings = ["user", ...Array.from({ length: 20 }, (_, seed) => logLines(7000, seed + 1))]
    expect((await cautious().send([shortStrings, ["assistant", "Done."]])).omitted).toEqual([])
  })

  test("the snapshot has the latest cuts until the session is deleted, and an ended session holds no memory", async () => {
    const { prompt, guard, session, host } = start()
    expect(guard.snapshot(session)).toEqual({})
    await prompt([["user", logLines(400_000)]])
    expect(guard.snapshot(session)).toEqual({ cuts: "1 text shortened" })
    expect(host.keep("context turns", () => undefined).size).toBe(0)
    guard.sessionDeleted(session.id)
    expect(guard.snapshot(session)).toEqual({})
  })
})

describe("media", () => {
  const claude = { name: "anthropic/claude", context: 200_000 }

  test("a wide image is scaled only when Anthropic gets more than twenty", async () => {
    const images = (count) => [["user", image(png(2001, 30)), ...Array(count - 1).fill(image(png(20, 20)))]]
    expect((await start({}, claude).send(images(20))).changed).toEqual([])
    const { changed, media } = await start({}, claude).send(images(21))
    expect(changed).toEqual(["m0:0"])
    expect(await inspect(media[0])).toMatchObject({ width: 2000 })
  })

  test("an image over its byte limit is scaled, and left out if that is not enough", async () => {
    const messages = [["user", image(png(1200, 900, { noisy: true }))]]
    const { media } = await start({ limits: { local: { maxImageBytes: 400_000 } } }).send(messages)
    expect(media[0].base64.length).toBeWithin(50_000, 400_000)
    expect((await start({ limits: { local: { maxImageBytes: 1000 } } }).send(messages)).media).toEqual([])
  })

  test.each([
    ["HTML", image("<html>Not found</html>")],
    ["nothing", image("")],
    ["half a PNG", image(png(50, 50, { noisy: true }).subarray(0, 900))],
    ["no PDF", { mime: "application/pdf", bytes: "Access denied" }],
  ])("an attachment that holds %s becomes a note", async (_, broken) => {
    expect((await start().send([["user", broken]])).sent).toEqual([expect.stringContaining("empty or damaged")])
  })

  test("a mislabelled image gets its real type", async () => {
    const { media } = await start().send([["user", { mime: "image/jpeg", bytes: png(9, 9) }]])
    expect(media).toEqual([{ mime: "image/png", base64: png(9, 9).toString("base64") }])
  })

  test("an image costs tokens by its pixels, not its bytes", async () => {
    expect((await start().send([["user", image(png(800, 800, { noisy: true }))]])).changed).toEqual([])
  })

  test("PDF pages are counted, packed or not, and the oldest document goes", async () => {
    const messages = [
      ["user", document(3, { packed: true })],
      ["user", document(9)],
      ["user", document(3)],
    ]
    expect((await start({ limits: { local: { maxPdfPages: 6 } } }, { context: 1e6 }).send(messages)).changed).toEqual([
      "m1:0",
    ])
    expect((await start({ limits: { local: { maxPdfPages: 5 } } }, { context: 1e6 }).send(messages)).changed).toEqual([
      "m0:0",
      "m1:0",
    ])
  })

  test("PDFs past a count or a size go, and images stay", async () => {
    const messages = [["user", document(1), document(2), document(9), image(png(9, 9))]]
    const changedBy = async (local) => (await start({ limits: { local } }, { context: 1e6 }).send(messages)).changed
    expect(await changedBy({ maxDocuments: 2 })).toEqual(["m0:0"])
    expect(await changedBy({ maxDocumentBytes: pdf(2).toString("base64").length })).toEqual(["m0:2"])
  })

  test("a PDF too long for the window goes, and history stays", async () => {
    const { changed, omitted } = await start().send([...chat(30), ["user", "See", document(50)]])
    expect([changed, omitted]).toEqual([["m60:1"], []])
  })

  test("the newest image outlasts old turns", async () => {
    const { media, omitted } = await start().send([...chat(90), ["user", "See", image(png(1500, 1500))]])
    expect(media).toHaveLength(1)
    expect(omitted.length).toBeGreaterThan(0)
  })

  test("bytes are counted as they are sent, escapes included", async () => {
    const { texts } = await start({ limits: { local: { maxBodyBytes: 100_000 } } }, { context: 1e6 }).send([
      ["user", '"\u0001'.repeat(30_000)],
    ])
    expect(JSON.stringify(texts).length).toBeWithin(50_000, 92_000)
  })
})

describe("copies", () => {
  const fileIn = ({ texts }) => texts.join().match(/(?:text in|saved as) (\S+)/)?.[1]

  test.each([
    ["minified JSON", JSON.stringify(Array(200_000).fill({ item: "é😀" })), true],
    ["long rows", `${"1234,".repeat(600)}\r\n`.repeat(100), true],
    ["a log", logLines(200_000), false],
  ])("the copy of %s is exact, and the note helps with long lines", async (_, text, hasLongLines) => {
    const sent = await start().send([["user", text]])
    expect(readFileSync(fileIn(sent)).equals(Buffer.from(text))).toBe(true)
    expect(sent.texts.join().includes("cut -c")).toBe(hasLongLines)
  })

  test("a copy that was cut short is written again", async () => {
    const [text, session] = [logLines(200_000), start()]
    const file = fileIn(await session.send([["user", text]]))
    truncateSync(file, 10)
    session.guard.sessionEnded(session.session)
    await session.send([["user", text]])
    expect(readFileSync(file, "utf8")).toBe(text)
  })

  test("a copy that cannot be written is not named", async () => {
    const [text, session] = [logLines(200_000), start()]
    const file = fileIn(await session.send([["user", text]]))
    rmSync(file)
    mkdirSync(file)
    session.guard.sessionEnded(session.session)
    const sent = await session.send([["user", text]])
    expect([fileIn(sent), sent.texts.join().includes("are cut here")]).toEqual([undefined, true])
    expect(session.host.notices.join()).toContain("cannot be kept")
    rmSync(file, { recursive: true })
  })

  test("an attachment is saved as it was", async () => {
    expect(readFileSync(fileIn(await start().send([["user", document(99)]])))).toEqual(pdf(99))
  })

  test("none is named when they are turned off", async () => {
    expect(fileIn(await start({ saveCuts: false }).send([["user", logLines(200_000)]]))).toBeUndefined()
  })

  test("they go after seven days, and the oldest when there are too many bytes", async () => {
    const files = []
    for (const days of [8, 6, 1]) {
      files.push(fileIn(await start().send([["user", logLines(200_000)]])))
      truncateSync(files.at(-1), days === 8 ? 1 : 200_000_000)
      utimesSync(files.at(-1), new Date(), new Date(Date.now() - days * DAY_MS))
      await sweep()
      if (days === 6) expect(files.map(existsSync)).toEqual([false, true])
    }
    expect(files.map(existsSync)).toEqual([false, false, true])
  })
})

test("diagnostics are JSON Lines with sizes and no content", async () => {
  const logFile = join(scratch(), "guard.jsonl")
  await start({ logFile }).send([["user", logLines(200_000)]])
  const line = readFileSync(logFile, "utf8")
  expect(JSON.parse(line)).toMatchObject({
    event: "request",
    model: "local/big",
    window: 32_000,
    cuts: "1 text shortened",
  })
  expect(line).not.toContain("worker")
})

test("a refusal's line has the limit that it names", async () => {
  const logFile = join(scratch(), "guard.jsonl")
  const { send, refuse } = start({ logFile })
  await send([["user", logLines(50_000)]])
  await refuse("prompt is too long: 21000 tokens > 16000 maximum")
  expect(JSON.parse(readFileSync(logFile, "utf8").split("\n")[1])).toMatchObject({
    event: "refusal",
    status: 400,
    name: "contextLimit",
    value: 16_000,
    counted: 21_000,
    named: 16_000,
  })
})
