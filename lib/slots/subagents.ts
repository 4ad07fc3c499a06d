// Limits the subagents that work at once. It follows each from the call that asks for it to its real end.
// A subagent that waits for children holds no slot, so no chain of waits can close into a circle.
import { plural } from "../base/text.ts"
import type { Call, Deny, Guard, Host, Request, Session } from "../core/contract.ts"
import { deny } from "../core/contract.ts"
import type { SlotLimit } from "../store/leases.ts"
import { type Config, limitsOf, spec, subagentTarget, type Target } from "./config.ts"
import type { Pool, Slot } from "./pool.ts"
import { loadOf, queued, type Waits } from "./waits.ts"

/** A subagent and its call end at about the same time. If only one is heard to, the slot is freed after this long. */
const STOPPING_MS = 2000
/** How long the news of a cancelled task may take to wake its parent. */
const WAKING_MS = 10_000
const CANCELLED = "The task was cancelled while it waited for a slot."
const STAYS_STOPPED = "The session was stopped, so the tasks that it had queued were cancelled."
const ADVICE = "Wait for a running subagent to finish and delegate again, one at a time, or do the work yourself."

/** One subagent's need for a slot. It outlasts the slot, which the subagent lends while its children work. */
interface Task {
  /** `ended`: the subagent has stopped, but a call may still wait for it. `closed`: both are over. */
  phase: "asked" | "working" | "ended" | "closed"
  /** The call that asked for it, if any did. */
  call?: Call
  /** Its own session, once known. */
  child?: string
  /** Its latest slot, which is kept for its ticket and target once released. Unset if it has no limit. */
  slot?: Slot
  /** What it waits for: its own open calls, and children that no call announced. */
  awaits: Set<string>
  /** The subagent that waits for this one, if no call announced it. */
  opener?: Task
  /** The signal of its latest request. It cannot lend its slot until that is over. */
  request?: AbortSignal
  /** It has had a slot for a request. */
  begun?: boolean
}

const newTask = (): Task => ({ phase: "asked", awaits: new Set() })
const keyOf = (call: Call): string => `${call.session.id} ${call.id}`
const release = ({ slot }: Task): void => slot?.pool.release(slot)
/** The same task may find a slot later. */
const noSlot = (message: string): Deny => ({ ...deny("no-slot", message), temporary: true })
const notStarted = (why: string): Deny => noSlot(`${why}, so this task was not started. ${ADVICE}`)

function forbidden(limits: SlotLimit[] = []): Deny | undefined {
  const name = limits.find(({ max }) => max === 0)?.name
  const advice = "Do the work yourself, or use an agent on another model."
  return name ? deny("no-slot", `Delegating to ${name} is not allowed: its limit is 0. ${advice}`) : undefined
}

/** Between its requests, a subagent leaves its slot to those that it waits for. */
function lend(task?: Task): void {
  if (task?.awaits.size && task.request?.aborted !== false) release(task)
}

