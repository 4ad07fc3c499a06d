// What one hook of 1.x shows, and another needs.
import type { Hooks } from "@opencode-ai/plugin"
import { keep } from "../../base/process.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"

export type UserMessage = Parameters<NonNullable<Hooks["chat.message"]>>[1]["message"]

interface Notes {
  /** The system prompt of the last step. */
  system?: string
  /** The newest prompt, whose agent, model and other settings the session runs with. */
  prompt?: UserMessage
  /** For the wire, which serves the whole process: whose session this is. */
  pipeline?: Pipeline
  /** How often the host has tried the newest step or summary. */
  sent?: number
}

const notes = keep("1.x notes", () => new WeakMap<Tracked, Notes>())

export function notesOn(tracked: Tracked): Notes {
  if (!notes.has(tracked)) notes.set(tracked, {})
  return notes.get(tracked) as Notes
}
