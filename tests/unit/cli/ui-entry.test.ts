import { expect, test } from "bun:test"
import * as fc from "fast-check"
import { withEntry, withoutEntry } from "../../../lib/cli/ui-entry.ts"

const ENTRY = "./ui.ts"

test("the entry is indented as its neighbour", () => {
  expect(withEntry('{\r\n\t"plugin": [\r\n\t\t"a" // mine\r\n\t]\r\n}', ENTRY)).toBe(
    '{\r\n\t"plugin": [\r\n\t\t"./ui.ts",\r\n\t\t"a" // mine\r\n\t]\r\n}',
  )
  expect(withEntry('{\n  "theme": "x"\n}', ENTRY)).toBe('{\n  "plugin": ["./ui.ts"],\n  "theme": "x"\n}')
})

test("any config gains the entry alone, once, and gets its own bytes back", () => {
  const gap = fc.constantFrom("", " ", "\n  ", "\r\n\t", ' // "plugin": ["./ui.ts"],\n', "/* ] } */")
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
      const edited = withEntry(text, ENTRY)
      expect(Bun.JSONC.parse(edited)).toEqual({ ...before, plugin: [ENTRY, ...(before.plugin ?? [])] })
      expect(withEntry(edited, ENTRY)).toBe(edited)
      expect([withoutEntry(edited, ENTRY), withoutEntry(text, ENTRY)]).toEqual([text, text])
    }),
    { seed: 1, numRuns: 500 },
  )
})

test.each(["", "// Nothing yet"])("a file with no settings takes it too: %p", (text) => {
  expect(Bun.JSONC.parse(withEntry(text, ENTRY))).toEqual({ plugin: [ENTRY] })
  expect(withoutEntry(withEntry(text, ENTRY), ENTRY)).toBe(text)
})

test.each([
  '{ "plugin": ["a", "./ui.ts"] }',
  '{ "plugin": ["a", // mine\n "./ui.ts"] }',
  '{ "plugin": ["./ui.ts" /* moved */ , "a"] }',
])("it comes out of a file that was rearranged: %p", (text) => {
  expect(Bun.JSONC.parse(withoutEntry(text, ENTRY))).toEqual({ plugin: ["a"] })
})

test.each(['{ "plugin": "a" }', '{ "theme": ', "[]", "words"])("%p is refused", (text) => {
  expect(() => withEntry(text, ENTRY)).toThrow()
})
