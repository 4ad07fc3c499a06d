import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { sharedHost } from "../support/cases.ts"
import { expectEachExtendsTheLast } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { formats } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { refusal } from "../support/model-server.ts"

setDefaultTimeout(180_000)

const ENCRYPTED = "Encrypted content could not be decrypted or parsed"
const callsIn = ({ messages }) => messages.flatMap((message) => message.tool_calls ?? [])
const answersIn = ({ messages }) => messages.filter(({ role }) => role === "assistant")
const sealsIn = ({ messages }) => [...new Set(JSON.stringify(messages).match(/(old|new)Seal\d+/g))]
const historyOf = ({ messages }) => JSON.stringify(messages).slice(0, -1)

/** One request was refused, and each after it was answered and extends the one before. */
function expectRepaired({ agent, refused }, error) {
  expect(refused()).toEqual([error])
  const after = agent().slice(agent().findIndex((request) => request.refused) + 1)
  expect(after.length).toBeGreaterThan(1)
  for (const [index, request] of after.slice(1).entries())
    expect(historyOf(request)).toStartWith(historyOf(after[index]))
}

describe.each(hosts)("a refused history on OpenCode $version", (host) => {
  const providers = Object.fromEntries(formats.map((format) => [format, format]))
  const open = sharedHost(host, { providers, modelFields: { reasoning: true }, opencode: { snapshot: true } })
  const look = (step) => host.shell(`echo result${step}`)

  /** The first prompt takes two steps. After it the account changes, so that its reasoning is refused. */
  function sealed(error) {
    const reply = ({ step }) => ({
      reasoning: `Thought ${step}`,
      signature: `${step < 2 ? "old" : "new"}Seal${step}`,
      ...(step === 0 || step === 2 ? { calls: [look(step)] } : { text: `Answer ${step}` }),
    })
    return {
      reply,
      refuse: ({ raw, text }) => text.includes("Second") && raw.includes("oldSeal") && refusal(400, error),
    }
  }

  test("old sealed reasoning is left out under `run`, also after a restart, and new reasoning is sent", async () => {
    using home = makeHome(host, { format: "websocket", model: "gpt-5.5", ...sealed(ENCRYPTED) })
    await home.run("First")
    const second = await home.next("Second")
    expect([second.code, second.stdout]).toEqual([0, expect.stringContaining("Answer 3")])
    const third = await home.next("Third")
    expect([third.code, third.stdout]).toEqual([0, expect.stringContaining("Answer 4")])
    expectRepaired(home.server, ENCRYPTED)
    const last = home.server.agent().at(-1)
    expect(sealsIn(last)).toEqual(["newSeal2", "newSeal3"])
    for (const kept of ["First", "result0", "Answer 1"]) expect(last.text).toContain(kept)
  })

  test.each(["anthropic", "gemini"])(
    "signed reasoning in %s is left out after an error in an unknown wording",
    async (format) => {
      const error = "Der Verlauf gefällt uns nicht."
      const session = await open({ model: `${format}/big`, ...sealed(error) })
      for (const prompt of ["First", "Second", "Third"]) await session.prompt(prompt)
      expectRepaired(session, error)
      expect(sealsIn(session.agent().at(-1))).toEqual(["newSeal2", "newSeal3"])
      expect(await session.transcript()).toContain("oldSeal0")
    },
  )

  test("a call id that one model used twice is made unique for the next, and for its summary", async () => {
    const error = "messages.3.content.0: `tool_use` ids must be unique"
    const session = await open({
      reply: ({ step }) =>
        step < 3 ? { calls: [look(step)], callId: "functions.bash:0" } : { text: `Answer ${step}` },
      refuse(request) {
        const ids = callsIn(request).map(({ id }) => id)
        return request.format === "anthropic" && new Set(ids).size < ids.length && refusal(400, error)
      },
    })
    await session.prompt("First")
    for (const prompt of ["Second", "Third"]) await session.api.prompt(session.id, prompt, "anthropic/big")
    expectRepaired(session, error)
    expect(
      session
        .agent()
        .at(-1)
        .text.match(/^result\d/gm),
    ).toEqual(["result0", "result1", "result2"])
    await session.api.compact(session.id, "anthropic/big")
    expect([session.requests.at(-1).kind, session.refused()]).toEqual(["compaction", [error]])
  })

  test("a step that was aborted while it reasoned and a file changed does not end the session", async () => {
    const error = "the message at position 2 with role 'assistant' must not be empty"
    const session = await open({
      files: { "a.txt": "a" },
      reply: ({ step }) => (step ? { text: `Answer ${step}` } : { stream: [{ reasoning: "Hm" }, { pause: 60_000 }] }),
      refuse: (request) => answersIn(request).some(({ content }) => !content) && refusal(400, error),
    })
    const first = session.prompt("First")
    await until(async () => session.agent()[0]?.chunks && (await session.transcript()).includes('"type":"reasoning"'))
    await Bun.write(`${session.project}/a.txt`, "b")
    await session.api.abort(session.id)
    await first
    for (const prompt of ["Second", "Third"]) await session.prompt(prompt)
    // 2.x leaves such a step out by itself.
    expect(session.refused()).toEqual(host.major === 1 ? [error] : [])
    expect(await session.transcript()).toContain("Answer 2")
    expectEachExtendsTheLast(session.agent().slice(-2))
  })

  test("steps without reasoning_content are given one", async () => {
    const error = "The `reasoning_content` in the thinking mode must be passed back to the API."
    const session = await open({
      reply: ({ step }) => (step < 2 ? { reasoning: step ? undefined : "Hm", calls: [look(step)] } : {}),
      refuse: (request) => answersIn(request).some((answer) => !answer.reasoning_content) && refusal(400, error),
    })
    for (const prompt of ["First", "Second"]) await session.prompt(prompt)
    expectRepaired(session, error)
  })

  test("a stored call with a bad name, or with arguments that are no JSON object, is mended", async () => {
    const error = "Failed to parse tool call"
    const call = (index, name, text) => ({ index, id: `bad${index}`, function: { name, arguments: text } })
    const tool_calls = [call(0, "read", '{"path": "a'), call(1, "read<|channel|>", "{}"), call(2, "read", "[1]")]
    const isValid = ({ function: { name, arguments: text } }) => /^\w+$/.test(name) && /^\{.*\}$/s.test(text)
    const session = await open({
      reply: ({ step }) =>
        step ? {} : { stream: [{ event: { choices: [{ delta: { tool_calls } }] } }], finish: "calls" },
      refuse: (request) => !callsIn(request).every(isValid) && refusal(400, error),
    })
    for (const prompt of ["First", "Second"]) await session.prompt(prompt)
    // Both hosts mend the arguments by themselves, and 1.x the name too.
    expect(session.refused()).toEqual(host.major === 2 ? [error] : [])
    expect(session.agent().at(-1).last).toStartWith("Second")
    expectEachExtendsTheLast(session.agent().slice(-2))
  })

  test("a 400 that 1.x retries for its words is mended once those retries are spent", async () => {
    const error = refusal(400, "Provider returned error", { "retry-after-ms": "10" })
    const refuse = ({ last, raw }) => last.startsWith("Second") && raw.includes("oldSeal") && error
    const session = await open({ ...sealed(""), model: "anthropic/big", refuse })
    for (const prompt of ["First", "Second"]) await session.prompt(prompt)
    expect(session.refused()).toHaveLength(host.major === 1 ? 6 : 1)
    expect(await session.transcript()).toContain("Answer 3")
  })

  test.if(host.major === 2)("after a frame that holds only new messages, the host first sends them all", async () => {
    const refuse = (request) =>
      request.text.includes("Second") && sealsIn(request).includes("oldSeal0") && refusal(400, ENCRYPTED)
    const session = await open({ ...sealed(""), model: "websocket/big", refuse })
    for (const prompt of ["First", "Second"]) await session.prompt(prompt)
    const frames = session.agent().map(({ body, refused }) => [body.previous_response_id ? "new" : "all", !refused])
    expect(frames.slice(2)).toEqual([
      ["new", false],
      ["all", false],
      ["all", true],
      ["new", true],
    ])
  })

  test("a refused summary is mended too", async () => {
    const session = await open({
      reply: ({ step }) => (step < 2 ? { calls: [look(step)], callId: "same" } : {}),
      refuse: (request) =>
        request.kind === "compaction" &&
        callsIn(request).filter(({ id }) => id === "same").length > 1 &&
        refusal(400, "No"),
    })
    await session.prompt("First")
    await session.prompt("Second")
    await session.api.compact(session.id)
    // 1.x sends the history to be summarised as one text.
    expect(session.refused()).toEqual(host.major === 2 ? ["No"] : [])
    expect(await session.transcript()).toContain("Go on with the work")
  })

  test("a 400 about a parameter, with nothing to repair, takes one request", async () => {
    const error = "Unsupported parameter: 'top_k'"
    const session = await open({ reply: ({ step }) => (step ? refusal(400, error) : { calls: [look(0)] }) })
    await session.prompt("First")
    expect(session.refused()).toEqual([error])
    expect(await session.transcript()).toContain(error)
  })

  test("if the mended request is refused too, the first error is shown and nothing is kept", async () => {
    const errors = ["The first error", "The second error"]
    const session = await open({
      ...sealed(""),
      model: "anthropic/big",
      refuse: ({ last }) => /Second(?!.*Third)/s.test(last) && refusal(400, errors[session.refused().length]),
    })
    for (const prompt of ["First", "Second", "Third"]) await session.prompt(prompt)
    expect(session.refused()).toEqual(errors)
    expect(await session.transcript()).toContain(errors[0])
    expect(sealsIn(session.agent().at(-1))).toContain("oldSeal0")
  })
})
