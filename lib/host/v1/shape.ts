// Makes a draft of the messages that 1.x is about to send.
import type { Draft } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import { sightOf } from "../common/sight.ts"
import { lastCounted } from "../common/usage.ts"
import { type Client, nameOf } from "./client.ts"
import { type Message, readMessages } from "./messages.ts"
import { notesOn } from "./notes.ts"

/** Sizes of what the host does not show in time: its own system prompt, a tool's schema, a summary's instructions. */
const UNSEEN_CHARS = { system: 9600, schema: 400, summary: 10_000 }

/** Each tool's description, by its name. */
export const toolsOf = (pipeline: Pipeline): Map<string, string> => pipeline.keep("tools", () => new Map())

export const isSummarising = ({ life }: Tracked): boolean => life.phase === "shaped" && life.kind === "compaction"

export async function shape(pipeline: Pipeline, client: Client, messages: Message[]): Promise<void> {
  const infos = messages.map(({ info }) => info)
  // After a compaction the newest prompt is not always the last, and a summary's messages may hold none.
  const prompts = infos.filter((info) => info.role === "user").sort((a, b) => a.time.created - b.time.created)
  const newest = prompts.at(-1) ?? infos.at(-1)
  if (!newest) return
  const tracked = await pipeline.sessions.claim(newest.sessionID)
  const summarising = isSummarising(tracked)
  // A summary leaves out the newest turns, and with them any change of model.
  const summariser =
    summarising && ((await client.agentModel("compaction")) ?? (await client.newestModel(newest.sessionID)))
  const model = await client.model(summariser || nameOf(newest.role === "user" ? newest.model : newest))
  const { entries, commit } = readMessages(messages, model, summarising)
  const counted = lastCounted(infos.flatMap((info) => (info.role === "assistant" && !info.summary ? info : [])))

  function fixed(): ReturnType<Draft["fixed"]> {
    if (summarising) return { texts: [], unseenChars: UNSEEN_CHARS.summary }
    const { system } = notesOn(tracked)
    const tools = toolsOf(pipeline)
    const texts = [...tools.values(), ...(system ? [system] : client.instructions())]
    return { texts, unseenChars: tools.size * UNSEEN_CHARS.schema + (system ? 0 : UNSEEN_CHARS.system) }
  }

  await pipeline.requests.shape(tracked, {
    session: tracked.session,
    kind: summarising ? "compaction" : "step",
    model,
    entries,
    extendsLast: !summarising,
    reshapeable: !summarising && sightOf(model) === "seen",
    counted: async () => counted,
    fixed,
  })
  commit()
}
