// What tripwire does inside a session, with all cases on one running host.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { readdirSync } from "node:fs"
import { join } from "node:path"
import { sharedHost } from "../support/cases.ts"
import { expectEachExtendsTheLast, occurrences, plain } from "../support/expect.ts"
import { makeHome, until, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { png } from "../support/media.ts"
import { refusal, textOf } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(240_000)

const SENTENCE = "I should check the file once more. "
const range = (length) => Array.from({ length }, (_, index) => index)

/** Adds a `compress` tool, and shortens 2.x's waits between retries, which would take a minute. */
const PLUGIN = `const compress = { description: "Compresses the history" }
export default {
  id: "extras",
  server: async () => ({ tool: { compress: { ...compress, args: {}, execute: async () => "Compressed" } } }),
  async setup({ session, tool }) {
    await session?.hook("retry", ({ decision }) => { decision.delay &&= 10 })
    const input = { type: "object", properties: {} }
    const execute = async () => ({ content: [{ type: "text", text: "Compressed" }] })
    await tool?.transform((tools) => tools.add({ ...compress, name: "compress", options: { codemode: false }, input, execute }))
  },
}`
const WITH_PLUGIN = { ".opencode/plugins/extras.ts": PLUGIN }

async function* endless(...pieces) {
  while (true) yield* pieces
}

describe.concurrent.each(hosts)("tripwire on OpenCode $version", (host) => {
  const providers = { signing: "anthropic", responses: "responses", websocket: "websocket", gemini: "gemini" }
  const options = { model: "claude-sonnet-5-5", providers }
  const startCase = sharedHost(host, options)

  /** A session with this config, if any. A request costs a dollar, or a cent if `cheap`. */
  async function start(config, { reply, cheap, files = config && {}, model = "local/big", ...script }) {
    const priced = async (request) => ({ ...(cheap && { usage: { cost: 0.01 } }), ...(await reply(request)) })
    const own = config ? { ...files, ".opencode/opencode-tripwire.jsonc": config } : files
    const started = await startCase({ ...script, model, reply: priced, files: own })
    return { ...started, said: async () => plain(await started.transcript()) }
  }

  async function prompt(config, script) {
    const session = await start(config, script)
    await session.prompt("Go")
    return session
  }

  let count = 0
  /** A call that takes no time, and is never the same twice. */
  const look = () => host.read(`missing-${++count}`)
  const work = () => ({ calls: [look()] })
  const steps = (list) => (request) => (list[request.step] ? { calls: list[request.step] } : { text: "All done." })
  const edit = (path, oldString, newString) => ["edit", { ...host.read(path)[1], oldString, newString }]

  describe("with no config", () => {
    test("12 prompts of 12 steps all finish, with at most one nudge", async () => {
      function reply({ step }) {
        if (step % 12 === 11) return {}
        if (step % 12 === 0) return { calls: [host.read("plan")] }
        return step % 12 <= 5 ? { calls: [host.write(`file${step}.txt`, "x")] } : work()
      }
      const session = await start(undefined, { reply, cheap: true, files: { plan: "The plan" } })
      for (const index of range(12)) await session.prompt(`Task ${index}`)
      expect(session.requests).toHaveLength(144)
      expect(readdirSync(session.project).filter((name) => name.endsWith(".txt"))).toHaveLength(60)
      expect(occurrences(session.requests.at(-1).text, "reach a checkpoint")).toBeLessThanOrEqual(1)
    })

    test("a prompt that rereads its plan before each batch writes all 48 files", async () => {
      const batch = (first) => range(6).map((index) => host.write(`file${first * 6 + index}.txt`, "x"))
      const reply = steps(range(8).flatMap((index) => [[host.read("plan")], batch(index)]))
      const session = await prompt(undefined, { reply, cheap: true, files: { plan: "The plan" } })
      expect(readdirSync(session.project).filter((name) => name.endsWith(".txt"))).toHaveLength(48)
      expect(await session.said()).toContain("All done.")
      expect(occurrences(session.requests.at(-1).text, "reach a checkpoint")).toBe(1)
    })

    test("the lines that a stop gives raise the limit, and keep it per prompt", async () => {
      const writes = (length) => range(length).map(() => host.write(`file${++count}.txt`, "x"))
      const reply = steps([writes(50), undefined, writes(30)])
      const session = await prompt(undefined, { reply, cheap: true, files: {} })
      const [, lines] = (await session.said()).replaceAll('\\"', '"').match(/ put (.*?) in opencode-tripwire/)
      writeFile(join(session.project, ".opencode/opencode-tripwire.jsonc"), `{${lines}}`)
      await session.prompt("Go on")
      await session.prompt("Next")
      expect(readdirSync(session.project).filter((name) => name.endsWith(".txt"))).toHaveLength(80)
      expect(session.requests).toHaveLength(4)
    })

    test("a prompt that never ends is stopped, and only a grant lifts that", async () => {
      const session = await prompt(undefined, { reply: work, cheap: true })
      expect(session.requests).toHaveLength(120)
      expect(await session.said()).toContain("hard limit of steps 120/120")
      await session.prompt("Continue")
      expect(session.requests).toHaveLength(120)
      await session.command("budget", "steps +2")
      await session.prompt("Continue")
      expect(session.requests).toHaveLength(122)
    })
  })

  describe("a loop is stopped and named", () => {
    const failing = 'echo "$(date +%H:%M:%S.%N) connection refused, pid $$"; exit 1'
    test.each([
      ["the same read call with the same result", ({ step }) => ({ calls: [host.read(`same${step % 2}`)] })],
      [`the same failure of ${host.shell("")[0]}`, () => ({ calls: [host.shell(failing)] })],
      ["edits of one file that keep failing", ({ step }) => ({ calls: [edit("same0", `old text ${step}`, "new")] })],
    ])("%s", async (kind, reply) => {
      const files = { same0: "A text", same1: "Another" }
      const session = await prompt(hard({ reads: 0 }), { reply, cheap: true, files })
      // A first call that is slow on a loaded machine starts the count later.
      expect(session.requests.length).toBeWithin(21, 27)
      expect(session.requests[10].text).toContain(`brought nothing new (${kind})`)
      expect(await session.said()).toContain(`hard limit of repeats 20/20 (a loop: ${kind})`)
    })

    // 2.x retries these by itself, and gives up after 11 requests and more than a minute.
    test.if(host.major === 1)("empty replies", async () => {
      const session = await prompt(undefined, { reply: () => ({ stream: [{ end: true }] }), cheap: true })
      expect(session.requests.length).toBeWithin(21, 27)
      expect(await session.said()).toContain("(a loop: empty replies in a row)")
    })

    test.each([
      ["a sentence in the reasoning", { reasoning: SENTENCE.repeat(30) }],
      ["exclamation marks", "!".repeat(1000)],
    ])("%s without end, after one more try", async (_, piece) => {
      const stream = range(150).flatMap(() => [piece, { pause: 5 }])
      const session = await prompt(hard({ cost: 0 }), { reply: () => ({ stream }) })
      expect(session.requests).toHaveLength(2)
      expect(await session.said()).toMatch(/a loop: an answer that repeats itself without end.*partly estimated/)
    })
  })

  describe("healthy work passes", () => {
    test("a model that recovers from an endless answer", async () => {
      const reply = ({ step }) =>
        step ? { text: "All done." } : { stream: () => endless("!".repeat(1000), { pause: 5 }) }
      const session = await prompt(hard({ cost: 0 }), { reply })
      expect(session.requests.map(({ left }) => !!left)).toEqual([true, false])
      expect(await session.said()).toContain("All done.")
    })

    test("a model that recovers after seven answers that end with no finish reason", async () => {
      // 1.x would send the reasoning back as the last message, which the server refuses.
      const broken = { stream: [...(host.major === 1 ? [] : [{ reasoning: "Let me" }]), { end: true }] }
      const reply = ({ step }) => (step < 7 ? broken : { text: "All done." })
      const session = await prompt(hard({ cost: 0 }), { reply, files: WITH_PLUGIN })
      expect(session.requests).toHaveLength(8)
      expect(await session.said()).toContain("All done.")
    })

    test.each([
      ["a status that is still running", "echo still running", 7],
      ["a test run that passes", "echo 12 passed", 10],
      ["a command that fails with the next number", 'echo x >> jobs; echo "retried job 10$(wc -l < jobs)"; exit 1', 7],
    ])("%s, again and again", async (_, command, times) => {
      const reply = steps(Array(times).fill([host.shell(command)]))
      const session = await prompt(undefined, { reply, cheap: true, files: {} })
      expect(session.requests).toHaveLength(times + 1)
      expect(await session.said()).toContain("All done.")
    })

    test("values, rows and a nested fence that repeat as they were asked to", async () => {
      const csv = `\`\`\`\`md\n\`\`\`csv\n${"It passed. Yes,1\n".repeat(1500)}\`\`\`\n\`\`\`\``
      const stream = ["null, ".repeat(1024), '{"note":"This row is the same."},\n'.repeat(400), csv, "All done."]
      const session = await prompt(undefined, { reply: () => ({ stream }) })
      expect(await session.said()).toContain("All done.")
      await session.prompt("Again")
      expect(session.requests.map(({ left }) => !!left)).toEqual([false, false])
    })

    test("six calls of a compress tool, with work between", async () => {
      const reply = steps(range(6).flatMap(() => [[look()], [["compress", {}]]]))
      const session = await prompt(undefined, { reply, cheap: true, files: WITH_PLUGIN })
      expect(session.requests).toHaveLength(13)
      expect(session.requests.at(-1).last).toContain("Compressed")
    })

    test.each([
      [
        "a test that fails alike between fixes",
        range(7).map((n) => [edit("left", `v${n}`, `v${n + 1}`), host.shell("date; echo 1 failed; exit 1")]),
      ],
      ["paging", range(7).map((index) => [host.read("file0", { offset: index + 1, limit: 1 })])],
    ])("%s", async (_, list) => {
      const files = { left: "v0", file0: "line\n".repeat(9) }
      const session = await prompt(undefined, { reply: steps(list), cheap: true, files })
      expect(session.requests).toHaveLength(list.length + 1)
      expect(session.requests.at(-1).text).not.toMatch(/repeats \d|reads \d/)
    })

    test("a screenshot that changes", async () => {
      function reply({ step }) {
        writeFile(join(session.project, "screen.png"), png(8, 8, { seed: step }))
        return step < 7 ? { calls: [host.read("screen.png")] } : {}
      }
      const session = await start(undefined, { reply, cheap: true, files: {} })
      await session.prompt("Go")
      expect(session.requests).toHaveLength(8)
    })

    test("a long table, and a file of one line", async () => {
      const table = Array(40).fill("| It passed. | yes | no |\n".repeat(30))
      const stream = [...table, { call: host.write("fixture", `${SENTENCE}\n`.repeat(1200)) }]
      const session = await prompt(undefined, { reply: ({ step }) => (step ? { text: "All done." } : { stream }) })
      expect(session.requests).toHaveLength(2)
      expect(await session.said()).toContain("All done.")
    })
  })

  describe("time", () => {
    test("a stream of keep-alives is retried and answered", async () => {
      const stalled = { stream: () => endless({ comment: "keep-alive" }, { pause: 100 }) }
      const reply = ({ step }) => (step ? { text: "All done." } : stalled)
      const session = await prompt({ stallSeconds: 2 }, { reply })
      expect(session.requests.map(({ left }) => !!left)).toEqual([true, false])
      expect(await session.said()).toContain("All done.")
    })

    test.if(host.major === 2)("so is a WebSocket of keep-alives", async () => {
      const stalled = { stream: () => endless({ raw: '{"type":"keepalive"}' }, { pause: 100 }) }
      const reply = ({ step }) => (step ? { text: "All done." } : stalled)
      const session = await prompt({ stallSeconds: 2 }, { reply, model: "websocket/big" })
      expect(session.requests.map(({ left }) => !!left)).toEqual([true, false])
      expect(await session.said()).toContain("All done.")
    })

    test("events that only tell of progress are no stall", async () => {
      const progress = { event: { choices: [], prompt_progress: { total: 9, processed: 1 } } }
      const stream = [...range(12).flatMap(() => [progress, { pause: 500 }]), "All done."]
      const session = await prompt({ stallSeconds: 3 }, { reply: ({ step }) => (step ? {} : { stream }) })
      expect(session.requests.map(({ left }) => !!left)).toEqual([false])
    })

    test("a slow stream and a slow tool are no stall", async () => {
      const slow = [...range(6).flatMap(() => [{ reasoning: "Hm. " }, { pause: 700 }]), { call: host.shell("sleep 4") }]
      const session = await prompt({ stallSeconds: 3 }, { reply: ({ step }) => (step ? {} : { stream: slow }) })
      expect(session.requests.map(({ left }) => !!left)).toEqual([false, false])
    })

    test("the clock ends a hung subagent's stream, holds through a prompt, and takes a grant", async () => {
      const reply = ({ child, step }) =>
        child ? { stream: ["Well", { pause: Infinity }] } : step ? {} : { calls: [host.delegate("job")] }
      const session = await prompt(hard({ minutes: 0.15, cost: 0 }), { reply })
      await until(() => session.children()[0].left)
      expect(await session.said()).toContain("hard limit of minutes")
      await session.prompt("Continue")
      expect(session.requests).toHaveLength(2)
      await session.command("budget", "minutes +1")
      await session.prompt("Continue")
      expect(session.requests).toHaveLength(3)
    })

    // On 1.x a reload aborts every session.
    test.if(host.major === 2)("the clock outlasts a reload of the plugins", async () => {
      using home = makeHome(host, {
        reply: () => ({ calls: [host.shell("touch began; sleep 100")] }),
        tripwire: hard({ minutes: 0.15 }),
      })
      const api = await serve(home)
      const id = await api.create()
      const prompted = api.prompt(id, "Go")
      await until(() => readdirSync(home.project).includes("began"))
      await api.reload()
      await prompted
      expect(plain(await api.transcript(id))).toMatch(/The command was interrupted.*hard limit of minutes/)
      expect(home.server.requests).toHaveLength(1)
    })

    test("the clock stands still while a permission waits for the user", async () => {
      const files = { "opencode.json": { permission: { bash: "ask" } } }
      const session = await start(hard({ minutes: 0.15 }), { reply: steps([[host.shell("touch made")]]), files })
      const prompted = session.prompt("Go")
      const asked = await session.api.asked(session.id)
      await Bun.sleep(10_000)
      await session.api.answer(asked, "once")
      await prompted
      expect(await session.said()).toContain("All done.")
    })

    const quota = () => refusal(429, "Daily rate limit reached, try again tomorrow", { "retry-after": "14400" })

    test("a Retry-After that would outlast the clock stops at once, in the provider's words", async () => {
      const session = await prompt(hard({ minutes: 60 }), { reply: quota })
      expect(session.requests).toHaveLength(1)
      expect(await session.said()).toMatch(/asks to wait 4 h.*hard limit of minutes.*try again tomorrow/)
    })
  })

  describe("spend", () => {
    test("a server that reports zero usage is stopped by estimate", async () => {
      const reply = () => ({ ...work(), usage: { input: 0, output: 0 } })
      const session = await prompt(hard({ tokens: 30_000, cost: 0 }), { reply })
      expect(session.requests.reduce((sum, { tokens }) => sum + tokens, 0)).toBeWithin(22_000, 45_000)
      expect(await session.said()).toMatch(/hard limit of tokens.*partly estimated/)
    })

    test("a title, a summary and a step each count once, and a reported cost wins over a project's prices", async () => {
      const config = { prices: { "local/big": { output: 7e6 } } }
      const session = await prompt(config, { reply: steps([[look()]]), untitled: true })
      await until(() => session.requests.some(({ kind, ended }) => kind === "title" && ended))
      await session.api.compact(session.id)
      expect(session.requests.map(({ kind }) => kind).sort()).toEqual(["agent", "agent", "compaction", "title"])
      expect(await session.api.budget(session.id)).toMatch(/cost +\$4\.00\/\$12/)
    })

    test.each(Object.keys(providers))("the wire and the host count a step once between them: %s", async (name) => {
      const session = await prompt(hard({ cost: 3 }), { reply: work, model: `${name}/big` })
      expect(session.requests).toHaveLength(3)
      expect(await session.said()).toMatch(/Spent \$3\.00 and [\d,]+ tokens\./)
    })

    test("a stream that fails midway is counted by estimate, and a refusal is not", async () => {
      const replies = [
        refusal(503, "Busy", { "retry-after": "0" }),
        { stream: ["Hello", { pause: 200 }, { drop: true }] },
      ]
      const session = await prompt({}, { reply: () => replies.shift() })
      expect(session.requests).toHaveLength(3)
      expect(await session.api.budget(session.id)).toMatch(/cost +~\$1\.[1-3]0\/\$12/)
    })

    test("block lets the calls of the step that reaches the cap run, and then the model answer", async () => {
      const reply = steps(range(5).map((index) => [host.write(`file${index}.txt`, "x")]))
      const session = await prompt(hard({ cost: 3 }, { onHard: "block" }), { reply })
      expect(readdirSync(session.project).filter((name) => name.endsWith(".txt"))).toHaveLength(3)
      expect(session.requests.at(-1).last).toContain("is blocked at the hard limit of cost")
      expect(await session.said()).toContain("All done.")
    })

    test("one retry is allowed of a request that always gets 429", async () => {
      const reply = () => refusal(429, "Slow down", { "retry-after": "0" })
      const session = await prompt(hard({ retries: 1 }), { reply, model: "remote/big" })
      expect(session.requests).toHaveLength(2)
      expect(await session.said()).toContain("retries 1/1")
    })
  })

  describe("the tree", () => {
    test("30 subagents at once pass the cap by at most one request", async () => {
      const calls = range(30).map((index) => host.delegate(`job ${index}`))
      const reply = ({ child }) => (child ? Bun.sleep(1000).then(work) : { calls })
      const session = await prompt(hard({ cost: 3 }), { reply })
      expect(session.requests.length).toBeWithin(3, 5)
      expect(await session.said()).toContain("hard limit of cost")
    })

    test("a parent that keeps delegating passes its cap by at most one step", async () => {
      const reply = ({ child, step }) => (!child ? { calls: [host.delegate(`job ${step}`)] } : step ? {} : work())
      const session = await prompt(hard({ cost: 6 }), { reply })
      expect(session.requests.length).toBeWithin(6, 8)
      expect(await session.said()).toContain("/budget +5")
    })

    // The child is below every limit of its own, and is answered only once the root has stopped.
    test("a stopped root stops its background child, which cannot wake it", async () => {
      const { promise: rootStopped, resolve } = Promise.withResolvers()
      async function reply({ child, step }) {
        if (child) await rootStopped
        else if (step) await until(() => session.children().length)
        return child || step ? work() : { calls: [host.delegate("job", { background: true })] }
      }
      const session = await start(hard({ steps: 3 }), { reply })
      const prompted = session.prompt("Go")
      await until(async () => (await session.said()).includes("steps 3/3 (model"))
      resolve()
      const [{ session: child }] = session.children()
      const isStopped = async () => (await session.api.transcript(child)).includes("Stopped at the hard limit of steps")
      await until(async () => session.children().length > 1 || (await isStopped()))
      await prompted
      await until(async () => occurrences(await session.said(), "To go on, you can") > 1)
      expect(session.requests.map(({ child }) => child).sort()).toEqual([false, false, false, true])
    })

    test("a child that loops is stopped alone, and its parent learns why", async () => {
      const reply = (request) =>
        request.child ? { calls: [host.read("same")] } : steps([[host.delegate("job")]])(request)
      const session = await prompt(undefined, { reply, cheap: true })
      expect(session.children()).toHaveLength(21)
      expect(session.requests.at(-1).last).toContain("This subagent is stopped at the hard limit of repeats 20/20")
      expect(await session.said()).toContain("All done.")
    })

    test("a child's handoff is the result that its parent gets", async () => {
      function reply(request) {
        if (!request.child) return steps([[host.delegate("job")]])(request)
        return request.last.includes("last step") ? { text: "Half is done." } : work()
      }
      const session = await prompt(hard({ steps: 2 }, { onHard: "handoff" }), { reply })
      expect(session.children()).toHaveLength(3)
      expect(session.requests.at(-1).last).toContain("Half is done.")
    })

    test("a tree in which every session delegates twice ends at the cap on subagents", async () => {
      const reply = () => ({ calls: [host.delegate("left"), host.delegate("right")] })
      const session = await prompt(hard({ subagents: 4, cost: 0 }), { reply })
      expect(new Set(session.children().map(({ session }) => session)).size).toBe(4)
      expect(await session.said()).toContain("subagents 4/4")
    })
  })

  describe("what the model is told", () => {
    const thinking = ({ step }) => ({ reasoning: `Thought ${step}`, ...(step < 5 ? work() : {}) })

    test("Claude gets one notice in a block of its own, and its thinking survives a fork", async () => {
      const config = { budgets: { steps: { warn: 2 }, cost: { warn: 2 } } }
      const session = await prompt(config, { reply: thinking, model: "signing/claude-sonnet-5-5" })
      const fork = await session.api.fork(session.id)
      const forked = session.home.server.script(fork, {})
      await session.api.prompt(fork, "Go on", "signing/claude-sonnet-5-5")
      const [{ body, text, reasoning }] = forked.requests
      const blocks = body.messages.flatMap(({ content }) => content)
      expect(occurrences(text, "[BUDGET]")).toBe(1)
      expect(blocks.filter(({ text }) => text?.startsWith("[BUDGET]"))).toMatchObject([
        { type: "text", text: expect.stringContaining("Warning (cost, steps)") },
      ])
      expect(reasoning.map(({ bound }) => bound)).toEqual(Array(6).fill(true))
      expect(session.requests).toHaveLength(6)
    })

    test("with budgetLine off, no line is added and the earlier ones stay", async () => {
      const session = await prompt({}, { reply: ({ step }) => (step % 2 ? {} : work()) })
      writeFile(join(session.project, ".opencode/opencode-tripwire.jsonc"), { budgetLine: "off" })
      await session.prompt("Go on")
      expect(session.requests.map(({ text }) => occurrences(text, "[BUDGET]"))).toEqual([1, 2, 2, 2])
      expectEachExtendsTheLast(session.requests)
    })

    test("neither a command that the user types nor /budget in mid-step causes a request", async () => {
      const { promise: typed, resolve } = Promise.withResolvers()
      const session = await start(undefined, { reply: () => typed })
      await session.api.shell(session.id, "echo mine")
      const first = session.prompt("one")
      await until(() => session.requests.length)
      const shown = session.command("budget")
      await Promise.race([shown, Bun.sleep(2000)])
      resolve()
      await Promise.all([first, shown])
      await session.prompt("two")
      const prompts = session.requests.map(({ messages }) => textOf(messages.at(-1)).split("\n")[0])
      expect(prompts).toEqual([expect.stringContaining("one"), "two"])
    })
  })
})
