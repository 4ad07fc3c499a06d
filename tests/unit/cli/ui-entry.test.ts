import { expect, test } from "bun:test"
import * as fc from "fast-check"
import { withEntry, withoutEntry } from "../../../lib/cli/ui-entry.ts"

const ENTRY = "./plugins/guardrails-ui/tui.ts"

test("the entry is indented as its neighbour", () => {
  expect(withEntry('{\r\n\t"plugin": [\r\n\t\t"a" // mine\r\n\t]\r\n}')).toBe(
    '{\r\n\t"plugin": [\r\n\t\t"./plugins/guardrails-ui/tui.ts",\r\n\t\t"a" // mine\r\n\t]\r\n}',
  )
  expect(withEntry('{\n  "theme": "x"\n}')).toBe(
    '{\n  "plugin": ["./plugins/guardrails-ui/tui.ts"],\n  "theme": "x"\n}',
  )
})

test("any config gains the entry alone, once, and gets its own bytes back", () => {
  const gap = fc.constantFrom(
    "",
    " ",
    "\n  ",
    "\r\n\t",
    ' // "plugin": ["./plugins/guardrails-ui/tui.ts"],\n',
    "/* ] } */",
  )
  const joined = (open, close, items) =>
    fc
      .tuple(gap, gap, gap, items, fc.boolean())
      .map(([a, b, c, list, comma]) => `${open}${a}${list.join(`,${b}`)}${comma && list.length ? "," : ""}${c}${close}`)
  const list = joined("[", "]", fc.subarray(['"a"', '["b", { "plugin": [] }]', '"https://c/\\"//"']))
  const others = ['"theme": "plugin"', '"keybinds": { "plugin": ["x"] }', '"n": [1]']
  const members = list.chain((text) => fc.shuffledSubarray([...others, `"plugin": ${text}`]))
  const config = fc.tuple(fc.constantFrom("", "\uFEFF"), gap, joined("{", "}", members)).map((parts) => parts.join(""))
  fc.assert(
    fc.property(config, (text) => {
      const before = Bun.JSONC.parse(text)
      const edited = withEntry(text)
      expect(Bun.JSONC.parse(edited)).toEqual({ ...before, plugin: [ENTRY, ...(before.plugin ?? [])] })
      expect(withEntry(edited)).toBe(edited)
      expect([withoutEntry(edited), withoutEntry(text)]).toEqual([text, text])
    }),
    { seed: 1, numRuns: 500 },
  )
})

test.each(["", "// Nothing yet"])("a file with no settings takes it too: %p", (text) => {
  expect(Bun.JSONC.parse(withEntry(text))).toEqual({ plugin: [ENTRY] })
  expect(withoutEntry(withEntry(text))).toBe(text)
})

test.each([
  '{ "plugin": ["a", "./plugins/guardrails-ui/tui.ts"] }',
  '{ "plugin": ["a", // mine\n "./plugins/guardrails-ui/tui.ts"] }',
  '{ "plugin": ["./plugins/guardrails-ui/tui.ts" /* moved */ , "a"] }',
])("it comes out of a file that was rearranged: %p", (text) => {
  expect(Bun.JSONC.parse(withoutEntry(text))).toEqual({ plugin: ["a"] })
})

test.each(['{ "plugin": "a" }', '{ "theme": ', "[]", "words"])("%p is refused", (text) => {
  expect(() => withEntry(text)).toThrow()
})
