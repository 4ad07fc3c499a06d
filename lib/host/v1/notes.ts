// What one hook of 1.x shows, and another needs.
import type { Hooks } from "@opencode-ai/plugin"
import { processWide } from "../../base/records.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"

export type UserMessage = Parameters<NonNullable<Hooks["chat.message"]>>[1]["message"]

interface Notes {
  /** The system prompt of the last step. */
  system?: string
  /** The newest prompt, whose agent, model and other settings the session runs with. */
  prompt?: UserMessage
  /** For the wire: whose session this is, and how long a request can wait there before the host times it out. */
  wire?: { pipeline: Pipeline; patienceMs: number }
}

const notes = processWide("1.x notes", () => new WeakMap<Tracked, Notes>())

export function notesOn(tracked: Tracked): Notes {
  if (!notes.has(tracked)) notes.set(tracked, {})
  return notes.get(tracked) as Notes
}
