import { describe, expect, test } from "bun:test"
import * as fc from "fast-check"
import { contextGuard } from "../../../lib/context/guard.ts"
import { repair } from "../../../lib/context/repair.ts"
import { FORMATS } from "../../../lib/wire/formats.ts"
import { start } from "../../support/fitting.ts"

const asInput = (text) => (text.startsWith("{") && text.endsWith("}") ? JSON.parse(text) : text)
const only = (condition, ...items) => (condition ? items : [])

/** Each writes a prompt, and a step with its results, as that format's messages. */
const WRITERS = {
  chat: {
    prompt: (content) => ({ role: "user", content }),
    step: ({ text, thought, seal, calls }) => [
      {
        role: "assistant",
        content: text,
        reasoning_content: thought,
        reasoning_details: seal && [{ type: "reasoning.encrypted", data: seal }],
        tool_calls: calls.map(({ id, name, input }) => ({ id, function: { name, arguments: input } })),
      },
      ...calls.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result })),
    ],
  },
  responses: {
    prompt: (text) => ({ role: "user", content: [{ type: "input_text", text }] }),
    step: ({ text, seal, calls }) => [
      ...only(seal, { type: "reasoning", summary: [], encrypted_content: seal }),
      ...only(text || !calls.length, { id: "msg", role: "assistant", content: [{ type: "output_text", text }] }),
      ...calls.map(({ id, name, input }) => ({ type: "function_call", id: "fc", call_id: id, name, arguments: input })),
      ...calls.map(({ id, result }) => ({ type: "function_call_output", call_id: id, output: result })),
    ],
  },
  anthropic: {
    prompt: (text) => ({ role: "user", content: [{ type: "text", text }] }),
    step: ({ text, seal, calls }) => [
      {
        role: "assistant",
        content: [
          ...only(seal, { type: "thinking", thinking: "Hm", signature: seal }),
          ...only(text, { type: "text", text }),
          ...calls.map(({ id, name, input }) => ({ type: "tool_use", id, name, input: asInput(input) })),
        ],
      },
      ...only(calls.length, {
        role: "user",
        content: calls.map(({ id, result }) => ({ type: "tool_result", tool_use_id: id, content: result })),
      }),
    ],
  },
  gemini: {
    prompt: (text) => ({ role: "user", parts: [{ text }] }),
    step: ({ text, seal, calls }) => [
      {
        role: "model",
        parts: [
          { text, thoughtSignature: seal },
          ...calls.map(({ id, name, input }) => ({
            functionCall: { id, name, args: asInput(input) },
            thoughtSignature: seal,
          })),
        ],
      },
      ...only(calls.length, {
        role: "user",
        parts: calls.map(({ id, name, result }) => ({ functionResponse: { id, name, response: { content: result } } })),
      }),
    ],
  },
}

const calls = fc.record({
  id: fc.constantFrom("functions.bash:0", "call_1", undefined),
  name: fc.constantFrom("bash", "read", "read<|channel|>", "", "x".repeat(200)),
  input: fc.constantFrom("{}", '{"path":"a"}', '{"path":"a', "", "[1]"),
})
const flags = { prompt: fc.boolean(), text: fc.boolean(), thought: fc.boolean(), seal: fc.boolean() }
const turns = fc.array(fc.record({ ...flags, calls: fc.array(calls, { maxLength: 3 }) }), { minLength: 1 })

/** Every text is numbered. A healthy history has none of the faults. */
function bodyOf(name, history, healthy = false) {
  const messages = history.flatMap(({ prompt, text, thought, seal, calls }, turn) => [
    WRITERS[name].prompt(prompt || healthy ? `Prompt${turn}` : " "),
    ...WRITERS[name].step({
      text: text || (healthy && !calls.length) ? `Answer${turn}` : "",
      thought: thought || healthy ? "Hm" : undefined,
      seal: seal && !healthy ? `Seal${turn}` : undefined,
      calls: calls.map((call, index) => ({
        ...(healthy ? { name: "bash", input: "{}" } : call),
        id: (!healthy && call.id) || `id${turn}_${index}`,
        result: `Result${turn}_${index}`,
      })),
    }),
  ])
  return JSON.stringify({ model: "m", [FORMATS[name].messages]: messages, tools: [] })
}

