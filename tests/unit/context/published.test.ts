import { expect, test } from "bun:test"
import { publishedLimits } from "../../../lib/context/limits.ts"

const MIB = 2 ** 20

test.each([
  ["anthropic/claude-sonnet-4-5", 200_000, { maxBodyBytes: 32e6, maxImageBytes: 10 * MIB, maxPdfPages: 100 }],
  ["amazon-bedrock/us.anthropic.claude-opus-4-7", 1e6, { maxImageBytes: 5 * MIB, maxPdfPages: 600, maxImages: 600 }],
  ["amazon-bedrock/amazon.nova-pro-v1:0", 300_000, { maxImageBytes: 5 * MIB }],
  ["google-vertex-anthropic/claude-opus-4-7", 1e6, { maxBodyBytes: 30e6 }],
  ["google/gemini-3-pro", 1e6, { maxBodyBytes: 100e6, maxDocumentBytes: 66_666_668, maxImages: 3600 }],
  ["google-vertex/gemini-3-pro", 1e6, { maxImages: 3000 }],
  ["azure/gpt-4o", 128_000, { maxImages: 50 }],
  ["azure/gpt-4.1-mini", 1e6, { maxImages: 50 }],
  ["azure/gpt-5.5", 400_000, { maxImages: 1500 }],
  ["openai/gpt-4o", 128_000, { maxImages: 1500 }],
])("%s has its vendor's limits", (name, window, limits) => {
  expect(publishedLimits({ name }, window, 1)).toMatchObject(limits)
})

test.each([
  "ollama/qwen3-claude-distill",
  "openrouter/anthropic/claude-opus-4.7",
  "github-copilot/gemini-3-pro",
  "anthropic/glm-5",
  "openai/qwen3-coder",
  "google-vertex/deepseek-v3",
])("%s has none", (name) => expect(publishedLimits({ name }, 200_000, 30)).toEqual({}))

test("Claude takes smaller images once there are more than 20", () => {
  const pixels = (images) => publishedLimits({ name: "anthropic/claude-opus-4-7" }, 1e6, images).maxImagePixels
  expect([pixels(20), pixels(21)]).toEqual([8000, 2000])
})
