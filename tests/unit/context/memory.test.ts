import { expect, test } from "bun:test"
import { contextGuard } from "../../../lib/context/guard.ts"
import { draftOf, entriesOf, requestOf, sessionOf, stageHost, usageOf } from "../../support/stage.ts"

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
