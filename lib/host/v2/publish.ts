// Serves snapshots to 2.x's terminal UI.
import type { Plugin } from "@opencode/plugin"
import { audienceOf, type Publisher, RPC, type SnapshotSource } from "../../core/snapshot.ts"

/** The host takes the registration back when it unloads the plugin. */
export async function publish(context: Plugin.Context, source: SnapshotSource): Promise<Publisher> {
  const audience = audienceOf(source, async () => registration.events.emit("changed", {}))
  const registration = await context.rpc.register(RPC, {
    // The host refuses a result in which a field is undefined.
    snapshot: async (input) =>
      JSON.parse(JSON.stringify(await audience.answer((input as { sessionID: string }).sessionID))),
  })
  return audience
}
