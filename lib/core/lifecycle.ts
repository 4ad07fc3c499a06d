// Where a session stands in its work, the same for both hosts. Titles run beside that work and are no part of it.
import type { RequestKind } from "./request.ts"

/**
 * `ready`: at work, between requests. `shaped`: the guards have seen the next request's content. `waiting`: they are
 * judging it. `streaming`: it has left. `tools`: its answer has come, and the host has yet to account for it.
 * `retrying`: it failed, and may be sent again.
 */
export type Phase = "idle" | "ready" | "shaped" | "waiting" | "streaming" | "tools" | "retrying"

export interface Life {
  phase: Phase
  /** Of the request under way, or the last one. */
  kind: RequestKind
  /** That request repeats one that failed. */
  retry: boolean
}

export type Input =
  | { type: "shaped" | "requested"; kind: RequestKind }
  | { type: "started" | "admitted" | "denied" | "answered" | "failed" | "reported" | "stopped" }

export const IDLE: Life = { phase: "idle", kind: "step", retry: false }

/** An input that does not belong to the phase changes nothing, since events can come late and twice. */
export function advance(life: Life, input: Input): Life {
  const move = (from: Phase[], phase: Phase): Life => (from.includes(life.phase) ? { ...life, phase } : life)
  switch (input.type) {
    case "started":
      return move(["idle"], "ready")
    case "shaped": {
      const repeats = life.phase === "retrying" || (life.phase === "shaped" && life.retry)
      return { phase: "shaped", kind: input.kind, retry: repeats && life.kind === input.kind }
    }
    case "requested": {
      // A host that retries without shaping again asks while the last request is still unaccounted for.
      const repeats = life.phase === "shaped" ? life.retry : life.phase !== "idle" && life.phase !== "ready"
      return { phase: "waiting", kind: input.kind, retry: repeats && life.kind === input.kind }
    }
    case "admitted":
      return move(["waiting"], "streaming")
    case "denied":
      return move(["waiting"], "ready")
    case "answered":
      return move(["streaming"], "tools")
    case "failed":
      return move(["ready", "waiting", "streaming", "tools"], "retrying")
    case "reported":
      return move(["streaming", "tools"], "ready")
    case "stopped":
      return IDLE
  }
}

/** The request has not left, or its answer has not ended. */
export const isOpen = ({ phase }: Life): boolean => phase === "waiting" || phase === "streaming"

/** A request has left, and the host has yet to say what it cost. */
export const isUnreported = ({ phase }: Life): boolean => phase === "streaming" || phase === "tools"
