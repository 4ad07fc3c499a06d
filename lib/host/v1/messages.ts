// What 1.x really sends of its stored messages.
import type { Hooks } from "@opencode-ai/plugin"
import type { Entry, Model } from "../../core/contract.ts"
import { fromDataUrl, isSigned, Reader, setter, toDataUrl } from "../../core/reader.ts"
import { pathIn } from "../../core/tools.ts"

export type Message = Parameters<NonNullable<Hooks["experimental.chat.messages.transform"]>>[1]["messages"][number]
export type Part = Message["parts"][number]
type ToolPart = Extract<Part, { type: "tool" }>

/** A summary request is one text, with no media and only the start of each tool result. */
const SUMMARISED_RESULT_CHARS = 2000

const copyOf = (part: Part): Part => ({ ...part })

/** `commit` changes `messages` in place, as the host requires. */
export function readMessages(messages: Message[], model: Model, summarising: boolean) {
  const reader = new Reader(summarising ? { ...model, accepts: () => false } : model)
  const copies = messages.map((message): [Message, Entry?] => {
    if (!isSent(message)) return [message]
    const { info, parts } = message
    const copy = { info, parts: parts.map(copyOf) }
    reader.begin(info.id, info.role, info.summary === true || parts.some((part) => part.type === "compaction"))
    if (info.role === "user") readUser(reader, copy)
    else readAssistant(reader, copy, summarising)
    return [copy, reader.entry]
  })
  return {
    entries: reader.entries,
    commit(): void {
      reader.commit()
      messages.length = 0
      for (const [copy, entry] of copies) {
        if (!entry?.omitted) messages.push(entry?.withoutThinking ? withoutThinking(copy) : copy)
      }
    },
  }
}

/** OpenRouter's copy of the thinking is in the metadata of the tool calls. */
function withoutThinking({ info, parts }: Message): Message {
  const kept = parts.filter((part) => part.type !== "reasoning")
  return {
    info,
    parts: kept.map((part) =>
      "metadata" in part && isSigned(part.metadata) ? { ...part, metadata: undefined } : part,
    ),
  }
}

function isSent({ info, parts }: Message): boolean {
  if (info.role === "user") return parts.some((part) => part.type !== "text" || !part.ignored)
  if (info.error && info.error.name !== "MessageAbortedError") return false
  return parts.some(
    (part) => part.type === "text" || part.type === "tool" || (part.type === "reasoning" && !info.error),
  )
}

function readUser(reader: Reader, { info, parts }: Message): void {
  const { entry } = reader
  const textPart = (text: string): Part => ({
    id: info.id,
    messageID: info.id,
    sessionID: info.sessionID,
    type: "text",
    text,
  })
  // Keys are positions, because the host gives its reminders a new id at every step.
  parts.forEach((part, index) => {
    if (part.type === "text" && !part.ignored) {
      const piece = reader.text(String(index), part.text, setter(part, "text"))
      if (!part.synthetic || !entry.appendTo) entry.appendTo = piece
    }
    if (part.type !== "file" || part.mime === "text/plain" || part.mime === "application/x-directory") return
    reader.media(String(index), part.filename ?? "an attachment", fromDataUrl(part.url, part.mime), (change) => {
      parts[index] =
        typeof change === "string" ? textPart(change) : { ...part, mime: change.mime, url: toDataUrl(change) }
    })
  })
  entry.appendTo ??= reader.text("added", "", (text) => parts.push(textPart(text)))
}

function readAssistant(reader: Reader, { parts }: Message, summarising: boolean): void {
  parts.forEach((part, index) => {
    if (part.type === "tool") readTool(reader, part, String(index), summarising)
    if (part.type === "text") reader.text(String(index), part.text, setter(part, "text"))
    if (part.type === "reasoning") {
      reader.reasoning(String(index), part, !summarising && Object.keys(part.metadata ?? {}).length > 0)
    }
    if (!summarising && "metadata" in part && isSigned(part.metadata)) reader.entry.signed = true
  })
}

function readTool(reader: Reader, part: ToolPart, key: string, summarising: boolean): void {
  const { entry } = reader
  const state = { ...part.state }
  state.input = reader.input(key, state.input)
  part.state = state
  if (state.status === "error") {
    const partial = state.metadata?.interrupted === true && !summarising ? state.metadata.output : undefined
    const writePartial = (output: string) => Object.assign(state, { metadata: { ...state.metadata, output } })
    entry.appendTo =
      typeof partial === "string"
        ? reader.text(key, partial, writePartial)
        : reader.text(key, state.error, setter(state, "error"))
  }
  if (state.status !== "completed" || state.time.compacted) return
  if (summarising) {
    // Read as the host will cut it, so that a character split there is mended too.
    const start = state.output.slice(0, SUMMARISED_RESULT_CHARS)
    reader.text(`${key}:start`, start, setter(state, "output"))
    return
  }
  entry.appendTo = reader.text(key, state.output, setter(state, "output"))
  state.attachments?.forEach((file, index) => {
    const name = file.filename ?? pathIn(state.input) ?? `an attachment from ${part.tool}`
    reader.media(`${key}:file${index}`, name, fromDataUrl(file.url, file.mime), (change) => {
      const kept = typeof change === "string" ? [] : [{ ...file, mime: change.mime, url: toDataUrl(change) }]
      state.attachments = state.attachments?.flatMap((other) => (other === file ? kept : [other]))
      if (typeof change === "string") state.output += `\n${change}`
    })
  })
}
