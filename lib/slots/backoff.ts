// What to do when a provider says that it has too much to do.
import { retryAfterMs } from "../base/retry-after.ts"
import { providerOf } from "../base/text.ts"
import type { Refusal, Request } from "../core/contract.ts"
import type { Lease, Mark } from "../store/leases.ts"

const FIRST_PAUSE_MS = 1000
/** A longer wait is a quota, which no one else should be held for. */
const LONGEST_PAUSE_MS = 600_000
/** A longer wait holds only the model that was refused, as the user may well turn to another meanwhile. */
const LONGEST_PROVIDER_PAUSE_MS = 60_000
/**
 * A width is how many requests may fly after a pause. It starts at the number that were flying, up to `first`, or at
 * `alone` if none was. Each answer adds `step`, and at `last` the limit ends.
 */
const WIDTH = { alone: 2, first: 4, last: 16, step: 0.5 }
/** Slow answers must not hold the others for good, so a width doubles this often until it is `last`. */
const DOUBLING_MS = 60_000
const WIDTH_TTL_MS = DOUBLING_MS * Math.log2(WIDTH.last)
/** A request is sent again until it has this many strikes. Then the host gets the refusal. */
const MAX_STRIKES = 25
/** A refusal weighs more if no other request is being served, as the provider may refuse everything. */
const STRIKES_ALONE = 5
const LONGEST_HOST_DELAY_MS = 10_000

const OVERLOADED = /overload|rate.?limit|too many requests|high demand|server.{0,4}busy|at capacity/i
const TOO_LARGE = /too large/i
const QUOTA =
  /per.?day|daily|\b[RT]PD\b|insufficient.(quota|credit|balance|fund)|(spend|spending|usage).?(cap|limit)|budget/i
/** Many providers speak of these in every 429, but then name a delay or the minute. */
const MONEY = /quota|billing|credit|balance/i
const BY_THE_MINUTE = /per.?min|\b[RT]PM\b/i

/** `busy` if a wait can cure the refusal, and `quota` if it is a limit that none can. Nothing for any other error. */
export function causeOf(refusal: Refusal): "busy" | "quota" | undefined {
  const { status, text } = refusal
  const asked = retryAfterMs(refusal)
  const busy = status === 429 || status === 529 || (status === 503 && asked !== undefined)
  const saysBusy = (!status || status >= 500) && OVERLOADED.test(text)
  if (!(busy || saysBusy) || TOO_LARGE.test(text)) return undefined
  const lasts = asked === undefined ? MONEY.test(text) && !BY_THE_MINUTE.test(text) : asked > LONGEST_PAUSE_MS
  return lasts || QUOTA.test(text) ? "quota" : "busy"
}

/** `others` are the other requests in flight, and `strikes` are those of this one's earlier tries. */
export function backoffAfter(request: Request, refusal: Refusal, others: Lease[], strikes: number) {
  const resend = strikes < MAX_STRIKES
  // The host's own retries grow further apart, so the pause need not once they have begun.
  const doublings = resend ? Math.floor(strikes / STRIKES_ALONE) : 0
  // A stated delay that has proved too short would use up every try in a moment.
  const pauseMs = Math.max(retryAfterMs(refusal) || FIRST_PAUSE_MS, doublings && FIRST_PAUSE_MS * 2 ** doublings)
  const provider = providerOf(request.model.name)
  // A title often goes to a small model with limits of its own, which say nothing of the model that does the work.
  const model = request.kind === "title" || pauseMs > LONGEST_PROVIDER_PAUSE_MS ? request.model.name : null
  const flying = others.filter((other) => (model ? other.model === model : other.provider === provider)).length
  const pause: Mark = { id: crypto.randomUUID(), kind: "pause", provider, model, amount: 0, ttlMs: pauseMs }
  const amount = Math.min(flying || WIDTH.alone, WIDTH.first)
  const width: Mark = {
    ...pause,
    id: `width ${model ?? provider}`,
    kind: "width",
    amount,
    ttlMs: pauseMs + WIDTH_TTL_MS,
  }
  return { marks: [pause, width], strikes: strikes + (flying ? 1 : STRIKES_ALONE), resend }
}

/** How long 2.x itself waits after a request's first refusal, its second, and so on. */
export const hostDelayMs = (refusals: number): number => Math.min(1000 * 2 ** refusals, LONGEST_HOST_DELAY_MS)

/** How many requests a pause or a width lets fly now. */
export const widthOf = ({ amount, ttlMs }: Mark): number =>
  amount * 2 ** Math.floor(Math.max(0, WIDTH_TTL_MS - ttlMs) / DOUBLING_MS)

/** The width after a request that was answered. It has no time left once the provider has recovered. */
export function widened(width: Mark): Mark {
  const amount = widthOf(width) + WIDTH.step
  return { ...width, amount, ttlMs: amount < WIDTH.last ? Math.max(width.ttlMs, WIDTH_TTL_MS) : 0 }
}
