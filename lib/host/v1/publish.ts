// Serves snapshots to 1.x's terminal UI. Session metadata would be copied by a fork, and would outlive its truth.
import type { PluginInput } from "@opencode-ai/plugin"
import type { Snapshot } from "../../core/snapshot.ts"
import {
  asEvent,
  audienceOf,
  type Message,
  messageIn,
  type Publisher,
  type SnapshotSource,
} from "../../core/snapshot.ts"

export interface EventPublisher extends Publisher {
  /** Takes each of the host's events, and answers a UI's question. */
  heard(event: { type: string; properties?: unknown }): Promise<void>
}

export function publish(client: PluginInput["client"], source: SnapshotSource): EventPublisher {
  const send = (message: Message<Snapshot>) => client.tui.publish({ body: asEvent(message) })
  const { answer, watched, stop } = audienceOf(source, () => send({ kind: "changed" }))
  return {
    watched,
    stop,
    async heard(event) {
      const message = messageIn(event)
      if (message?.kind !== "ask") return
      await send({ kind: "answer", id: message.id, snapshot: await answer(message.sessionID) })
    },
  }
}
