import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, readFileSync, statSync } from "node:fs"
import { countTokens } from "gpt-tokenizer/encoding/o200k_base"
import { expectEachExtendsTheLast, occurrences } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines, pdf, png, seeded } from "../support/media.ts"
import { refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { tuning } from "../support/texts.ts"

setDefaultTimeout(180_000)

const QUESTION = "Which worker was the slowest?"
const NO_BUDGET = { budgets: { cost: { hard: 0 } } }
const answered = (server) => server.agent().filter((request) => !request.refused)
/** After an overflow that it recognises, 1.x puts the question to the summariser. */
const questionArrived = ({ requests }) => requests.some(({ refused, text }) => !refused && text.includes(QUESTION))
const copyNamedIn = (text) => text.match(/(?:whole text in|saved as|them in) (\S+)/)[1]

describe.concurrent.each(hosts)("context-guard on OpenCode $version", (host) => {
  const homeWith = (options) => makeHome(host, { tripwire: NO_BUDGET, ...options })
  /** 2.x retries in the same turn. 1.x may need one more prompt. */
  const runUntilAnswered = async (home, prompt, settings) => {
    const { code, output } = await home.run(prompt, settings)
    if (host.major === 2) return expect(code).toBe(0)
    expect(output).toContain("send any message")
    expect((await home.next("hi")).code).toBe(0)
  }

  test("from a clone with no node_modules, a 600 KB log and its question are answered on a 32k window", async () => {
    using home = homeWith({ install: "fresh", context: 32_000 })
    const log = logLines(600_000)
    const { code } = await home.run(`${log}\n${QUESTION}`)
    const [first] = home.server.agent()
    expect(first.last).toContain(log.slice(0, 2500))
    expect(first.last).toContain(`${log.slice(-500)}\n${QUESTION}`)
    expect(first.tokens).toBeGreaterThan(32_000 / 2)
    expect(code).toBe(0)
    expect((await home.next("And the fastest?")).code).toBe(0)
    expect(home.server.agent().at(-1).text).toContain("And the fastest?")
    expect(home.server.refused()).toEqual([])
    const api = await serve(home)
    expect(await api.transcript(first.session)).toContain(JSON.stringify(log).slice(1, -1))
  })

  test("pastes of JSON, Chinese and base64 are answered, first or in a later turn", async () => {
    const random = seeded(7)
    const pastes = {
      json: JSON.stringify(Array.from({ length: 50_000 }, (_, id) => ({ id, name: `user${random(1e6)}`, ok: true }))),
      chinese: tuning.chinese().repeat(8),
      base64: png(300, 300, { noisy: true }).toString("base64"),
    }
    using home = homeWith({ context: 32_000 })
    const api = await serve(home)
    for (const [kind, paste] of Object.entries(pastes)) {
      for (const later of [false, true]) {
        const id = await api.create()
        if (later) await api.prompt(id, "Hello")
        await api.prompt(id, `${paste}\nWhat is this ${kind}?`)
        const { text, session } = home.server.agent().at(-1)
        expect(session).toBe(id)
        expect(text).toContain(paste.slice(0, 2000))
        expect(text).toContain(`${paste.slice(-200)}\nWhat is this ${kind}?`)
      }
    }
    expect(home.server.refused()).toEqual([])
  })

  test("cuts hold still over ten steps and a restart, and the model reads what was cut with no permission", async () => {
    const log = logLines(900_000)
    const reply = ({ step, text }) => {
      if (step === 0) return { calls: [host.read(copyNamedIn(text), { offset: 7001, limit: 1 })] }
      return step === 5 || step === 10 ? {} : { calls: [host.read("note", { offset: step, limit: 1 })] }
    }
    using home = homeWith({ context: 128_000, reply })
    home.write("project/note", logLines(2000))
    const flags = host.major === 2 ? ["--print-logs"] : []
    const run = (prompt, ...more) =>
      home.exec([host.binary, "run", "--title", "t", ...host.flags, ...flags, ...more], { stdin: prompt })
    const outputs = [await run(`${log}\n${QUESTION}`), await run("Go on", "-c")]
    const { requests } = home.server
    expect(requests).toHaveLength(11)
    expectEachExtendsTheLast(requests)
    expect(requests[0].text).not.toContain("line=7000 ")
    expect(requests[1].last).toContain("line=7000 ")
    expect(occurrences(outputs.map(({ output }) => output).join(), "context-guard: To fit")).toBe(1)

    const copy = copyNamedIn(requests[0].text)
    expect(readFileSync(copy, "utf8")).toContain(log)
    expect(statSync(copy).mode & 0o777).toBe(0o600)
    const api = await serve(home)
    await api.command(requests[0].session, "budget")
    await api.remove(requests[0].session)
    await until(() => !existsSync(copy), 10_000)
  })

  test("a huge write input and ten big results in one step are answered", async () => {
    const content = logLines(300_000)
    const names = [..."0123456789"]
    const steps = [[host.write("huge.log", content)], names.map((name) => host.read(name))]
    using home = homeWith({
      context: 32_000,
      reply: ({ step }) => (steps[step] ? { calls: steps[step] } : { text: "Finished." }),
    })
    for (const name of names) home.write(`project/${name}`, logLines(45_000, Number(name) + 2))
    const { output } = await home.run("Write the log")
    expect(output).toContain("Finished.")
    expect(home.read("project/huge.log")).toBe(content)
    expect(home.server.refused()).toEqual([])
  })

  test("prose that fills half the window arrives whole", async () => {
    let prose = ""
    const sample = tuning.english()
    while (countTokens(prose) < 64_000) prose += `${sample}\n`
    using home = homeWith({ context: 128_000 })
    await home.run(`${prose}${QUESTION}`)
    expect(home.server.requests).toHaveLength(1)
    expect(home.server.requests[0].last).toContain(`${prose}${QUESTION}`)
  })

  test.each([
    ["as configured", { context: 128_000, output: 16_000 }, 0],
    ["with a threshold that is easy to step over", { context: 128_000, output: 1000 }, 0],
    ["really half as large", { context: 128_000, window: 64_000 }, 1],
  ])(
    "a session that grows by ordinary steps is compacted once and goes on, in a window %s",
    async (_, sizes, refusals) => {
      const summaries = () => home.server.requests.filter(({ kind, refused }) => kind === "compaction" && !refused)
      let after = 0
      const reply = ({ step }) =>
        (summaries().length && ++after > 2) || step > 40 ? { text: "Finished." } : { calls: [host.read(`part${step}`)] }
      using home = homeWith({ ...sizes, reply })
      for (let part = 0; part <= 40; part++) home.write(`project/part${part}`, logLines(14_000, part + 1))
      const { output } = await home.run("Read the parts")
      expect(summaries()).toHaveLength(1)
      expect(output).toContain("Finished.")
      expect(home.server.refused()).toHaveLength(refusals)
      const cut = home.server.agent().filter(({ text }) => text.includes("[context-guard"))
      expect(cut.length).toBeLessThanOrEqual(sizes.output === 16_000 ? 0 : 6)
    },
  )

  test("a fork of a session that nearly fills the window is not cut", async () => {
    using home = homeWith({ context: 128_000 })
    const api = await serve(home)
    const id = await api.create()
    const used = () => home.server.requests.at(-1)?.tokens ?? 0
    for (let turn = 0; turn < 30 && used() < 97_000; turn++)
      await api.prompt(id, tuning.english().repeat(used() < 80_000 ? 3 : 1))
    await api.prompt(await api.fork(id), "hi")
    expect(used()).toBeGreaterThan(97_000)
    expect(home.server.requests.filter(({ text }) => text.includes("[context-guard"))).toEqual([])
  })

  test("a summary of history at 95% of the window fits, with its instructions and output", async () => {
    using home = homeWith({ context: 64_000, output: 3000, opencode: { compaction: { auto: false } } })
    const api = await serve(home)
    const id = await api.create()
    const used = () => (home.server.agent().at(-1)?.tokens ?? 0) / 64_000
    for (let turn = 1; turn < 40 && used() < 0.95; turn++)
      await api.prompt(id, logLines(used() < 0.75 ? 24_000 : 2000, turn))
    expect(used()).toBeGreaterThanOrEqual(0.95)
    await api.compact(id)
    expect(home.server.requests.at(-1).kind).toBe("compaction")
    expect(home.server.refused()).toEqual([])
  })

  test("old turns are left out whole for a small model, and are back for a large one", async () => {
    using home = homeWith({
      context: 128_000,
      opencode: { compaction: { auto: false } },
      refuse: ({ model, tokens }) => model === "small" && tokens > 16_000 && refusal(400, "Too long"),
    })
    const api = await serve(home)
    const id = await api.create()
    for (let turn = 0; turn < 20; turn++) await api.prompt(id, `Turn ${turn}.\n${logLines(6000, turn + 1)}`)
    await api.prompt(id, QUESTION, "small")
    const small = home.server.requests.at(-1)
    expect(small.model).toBe("small")
    expect(small.prompt).toContain("Turn 0.")
    expect(small.text).toContain(QUESTION)
    expect(small.text).not.toContain("Turn 10.")
    expect(readFileSync(copyNamedIn(small.prompt), "utf8")).toContain("Turn 10.")
    await api.prompt(id, "And now?", "big")
    expect(home.server.requests.at(-1).text).toContain("Turn 10.")
    expect(home.server.refused()).toEqual([])
  })

  test("a cap of three images is learned, the newest arrive, and the next session is not refused", async () => {
    const refuse = ({ images }) =>
      images.length > 3 && refusal(400, `Image count ${images.length} exceeds limit 3 per request.`)
    using home = homeWith({ refuse, reply: ({ step }) => (step < 4 ? { calls: [host.read(`shot${step}.png`)] } : {}) })
    for (const index of [0, 1, 2, 3]) home.write(`project/shot${index}.png`, png(40, 40, { seed: index + 1 }))
    await runUntilAnswered(home, "Look")
    await home.run("Look again")
    expect(home.server.refused()).toHaveLength(1)
    const { images, text } = home.server.requests.at(-1)
    expect(images).toEqual([2, 3, 4].map((seed) => `data:image/png;base64,${png(40, 40, { seed }).toString("base64")}`))
    expect(text).toMatch(/shot0\.png \(image\/png\) is left out/)
  })

  test("PDFs are shed when the provider counts their pages as images", async () => {
    const refuse = ({ files }) => files.length * 3 > 5 && refusal(400, "Too many images in request: 6 > 5")
    using home = homeWith({ refuse })
    for (const name of ["a", "b"]) home.write(`project/${name}.pdf`, pdf(3))
    await runUntilAnswered(home, "Compare", { flags: ["-f", "a.pdf", "-f", "b.pdf"] })
    expect(
      answered(home.server)
        .at(-1)
        .files.map(({ file }) => file.filename),
    ).toEqual(["b.pdf"])
  })

  test("images are scaled to a known body cap, in a summary too, and broken media become a note", async () => {
    const refuse = ({ bytes }) => bytes > 1_000_000 && refusal(413, "Request Entity Too Large")
    const names = ["0.png", "1.png", "2.png", "3.png", "4.png", "page.pdf"]
    const reply = ({ step }) => (names[step] ? { calls: [host.read(names[step])] } : {})
    using home = homeWith({
      context: 1_000_000,
      refuse,
      reply,
      guard: { limits: { local: { maxBodyBytes: 1_000_000 } } },
    })
    for (const name of names)
      home.write(`project/${name}`, png(320, 320, { noisy: true, seed: names.indexOf(name) + 1 }))
    home.write("project/page.pdf", "<html>Not found</html>")
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, "Look")
    const { images, files } = home.server.agent().at(-1)
    expect(images).toHaveLength(5)
    expect(files).toEqual([])
    await api.compact(id)
    expect(home.server.requests.at(-1).kind).toBe("compaction")
    expect(home.server.refused()).toEqual([])
  })

  test("a 413 that names no limit is answered", async () => {
    const refuse = ({ bytes }) => bytes > 120_000 && refusal(413, "Request Entity Too Large")
    using home = homeWith({ context: 1_000_000, refuse })
    await runUntilAnswered(home, `${logLines(500_000)}\n${QUESTION}`)
    expect(questionArrived(home.server)).toBe(true)
  })

  test.each([
    [
      "names it in words of its own",
      (tokens) => `Too big: ${tokens} tokens were sent, and we allow at most 32000 tokens`,
    ],
    ["does not name it", () => "Input is too long for requested model"],
  ])("a server with a sixth of the configured window, which %s, is answered", async (_, message) => {
    const refuse = ({ tokens }) => tokens > 32_000 && refusal(400, message(tokens))
    using home = homeWith({ context: 192_000, refuse })
    await runUntilAnswered(home, `${logLines(280_000)}\n${QUESTION}`)
    expect(questionArrived(home.server)).toBe(true)
    const refusals = home.server.refused().length
    expect((await home.run(`${logLines(280_000, 2)}\n${QUESTION}`)).code).toBe(0)
    expect(home.server.refused()).toHaveLength(refusals)
  })

  test("a model that states no window has its 8,192 learned and remembered", async () => {
    using home = homeWith({ context: 0, output: 0, window: 8192 })
    await runUntilAnswered(home, `${logLines(40_000)}\n${QUESTION}`)
    const refusals = home.server.refused().length
    await home.run(`${logLines(40_000, 2)}\n${QUESTION}`)
    expect(answered(home.server).at(-1).text).toContain(QUESTION)
    expect(home.server.refused()).toHaveLength(refusals)
  })
})
