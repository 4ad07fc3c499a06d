import { expect, test } from "bun:test"
import { providerConcurrency } from "../../../lib/slots/guard.ts"
import { machineLeases } from "../../../lib/store/leases.ts"
import { State } from "../../../lib/store/state.ts"
import { requestOf, sessionOf, stageHost } from "../../support/stage.ts"
import { newMachine } from "./support.ts"

test.each([
  ["machine", 1],
  ["process", 0],
])("with scope %p, other processes see %p of its slots", async (scope, seen) => {
  const host = stageHost({ scope, requestLimits: { local: { inFlight: 1 } } }, { state: new State(newMachine()) })
  const over = new AbortController()
  await providerConcurrency(host).admit(requestOf(sessionOf("session"), { signal: over.signal }))
  const { leases } = machineLeases(host.state)
  over.abort()
  expect(leases).toHaveLength(seen)
})
