// A loop is a cycle of steps whose calls and results come again. Only hashes of them are kept.

import { isRecord } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Call, Outcome } from "../core/contract.ts"

const LONGEST_CYCLE = 5
/** A call that takes this long is waiting for something, which is polling and not a loop. */
const WAITING_MS = 2000

export interface Trail {
  /** The signatures of the last steps, newest first. */
  recent: string[]
  /** For each length of cycle, how many steps in a row matched the one a cycle before. */
  matches: number[]
}

export const noTrail = (): Trail => ({ recent: [], matches: [] })

const sortedKeys = (_key: string, value: unknown): unknown =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

/** Undefined for a call that cannot be part of a loop. */
export function signatureOf({ tool, args }: Call, outcome: Outcome): string | undefined {
  if (outcome.denied?.temporary || outcome.durationMs >= WAITING_MS) return undefined
  return digest(JSON.stringify([tool, args, digest(outcome.result)], sortedKeys))
}

/** The trail after one more step. A step's calls run side by side, so their order is no part of it. */
export function follow({ recent, matches }: Trail, calls: (string | undefined)[]): Trail {
  if (!calls.length || calls.includes(undefined)) return noTrail()
  const step = digest(calls.toSorted().join())
  return {
    recent: [step, ...recent].slice(0, LONGEST_CYCLE),
    matches: recent.map((earlier, index) => (earlier === step ? (matches[index] ?? 0) + 1 : 0)),
  }
}

/** How many times the current cycle has come again. */
export const repeatsIn = ({ matches }: Trail): number =>
  Math.max(0, ...matches.map((count, index) => Math.floor(count / (index + 1))))
