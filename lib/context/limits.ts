// What one request may hold: the providers' published limits, under the user's config, under what refusals taught.

import { ownValue } from "../base/records.ts"
import { providerOf } from "../base/text.ts"
import type { Model, RequestKind } from "../core/contract.ts"
import { type Config, UNSET } from "./config.ts"

export type LimitName = keyof Config["limits"][string]
/** Infinity where there is none. */
export type Limits = Record<LimitName, number>

/** What each limit counts. */
export const UNITS: Record<LimitName, string> = {
  contextLimit: "tokens",
  maxBodyBytes: "bytes",
  maxImages: "images",
  maxImageBytes: "bytes in one image",
  maxImagePixels: "pixels on an image's side",
  maxPdfPages: "PDF pages",
}

const MB = 1_000_000
const USUAL_OUTPUT_TOKENS = 32_000
/** Anthropic allows smaller images in a request that has many. */
const CROWD = { images: 20, pixels: 2000 }

export const isClaude = (model: string): boolean => /^anthropic\/|claude/i.test(model)

/** Where a provider publishes several values, this takes the lowest. */
function published(model: string, window: number, images: number): Partial<Limits> {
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

/** `images` is how many the request has. Each of `lessons` can only lower a limit. */
export function limitsFor(config: Config, model: Model, images = 0, lessons: Partial<Limits>[] = []): Limits {
  const window = config.contextLimitOverride ?? (model.context || config.contextLimit)
  const limits = {
    ...(Object.fromEntries(Object.keys(UNITS).map((name) => [name, Infinity])) as Limits),
    contextLimit: window,
    ...published(model.name, window, images),
    ...ownValue(config.limits, providerOf(model.name)),
    ...ownValue(config.limits, model.name),
  }
  for (const [name, value] of lessons.flatMap(Object.entries) as [LimitName, number][]) {
    limits[name] = Math.min(limits[name], value)
  }
  return limits
}

/** A request up to `ceiling` is left alone, and a larger one is cut to `target`. `fixed` of it cannot be cut. */
export interface Room {
  ceiling: number
  target: number
  fixed: number
}

function room(ceiling: number, target: number, fixed: number): Room {
  // Where instructions take most of the window, half of what is left is still used.
  return { ceiling, target: Math.min(ceiling * 0.97, Math.max(target, (fixed + ceiling) / 2)), fixed }
}

/** A step reserves less than the host does, so that usage can grow to where the host compacts. */
export function outputReserve(window: number, model: Model, kind: RequestKind): number {
  const wanted = Math.min(model.output || USUAL_OUTPUT_TOKENS, USUAL_OUTPUT_TOKENS)
  return Math.ceil(Math.min(kind === "compaction" ? wanted : wanted / 2, window / 8))
}

export function tokenRoom(config: Config, window: number, model: Model, kind: RequestKind, fixed: number): Room {
  // A model's input limit belongs to its stated window, and a larger one set by the user replaces both.
  const input = window <= model.context && model.input ? model.input : Infinity
  const ceiling = Math.min(window - outputReserve(window, model, kind), input)
  if (config.targetRatio) {
    const chosen = Math.min(ceiling, Math.max(config.targetRatio * window, fixed + window / 10))
    return room(chosen, chosen * 0.9, fixed)
  }
  // No later request builds on a summary's, so it takes all the room.
  return room(ceiling, kind === "compaction" ? ceiling : Math.min(window, input) * UNSET.targetRatio, fixed)
}

/** The margin is for the provider's own envelope. */
export const byteRoom = (limit: number, fixed: number): Room => room(limit * 0.97, limit * UNSET.targetRatio, fixed)
