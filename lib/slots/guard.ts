// Connects the slots to the host.

import { processWide, remember } from "../base/records.ts"
import { plural } from "../base/text.ts"
import type { Call, CreateGuard, Guard, Host, Session } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import { checkNames } from "../core/names.ts"
import { State } from "../store/state.ts"
import { type Claim, Claims } from "./claims.ts"
import { type Config, spec } from "./config.ts"
import { Pool } from "./pool.ts"
import { forbiddenIn, limitedNames, type Target, targetOf } from "./target.ts"

const CANCELLED = "The task was cancelled while it waited for a slot."
const ADVICE = "Wait for a running subagent to finish and delegate again, one at a time, or do the work yourself."

const keyOf = (call: Call): string => `${call.session.id} ${call.id}`

export const providerConcurrency: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  // The config can change while subagents work, and nothing would free the slots that the old one gave them.
  const claimsByScope = host.keep("claims", () => new Map<string, Claims>())
  for (const [scope, claims] of claimsByScope) if (scope !== config.scope || !config.enabled) claims.clear()
  if (!config.enabled) return {}
  const state = () => (config.scope === "machine" ? host.state : new State())
  const pool = processWide(`pool ${config.scope}`, () => new Pool(state()))
  pool.staleMs = config.staleLeaseMs
  pool.report = config.debug ? (text) => console.warn(`provider-concurrency: ${text}`) : undefined
  return limitSubagents(
    host,
    config,
    pool,
    remember(claimsByScope, config.scope, () => new Claims(pool)),
  )
}

export function limitSubagents(host: Host, config: Config, pool: Pool, claims: Claims): Guard {
  /** Subagents that have been let in. Work that has begun waits for its slot, and is never turned away. */
  const begun = host.keep("begun", () => new Set<string>())
  let lookups: Promise<unknown> = Promise.resolve()
  const checkLimitNames = checkNames(host, spec.file, limitedNames(config))

  function forbidden(target?: Target): string | undefined {
    const name = target && forbiddenIn(target)
    return (
      name &&
      `Delegating to ${name} is not allowed: its limit is 0. Do the work yourself, or use an agent on another model.`
    )
  }

  /** Refuses a new subagent that has no slot, or tells the user that it waits. */
  function turnAway({ place }: Claim, session: Session, agent: string): string | undefined {
    if (!place || place.held) return undefined
    const { name, limit, running, ahead } = pool.standing(place)
    const load = `${plural(running, "subagent")} at work, limit ${limit}`
    if (config.mode === "reject") return `${name} is full (${load}), so this task was not started. ${ADVICE}`
    host.notify(`A task for "${agent}" is queued for ${name}, behind ${running + ahead} (${load}).`, session)
    return undefined
  }

  async function waitForSlot(claim: Claim, timeoutMs: number | null): Promise<string | undefined> {
    const { place } = claim
    const granted = !place || (await pool.wait(place, timeoutMs))
    // An abort can free the slot ahead and cancel this task in the same moment.
    if (claim.phase === "released" || claim.place !== place) return CANCELLED
    if (granted) return undefined
    return `${pool.standing(place).name} was still full after ${timeoutMs} ms, so this task was not started. ${ADVICE}`
  }

  return {
    async toolStarting(call) {
      const { session, delegation } = call
      if (!delegation) return undefined
      const { agent, requested, resumes, background } = delegation
      const claim = claims.open(keyOf(call), resumes)
      if (claim.child) {
        claims.lend(session, keyOf(call))
        return undefined
      }
      // One lookup at a time, so that calls join the queue in the order that they came.
      const lookup = lookups.then(delegation.model)
      lookups = lookup.catch(() => undefined)
      const target = targetOf(config, agent, requested, await lookup)
      let refusal = forbidden(target)
      const temporary = !refusal
      if (!refusal) {
        Object.assign(claim, { parent: session.id, requested: Boolean(requested) })
        claims.aim(claim, target, [session.id, ...session.ancestors])
        claims.lend(session, keyOf(call))
        // A background call returns at once, and its subagent waits at its first request.
        refusal =
          turnAway(claim, session, agent) ?? (background ? undefined : await waitForSlot(claim, config.queueTimeoutMs))
      }
      if (refusal) claims.close(session, keyOf(call), false)
      return refusal ? { ...deny("no-slot", refusal), temporary } : undefined
    },

    childStarted: (call, child) => claims.link(keyOf(call), child),

    toolEnded: (call, { background }) => claims.close(call.session, keyOf(call), background),

    async admit({ session, kind, agent, model: { name: model } }) {
      if (!session.ancestors.length) return checkLimitNames(session).then(() => undefined)
      if (kind === "title") return undefined
      const announced = claims.of(session.id)
      const claim = announced ?? claims.adopt(session.id)
      const isNew = !begun.has(session.id)
      // The request shows which model really gets the load. A summary by another model keeps the slot that it has.
      const real = targetOf(config, agent, claim.requested ? model : undefined, model)
      const target = kind === "step" || !announced ? real : claim.target
      claim.phase = "working"
      let refusal = forbidden(target)
      if (!refusal) {
        claims.aim(claim, target, session.ancestors)
        refusal = isNew && !announced ? turnAway(claim, session, agent) : undefined
        refusal ??= await waitForSlot(claim, isNew ? config.queueTimeoutMs : null)
      }
      if (refusal) claims.end(session.id)
      else begun.add(session.id)
      return refusal ? deny("no-slot", refusal) : undefined
    },

    sessionEnded({ id }, aborted) {
      // The host lets background tasks outlive an abort, but one that has not started should not start now.
      for (const child of aborted ? claims.waitingUnder(id) : []) if (!begun.has(child)) claims.end(child)
      claims.end(id)
    },

    sessionDeleted: (id) => begun.delete(id),
  }
}
