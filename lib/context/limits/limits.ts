// What one request may hold: the providers' published limits, under the user's config, under what refusals taught.

import { ownValue } from "../../base/records.ts"
import { providerOf } from "../../base/text.ts"
import type { Model, RequestKind } from "../../core/contract.ts"
import { type Config, UNSET } from "../config.ts"
import { type LimitName, type Limits, UNITS } from "./names.ts"
import { publishedLimits } from "./published.ts"

export { type LimitName, type Limits, UNITS }

const USUAL_OUTPUT_TOKENS = 32_000

/** `images` is how many the request has. Each of `lessons` can only lower a limit. */
export function limitsFor(config: Config, model: Model, images = 0, lessons: Partial<Limits>[] = []): Limits {
  const window = config.contextLimitOverride ?? (model.context || config.contextLimit)
  const limits = {
    ...(Object.fromEntries(Object.keys(UNITS).map((name) => [name, Infinity])) as Limits),
    contextLimit: window,
    ...publishedLimits(model, window, images),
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
