import { expect, test } from "bun:test"
import { Pipeline } from "../../../lib/core/pipeline.ts"
import { noticeBoard, withoutNotices } from "../../../lib/host/v2/notices.ts"
import { modelOf } from "../../support/stage.ts"

test.each([
  ["Claude", { name: "anthropic/claude-opus-5" }, 1],
  ["Claude under an alias", { name: "work/smart", id: "claude-opus-5" }, 1],
  ["another model", {}, 0],
])("a notice stays in the requests only where signed thinking needs that: %s", async (id, model, kept) => {
  const pipeline = new Pipeline()
  const tracked = await pipeline.sessions.claim(id)
  tracked.work = { request: { model: modelOf(model) } }
  const stored = []
  const synthetic = ({ text }) => stored.push({ role: "user", content: [{ type: "text", text }] })
  const board = noticeBoard(pipeline, { session: { synthetic } })
  board.add("A warning", id)
  await board.post(id)
  expect([stored.length, withoutNotices(stored).length]).toEqual([1, kept])
})
