// What one request may hold: the providers' published limits, replaced by the user's, and lowered by what is learned.
import { ownValue } from "../../base/records.ts"
import { providerOf } from "../../base/text.ts"
import type { Model, RequestKind } from "../../core/contract.ts"
import type { LimitName, Limits } from "./names.ts"
import { publishedLimits } from "./published.ts"

/** The share of a limit that an oversized request is cut to. */
export const CUT_TO_RATIO = 0.75
const USUAL_OUTPUT_TOKENS = 32_000

/** The part of the config that bears on limits. */
interface LimitSettings {
  targetRatio?: number
  contextLimit: number
  contextLimitOverride?: number
  limits: Record<string, Partial<Limits>>
}

/** The limits that the user has set for this model. */
export const configuredLimits = (settings: LimitSettings, model: string): Partial<Limits> => ({
  ...(settings.contextLimitOverride && { contextLimit: settings.contextLimitOverride }),
  ...ownValue(settings.limits, providerOf(model)),
  ...ownValue(settings.limits, model),
})

/** `images` is how many the request has. Each of `lowered` can only lower a limit. */
export function limitsFor(settings: LimitSettings, model: Model, images = 0, lowered: Partial<Limits>[] = []): Limits {
  const window = settings.contextLimitOverride ?? (model.context || settings.contextLimit)
  const limits: Limits = {
    contextLimit: window,
    maxBodyBytes: Infinity,
    maxImages: Infinity,
    maxImageBytes: Infinity,
    maxImagePixels: Infinity,
    maxPdfPages: Infinity,
    maxDocuments: Infinity,
    maxDocumentBytes: Infinity,
    maxRecordings: Infinity,
    ...publishedLimits(model, window, images),
    ...configuredLimits(settings, model.name),
  }
  for (const [name, value = Infinity] of lowered.flatMap(Object.entries) as [LimitName, number?][]) {
    limits[name] = Math.min(limits[name], value)
  }
  return limits
}

/** Stored cuts and learned limits are tied to a hash of this, so a limit that older releases lack must not alter it. */
export function hashable({ maxDocuments, maxDocumentBytes, maxRecordings, ...older }: Limits): object {
  const newer = [maxDocuments, maxDocumentBytes, maxRecordings]
  return newer.some(Number.isFinite) ? { ...older, newer } : older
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

export function tokenRoom(
  settings: LimitSettings,
  window: number,
  model: Model,
  kind: RequestKind,
  fixed: number,
): Room {
  // A model's input limit belongs to its stated window, and a larger one set by the user replaces both.
  const input = window <= model.context && model.input ? model.input : Infinity
  const ceiling = Math.min(window - outputReserve(window, model, kind), input)
  if (settings.targetRatio) {
    const chosen = Math.min(ceiling, Math.max(settings.targetRatio * window, fixed + window / 10))
    return room(chosen, chosen * 0.9, fixed)
  }
  // No later request builds on a summary's, so it takes all the room.
  return room(ceiling, kind === "compaction" ? ceiling : Math.min(window, input) * CUT_TO_RATIO, fixed)
}

/** The margin is for the provider's own envelope. */
export const byteRoom = (limit: number, fixed: number): Room => room(limit * 0.97, limit * CUT_TO_RATIO, fixed)