export function limitSubagents(host: Host, config: Config, pool: Pool, waits: Waits) {
  const byCall = host.keep("tasks by call", () => new Map<string, Task>())
  const byChild = host.keep("tasks by child", () => new Map<string, Task>())
  /** Sessions whose queued tasks were just cancelled by an abort. */
  const stopped = host.keep("stopped", () => new Set<string>())
  const isCalled = (task: Task): boolean => byCall.values().some((called) => called === task)
  let lookups: Promise<unknown> = Promise.resolve()

  /** Queues the task for `target`, unless it is there already. It takes the ticket of those `above` that it works for. */
  function enqueue(task: Task, target: Target | undefined, above: string[] = []): void {
    const limits = target ? limitsOf(config, target) : []
    const lease = task.slot?.released === false ? task.slot.lease : undefined
    if (lease && lease.provider === target?.provider && lease.model === target.model) lease.limits = limits
    else if (task.phase !== "closed") {
      const ticket = [task, ...above.map((id) => byChild.get(id))].find((one) => one?.slot)?.slot?.lease.ticket
      release(task)
      task.slot = target && limits[0] && pool.enqueue({ ...target, limits, ticket, staleMs: config.staleLeaseMs })
    }
  }

  /** Rejects a new task that has no slot, or tells the user that it waits. */
  async function rejectOrAnnounce({ slot }: Task, session: Session, what: string): Promise<Deny | undefined> {
    await slot?.pool.sync()
    if (!slot?.obstacle || slot.released) return undefined
    if (config.mode === "queue") return void host.notify(queued(what, slot.obstacle), session)
    const { name, holders, max } = slot.obstacle
    const advice = `To queue such tasks, set "mode": "queue" in ${spec.file}.`
    host.notify(`${what} was rejected, as ${name} is full (${loadOf(slot.obstacle)}). ${advice}`, session)
    return notStarted(`${name} is full (${plural(holders.length, "subagent")} at work, limit ${max})`)
  }

  async function waitForSlot(task: Task, { session, signal }: Call | Request, what: string, ms: number | null) {
    const { slot } = task
    if (!slot) return task.phase === "closed" ? noSlot(CANCELLED) : undefined
    const timeout = ms === null ? undefined : AbortSignal.timeout(ms)
    await waits.until(slot, { session, what, quiet: true }, timeout ? AbortSignal.any([signal, timeout]) : signal)
    // An abort can free the slot ahead and cancel this task in the same moment.
    if (slot.lease.held && !signal.aborted) return undefined
    if (!timeout?.aborted) return forbidden(slot.lease.limits) ?? noSlot(CANCELLED)
    return notStarted(`${slot.obstacle?.name ?? slot.lease.provider} was still full after ${ms} ms`)
  }

  /** The call has returned, or failed. With `background`, its subagent runs on. */
  function endCall(call: Call, background = false): void {
    const task = byCall.get(keyOf(call))
    if (!task) return
    byCall.delete(keyOf(call))
    takeBack(byChild.get(call.session.id), keyOf(call))
    if (isCalled(task) || (background && task.child && task.phase !== "ended")) return
    if (task.phase !== "working" || !task.slot?.lease.held) close(task)
    else setTimeout(() => isCalled(task) || close(task), STOPPING_MS).unref()
  }

  /** While a call still waits for the child, its end frees nothing: the parent may be about to take the slot back. */
  function endChild(child: string): void {
    const task = byChild.get(child)
    if (!task) return
    task.phase = "ended"
    takeBack(task.opener, child)
    if (!isCalled(task)) close(task)
    else if (!task.slot?.lease.held) release(task)
    else setTimeout(() => task.phase === "ended" && release(task), STOPPING_MS).unref()
  }

  /** A subagent queues as soon as it has nothing more to wait for, so that it gets its slot back before a rival. */
  function takeBack(lender: Task | undefined, awaited: string): void {
    if (!lender?.awaits.delete(awaited) || lender.awaits.size || lender.phase === "ended") return
    enqueue(lender, lender.slot?.lease)
  }

  function close(task: Task): void {
    if (task.child && byChild.get(task.child) === task) byChild.delete(task.child)
    if (task.child) takeBack(task.opener, task.child)
    task.phase = "closed"
    release(task)
  }

  return {
    async toolStarting(call) {
      const { session, delegation } = call
      if (!delegation) return undefined
      const task = byChild.get(delegation.resumes ?? "") ?? newTask()
      byCall.set(keyOf(call), task)
      // A subagent that is resumed while still at work keeps the slot that it has.
      const isNew = !task.child
      if (isNew) {
        // One lookup at a time, so that calls join the queue in the order that they came.
        const lookup = lookups.then(delegation.model)
        lookups = lookup.catch(() => undefined)
        const target = subagentTarget(config, delegation.agent, delegation.requested, await lookup)
        const denial = forbidden(target && limitsOf(config, target))
        if (denial) return endCall(call) ?? denial
        task.call = call
        enqueue(task, target, [session.id, ...session.ancestors])
      }
      // The parent lends its slot in the tick in which its child is queued, so that no rival comes between.
      const parent = byChild.get(session.id)
      if (parent && byCall.has(keyOf(call))) {
        parent.awaits.add(keyOf(call))
        release(parent)
      }
      if (!isNew) return undefined
      const what = `A task for "${delegation.agent}"`
      let denial = await rejectOrAnnounce(task, session, what)
      if (delegation.mayWait) denial ??= await waitForSlot(task, call, what, config.queueTimeoutMs)
      if (denial) endCall(call)
      return denial
    },

    childStarted(call, child) {
      const task = byCall.get(keyOf(call))
      if (!task) return
      // The child already has a task if its first request came before the host said which call started it.
      const kept = byChild.get(child) ?? task
      kept.child = child
      byChild.set(child, kept)
      byCall.set(keyOf(call), kept)
      if (kept === task) return
      kept.opener?.awaits.delete(child)
      close(task)
    },

    async admit(request) {
      const { session, kind, agent, signal, model } = request
      if (kind === "title") return undefined
      const known = byChild.get(session.id)
      const followsAbort = stopped.has(session.id) || stopped.has(session.ancestors[0] ?? "")
      if (followsAbort && !known) return deny("cancelled", STAYS_STOPPED)
      if (!session.ancestors.length) return undefined
      const task = known ?? { ...newTask(), child: session.id }
      if (!known) {
        // No call announced it: a command or another plugin's tool opened it, or it woke after it ended.
        task.opener = session.ancestors.map((id) => byChild.get(id)).find(Boolean)
        task.opener?.awaits.add(session.id)
        byChild.set(session.id, task)
      }
      // The request shows which model really gets the load. A summary by another model keeps the slot that it has.
      const real = subagentTarget(config, agent, task.call?.delegation?.requested && model.name, model.name)
      const target = kind === "step" || !known ? real : task.slot?.lease
      const what = `A task for "${agent}"`
      task.phase = "working"
      task.request = signal
      signal.addEventListener("abort", () => lend(task))
      let denial = forbidden(target && limitsOf(config, target))
      if (!denial) {
        enqueue(task, target, session.ancestors)
        lend(task.opener)
        // Only a new task can be rejected or time out: one that a call asked for, or a session never seen before.
        // A subagent that wakes after it ended, or that another subagent opened, is work that has begun.
        const isFirstRequest = !task.begun && task.slot
        const isUnseen = isFirstRequest && host.state.recordOnce(`subagent ${session.id}`)
        const isNew = isFirstRequest && (isUnseen || task.call) && !task.opener
        if (isNew && !known) denial = await rejectOrAnnounce(task, session, what)
        denial ??= await waitForSlot(task, request, what, isNew ? config.queueTimeoutMs : null)
      }
      if (denial) endChild(session.id)
      else task.begun = true
      return denial
    },

    toolEnded: (call, { background }) => endCall(call, background),

    /** A task that the user may yet refuse must not hold up one that was allowed. It queues again at its first request. */
    waitingForUser({ id }) {
      for (const task of byCall.values()) {
        if (task.call?.session.id === id && !task.child && !task.call.delegation?.mayWait) release(task)
      }
    },

    prompted: ({ id }) => void stopped.delete(id),

    sessionEnded({ id }, aborted) {
      // The host lets background tasks outlive an abort, but one that has not started should not start now.
      for (const [child, task] of aborted ? byChild : []) {
        if (task.call?.session.id !== id || task.begun || isCalled(task) || task.slot?.lease.held !== false) continue
        endChild(child)
        // The host wakes a parent with the news of each, though the user has just stopped it.
        stopped.add(id)
        setTimeout(() => stopped.delete(id), WAKING_MS).unref()
      }
      endChild(id)
    },
  } satisfies Guard
}
