// What one hook of 2.x shows, and another needs.
import { keep } from "../../base/process.ts"
import type { Tracked } from "../../core/sessions.ts"
import type { Answer } from "../../wire/answer.ts"

interface Notes {
  /** When the newest request began, in epoch milliseconds. */
  requestedAt?: number
  /** The output limit of the newest step or summary. */
  outputTokens?: number
  /** The answer to it, until the host has dealt with that. */
  answer?: Answer
  /** How often the host has sent it. */
  tries?: number
  /** The compaction under way hands the messages back, and sends nothing. */
  replaying?: boolean
  /** The compaction under way is the user's `/compact`. */
  userCompacts?: boolean
  /** Notices that `opencode run` has not printed. */
  unprinted?: string[]
  /** The session has been failed once, to say that the guards are off. */
  toldOff?: boolean
}

const notes = keep("2.x notes", () => new WeakMap<Tracked, Notes>())

export function notesOn(tracked: Tracked): Notes {
  if (!notes.has(tracked)) notes.set(tracked, {})
  return notes.get(tracked) as Notes
}
