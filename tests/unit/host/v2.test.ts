import { expect, test } from "bun:test"
import { Pipeline } from "../../../lib/core/pipeline.ts"
import { wrapClient } from "../../../lib/host/v2/client.ts"
import { readMessages, withoutNotices } from "../../../lib/host/v2/messages.ts"
import { modelOf } from "../../support/stage.ts"

test.each([
  ["Claude", { name: "anthropic/claude-opus-5" }, 1],
  ["Claude under an alias", { name: "work/smart", id: "claude-opus-5" }, 1],
  ["another model", {}, 0],
])("a notice stays in the requests only where signed thinking needs that: %s", async (id, model, kept) => {
  const pipeline = new Pipeline("/v2")
  const tracked = await pipeline.claim(id)
  tracked.previous = { model: modelOf(model) }
  const stored = []
  const synthetic = ({ text }) => stored.push({ role: "user", content: [{ type: "text", text }] })
  await wrapClient(pipeline, { session: { synthetic } }).post(id, "A warning")
  expect([stored.length, withoutNotices(stored).length]).toEqual([1, kept])
})

test("only what changes is copied, and the host's own messages stay as they were", () => {
  const result = (value) => ({
    role: "tool",
    content: [{ type: "tool-result", id: value, result: { type: "text", value } }],
  })
  const call = (id) => ({ id, role: "assistant", content: [{ type: "tool-call", id, input: {} }] })
  const quoted = "out\n\n[A notice for the user, from opencode-guardrails]\nmore"
  const given = [call("a"), result(quoted), call("b"), result("two")]
  const before = structuredClone(given)
  const { entries, commit } = readMessages(given, modelOf())
  entries[1].appendTo.suffix = "A line"
  const { messages } = commit()
  expect(messages.map((message, index) => message === given[index])).toEqual([true, true, true, false])
  expect([given, messages[3].content[0].result.value]).toEqual([before, "two\n\nA line"])
})
