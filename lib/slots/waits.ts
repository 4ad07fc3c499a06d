// Waits for a slot or for the next try, where the user can see them.
import { remember } from "../base/records.ts"
import { grouped, plural, waitText } from "../base/text.ts"
import { loadConfig } from "../config/layers.ts"
import type { Host, Session } from "../core/contract.ts"
import type { Lease } from "../store/leases.ts"
import { type Config, limitsOf, spec } from "./config.ts"
import type { Slot } from "./pool.ts"
import type { Obstacle } from "./queue.ts"

/** A request that waits less than this is not worth a notice. */
const BRIEF_MS = 2000
/** How often a wait looks at the config, and at the clock, since timers stand still while a laptop sleeps. */
const LOOK_MS = 1000

export type Waits = ReturnType<typeof showWaits>

export function showWaits(host: Host, config: Config) {
  /** What the user is shown of each wait: under its slot, or for a next try under its session's id. */
  const shown = host.keep("waits", () => new Map<Slot | string, { session: Session; text: string }>())
  /** What each session was told of in this turn. A paced session meets the same limit at every step. */
  const told = host.keep("told of waits", () => new Map<string, Set<string>>())
  let configReadAt = -Infinity

  // The config may have changed while they wait.
  for (const slot of shown.keys().filter((key) => typeof key !== "string")) {
    slot.lease.limits = limitsOf(config, slot.lease)
    if (slot.lease.limits.some(({ max }) => max === 0)) slot.pool.release(slot)
  }

  function show(key: Slot | string, session: Session, text?: string): void {
    if (shown.get(key)?.text === text) return
    if (text) shown.set(key, { session, text })
    else shown.delete(key)
    host.changed(session)
  }

  function tellOnce(session: Session, subject: string, text: string): void {
    const subjects = remember(told, session.id, () => new Set())
    if (!subjects.has(subject)) host.notify(text, session)
    subjects.add(subject)
  }

  return {
    tellOnce,

    /** Resolves to whether the slot is held. `what` is a sentence's subject. A `quiet` wait is shown with no notice. */
    until(slot: Slot, wait: { session: Session; what: string; quiet: boolean }, signal: AbortSignal): Promise<boolean> {
      const began = performance.now()
      function stillWaiting(): void {
        if (!slot.obstacle) return
        const text = queued(wait.what, slot.obstacle)
        show(slot, wait.session, text)
        if (performance.now() - began < BRIEF_MS) return
        if (!wait.quiet) tellOnce(wait.session, `${slot.obstacle.name} ${slot.obstacle.measure}`, text)
        // A user who raises a limit should not have to send a prompt too. An edit with a mistake waits for that prompt.
        if (performance.now() - configReadAt < LOOK_MS) return
        configReadAt = performance.now()
        if (!loadConfig(spec, host).mistakes.length) host.refresh()
      }
      return slot.pool.wait(slot, signal, stillWaiting).finally(() => show(slot, wait.session))
    },

    announceTry(session: Session, text: string): void {
      host.notify(text, session)
      show(session.id, session, text)
    },

    /** Resolves at the `time` of the session's next try, or once the signal aborts. */
    async untilTime(session: Session, time: number, signal: AbortSignal): Promise<void> {
      const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve))
      while (Date.now() < time && !signal.aborted) {
        await Promise.race([aborted, new Promise((wake) => setTimeout(wake, Math.min(time - Date.now(), LOOK_MS)))])
      }
      show(session.id, session)
    },

    /** What waits in the session or its subagents. */
    describe(id: string): string | undefined {
      const [first, ...rest] = shown.values().filter(({ session }) => [session.id, ...session.ancestors].includes(id))
      return rest.length ? `${first?.text} ${rest.length} more waiting.` : first?.text
    },

    forget(id: string): void {
      told.delete(id)
      shown.delete(id)
    },
  }
}

export function queued(what: string, obstacle: Obstacle): string {
  const { name, measure, holders, ahead } = obstacle
  const before = ahead + (measure === "pause" || measure.endsWith("Minute") ? 0 : holders.length)
  return `${what} is queued for ${name}${before ? `, behind ${before}` : ""} (${loadOf(obstacle)}).`
}

export function loadOf({ measure, max, holders, pauseMs = 0 }: Obstacle): string {
  const places = [...new Set(holders.map(placeOf))].join(" and ")
  const where = places && ` in ${places}`
  return {
    subagents: `${plural(holders.length, "subagent")} at work${where}, limit ${max}`,
    inFlight: `${plural(holders.length, "request")} in flight${where}, limit ${max}`,
    perMinute: `limit ${plural(max, "request")} a minute`,
    tokensPerMinute: `limit ${grouped(max)} tokens a minute`,
    pause: `it asked for a wait, and is paused for ${waitText(pauseMs)}`,
  }[measure]
}

function placeOf({ pid, machine }: Lease): string {
  if (machine) return `process ${pid} on ${machine}`
  return pid === process.pid ? "this OpenCode" : `process ${pid}`
}
