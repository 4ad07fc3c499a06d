// Waits for a slot or for the next try, where the user can see them.
import { remember } from "../base/records.ts"
import { loadConfig } from "../config/layers.ts"
import type { Host, Session } from "../core/contract.ts"
import { spec } from "./config.ts"
import type { Slot } from "./pool.ts"
import { queued } from "./wording.ts"

/** A request that waits less than this is not worth a notice. */
const BRIEF_MS = 2000
const CONFIG_POLL_MS = 1000
/** Timers stand still while a laptop sleeps, so a wait for a time looks at the clock this often. */
const CLOCK_POLL_MS = 1000

interface Wait {
  session: Session
  /** The subject of a sentence, such as `A request`. */
  what: string
  /** The user gets no notice of it, though the snapshot shows it. */
  quiet?: boolean
}

export class Waits {
  readonly #open = new Map<Slot, Wait>()
  /** Why each session waits for its next try, and until when. */
  readonly #tries = new Map<string, { session: Session; text: string }>()
  /** What each session was told of. A paced session meets the same limit at every step. */
  readonly #noticed = new Map<string, Set<string>>()
  #configReadAt = -Infinity

  /** Resolves once the slot is held or released, or the signal aborts. */
  async until(host: Host, slot: Slot, wait: Wait, signal: AbortSignal): Promise<void> {
    const { session, what, quiet } = wait
    const began = performance.now()
    let shown: string | undefined
    const show = () => {
      const { obstacle } = slot
      if (!obstacle) return
      const text = queued(what, obstacle)
      if (text !== shown) host.changed(session)
      shown = text
      if (performance.now() - began < BRIEF_MS) return
      if (!quiet) this.tellOnce(host, session, `${obstacle.name} ${obstacle.measure}`, text)
      this.#takeUpEdits(host)
    }
    this.#open.set(slot, wait)
    try {
      await slot.pool.wait(slot, signal, show)
    } finally {
      this.#open.delete(slot)
      if (shown) host.changed(session)
    }
  }

  announceTry(host: Host, session: Session, text: string): void {
    this.#tries.set(session.id, { session, text })
    host.notify(text, session)
    host.changed(session)
  }

  /** Resolves at the `time` of the session's next try, or once the signal aborts. */
  async untilTime(host: Host, session: Session, time: number, signal: AbortSignal): Promise<void> {
    let wake: (() => void) | undefined
    signal.addEventListener("abort", () => wake?.())
    while (Date.now() < time && !signal.aborted) {
      await new Promise<void>((resolve) => {
        wake = resolve
        setTimeout(resolve, Math.min(time - Date.now(), CLOCK_POLL_MS))
      })
    }
    if (this.#tries.delete(session.id)) host.changed(session)
  }

  tellOnce(host: Host, session: Session, subject: string, text: string): void {
    const noticed = remember(this.#noticed, session.id, () => new Set())
    if (!noticed.has(subject)) host.notify(text, session)
    noticed.add(subject)
  }

  /** What waits in the session or its subagents. */
  describe(id: string): string | undefined {
    const queue = [...this.#open].flatMap(([{ obstacle }, { session, what }]) =>
      obstacle ? { session, text: queued(what, obstacle) } : [],
    )
    const [first, ...rest] = [...this.#tries.values(), ...queue]
      .filter(({ session }) => session.id === id || session.ancestors.includes(id))
      .map(({ text }) => text)
    return rest.length ? `${first} ${rest.length} more waiting.` : first
  }

  forget(id: string): void {
    this.#noticed.delete(id)
    this.#tries.delete(id)
  }

  /** A user who raises a limit should not have to send a prompt too. An edit with a mistake waits for that prompt. */
  #takeUpEdits(host: Host): void {
    if (performance.now() - this.#configReadAt < CONFIG_POLL_MS) return
    this.#configReadAt = performance.now()
    if (!loadConfig(spec, host).mistakes.length) host.refresh()
  }
}
