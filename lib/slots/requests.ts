// Paces every model request, and backs off when a provider refuses one.
import { isLocal } from "../base/local.ts"
import { providerOf } from "../base/text.ts"
import type { Ending, Guard, Host, Request } from "../core/contract.ts"
import type { Limit } from "../store/leases.ts"
import { backoffAfter, causeOf, hostDelayMs, widened } from "./backoff.ts"
import type { Config } from "./config.ts"
import { MINUTE_MS, type Pool, type Slot, TRANSIT_MS } from "./pool.ts"
import { countsMinute, isUnder, nameOf, sentMark } from "./queue.ts"
import { limitsOf, type Target } from "./target.ts"
import type { Waits } from "./waits.ts"
import { quotaUsedUp } from "./wording.ts"

/** A server finishes the answer for a suspended process too, so its slot is not kept for long. */
const STALE_MS = 10_000
/** A title that has had no response for this long may have failed to connect. */
const SILENT_TITLE_MS = 2000
const NAMES = { step: "A request", compaction: "A summary", title: "A title" }

interface Paced {
  slot: Slot
  /** The latest time at which the provider can have counted it, once that is known. */
  arrivedBy?: number
  ending?: Ending
}

/** The latest refused request of a session. Its next try keeps its position in the queue. */
interface Refused {
  refusals: number
  strikes: number
  ticket?: number
  /** When it may join the queue again, by `performance.now`. */
  notBefore: number
}

export function paceRequests(host: Host, config: Config, pool: Pool, waits: Waits) {
  const open = host.keep("requests", () => new Map<Request, Paced>())
  const refused = host.keep("refused", () => new Map<string, Refused>())

  // The config may have changed while requests fly or wait.
  for (const { slot } of open.values()) {
    slot.lease.limits = limitsOf(config, slot.lease)
    // With no limit left it could still be waiting out a pause.
    if (!config.enabled) slot.pool.release(slot)
    slot.pool.sync()
  }

  function release(request: Request, { slot, arrivedBy = Infinity, ending }: Paced): void {
    const { lease, pool } = slot
    if (lease.held && countsMinute(lease)) {
      const ttlMs = MINUTE_MS + Math.min(arrivedBy - performance.now(), 0)
      pool.mark(sentMark(slot.id, { ...lease, tokens: tokensUsed(ending) ?? lease.tokens }, ttlMs))
    }
    const answered = lease.held && (!ending || ending.how === "complete")
    for (const mark of answered ? pool.marks() : []) {
      if (mark.kind === "width" && isUnder(nameOf(mark), lease)) pool.mark(widened(mark))
    }
    open.delete(request)
    pool.release(slot)
  }

  return {
    async admit(request) {
      const { session, kind, model, retry, signal } = request
      if (kind !== "title" && !retry) refused.delete(session.id)
      const { ticket, notBefore = 0 } = (kind !== "title" && refused.get(session.id)) || {}
      if (notBefore > performance.now()) await sleep(notBefore - performance.now(), signal)
      if (signal.aborted) return undefined
      const target: Target = { counts: "requests", provider: providerOf(model.name), model: model.name }
      const limits = limitsOf(config, target)
      const slot = pool.enqueue({ ...target, limits, ticket, tokens: tokensFor(request, limits), staleMs: STALE_MS })
      const paced = { slot }
      open.set(request, paced)
      signal.addEventListener("abort", () => release(request, paced))
      await waits.until(host, slot, { session, what: NAMES[kind], quiet: kind === "title" }, signal)
      return undefined
    },

    watch({ request, url }) {
      const paced = open.get(request)
      if (!paced) return undefined
      const holdsUpOthers = paced.slot.lease.limits.some(({ measure }) => measure === "inFlight")
      if (host.major === 2 && request.kind === "title" && holdsUpOthers) freeIfUnreachable(paced, url)
      const arrivesBy = performance.now() + TRANSIT_MS
      return {
        responded() {
          paced.arrivedBy = Math.min(arrivesBy, performance.now())
        },
        ended(ending) {
          paced.ending = ending
        },
      }
    },

    refused(request, refusal) {
      const { session, kind, model } = request
      const cause = causeOf(refusal)
      if (cause === "quota") waits.tellOnce(host, session, `${model.name} quota`, quotaUsedUp(model.name, refusal.text))
      if (cause !== "busy") return undefined
      const own = open.get(request)?.slot.lease
      const others = pool.leases().filter((lease) => lease.held && lease.counts === "requests" && lease !== own)
      const earlier = refused.get(session.id)
      const { marks, strikes, resend } = backoffAfter(request, refusal, others, earlier?.strikes ?? 0)
      for (const mark of marks) pool.mark(mark)
      // A title is not worth holding up the work for, again and again.
      if (kind === "title") return undefined
      const refusals = (earlier?.refusals ?? 0) + 1
      // On 2.x each resend uses one of the host's ten retries, which must not run out sooner than they would without us.
      const notBefore = resend && host.major === 2 ? performance.now() + hostDelayMs(refusals) : 0
      refused.set(session.id, { refusals, strikes, ticket: own?.ticket, notBefore })
      return resend ? { action: "resend" } : undefined
    },

    sessionEnded: ({ id }) => void refused.delete(id),
  } satisfies Guard
}

/** 2.x never says that a title has failed to connect, so this asks whether anything answers at its server's address. */
function freeIfUnreachable(paced: Paced, url: string): void {
  const { slot } = paced
  // A hosted provider may count any request against its limits.
  if (!isLocal(url)) return
  setTimeout(() => {
    if (slot.released || paced.arrivedBy !== undefined) return
    fetch(new URL(url).origin, { method: "HEAD", redirect: "manual" }).catch(() => slot.pool.release(slot))
  }, SILENT_TITLE_MS).unref()
}

function sleep(ms: number, signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => {
    setTimeout(resolve, ms)
    signal.addEventListener("abort", resolve)
  })
}

/** Providers want room for all the output that a request asks for. Where that could never be, only its input counts. */
function tokensFor(request: Request, limits: Limit[]): number | undefined {
  const most = Math.min(...limits.filter(({ measure }) => measure === "tokensPerMinute").map(({ max }) => max))
  if (most === Infinity) return undefined
  const { inputTokens, outputTokens } = request.size()
  return inputTokens + (inputTokens + outputTokens > most ? 0 : outputTokens)
}

function tokensUsed(ending?: Ending): number | undefined {
  const { usage, status = 0 } = ending ?? {}
  if (usage) return usage.input + usage.output + usage.cacheRead + usage.cacheWrite
  return status >= 400 ? 0 : undefined
}
