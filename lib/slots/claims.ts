// Follows each subagent from the call that asks for it to its real end, and keeps its slot in step.
// A subagent that waits for children holds no slot, so no chain of waits can close into a circle.
import type { Session } from "../core/contract.ts"
import type { Slot } from "./pool.ts"
import type { Target } from "./target.ts"

/** A subagent and its call end at about the same time. If only one is heard to, the slot is freed after this long. */
const STOPPING_MS = 2000

/** One subagent's need for a slot. It outlasts the slot, which the subagent gives up while its children work. */
export interface Claim {
  target?: Target
  /** Its latest slot, which is kept for its ticket once released. Unset if it has no limit. */
  slot?: Slot
  /** Its model was named in the call. */
  requested?: boolean
  /** The session that asked for it, and its own, once known. */
  parent?: string
  child?: string
  /** The open calls that wait for it. */
  callers: Set<string>
  /** What it waits for: its own open calls, and children that no call announced. */
  awaits: Set<string>
  /** The subagent that waits for this one, if no call announced it. */
  opener?: Claim
  /** The signal of its latest request. It cannot yield until that is over. */
  request?: AbortSignal
  /** It has had a slot for a request. */
  begun?: boolean
  /** `ended`: the subagent has stopped, but a call may still wait for it. `closed`: both are over. */
  phase: "asked" | "working" | "ended" | "closed"
}

export class Claims {
  /** Joins the queue under the config in force, unless the target has no limit. */
  join: (target: Target, ticket?: number) => Slot | undefined = () => undefined
  readonly #byCall = new Map<string, Claim>()
  readonly #byChild = new Map<string, Claim>()

  of(child: string): Claim | undefined {
    return this.#byChild.get(child)
  }

  all(): Claim[] {
    return [...this.#byCall.values(), ...this.#byChild.values()]
  }

  /** A call asks for a subagent. One that is still at work keeps the claim that it has. */
  open(call: string, resumes?: string): Claim {
    const claim = (resumes && this.of(resumes)) || newClaim()
    claim.callers.add(call)
    this.#byCall.set(call, claim)
    return claim
  }

  /** A subagent that no call announced: a command or another plugin's tool opened it, or it woke after it ended. */
  adopt({ id, ancestors }: Session): Claim {
    const opener = ancestors.map((ancestor) => this.of(ancestor)).find(Boolean)
    const claim = { ...newClaim(), child: id, opener }
    opener?.awaits.add(id)
    this.#byChild.set(id, claim)
    return claim
  }

  /** Queues the claim for `target`, unless it is there already. `above` are the sessions that it works for. */
  enqueue(claim: Claim, target: Target | undefined, above: string[] = []): void {
    const same = claim.target?.provider === target?.provider && claim.target?.model === target?.model
    if (claim.phase === "closed" || (same && claim.slot?.released === false)) return
    const inherited = [claim, ...above.map((id) => this.of(id))].find((one) => one?.slot)?.slot?.lease.ticket
    release(claim)
    claim.target = target
    claim.slot = target && this.join(target, inherited)
  }

  /** The parent's slot goes to the subagent of its call, which must be queued in the same tick. */
  yieldToCall(parent: Session, call: string): void {
    const holder = this.of(parent.id)
    if (!holder || !this.#byCall.has(call)) return
    holder.awaits.add(call)
    release(holder)
  }

  /** Between its requests, a subagent leaves its slot to those that it waits for. */
  yieldToChildren(claim: Claim | undefined): void {
    if (claim?.awaits.size && claim.request?.aborted !== false) release(claim)
  }

  link(call: string, child: string): void {
    const claim = this.#byCall.get(call)
    const earlier = this.of(child)
    if (!claim || claim === earlier) return
    if (earlier) {
      // The child's first request came before the host said which call started it, so it already has a claim.
      earlier.opener?.awaits.delete(child)
      this.open(call, child)
      this.#close(claim)
    } else {
      claim.child = child
      this.#byChild.set(child, claim)
    }
  }

  /** The call has returned, or failed. With `background`, its subagent runs on. */
  endCall(parent: Session, call: string, background: boolean): void {
    const claim = this.#byCall.get(call)
    if (!claim) return
    this.#byCall.delete(call)
    claim.callers.delete(call)
    this.#resume(this.of(parent.id), call)
    if (claim.callers.size || (background && claim.child && claim.phase !== "ended")) return
    if (claim.phase !== "working" || !claim.slot?.lease.held) this.#close(claim)
    else setTimeout(() => claim.callers.size || this.#close(claim), STOPPING_MS).unref()
  }

  /** While a call still waits for the child, its end frees nothing: the parent may be about to take the slot back. */
  endChild(child: string): void {
    const claim = this.of(child)
    if (!claim) return
    claim.phase = "ended"
    this.#resume(claim.opener, child)
    if (!claim.callers.size) this.#close(claim)
    else if (!claim.slot?.lease.held) release(claim)
    else setTimeout(() => claim.phase === "ended" && release(claim), STOPPING_MS).unref()
  }

  /** A subagent queues as soon as it has nothing more to wait for, so that it gets its slot back before a rival. */
  #resume(holder: Claim | undefined, awaited: string): void {
    if (!holder?.awaits.delete(awaited) || holder.awaits.size || holder.phase === "ended") return
    this.enqueue(holder, holder.target)
  }

  #close(claim: Claim): void {
    if (claim.child && this.of(claim.child) === claim) this.#byChild.delete(claim.child)
    if (claim.child) this.#resume(claim.opener, claim.child)
    claim.phase = "closed"
    release(claim)
  }
}

const newClaim = (): Claim => ({ callers: new Set(), awaits: new Set(), phase: "asked" })

const release = ({ slot }: Claim): void => slot?.pool.release(slot)
