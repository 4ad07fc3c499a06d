import { expect, test } from "bun:test"
import { limitOutput, readMessages as readOne } from "../../../lib/host/v1/messages.ts"
import { readMessages as readTwo } from "../../../lib/host/v2/messages.ts"
import { image, start } from "../../support/fitting.ts"
import { logLines, png, seeded } from "../../support/media.ts"
import { modelOf } from "../../support/stage.ts"

/** Each assistant's first text is its signed thinking. */
const signing = {
  prepare(entries) {
    for (const entry of entries.filter(({ role }) => role === "assistant")) {
      entry.signed = true
      Object.assign(entry.pieces[0], { reasoning: true, sealed: true })
    }
  },
}
const withImages = [1, 2, 3].flatMap((seed) => [
  ["user", "See"],
  ["assistant", "Thought", image(png(9, 9, { seed }))],
])

test("in random sessions, a block is sent only after what it was made after, and the rest stays", async () => {
  const seen = { kept: 0, leftOut: 0 }
  for (let seed = 1; seed <= 25; seed++) {
    const random = seeded(seed)
    const { step } = start({ saveCuts: false, limits: { local: { maxImages: 2 } } })
    const [messages, madeAfter] = [[["user", "The task"]], new Map()]
    let last = { text: "", withoutThinking: [] }
    for (let turn = 0; turn < 25; turn++) {
      const { sent, withoutThinking } = await step(messages, 1, signing)
      const isThought = (item) => /^Thought \d/.test(item)
      const onWire = sent.filter((item) => !isThought(item) || !withoutThinking.includes(`m${item.slice(8)}`))
      const parts = onWire.map((item) => item.base64 ?? item)
      for (const [index, item] of parts.entries()) {
        if (!isThought(item)) continue
        expect(parts.slice(0, index).join() === madeAfter.get(item)).toBe(true)
        seen.kept++
      }
      const text = parts.join()
      if (text.startsWith(last.text)) expect(withoutThinking).toEqual(last.withoutThinking)
      seen.leftOut += withoutThinking.length
      last = { text, withoutThinking }
      madeAfter.set(`Thought ${messages.length}`, text)
      const result = random(4)
        ? logLines(1 + random(random(5) ? 6000 : 60_000), turn + 1)
        : image(png(9, 9, { seed: turn + 1 }))
      messages.push(["assistant", `Thought ${messages.length}`, result])
    }
  }
  expect(Math.min(seen.kept, seen.leftOut)).toBeGreaterThan(500)
}, 60_000)

test("another maker's model keeps its thinking", async () => {
  const sentBy = async (name) =>
    (await start({ limits: { local: { maxImages: 2 } } }, { name }).send(withImages, signing)).withoutThinking
  expect([await sentBy("local/smart"), await sentBy("local/kimi-k3")]).toEqual([["m3", "m5"], []])
})

test.each([
  [{ anthropic: { signature: "s" } }, true],
  [{ anthropic: { redactedData: "r" } }, true],
  [{ bedrock: { signature: "s" } }, true],
  [{ openrouter: { reasoning_details: [{ format: "anthropic-claude-v1", signature: "s" }] } }, true],
  [{ openrouter: { reasoningDetails: [{ format: "anthropic-claude-v1", signature: "s" }] } }, true],
  [{ openrouter: { reasoning_details: [{ format: "google-gemini-v1", data: "s" }] } }, false],
  [{ google: { thoughtSignature: "s" } }, false],
  [{ openai: { itemId: "rs_1", reasoningEncryptedContent: "e" } }, false],
])("both hosts find Claude's signature in %j: %p", (metadata, signed) => {
  const tool = { type: "tool", metadata, state: { status: "completed", input: {}, output: "ok", time: {} } }
  const stored = [{ info: { id: "a", role: "assistant" }, parts: [{ type: "reasoning", text: "Hm", metadata }, tool] }]
  const one = readOne(stored as never, modelOf(), false)
  const content = [{ type: "reasoning", text: "Hm", providerMetadata: metadata }]
  const two = readTwo([{ id: "a", role: "assistant", content }] as never, modelOf())
  for (const {
    entries: [entry],
  } of [one, two]) {
    expect(Boolean(entry.signed)).toBe(signed)
    entry.withoutThinking = signed
  }
  one.commit()
  expect(stored[0].parts.map((part) => part.metadata)).toEqual(signed ? [undefined] : [metadata, metadata])
  expect(two.commit().messages).toHaveLength(signed ? 0 : 1)
})

test.each([20_000, 95_000])(
  "the budget changes at most once in a session that starts at %d characters",
  async (chars) => {
    const { send, accept, guard, request } = start({}, { context: 64_000, output: 32_000 })
    const messages = [["user", logLines(chars)]]
    const budgets = []
    for (let step = 0; step < 30; step++) {
      const { shaping, tokens } = await send(messages)
      const params = { maxOutputTokens: 32_000, options: { thinking: { budgetTokens: 12_000 } } }
      limitOutput(params, shaping.outputRoom)
      budgets.push(params.options.thinking.budgetTokens)
      guard.watch({ request, body: JSON.stringify({ thinking: { budget_tokens: budgets.at(-1) } }) })
      accept(tokens * (step % 2 ? 1 : 0.95))
      messages.push(["assistant", logLines(4000, step + 2)])
    }
    expect(budgets.filter((budget, step) => budget !== budgets[step - 1])).toEqual([expect.any(Number), 4000])
  },
)
