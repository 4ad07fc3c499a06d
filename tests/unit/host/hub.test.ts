import { expect, test } from "bun:test"
import { deny } from "../../../lib/core/decision.ts"
import { Hub } from "../../../lib/host/hub.ts"
import { limitOutput, unretriable } from "../../../lib/host/v1/hooks.ts"
import { requestOf, sessionOf } from "../../support/stage.ts"

const request = requestOf(sessionOf("root"))

function hubWith(...plugins) {
  const hub = new Hub()
  const shown = []
  for (const [name, guard, hasOptions = false] of plugins) {
    hub.join({ show: (text) => shown.push(text) }, [{ name, guard, hasOptions, notices: [] }])
  }
  return { hub, shown }
}

test("a guard's fault is told once, stops nothing, and leaves the other guards working", async () => {
  const broken = { admit: () => JSON.parse("{") }
  let stop = ""
  const { hub, shown } = hubWith(
    ["context-guard", broken],
    ["tripwire", { admit: () => (stop ? deny("", stop) : undefined) }],
  )
  expect(await hub.admit(request)).toBeUndefined()
  stop = "Stopped"
  expect(await hub.admit(request)).toBe("tripwire: Stopped")
  expect(shown).toEqual([expect.stringContaining("A fault in context-guard")])
})

test("the guard sees the budget line in either load order", async () => {
  for (const names of [
    ["tripwire", "context-guard"],
    ["context-guard", "tripwire"],
  ]) {
    const order = []
    await hubWith(...names.map((name) => [name, { shape: () => void order.push(name) }])).hub.shape({})
    expect(order).toEqual(["tripwire", "context-guard"])
  }
})

test("of two installs of a plugin, only the one with options serves", async () => {
  const { hub } = hubWith(
    ["tripwire", { admit: () => deny("", "package") }, true],
    ["tripwire", { admit: () => deny("", "clone") }],
  )
  expect(hub.guards).toHaveLength(1)
  expect(await hub.admit(request)).toBe("tripwire: package")
})

test("a hook that the host never called turns off the guards that need it, aloud", async () => {
  const { hub, shown } = hubWith(["tripwire", { admit() {} }], ["context-guard", { shape() {} }])
  await hub.hook("context", () => undefined)
  hub.expect("context", ["shape"])
  hub.expect("model.request", ["admit"])
  hub.expect("model.request", ["admit"])
  expect(shown).toEqual([expect.stringContaining('does not call "model.request", so tripwire is OFF')])
})

test("no escape sequence reaches the terminal", () => {
  const { hub, shown } = hubWith(["tripwire", {}])
  hub.notify("tripwire", "a\u001b[2J\u202Eb\nc")
  expect(shown).toEqual(["tripwire: a\uFFFD[2J\uFFFDb\nc"])
})

test("no number in a stop looks to 1.x like a status to retry", () => {
  for (let number = 0; number < 60_000; number++) expect(unretriable(String(number))).not.toMatch(/429|50[0234]|524/)
})

test.each([
  [100_000, 32_000, 16_000],
  [40_000, 24_000, 16_000],
  [10_000, 5000, 5000],
])("on 1.x, room for %d tokens is shared between output and thinking", (room, maxOutputTokens, budgetTokens) => {
  const params = { maxOutputTokens: 32_000, options: { thinking: { type: "enabled", budgetTokens: 16_000 } } }
  limitOutput(params, room)
  expect(params).toEqual({ maxOutputTokens, options: { thinking: { type: "enabled", budgetTokens } } })
})
