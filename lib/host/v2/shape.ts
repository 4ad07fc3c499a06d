// Makes a draft of the messages that 2.x is about to send.
import type { Plugin } from "@opencode/plugin"
import type { SessionCompaction, SessionRequest } from "@opencode/plugin/promise/session"
import type { RequestKind } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import { lastCounted } from "../common/usage.ts"
import type { Client } from "./client.ts"
import { settled } from "./events.ts"
import { type Message, readMessages } from "./messages.ts"
import { notesOn } from "./notes.ts"
import { withoutNotices } from "./notices.ts"

const SUMMARY_INSTRUCTION_CHARS = 5000
const USUAL_OUTPUT_TOKENS = 32_000

export function shaper(pipeline: Pipeline, client: Client, context: Plugin.Context) {
  let tools = { key: "", text: "{}" }

  /** The schemas are slow to serialise, and are taken to be the same while the names and descriptions are. */
  function toolsText(given: object): string {
    const key = Object.entries(given)
      .map(([name, { description = "" }]) => `${name} ${description.length}`)
      .join()
    if (key !== tools.key) tools = { key, text: JSON.stringify(given) }
    return tools.text
  }

  async function shape(event: SessionRequest & { tools?: object }, kind: RequestKind): Promise<void> {
    const { sessionID, options } = event
    const tracked = await (kind === "title" ? pipeline.sessions.claim(sessionID) : settled(pipeline, sessionID))
    const model = await client.model(event.model)
    const { entries, commit } = readMessages(withoutNotices(event.messages as unknown as Message[]), model)
    const texts = [...event.system.map((part) => part.text), toolsText(event.tools ?? {})]
    const unseenChars = kind === "compaction" ? SUMMARY_INSTRUCTION_CHARS : 0
    const { outputRoom, leastOutput = 0 } = await pipeline.requests.shape(tracked, {
      session: tracked.session,
      kind,
      model,
      entries,
      extendsLast: kind !== "title",
      reshapeable: kind === "step",
      fixed: () => ({ texts, unseenChars }),
      async counted() {
        const stored = await context.session.context({ sessionID })
        return lastCounted(stored.filter((message) => message.type === "assistant"))
      },
    })
    const { cut, messages } = commit()
    event.messages = messages as unknown as typeof event.messages
    if (options.maxTokens && outputRoom) {
      // The host allowed for output after the uncut request, which leaves almost none.
      const usual = cut && kind === "step" ? Math.min(model.output || options.maxTokens, USUAL_OUTPUT_TOKENS) : 0
      const least = Math.min(leastOutput, model.output || Infinity)
      options.maxTokens = Math.min(Math.max(options.maxTokens, usual, least), outputRoom)
    }
    if (kind !== "title") notesOn(tracked).outputTokens = options.maxTokens
  }

  /** The host would summarise an oversized first prompt away. Handing the messages back lets it be cut instead. */
  async function compact(event: SessionCompaction): Promise<void> {
    const unanswered = event.messages.length && event.messages.every((message) => message.role !== "assistant")
    if (!unanswered || !pipeline.guards.any("fitsRequests")) return shape(event, "compaction")
    const tracked = await settled(pipeline, event.sessionID)
    const messages = JSON.parse(JSON.stringify(event.messages))
    event.result = { summary: "The first prompt is too large to send whole.", native: { messages } }
    notesOn(tracked).replaying = true
  }

  return { shape, compact }
}
