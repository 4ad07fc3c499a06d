// Finds loops: steps in a row that bring nothing new, and an answer that repeats itself without end.
import { statSync } from "node:fs"
import { isRecord } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Call, Outcome } from "../core/contract.ts"
import type { RecentSteps } from "../store/ledger.ts"

const REMEMBERED_STEPS = 20
/** A call that succeeds after this long was waiting for something, which is left to the other budgets. */
const WAITING_MS = 2000
/** The hosts give a new name to each subagent, and to the file that holds a long output. */
const HOST_IDS = /\b(tool|sh|ses)_\w{20,}/g
/** An answer is endless once this much of it is copies of one passage. */
const ENDLESS_CHARS = 50_000
const LONGEST_PASSAGE_CHARS = 5000
const CHECK_EVERY_CHARS = 1000

/** A call with its result. Neither is stored, only their hash. */
export interface Signature {
  hash: string
  /** What to call it if it comes again. */
  what: string
}

export const EMPTY_REPLY: Signature = { hash: "empty", what: "empty replies in a row" }

const sortedKeys = (_key: string, value: unknown): unknown =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

const hashOf = (...parts: unknown[]): string => digest(JSON.stringify(parts, sortedKeys))

/** Undefined for a call that cannot be part of a loop. */
export function signatureOf(
  { tool, args, writes }: Pick<Call, "tool" | "args" | "writes">,
  { result: shown, failed, denied, durationMs }: Omit<Outcome, "background">,
): Signature | undefined {
  if (denied?.temporary || (!failed && durationMs >= WAITING_MS)) return undefined
  const result = shown.replace(HOST_IDS, "")
  if (!failed) return { hash: hashOf(tool, args, digest(result)), what: `the same ${tool} call with the same result` }
  // Each try of an edit looks for other text, and each error may hold another time or id.
  if (writes?.length) return { hash: hashOf(writes), what: "edits of one file that keep failing" }
  return { hash: hashOf(tool, args, digest(result.replace(/\d+/g, ""))), what: `the same failure of ${tool}` }
}

/** A step repeats if each of its calls is among those of the last steps. One that makes none has given an answer. */
export function afterStep({ hashes, repeats }: RecentSteps, calls: (Signature | undefined)[]): RecentSteps {
  const seen = new Set(hashes.flat())
  const isRepeat = calls.length > 0 && calls.every((call) => call && seen.has(call.hash))
  return {
    hashes: [calls.flatMap((call) => call?.hash ?? []), ...hashes].slice(0, REMEMBERED_STEPS),
    repeats: isRepeat ? repeats + 1 : 0,
    what: calls[0]?.what,
  }
}

export const endsInEmptyReply = ({ what }: RecentSteps): boolean => what === EMPTY_REPLY.what

/** Returns a function that takes the next part of a text, and says whether the text has become endless. */
export function endlessDetector(): (part: string) => boolean {
  let text = ""
  return (part) => {
    text += part
    if (text.length < ENDLESS_CHARS + CHECK_EVERY_CHARS) return false
    text = text.slice(-ENDLESS_CHARS)
    // Copies of one passage match themselves when they are moved on by its length.
    const length = text.slice(0, 2 * LONGEST_PASSAGE_CHARS).indexOf(text.slice(0, LONGEST_PASSAGE_CHARS), 1)
    return length > 0 && text.startsWith(text.slice(length))
  }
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
