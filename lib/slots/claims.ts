// Follows each subagent from the call that asks for it to its real end, and keeps its place in the pool in step.
// A subagent that waits for children holds no slot, so no chain of waits can close into a circle.
import type { Session } from "../core/contract.ts"
import type { Place, Pool } from "./pool.ts"
import type { Target } from "./target.ts"

/** A subagent and its call end at about the same time. If only one is heard to, the slot is freed after this long. */
const STOPPING_MS = 2000

export interface Claim {
  /** Undefined when it is unlimited. */
  target?: Target
  /** Undefined while it is lent. */
  place?: Place
  ticket?: number
  /** Its model was named in the call. */
  requested?: boolean
  /** The session that asked for it, and its own, once known. */
  parent?: string
  child?: string
  /** The open calls that wait for it, and those of its own that it waits for. */
  callers: Set<string>
  delegations: Set<string>
  phase: "asked" | "working" | "ended" | "released"
}

export class Claims {
  readonly #pool: Pool
  readonly #byCall = new Map<string, Claim>()
  readonly #byChild = new Map<string, Claim>()

  constructor(pool: Pool) {
    this.#pool = pool
  }

  of(child: string): Claim | undefined {
    return this.#byChild.get(child)
  }

  /** A call asks for a subagent. One that is still at work keeps the claim that it has. */
  open(call: string, resumes?: string): Claim {
    const claim = (resumes && this.of(resumes)) || this.#create()
    claim.callers.add(call)
    this.#byCall.set(call, claim)
    return claim
  }

  /** A subagent that no call announced, or that woke again after it ended. */
  adopt(child: string): Claim {
    const claim = Object.assign(this.#create(), { child })
    this.#byChild.set(child, claim)
    return claim
  }

  #create(): Claim {
    return { callers: new Set(), delegations: new Set(), phase: "asked" }
  }

  /** Queues the claim for `target`, unless it is there already. `above` are the sessions that it works for. */
  aim(claim: Claim, target: Target | undefined, above: string[]): void {
    const same = claim.target?.provider === target?.provider && claim.target?.model === target?.model
    if (claim.phase === "released" || (same && claim.place)) return
    const old = claim.place
    claim.target = target
    claim.ticket ??= above.map((id) => this.of(id)?.ticket).find(Boolean)
    claim.place = target && this.#pool.join(target, claim.ticket)
    claim.ticket ??= claim.place?.ticket
    if (old) this.#pool.leave(old)
  }

  /** Call after the child is queued, so that the slot goes to it. */
  lend(parent: Session, call: string): void {
    const holder = this.of(parent.id)
    if (!holder || !this.#byCall.has(call)) return
    holder.delegations.add(call)
    this.#vacate(holder)
  }

  link(call: string, child: string): void {
    const claim = this.#byCall.get(call)
    const earlier = this.of(child)
    if (!claim || claim === earlier) return
    if (earlier) {
      // The child's first request overtook the news of who started it.
      this.open(call, child)
      this.#release(claim)
    } else {
      claim.child = child
      this.#byChild.set(child, claim)
    }
  }

  /** The call has returned, or failed. With `background`, its subagent runs on. */
  close(parent: Session, call: string, background: boolean): void {
    const claim = this.#byCall.get(call)
    if (!claim) return
    this.#byCall.delete(call)
    claim.callers.delete(call)
    const holder = this.of(parent.id)
    // The lender queues before the slot is freed, so that it is the one to get it back.
    if (holder?.delegations.delete(call) && !holder.delegations.size) this.aim(holder, holder.target, [])
    if (claim.callers.size || (background && claim.child && claim.phase !== "ended")) return
    if (claim.phase !== "working" || !claim.place?.held) this.#release(claim)
    else setTimeout(() => claim.callers.size || this.#release(claim), STOPPING_MS).unref()
  }

  /** While a call still waits for the child, its end frees nothing: the parent may be about to take the slot back. */
  end(child: string): void {
    const claim = this.of(child)
    if (!claim) return
    claim.phase = "ended"
    if (!claim.callers.size) this.#release(claim)
    else if (!claim.place?.held) this.#vacate(claim)
    else setTimeout(() => claim.phase === "ended" && this.#vacate(claim), STOPPING_MS).unref()
  }

  /** The subagents of `parent` that have no slot yet. */
  waitingUnder(parent: string): string[] {
    const waiting = [...this.#byChild].filter(([, claim]) => claim.parent === parent && claim.place?.held === false)
    return waiting.map(([child]) => child)
  }

  /** Frees every slot, and lets every waiter give up. */
  clear(): void {
    for (const claim of [...this.#byCall.values(), ...this.#byChild.values()]) this.#release(claim)
  }

  #vacate(claim: Claim): void {
    const { place } = claim
    claim.place = undefined
    if (place) this.#pool.leave(place)
  }

  #release(claim: Claim): void {
    if (claim.child && this.of(claim.child) === claim) this.#byChild.delete(claim.child)
    claim.phase = "released"
    this.#vacate(claim)
  }
}
