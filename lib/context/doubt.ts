// A cut loses content, while a refusal that is recovered from costs a moment. So a request that may fit goes whole.
import { sum } from "../base/records.ts"
import type { Draft } from "../core/contract.ts"
import type { Job } from "./fit/fit.ts"
import type { Item } from "./fit/item.ts"
import { configuredLimits } from "./limits/limits.ts"
import type { LimitName, Limits } from "./limits/names.ts"
import { OVERCOUNT } from "./measure/meter.ts"
import type { Knowledge } from "./shape.ts"

/** A request this near to a size that was refused would be refused too. */
const NEAR_REFUSED = 0.95
/** This many requests in a row with errors that cannot be read may be a provider's odd words for an overflow. */
const MAX_UNEXPLAINED = 2

/** The server drops what does not fit, and answers as if all were well. */
export const truncates = ({ served, memory }: Knowledge): boolean =>
  served ? served.server === "Ollama" : Boolean(memory.keptTokens)

/** The fewest tokens that the provider might count for the request. */
export function leastTokens({ rooms, weights }: Job, items: Item[]): number {
  const { fixed } = rooms.tokens
  const leastOf = (item: Item): number => (weights.counted && !item.fresh ? item.size("tokens") : item.form.leastTokens)
  return (weights.counted ? fixed : fixed / OVERCOUNT.ascii) + sum(items, leastOf)
}

const mayRiskRefusal = ({ recoverable, memory }: Knowledge): boolean =>
  recoverable && !Object.keys(memory.trials).length && (memory.unexplainedRefusals ?? 0) < MAX_UNEXPLAINED

/** The provider can be the judge of a step's tokens, unless the user has set the window or the way to count. */
export function providerJudges({ kind, model }: Draft, known: Knowledge): boolean {
  const { config, served, learned } = known
  const isSet = config.targetRatio ?? config.charsPerToken ?? configuredLimits(config, model.name).contextLimit
  const isStated = model.context || served || learned.some(({ name }) => name === "contextLimit")
  return kind === "step" && !isSet && Boolean(isStated) && mayRiskRefusal(known) && !truncates(known)
}

/** The limits that the request passes by our count, and that it is not cut for. */
export function waivedLimits(draft: Draft, known: Knowledge, job: Job, sizes: Limits, items: Item[]): LimitName[] {
  const { tokens, bytes } = job.rooms
  const ceilings = { ...job.limits, contextLimit: tokens.ceiling, maxBodyBytes: bytes.ceiling }
  // The true limit lies somewhere between a guess and the size that was refused.
  const guesses = known.learned
    .filter(
      ({ name, value }) =>
        job.limits[name as LimitName] === value && mayRiskRefusal(known) && !known.config.targetRatio,
    )
    .flatMap(({ name, refused }) =>
      refused && sizes[name as LimitName] < refused * NEAR_REFUSED ? (name as LimitName) : [],
    )
  const waived = new Set(guesses.filter((name) => sizes[name] > ceilings[name]))
  if (sizes.contextLimit > tokens.ceiling) {
    // No cut helps where the instructions alone are too many, and such a server keeps more than a cut would.
    const futile = truncates(known) && tokens.fixed >= tokens.ceiling
    if (futile || (providerJudges(draft, known) && leastTokens(job, items) <= tokens.ceiling))
      waived.add("contextLimit")
  }
  return [...waived]
}
