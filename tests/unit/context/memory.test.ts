import { expect, spyOn, test } from "bun:test"
import { contextGuard } from "../../../lib/context/guard.ts"
import { start } from "../../support/fitting.ts"
import { logLines } from "../../support/media.ts"
import { draftOf, entriesOf, requestOf, scratch, sessionOf, stageHost, usageOf } from "../../support/stage.ts"

test("the histories of a turn's earlier steps can be collected while it goes on", async () => {
  const [guard, session] = [contextGuard(stageHost()), sessionOf("long")]
  const histories = []
  for (let step = 0; step < 50; step++) {
    const draft = draftOf(session, entriesOf(["user", "many words ".repeat(100)]))
    histories.push(new WeakRef(draft.entries))
    await guard.shape(draft)
    guard.requestEnded(requestOf(session), usageOf())
  }
  await Bun.sleep(1)
  Bun.gc(true)
  // The collector takes whatever looks like a pointer on the stack for one, so a few may stay.
  expect(histories.filter((history) => history.deref()).length).toBeLessThan(10)
  guard.sessionEnded(session)
})

test("after its turn's first, a step that fits neither reads the state file nor commits to it", async () => {
  const { step, host } = start()
  const messages = [["user", "Go"]]
  await step(messages)
  const uses = [spyOn(host.state, "read"), spyOn(host.state, "write")]
  await step([...messages, ["assistant", logLines(3000)]])
  expect(uses.map((use) => use.mock.calls.length)).toEqual([0, 0])
})

test.each([{ logFile: `${scratch()}/log` }, { verbose: true }, { limits: { remote: { maxImages: 1 } } }])(
  "cuts are repeated exactly after a change of %j",
  async (change) => {
    const quiet = spyOn(console, "error").mockImplementation(() => {})
    const messages = [["user", logLines(200_000)]]
    const first = start()
    const { texts } = await first.prompt(messages)
    const changed = start(change, {}, { state: first.host.state })
    changed.session.id = first.session.id
    const next = await changed.send([...messages, ["assistant", logLines(3000)]])
    quiet.mockRestore()
    expect(next.texts[0]).toBe(texts[0])
  },
)
