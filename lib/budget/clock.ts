// Measures the time that each tree of sessions works, and interrupts it at the limit. The clock stands still while the
// work waits for the user.
import { remember } from "../base/records.ts"
import type { Host, Session } from "../core/contract.ts"
import type { Rules } from "./config.ts"
import { msLeft, stopOf } from "./gate.ts"
import { memoryOf, type Stopwatch } from "./memory.ts"
import type { Recorder } from "./recorder.ts"

const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Books the time so far. Call it when a session begins or ends its work or a wait, and before judging the time. */
export type Clock = (session: Session) => void

export function workClock(host: Host, rules: Rules, record: Recorder): Clock {
  const { ledger, activities, watches } = memoryOf(host)
  const { warn, hard } = rules.budgets.minutes
  const workingIn = (root: Session) => [...activities.values()].filter(({ session }) => session.root === root.id)

  /** A session whose subagent waits for the user is waiting too. */
  function isRunning(root: Session): boolean {
    const working = workingIn(root)
    const waiting = working.flatMap(({ session, waitingForUser }) =>
      waitingForUser ? [session.id, ...session.ancestors] : [],
    )
    return working.some(({ session }) => !waiting.includes(session.id))
  }

  /** Returns the time left. */
  function lap(root: Session): number {
    const now = performance.now()
    const watch = remember(watches, root.id, (): Stopwatch => ({ since: now }))
    const minutes = (now - watch.since) / 60_000
    if (minutes) ledger.add(root, ({ own }) => Object.assign(own, { minutes: own.minutes + minutes }))
    watch.since = now
    const running = isRunning(root)
    if (!running) watches.delete(root.id)
    const left = running ? msLeft(record.accountOf(root), rules) : Infinity
    // A timer that is overdue stays, since it has yet to interrupt whatever hangs.
    if (left <= 0) return left
    clearTimeout(watch.timer)
    if (left < Infinity) watch.timer = setTimeout(ring, Math.min(left + 1, LONGEST_TIMER_MS), root).unref()
    return left
  }

  function ring(root: Session): void {
    // A grant may have moved the limit since the timer was set.
    const stop = lap(root) <= 0 && stopOf(record.accountOf(root), rules)
    if (!stop) return
    const { denial } = record.stop(root, stop)
    for (const { session } of workingIn(root)) host.interrupt(session, denial)
  }

  return ({ root }) => {
    if (warn || hard || watches.has(root)) lap({ id: root, root, ancestors: [] })
  }
}
