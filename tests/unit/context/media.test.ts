import { expect, test } from "bun:test"
import { inspect, mediaTokens } from "../../../lib/context/measure/media.ts"
import { pdf, pdfSave } from "../../support/media.ts"

const pagesOf = async (...parts) => {
  const base64 = Buffer.concat(parts.map((part) => Buffer.from(part))).toBase64()
  return (await inspect({ mime: "application/pdf", base64 })).pages
}
const tree = (count) => `<< /Type /Pages /Count ${count} >>`

test.each([false, true])("a PDF's pages are those of its last save (packed: %p)", async (packed) => {
  const first = pdf(60, { packed })
  const save = (objects, root) => pdfSave(objects, { packed, root })
  const annotated = Object.fromEntries(
    Array.from({ length: 60 }, (_, page) => [page + 3, "<< /Type /Page /Annots [] >>"]),
  )
  expect(await pagesOf(first)).toBe(60)
  expect(await pagesOf(first, save(annotated))).toBe(60)
  expect(await pagesOf(first, save({ 2: tree(10) }))).toBe(10)
  expect(await pagesOf(first, save({ 2: tree(10) }), pdfSave({ 2: tree("70 0 R"), 70: "11" }))).toBe(11)
  expect(await pagesOf(first, save({ 70: "<< /Pages 71 0 R >>", 71: tree(5) }, 70))).toBe(5)
})

test("a PDF that is embedded in another adds no pages", async () => {
  const inner = pdf(200, { packed: false }).toString()
  expect(await pagesOf(pdf(3), pdfSave({ 9: `<< /Length ${inner.length} >>\nstream\n${inner}\nendstream` }))).toBe(3)
})

test("a PDF that was cut short is counted by its page tree", async () => {
  expect(await pagesOf(pdf(7).subarray(0, -60))).toBe(7)
})

test("a PDF whose objects cannot be read has no count, and the price of one page", async () => {
  const encrypted = pdfSave({ 9: "<< /Type /ObjStm /Filter /FlateDecode >>\nstream\nciphertext\nendstream" })
  expect(await pagesOf(pdf(700), encrypted)).toBe(0)
  expect(await pagesOf("%PDF-1.7\n")).toBe(0)
  expect(mediaTokens("anthropic/claude-opus-4-7", { pages: 0 }, 20_000_000)).toBe(2000)
})

test.each([
  ["anthropic/claude-sonnet-4-5", { width: 2000, height: 1500 }, 1564],
  ["anthropic/claude-opus-4-20250514", { width: 2000, height: 1500 }, 1564],
  ["openrouter/anthropic/claude-3.7-sonnet", { width: 1500, height: 2000 }, 1564],
  ["anthropic/claude-opus-4-7", { width: 2000, height: 1500 }, 3888],
  ["anthropic/claude-sonnet-5-5", { width: 2000, height: 1500 }, 3888],
  ["google/gemini-3-pro-preview", { width: 16, height: 16 }, 1120],
  ["google/gemini-3.1-pro", { width: 2000, height: 2000 }, 1120],
  ["google/gemini-2.5-pro", { width: 2000, height: 2000 }, 2322],
  ["openai/gpt-5.5", { width: 2000, height: 2000 }, 3969],
  ["openai/gpt-5.4", { width: 2000, height: 2000 }, 2500],
  ["amazon-bedrock/us.anthropic.claude-sonnet-4-6", { pages: 85 }, 85 * 333],
  ["anthropic/claude-sonnet-4-6", { pages: 85 }, 85 * 2000],
])("%s prices %j at %d tokens", (model, facts, tokens) => expect(mediaTokens(model, facts, 0)).toBe(tokens))
