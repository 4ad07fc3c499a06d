// Paces the requests that the user has limited, and waits between the tries of one that failed.
import { modelOf, providerOf, waitText } from "../base/text.ts"
import { type Guard, type Host, type Request, tokensOf } from "../core/contract.ts"
import { recordBusy } from "../store/diagnostics.ts"
import type { SlotLimit } from "../store/leases.ts"
import { type Config, limitsOf, type Target } from "./config.ts"
import type { Pool, Slot } from "./pool.ts"
import { countsMinute, MINUTE_MS, sentMark, TRANSIT_MS } from "./queue.ts"
import type { Waits } from "./waits.ts"

/** A server finishes the answer for a suspended process too, so its slot is not kept for long. */
const STALE_MS = 10_000
/** A shorter delay that a provider asks for is not worth a notice. */
const LONG_DELAY_MS = 10_000
const NAMES = { step: "A request", compaction: "A summary", title: "A title" }

/** `arrivedBy` is the latest time at which the provider can have counted the request. */
type Paced = { slot: Slot; arrivedBy: number }

const targetOf = (model: string): Target => ({ counts: "requests", provider: providerOf(model), model })

export function paceRequests(host: Host, config: Config, pool: Pool, waits: Waits) {
  const open = host.keep("requests", () => new WeakMap<Request, Paced>())
  const waitMs = config.waitMinutes * MINUTE_MS

  /** Corrects the request's record in the minute, by when it arrived and what it used. One that never left has none. */
  function release(request: Request, { slot, arrivedBy }: Paced): void {
    const { lease } = slot
    const wasSent = lease.held && request.outcome !== "unsent"
    const ttlMs = wasSent ? MINUTE_MS + Math.min(arrivedBy - performance.now(), 0) : 0
    if (countsMinute(lease)) slot.pool.write(sentMark(lease, ttlMs))
    slot.pool.release(slot)
  }

  return {
    async admit(request) {
      const { session, kind, notBefore, signal } = request
      if (notBefore) await waits.untilTime(session, notBefore, signal)
      const target = targetOf(request.model.name)
      const limits = limitsOf(config, target)
      if (signal.aborted || !limits.length) return undefined
      const slot = pool.enqueue({ ...target, limits, tokens: tokensFor(request, limits), staleMs: STALE_MS })
      const paced = { slot, arrivedBy: Infinity }
      open.set(request, paced)
      signal.addEventListener("abort", () => release(request, paced))
      await waits.until(slot, { session, what: NAMES[kind], quiet: kind === "title" }, signal)
      return undefined
    },

    watch({ request }) {
      const paced = open.get(request)
      if (!paced) return undefined
      const arrivesBy = performance.now() + TRANSIT_MS
      return {
        responded() {
          paced.arrivedBy = Math.min(arrivesBy, performance.now())
        },
        ended({ usage, status = 0 }) {
          if (usage) paced.slot.lease.tokens = tokensOf(usage)
          else if (status >= 400) paced.slot.lease.tokens = 0
        },
      }
    },

    assess: () => ({ waitMs }),

    failed(request, { kind, status, words, delayMs = 0 }, next) {
      const { session, model } = request
      const target = targetOf(request.model.name)
      const { provider } = target
      const askedMs = kind === "busy" || kind === "quota" ? delayMs : 0
      // A model's limit comes after its provider's, so the last is the narrowest.
      const name = limitsOf(config, target).at(-1)?.name
      const ttlMs = Math.min(askedMs, waitMs)
      if (name && ttlMs > 0) {
        const paused = { provider, model: name === provider ? null : name }
        pool.write({ ...paused, id: crypto.randomUUID(), kind: "pause", amount: 0, ttlMs })
      }
      // A lost connection has no status, and no limit would cure it.
      if (kind === "busy" && status) recordBusy(host.state, provider)
      if (next.action === "wait") {
        const other = next.model ? `, with ${modelOf(next.model)}` : ""
        const plan = `Waiting ${waitText(next.ms)}, before the next try${other}.`
        waits.announceTry(session, `${model.name} failed: "${words}" ${plan}`)
      } else if (next.action === "host" && askedMs >= LONG_DELAY_MS) {
        const text = `${model.name} asks to wait ${waitText(askedMs)}, before the next try. It said: "${words}"`
        // The host's retries often meet the same delay again, which is no news.
        waits.tellOnce(session, `${model.name} ${Math.round(askedMs / MINUTE_MS)} min`, text)
      }
      return undefined
    },
  } satisfies Guard
}

/** Providers want room for all the output that a request asks for. Where that could never be, only its input counts. */
function tokensFor(request: Request, limits: SlotLimit[]): number | undefined {
  const most = Math.min(...limits.filter(({ measure }) => measure === "tokensPerMinute").map(({ max }) => max))
  if (most === Infinity) return undefined
  const { inputTokens, outputTokens } = request.size()
  return inputTokens + (inputTokens + outputTokens > most ? 0 : outputTokens)
}
