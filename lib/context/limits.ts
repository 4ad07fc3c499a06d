// What one request may hold: the providers' published limits, replaced by the user's, and lowered by what is learned.
import { ownValue } from "../base/records.ts"
import { providerOf } from "../base/text.ts"
import type { Model, RequestKind } from "../core/contract.ts"
import { type Config, CUT_TO_RATIO } from "./config.ts"

const USUAL_OUTPUT_TOKENS = 32_000
const MB = 1_000_000
const MIB = 2 ** 20
/** Limits on one attachment count its length as base64, and some vendors state the size of the file. */
const asBase64 = (bytes: number): number => Math.ceil(bytes / 3) * 4
/** Anthropic allows smaller images in a request that has many. */
const CROWD = { images: 20, pixels: 2000 }

/** Each limit on a request, and what it counts. */
export const UNITS = {
  contextLimit: "tokens",
  maxBodyBytes: "bytes",
  maxImages: "images",
  maxImageBytes: "bytes in one image",
  maxImagePixels: "pixels on an image's side",
  maxPdfPages: "PDF pages",
  maxDocuments: "PDFs",
  maxDocumentBytes: "bytes in one PDF",
  maxRecordings: "audio or video files",
}

export type LimitName = keyof typeof UNITS
/** Infinity where there is none. */
export type Limits = Record<LimitName, number>

export const everyLimit = (value: number) =>
  Object.fromEntries(Object.keys(UNITS).map((name) => [name, value])) as Limits

/** The limit on the number of attachments of this type. */
export function countLimitOf(mime: string): LimitName {
  if (mime.startsWith("image")) return "maxImages"
  return mime.endsWith("pdf") ? "maxDocuments" : "maxRecordings"
}

/** The limits that the user has set for this model. */
export const configuredLimits = (config: Config, model: string): Partial<Limits> => ({
  ...(config.contextLimitOverride && { contextLimit: config.contextLimitOverride }),
  ...ownValue(config.limits, providerOf(model)),
  ...ownValue(config.limits, model),
})

/** `images` is how many the request has. Each of `lowered` can only lower a limit. */
export function limitsFor(config: Config, model: Model, images = 0, lowered: Partial<Limits>[] = []): Limits {
  const window = config.contextLimitOverride ?? (model.context || config.contextLimit)
  const limits: Limits = {
    ...everyLimit(Infinity),
    contextLimit: window,
    ...publishedLimits(model, window, images),
    ...configuredLimits(config, model.name),
  }
  for (const [name, value = Infinity] of lowered.flatMap(Object.entries) as [LimitName, number?][]) {
    limits[name] = Math.min(limits[name], value)
  }
  return limits
}

/**
 * The limits that vendors publish. One that is too low loses content and one that is too high costs only a refusal, so
 * where sources differ this takes the higher, and a gateway or a local server gets none.
 */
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

/** The output that the hosts usually ask for. */
export const usualOutput = (model: Model): number => Math.min(model.output || USUAL_OUTPUT_TOKENS, USUAL_OUTPUT_TOKENS)

/** A step reserves less than the host does, so that usage can grow to where the host compacts. */
export function outputReserve(window: number, model: Model, kind: RequestKind): number {
  return Math.ceil(Math.min(usualOutput(model) / (kind === "compaction" ? 1 : 2), window / 8))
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
  return room(ceiling, kind === "compaction" ? ceiling : Math.min(window, input) * CUT_TO_RATIO, fixed)
}

/** The margin is for the provider's own envelope. */
export const byteRoom = (limit: number, fixed: number): Room => room(limit * 0.97, limit * CUT_TO_RATIO, fixed)
