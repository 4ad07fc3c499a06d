// All that the UI needs of its host. A method that reads is reactive: Solid runs its caller again when it changes.
import type { Snapshot } from "../core/snapshot.ts"
import type { Tone } from "./layout.ts"

/** The command that turns the UI off and on. */
export const TOGGLE = { id: "guardrails.toggle", slash: "guardrails", title: "Hide or show the guardrails UI" }

export interface Screen {
  /** The root of the session that is open. */
  session(): string | undefined
  isWorking(sessionID: string): boolean
  isHidden(): boolean
  hasDialog(): boolean
  color(tone: Tone): unknown
  showDialog(render: () => unknown, onClose: () => void): void
  closeDialog(): void
  showError(message: string): void
  /** Rejects if the server has no guards. */
  snapshot(sessionID: string): Promise<Snapshot>
  /** Runs `/budget`. */
  budget(sessionID: string, args: string): Promise<unknown>
  /** Sends a prompt with the session's own agent and model. */
  prompt(sessionID: string, text: string): Promise<unknown>
}
