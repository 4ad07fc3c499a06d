// Who gets a slot next.
import type { Target } from "./target.ts"

export interface Lease extends Target {
  id: number
  /** The place in the queue. A subagent's children share its ticket, so work that has begun finishes first. */
  ticket: number
  held: boolean
}

export const inOrder = <T extends Lease>(leases: T[]): T[] =>
  leases.toSorted((a, b) => a.ticket - b.ticket || a.id - b.id)

/** Which of `lease`'s limits the holders leave no room under. */
export function fullFor(lease: Target, holders: Lease[]): "provider" | "model" | undefined {
  const sharing = holders.filter((holder) => holder.provider === lease.provider)
  if (sharing.length >= (lease.providerLimit ?? Infinity)) return "provider"
  const sameModel = sharing.filter((holder) => holder.model === lease.model)
  return sameModel.length >= (lease.modelLimit ?? Infinity) ? "model" : undefined
}

/** The waiters that can start now. One may pass another only if that one waits for a different model or provider. */
export function grantable(leases: Lease[]): Lease[] {
  const holders = leases.filter((lease) => lease.held)
  const fullProviders = new Set<string>()
  return inOrder(leases).filter((lease) => {
    if (lease.held || fullProviders.has(lease.provider)) return false
    const full = fullFor(lease, holders)
    if (full === "provider") fullProviders.add(lease.provider)
    if (!full) holders.push(lease)
    return !full
  })
}

export interface Standing {
  /** The provider or model that is full. */
  name: string
  limit: number
  running: number
  /** Those that wait before it. */
  ahead: number
}

export function standingOf(lease: Lease, leases: Lease[]): Standing {
  const field =
    fullFor(
      lease,
      leases.filter(({ held }) => held),
    ) ?? "provider"
  const rivals = inOrder(leases).filter((other) => other[field] === lease[field])
  return {
    name: lease[field] ?? lease.provider,
    limit: lease[`${field}Limit`] ?? 0,
    running: rivals.filter(({ held }) => held).length,
    ahead: rivals.filter(({ held }) => !held).findIndex(({ id }) => id === lease.id),
  }
}
