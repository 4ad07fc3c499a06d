// Measures the time that each tree of sessions works, and interrupts it at the limit. The clock stands still while the
// work waits for the user.
import { remember } from "../base/records.ts"
import type { Host, Session } from "../core/contract.ts"
import type { Rules } from "./config.ts"
import { msLeft, stopOf } from "./gate.ts"
import { memoryOf, type Stopwatch } from "./memory.ts"
import type { Recorder } from "./recorder.ts"

const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Returns the function that books the time so far. Call it when work or a wait begins or ends, and before judging. */
export function workClock(host: Host, rules: Rules, record: Recorder): (session: Session) => void {
  const { ledger, activities, stopwatches } = memoryOf(host)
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

  /** Books the time since the last lap, sets the timer for the limit, and returns the milliseconds left. */
  function lap(root: Session): number {
    const now = performance.now()
    const stopwatch = remember(stopwatches, root.id, (): Stopwatch => ({ since: now }))
    const minutes = (now - stopwatch.since) / 60_000
    if (minutes) ledger.add(root, ({ own }) => Object.assign(own, { minutes: own.minutes + minutes }))
    stopwatch.since = now
    const running = isRunning(root)
    if (!running) stopwatches.delete(root.id)
    const left = running ? msLeft(record.accountOf(root), rules) : Infinity
    // A timer that is overdue stays, since it has yet to interrupt whatever hangs.
    if (left <= 0) return left
    clearTimeout(stopwatch.timer)
    if (left < Infinity) stopwatch.timer = setTimeout(ring, Math.min(left + 1, LONGEST_TIMER_MS), root).unref()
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
    if (warn || hard || stopwatches.has(root)) lap({ id: root, root, ancestors: [] })
  }
}
