// The limits that vendors publish. One that is too low loses content and one that is too high costs only a refusal, so
// where sources differ this takes the higher, and a gateway or a local server gets none.
import { providerOf } from "../../base/text.ts"
import type { Model } from "../../core/contract.ts"
import type { Limits } from "./names.ts"

const MB = 1_000_000
const MIB = 2 ** 20
/** Limits on one attachment count its length as base64, and some vendors state the size of the file. */
const asBase64 = (bytes: number): number => Math.ceil(bytes / 3) * 4
/** Anthropic allows smaller images in a request that has many. */
const CROWD = { images: 20, pixels: 2000 }

/** `images` is how many the request has. */
export function publishedLimits({ name }: Model, window: number, images: number): Partial<Limits> {
  const count = window > 200_000 ? 600 : 100
  const claude = { maxImages: count, maxPdfPages: count, maxImagePixels: images > CROWD.images ? CROWD.pixels : 8000 }
  // Bedrock also takes 20 images a message, which is no limit on a request of many messages.
  const bedrock = { maxBodyBytes: 20 * MB, maxImageBytes: 5 * MIB }
  const openai = { maxBodyBytes: 50 * MB, maxImages: 1500, maxImageBytes: asBase64(20 * MIB) }
  const gemini = { maxBodyBytes: 100 * MB, maxImages: 3600, maxPdfPages: 1000, maxDocumentBytes: asBase64(50 * MB) }
  const routes: [provider: RegExp, model: RegExp, Partial<Limits>][] = [
    [/^(anthropic|azure.*)$/, /claude/i, { ...claude, maxBodyBytes: 32 * MB, maxImageBytes: 10 * MIB }],
    [/^google-vertex/, /claude/i, { ...claude, maxBodyBytes: 30 * MB, maxImageBytes: 5 * MIB }],
    [/bedrock/, /claude/i, { ...claude, ...bedrock }],
    [/bedrock/, /./, bedrock],
    [/^azure/, /gpt-4(o|\.1)/, { ...openai, maxImages: 50 }],
    [/^(openai|azure.*)$/, /\/(gpt-\d|o\d)/, openai],
    [/^google-vertex/, /gemini/, { ...gemini, maxImages: 3000, maxImageBytes: asBase64(7 * MB) }],
    [/^google$/, /gemini/, gemini],
  ]
  return routes.find(([provider, model]) => provider.test(providerOf(name)) && model.test(name))?.[2] ?? {}
}
