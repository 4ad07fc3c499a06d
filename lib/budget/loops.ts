// A loop is a cycle of steps whose calls and results come again. Only hashes of them are kept.

import { statSync } from "node:fs"
import { isRecord } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Call, Outcome } from "../core/contract.ts"
import type { RecentSteps } from "../store/tally.ts"

const LONGEST_CYCLE = 5
/** A call that takes this long is waiting for something, which is polling and not a loop. */
const WAITING_MS = 2000
/** An error longer than this is compared as it is, which keeps the work on it small. */
const LONGEST_ERROR_CHARS = 64_000

/** A signature starts with its kind, so that a stop can name the loop. One without is of the same calls and results. */
const KINDS = {
  "sentence:": "one sentence repeated without end",
  "empty:": "empty replies in a row",
  "edit:": "edits of one file that fail alike",
  "failure:": "the same failure again and again",
}

/** What differs between two tries that fail alike. Other numbers stay, since "3 failed" then "2 failed" is progress. */
const VOLATILE = [
  /\d{4}[-/]\d\d[-/]\d\d/,
  /\d\d?:\d\d:\d\d([.,]\d+)?/,
  // A time since the epoch, a duration, and a number that is labelled as an id.
  /\b1\d{9,18}(\.\d+)?\b/,
  /\b\d+(\.\d+)? ?([mnµu]?s|secs?|seconds)\b/,
  /\b(p?id|req|request|process|thread|job|trace)[ _-]?(id)?["'\\:=#_ -]{1,6}\d+\b/,
  // A UUID, a hash, an address, or another long mix of letters and digits.
  /\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/,
  /(?<![a-z\d])(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{8,}/,
]
/** A command that sleeps, or an error that says "not yet", is a poll. A new time in its output is news. */
const POLLING = /\b(sleep|pending|queued|in[ _]progress|not ready|not yet|still running)\b/i
const ANY_VOLATILE = new RegExp(VOLATILE.map(({ source }) => source).join("|"), "gi")

export const noSteps = (): RecentSteps => ({ recent: [], matches: [] })

const sortedKeys = (_key: string, value: unknown): unknown =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

const hashOf = (...parts: unknown[]): string => digest(JSON.stringify(parts, sortedKeys))

const kindOf = (signatures: string[]): keyof typeof KINDS | undefined =>
  (Object.keys(KINDS) as (keyof typeof KINDS)[]).find((kind) => signatures.some((text) => text.startsWith(kind)))

/** Undefined for a call that cannot be part of a loop. */
export function signatureOf({ tool, args, writes }: Call, outcome: Outcome): string | undefined {
  const { result, failed, denied, durationMs } = outcome
  if (denied?.temporary || durationMs >= WAITING_MS) return undefined
  if (!failed || denied || result.length > LONGEST_ERROR_CHARS) return hashOf(tool, args, digest(result))
  if (!writes?.length) {
    const isPoll = POLLING.test(`${args.command} ${result}`)
    return `failure:${hashOf(tool, args, isPoll ? result : result.replace(ANY_VOLATILE, ""))}`
  }
  // Each try of an edit looks for other text, which its error may quote after the first line or inside quotes.
  const [error = ""] = result.split(/\n|\\n/, 1)
  const sought = String(args.oldString ?? "").split("\n", 1)[0] as string
  return `edit:${hashOf(writes, error.replaceAll(sought, ""))}`
}

/** A hash of the range that a call reads, and of the file's version. */
export function readSignature({ reads }: Call): string | undefined {
  if (!reads) return undefined
  try {
    const { mtimeMs, ctimeMs, size } = statSync(reads.file)
    // The letter keeps a hash of digits alone from being sorted among the keys as a number.
    return `r${digest(JSON.stringify([reads, mtimeMs, ctimeMs, size]))}`
  } catch {
    // The tool will say what is wrong with the path.
    return undefined
  }
}

/**
 * The signature of a step, from those of its calls. They run side by side, so their order is no part of it.
 * Undefined for a step that cannot be part of a loop.
 */
export function stepSignature(calls: (string | undefined)[], silent?: boolean): string | undefined {
  if (!calls.length) return silent ? "empty:" : undefined
  if (calls.includes(undefined)) return undefined
  const distinct = [...new Set(calls as string[])].sort()
  return (kindOf(distinct) ?? "") + digest(distinct.join())
}

export function afterStep({ recent, matches }: RecentSteps, step: string | undefined): RecentSteps {
  if (!step) return noSteps()
  return {
    recent: [step, ...recent].slice(0, LONGEST_CYCLE),
    matches: recent.map((earlier, index) => (earlier === step ? (matches[index] ?? 0) + 1 : 0)),
  }
}

export const endsInEmptyReply = ({ recent }: RecentSteps): boolean => recent[0] === "empty:"

/** A loop inside one response never ends its step, so it counts as all the repeats that are allowed. */
export const repeatedSentence = (repeats: number): RecentSteps => ({ recent: ["sentence:"], matches: [repeats] })

const turnsByLength = ({ matches }: RecentSteps): number[] =>
  matches.map((count, index) => Math.floor(count / (index + 1)))

/** How many times the current cycle has come again. */
export const repeatsIn = (steps: RecentSteps): number => Math.max(0, ...turnsByLength(steps))

/** What the current cycle is, in words. */
export function loopIn(steps: RecentSteps): string {
  const kind = kindOf(steps.recent.slice(0, turnsByLength(steps).indexOf(repeatsIn(steps)) + 1))
  return kind ? KINDS[kind] : "the same calls with the same results"
}