describe.each(Object.keys(FORMATS))("in random histories in %s", (name) => {
  const format = FORMATS[name]
  const messagesIn = (body) => JSON.parse(body)[format.messages]
  const always = (check) => fc.assert(fc.property(turns, turns, check), { seed: 21, numRuns: 200 })

  test("no prompt, answer or result is lost or moved, and the rest of the body stays", () =>
    always((history) => {
      const given = bodyOf(name, history)
      const { body } = repair(given, format)
      const texts = /(Prompt|Answer|Result)[\d_]+/g
      expect(body.match(texts)).toEqual(given.match(texts))
      expect(JSON.parse(body)).toMatchObject({ model: "m", tools: [] })
    }))

  test("no seal is left, and each call is valid, has an id of its own and keeps its result", () =>
    always((history) => {
      const { body } = repair(bodyOf(name, history), format)
      const { call, result, input } = format.toolFields
      const sent = messagesIn(body).flatMap(format.callsIn)
      const ids = sent.map((sent) => sent[call])
      expect(body).not.toContain("Seal")
      expect(new Set(ids).size).toBe(history.flatMap(({ calls }) => calls).length)
      const results = messagesIn(body).flatMap(format.resultsIn)
      expect(results.map((sent) => sent[result])).toEqual(ids)
      for (const tool of sent.map((sent) => sent.function ?? sent)) {
        expect(tool.name).toMatch(/^[\w-]{1,64}$/)
        expect(input === "arguments" ? tool[input] : JSON.stringify(tool[input])).toMatch(/^\{.*\}$/)
      }
    }))

  test("a mended history has nothing more to mend", () =>
    always((history) => {
      const { body } = repair(bodyOf(name, history), format)
      expect(repair(body, format)).toEqual({ body, repairs: [] })
    }))

  test("the repairs hold still as the history grows, and later reasoning is sent", () =>
    always((history, more) => {
      const { body, repairs } = repair(bodyOf(name, history), format)
      const later = repair(bodyOf(name, [...history, ...more]), format, repairs).body
      expect(JSON.stringify(messagesIn(later))).toStartWith(JSON.stringify(messagesIn(body)).slice(0, -1))
      for (const [turn, { seal, text }] of more.entries())
        if (seal && text) expect(later).toContain(`"Seal${history.length + turn}"`)
    }))

  test("a healthy history is left as it is", () =>
    always((history) => {
      const body = bodyOf(name, history, true)
      expect(repair(body, format)).toEqual({ body, repairs: [] })
    }))
})

const mended = (name, ...messages) =>
  JSON.parse(repair(JSON.stringify({ [FORMATS[name].messages]: messages }), FORMATS[name]).body)[FORMATS[name].messages]

test.each([
  ["Copilot", { reasoning_opaque: "s", reasoning_text: "Hm" }, {}],
  ["LiteLLM", { thinking_blocks: [{ type: "redacted_thinking", data: "s" }] }, {}],
  ["OpenRouter", { reasoning_details: [{ type: "reasoning.text", text: "Hm", signature: "s" }] }, {}],
  [
    "Gemini",
    { tool_calls: [{ extra_content: { google: { thought_signature: "s" } } }] },
    { tool_calls: [{ extra_content: { google: { thought_signature: "skip_thought_signature_validator" } } }] },
  ],
])("%s's signature is taken from a chat message", (_, given, sent) => {
  const answer = { role: "assistant", content: "Yes" }
  expect(mended("chat", { ...answer, ...given })).toEqual([{ ...answer, ...sent }])
})

test.each([
  [
    "unsigned reasoning",
    "chat",
    { role: "assistant", content: "Yes", reasoning_details: [{ type: "reasoning.text" }] },
  ],
  ["a tool's empty result", "chat", { role: "tool", tool_call_id: "a", content: "" }],
  ["a prompt that is an image", "gemini", { role: "user", parts: [{ inlineData: { data: "AA" } }] }],
  ["a sealed summary", "responses", { type: "compaction", encrypted_content: "s" }],
  ["a provider's own tool", "responses", { type: "tool_search_call", call_id: "a", arguments: { query: "q" } }],
  ["a result whose call was in an earlier frame", "responses", { type: "function_call_output", call_id: "a" }],
])("%s is left alone", (_, name, message) => {
  expect(mended(name, message)).toEqual([message])
})

