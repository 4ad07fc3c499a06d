import { providerOf } from "../../base/text.ts"
import type { Model } from "../../core/contract.ts"
import type { Limits } from "./names.ts"

const MB = 1_000_000
/** Anthropic allows smaller images in a request that has many. */
const CROWD = { images: 20, pixels: 2000 }

export const isClaude = (model: string): boolean => /^anthropic\/|claude/i.test(model)

/** Where a provider publishes several values, this takes the lowest. */
export function publishedLimits({ name: model }: Model, window: number, images: number): Partial<Limits> {
  const provider = providerOf(model)
  const count = window > 200_000 ? 600 : 100
  const maxImagePixels = images > CROWD.images ? CROWD.pixels : 8000
  const claude = { maxBodyBytes: 32 * MB, maxImages: count, maxImageBytes: 5 * MB, maxImagePixels, maxPdfPages: count }
  const bedrock = { maxBodyBytes: 20 * MB, maxImageBytes: 3.75 * MB }
  if (/bedrock/.test(provider)) return isClaude(model) ? { ...claude, ...bedrock, maxPdfPages: 100 } : bedrock
  if (isClaude(model)) return claude
  if (/^(openai|azure)$/.test(provider)) return { maxBodyBytes: 50 * MB, maxImages: 1500, maxImageBytes: 20 * MB }
  const gemini = { maxBodyBytes: 20 * MB, maxImages: 3600, maxImageBytes: 7 * MB, maxPdfPages: 1000 }
  return /^google/.test(provider) ? gemini : {}
}
