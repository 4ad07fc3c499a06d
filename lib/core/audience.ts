// The terminal UIs that watch this directory. They are told once that something has changed, and not again until one
// has asked for a snapshot. So nothing is computed or sent while none is there.
import type { Snapshot } from "./snapshot.ts"

const COALESCE_MS = 150
/** A UI that has not asked again this long after an announcement is gone. */
const REPLY_MS = 3000

export interface SnapshotSource {
  snapshot(sessionID: string): Promise<Snapshot>
  onChange(listener: (rootSessionID: string) => void): () => void
}

export interface Publisher {
  /** Whether a terminal UI shows this root session. */
  watched(rootSessionID: string): boolean
  stop(): void
}

export function audienceOf(source: SnapshotSource, announce: () => Promise<unknown>) {
  // This starts true because a UI may have asked the instance that a reload replaced.
  let awaited = true
  let timer: Timer | undefined
  // The sessions that were asked for since the last announcement, and before it.
  let asked = new Set<string>()
  let askedBefore = new Set<string>()
  let announcedAt = 0

  function flush(): void {
    timer = undefined
    awaited = false
    askedBefore = asked
    asked = new Set()
    announcedAt = Date.now()
    announce().catch(() => undefined)
  }

  // A change in any session counts, since today's total and the slots are shared.
  const unsubscribe = source.onChange(() => {
    if (awaited) timer ??= setTimeout(flush, COALESCE_MS).unref()
  })

  return {
    answer(sessionID: string): Promise<Snapshot> {
      awaited = true
      asked.add(sessionID)
      return source.snapshot(sessionID)
    },
    watched: (rootSessionID: string): boolean =>
      asked.has(rootSessionID) || (askedBefore.has(rootSessionID) && Date.now() - announcedAt < REPLY_MS),
    stop(): void {
      clearTimeout(timer)
      unsubscribe()
    },
  }
}