test("a blank text beside a call is left out, and a long id is shortened in the call and its result", () => {
  const id = "a".repeat(41)
  const call = { type: "tool_use", id, name: "read", input: {} }
  const [answer, results] = mended(
    "anthropic",
    { role: "assistant", content: [{ type: "text", text: "\n\n" }, call] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: id, content: "" }] },
  )
  expect(answer.content).toEqual([{ ...call, id: expect.stringMatching(/^\w{9}$/) }])
  expect(results.content[0].tool_use_id).toBe(answer.content[0].id)
})

test("reasoning_content that is empty on every step is filled", () => {
  expect(mended("chat", { role: "assistant", content: "Yes", reasoning_content: "" })[0].reasoning_content).toBe(" ")
})

test("only the items that followed lost reasoning lose their ids, and bad arguments are kept inside good ones", () => {
  const call = { type: "function_call", id: "fc", call_id: "a", name: "read", arguments: '{"a' }
  const result = { type: "function_call_output", call_id: "a", output: "" }
  const answer = { id: "msg", role: "assistant", content: "Yes" }
  expect(mended("responses", { type: "reasoning", id: "rs" }, call, result, answer)).toEqual([
    { ...call, id: undefined, arguments: '{"invalid_arguments":"{\\"a"}' },
    result,
    answer,
  ])
})

describe("the guard", () => {
  const turn = { prompt: true, text: true, seal: true, calls: [] }
  const [body, longer] = [bodyOf("chat", [turn]), bodyOf("chat", [turn, turn])]
  const messages = [["user", "Go"]]
  const sentBy = (guard, request, given = body) => guard.rewrite(request, given, FORMATS.chat) ?? given

  test("keeps an answered repair for that session and model, adds to it later, and tells the user once", async () => {
    const { host, guard, session, request, send, refuse, step } = start()
    for (const given of [body, longer]) {
      await send(messages)
      expect((await refuse("No", 422, { body: sentBy(guard, request, given) })).action).toBe("repair")
      expect(host.notices).toHaveLength(given === body ? 0 : 1)
      await step(messages)
    }
    expect(host.notices).toEqual([expect.stringContaining("left out: sealed or signed reasoning. Your stored")])
    guard.sessionEnded(session)
    const restarted = contextGuard(host)
    expect(sentBy(restarted, request, longer)).not.toContain("Seal")
    expect(sentBy(restarted, { ...request, model: { name: "local/another" } })).toBe(body)
    expect(sentBy(restarted, { ...request, session: { id: "another" } })).toBe(body)
  })

  test("goes on mending through an outage, and keeps nothing if the mended request is refused", async () => {
    const { host, guard, request, send, refuse, step } = start()
    const tries = []
    for (const [status, action, isMended] of [
      [400, "repair", true],
      [503, "host", true],
      [400, "fail", false],
    ] as const) {
      await send(messages)
      expect((await refuse("No", status, { body: sentBy(guard, request), tries })).action).toBe(action)
      expect(sentBy(guard, request) !== body).toBe(isMended)
    }
    await step(messages)
    expect([sentBy(guard, request), host.notices]).toEqual([body, []])
  })

  test.each([
    ["a bad key", "Incorrect API key", 401, {}],
    ["an empty balance", "Your credit balance is too low", 400, {}],
    ["a body that is not JSON", "No", 400, { body: "(\u00b5/" }],
    ["a request that cannot be sent again", "No", 400, { canRetry: false }],
  ])("makes no repair for %s", async (_, text, status, fields) => {
    const { guard, request, send, refuse } = start()
    await send(messages)
    expect((await refuse(text, status, { body, ...fields })).action).toBe("host")
    expect(sentBy(guard, request)).toBe(body)
  })
})
