// Random sessions that a provider accepts, and errors that have nothing to do with size.
import { logLines, seeded } from "./media.ts"
import { tuning } from "./texts.ts"

export const UNRELATED_ERRORS: [number, string][] = [
  [400, "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"],
  [400, "Invalid prompt: we've limited access to this content for safety reasons."],
  [400, "max_tokens is too large: 99999. This model supports at most 16384 completion tokens."],
  [400, "Invalid 'tools': array too long. Expected an array with maximum length 128, but got 132."],
  [400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation."],
  [400, "Image dimensions 1x1 are too small. Both width and height must be at least 8 pixels."],
  [401, "Incorrect API key provided."],
  [402, "Prompt tokens limit exceeded: 82634 > 38936"],
  [422, "Input validation error: `top_p` must be > 0.0 and < 1.0"],
]

/** Returns makers of texts of up to `chars` characters, and of an error for one request in four. */
export function randomContent(seed) {
  const random = seeded(seed)
  const kinds = [
    () => logLines(20_000, seed),
    tuning.english,
    tuning.typescript,
    tuning.prettyJson,
    tuning.hindi,
    tuning.russian,
  ]
  const sources = kinds.map((make) => make())
  return {
    random,
    text(chars) {
      const [source, length] = [sources[random(sources.length)], 1 + random(chars)]
      return source
        .repeat(Math.ceil(length / source.length))
        .slice(0, length)
        .toWellFormed()
    },
    error: () => (random(4) ? undefined : UNRELATED_ERRORS[random(UNRELATED_ERRORS.length)]),
  }
}
