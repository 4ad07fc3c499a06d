// Limits the subagents that work at once.
import type { Call, Deny, Guard, Host, Request, Session } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import type { Limit } from "../store/leases.ts"
import { type Claim, Claims } from "./claims.ts"
import type { Config } from "./config.ts"
import type { Pool } from "./pool.ts"
import { limitsOf, subagentTarget } from "./target.ts"
import type { Waits } from "./waits.ts"
import * as wording from "./wording.ts"

/** How long the news of a cancelled task may take to wake its parent. */
const WAKING_MS = 10_000
/** A longer delay would overflow a timer and fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1

const keyOf = (call: Call): string => `${call.session.id} ${call.id}`

/** The same task may find a slot later. */
const noSlot = (message: string): Deny => ({ ...deny("no-slot", message), temporary: true })

function forbidden(limits: Limit[] = []): Deny | undefined {
  const limit = limits.find(({ max }) => max === 0)
  return limit && deny("no-slot", wording.forbidden(limit.name))
}

export function limitSubagents(host: Host, config: Config, pool: Pool, waits: Waits) {
  const claims = host.keep("subagents", () => new Claims())
  /** Sessions whose queued tasks were just cancelled by an abort. */
  const stopped = host.keep("stopped", () => new Set<string>())
  let lookups: Promise<unknown> = Promise.resolve()

  claims.join = (target, ticket) => {
    const limits = limitsOf(config, target)
    return limits.length ? pool.enqueue({ ...target, limits, ticket, staleMs: config.staleLeaseMs }) : undefined
  }
  // The config may have changed while subagents work or wait.
  for (const { slot } of claims.all()) {
    if (!slot) continue
    slot.lease.limits = limitsOf(config, slot.lease)
    if (!slot.lease.held && forbidden(slot.lease.limits)) slot.pool.release(slot)
    slot.pool.sync()
  }

  /** Rejects a new task that has no slot, or tells the user that it waits. */
  async function rejectOrAnnounce({ slot }: Claim, session: Session, what: string): Promise<Deny | undefined> {
    await slot?.pool.sync()
    if (!slot?.obstacle || slot.released) return undefined
    const rejects = config.mode === "reject"
    host.notify((rejects ? wording.rejected : wording.queued)(what, slot.obstacle), session)
    return rejects ? noSlot(wording.full(slot.obstacle)) : undefined
  }

  async function waitForSlot(
    claim: Claim,
    { session, signal }: Call | Request,
    what: string,
    timeoutMs: number | null,
  ) {
    const { slot } = claim
    if (!slot) return claim.phase === "closed" ? noSlot(wording.CANCELLED) : undefined
    const timeout = new AbortController()
    // A slot that is free must be granted before even a timeout of 0 can fire.
    if (timeoutMs !== null) await slot.pool.sync()
    const timer =
      timeoutMs === null ? undefined : setTimeout(() => timeout.abort(), Math.min(timeoutMs, LONGEST_TIMER_MS))
    await waits.until(host, slot, { session, what, quiet: true }, AbortSignal.any([signal, timeout.signal]))
    clearTimeout(timer)
    // An abort can free the slot ahead and cancel this task in the same moment.
    if (slot.lease.held && !signal.aborted) return undefined
    if (timeout.signal.aborted)
      return noSlot(wording.timedOut(slot.obstacle?.name ?? slot.lease.provider, timeoutMs ?? 0))
    return forbidden(slot.lease.limits) ?? noSlot(wording.CANCELLED)
  }

  return {
    async toolStarting(call) {
      const { session, delegation } = call
      if (!delegation) return undefined
      const { agent, requested, resumes, background } = delegation
      const claim = claims.open(keyOf(call), resumes)
      // The call resumes a subagent that is still at work, and has its slot.
      if (claim.child) return void claims.yieldToCall(session, keyOf(call))
      // One lookup at a time, so that calls join the queue in the order that they came.
      const lookup = lookups.then(delegation.model)
      lookups = lookup.catch(() => undefined)
      const target = subagentTarget(config, agent, requested, await lookup)
      const what = `A task for "${agent}"`
      let denial = forbidden(target && limitsOf(config, target))
      if (!denial) {
        Object.assign(claim, { parent: session.id, requested: Boolean(requested) })
        claims.enqueue(claim, target, [session.id, ...session.ancestors])
        claims.yieldToCall(session, keyOf(call))
        denial = await rejectOrAnnounce(claim, session, what)
        // Only a foreground call on 1.x waits here, and any other subagent at its first request. A background call must
        // return at once. 2.x reports no call as dead while a sibling is held here, so its slot might never be freed.
        if (!background && host.major === 1) denial ??= await waitForSlot(claim, call, what, config.queueTimeoutMs)
      }
      if (denial) claims.endCall(session, keyOf(call), false)
      return denial
    },

    childStarted: (call, child) => claims.link(keyOf(call), child),

    toolEnded: (call, { background }) => claims.endCall(call.session, keyOf(call), background),

    async admit(request) {
      const { session, kind, agent, signal, model } = request
      if (kind === "title") return undefined
      const known = claims.of(session.id)
      const followsAbort = stopped.has(session.id) || stopped.has(session.ancestors[0] ?? "")
      if (followsAbort && !known) return deny("cancelled", wording.STAYS_STOPPED)
      if (!session.ancestors.length) return undefined
      const claim = known ?? claims.adopt(session)
      // The request shows which model really gets the load. A summary by another model keeps the slot that it has.
      const real = subagentTarget(config, agent, claim.requested ? model.name : undefined, model.name)
      const target = kind === "step" || !known ? real : claim.target
      const what = `A task for "${agent}"`
      claim.phase = "working"
      claim.request = signal
      signal.addEventListener("abort", () => claims.yieldToChildren(claim))
      let denial = forbidden(target && limitsOf(config, target))
      if (!denial) {
        claims.enqueue(claim, target, session.ancestors)
        claims.yieldToChildren(claim.opener)
        // Only a new task can be rejected or time out: one that a call asked for, or a session never seen before.
        // A subagent that wakes after it ended, or that another subagent opened, is work that has begun.
        const isFirstRequest = !claim.begun && claim.slot
        const isUnseen = isFirstRequest && host.state.recordOnce(`subagent ${session.id}`)
        const isNew = isFirstRequest && (isUnseen || claim.parent) && !claim.opener
        if (isNew && !known) denial = await rejectOrAnnounce(claim, session, what)
        denial ??= await waitForSlot(claim, request, what, isNew ? config.queueTimeoutMs : null)
      }
      if (denial) claims.endChild(session.id)
      else claim.begun = true
      return denial
    },

    /** On 2.x a task that the user may yet refuse must not hold up one that was allowed. It keeps its ticket. */
    waitingForUser({ id }) {
      for (const { parent, child, slot } of host.major === 2 ? claims.all() : []) {
        if (parent === id && !child) slot?.pool.release(slot)
      }
    },

    prompted: ({ id }) => void stopped.delete(id),

    sessionEnded({ id }, aborted) {
      // The host lets background tasks outlive an abort, but one that has not started should not start now.
      for (const { parent, child, begun, slot, callers } of aborted ? claims.all() : []) {
        if (parent !== id || !child || begun || callers.size || slot?.lease.held !== false) continue
        claims.endChild(child)
        // The host wakes a parent with the news of each, though the user has just stopped it.
        stopped.add(id)
        setTimeout(() => stopped.delete(id), WAKING_MS).unref()
      }
      claims.endChild(id)
    },
  } satisfies Guard
}
