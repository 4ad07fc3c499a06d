import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { countTokens as cl100k } from "gpt-tokenizer/encoding/cl100k_base"
import { countTokens as o200k } from "gpt-tokenizer/encoding/o200k_base"
import { estimateTokens } from "../../../lib/base/estimate.ts"
import { code, heldOut, json, prose, tuning } from "../../support/texts.ts"

setDefaultTimeout(60_000)

const FLOOR = 0.85
const CEILING = 1.35
const capped = [...prose, ...code, ...json]
const ratios = (text) => [o200k, cl100k].map((count) => estimateTokens(text) / count(text))

for (const [set, texts] of Object.entries({ tuned: tuning, "held-out": heldOut })) {
  describe(`${set} text`, () => {
    test.each(Object.keys(texts))("%s is estimated within bounds for both tokenizers", (kind) => {
      const measured = ratios(texts[kind]())
      expect(Math.min(...measured)).toBeGreaterThanOrEqual(FLOOR)
      if (capped.includes(kind)) expect(Math.max(...measured)).toBeLessThanOrEqual(CEILING)
    })
  })
}

test("the corpus holds out a third of its kinds, and has every kind with a ceiling", () => {
  const kinds = [...Object.keys(tuning), ...Object.keys(heldOut)]
  expect(new Set(kinds).size).toBe(kinds.length)
  expect(Object.keys(heldOut).length * 3).toBeGreaterThanOrEqual(kinds.length)
  expect(kinds).toEqual(expect.arrayContaining(capped))
})

describe("edge cases", () => {
  test("empty text has no tokens", () => {
    expect(estimateTokens("")).toBe(0)
  })

  test("every code unit on its own is a whole number of tokens from 1 to 4", () => {
    const estimates = new Set(Array.from({ length: 0x10000 }, (_, unit) => estimateTokens(String.fromCharCode(unit))))
    expect([...estimates].filter((estimate) => ![1, 2, 3, 4].includes(estimate))).toEqual([])
  })

  test("lone surrogates are not undercounted", () => {
    for (const text of ["\ud83d", "\ude00", "cut \ud83d", "\ude00\ud83d ".repeat(100)]) {
      expect(Math.min(...ratios(text))).toBeGreaterThanOrEqual(FLOOR)
    }
  })

  test("long runs of one character are not undercounted", () => {
    const ascii = Array.from({ length: 128 }, (_, unit) => String.fromCharCode(unit))
    const characters = [...ascii, "\r\n", ..."é中─█😀𠮷\u00a0\ufffd"]
    expect(characters.filter((character) => Math.min(...ratios(character.repeat(1000))) < FLOOR)).toEqual([])
  })

  test("a total past 32 bits of price units does not wrap", () => {
    expect(estimateTokens("\ue000".repeat(15_000_000))).toBe(45_000_000)
  })
})
