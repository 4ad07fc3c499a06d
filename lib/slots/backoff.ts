// What to do when a provider says that it has too much to do.
import { retryAfterMs } from "../base/retry-after.ts"
import type { Refusal } from "../core/contract.ts"

const FIRST_PAUSE_MS = 500
/** A longer wait is a quota, which the user should hear of from the host. */
const LONGEST_PAUSE_MS = 600_000
/** How many requests may follow a pause at once, at most, and the number at which they are no longer counted. */
const WIDTH = { first: 4, last: 16, step: 0.5 }
/** A request is sent again until it has this many strikes. Then the host gets the refusal. */
const MAX_STRIKES = 25
/** A refusal weighs more if no other request is being served, as the provider may refuse everything. */
const STRIKES_ALONE = 5

const OVERLOADED = /overload|rate.?limit|too many requests|high demand|server.{0,4}busy|at capacity/i
const INCURABLE = /per.?day|daily|insufficient|spend(ing)?.(cap|limit)|usage.?limit|budget|too large/i
/** Gemini and Groq speak of these in every 429, but then name a delay. */
const MONEY = /quota|billing|credit|balance/i

export interface Backoff {
  pauseMs: number
  /** How many requests may fly at once after the pause. */
  width: number
  strikes: number
  resend: boolean
}

/**
 * Nothing, unless waiting can cure the refusal.
 * `flying` counts the other requests that the provider has now, and `strikes` are those of this one's earlier tries.
 */
export function backoffAfter(refusal: Refusal, flying: number, strikes: number): Backoff | undefined {
  const { status, text } = refusal
  const asked = retryAfterMs(refusal)
  const busy = status === 429 || status === 529 || (status === 503 && asked !== undefined)
  const saysBusy = (!status || status >= 500) && OVERLOADED.test(text)
  if (!(busy || saysBusy) || INCURABLE.test(text)) return undefined
  if (asked === undefined ? MONEY.test(text) : asked > LONGEST_PAUSE_MS) return undefined
  const resend = strikes < MAX_STRIKES
  return {
    // The host's own retries grow further apart, so the pause need not once they have begun.
    pauseMs: asked || FIRST_PAUSE_MS * 2 ** (resend ? Math.floor(strikes / STRIKES_ALONE) : 0),
    width: Math.min(Math.max(flying, 1), WIDTH.first),
    strikes: strikes + (flying ? 1 : STRIKES_ALONE),
    resend,
  }
}

/** The width after a request that was not refused. Nothing means that the provider has recovered. */
export const widened = (width: number): number | undefined =>
  width + WIDTH.step < WIDTH.last ? width + WIDTH.step : undefined
