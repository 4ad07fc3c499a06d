// What 1.x really sends of its stored messages, and how much output it asks for.
import type { Hooks } from "@opencode-ai/plugin"
import type { Entry, Model } from "../../core/contract.ts"
import { copyOnWrite, fromDataUrl, isSigned, Reader, toDataUrl } from "../../core/draft.ts"
import { pathIn } from "../../core/tools.ts"

export type Message = Parameters<NonNullable<Hooks["experimental.chat.messages.transform"]>>[1]["messages"][number]
export type Part = Message["parts"][number]
type ToolPart = Extract<Part, { type: "tool" }>
/** Gives a writable copy of what stands at a path in one message's parts. */
type Edit = ReturnType<typeof copyOnWrite>

/** A summary request is one text, with no media and only the start of each tool result. */
const SUMMARISED_RESULT_CHARS = 2000

/** `commit` changes `messages` in place, as the host requires. */
export function readMessages(messages: Message[], model: Model, summarising: boolean) {
  const reader = new Reader(summarising ? { ...model, accepts: () => false } : model)
  const edited = [...messages]
  const own = copyOnWrite(edited)
  const entries = messages.map((message, position): Entry | undefined => {
    if (!isSent(message)) return undefined
    const { info, parts } = message
    const edit: Edit = (...path) => own(position, "parts", ...path)
    reader.begin(info.id, info.role, info.summary === true || parts.some((part) => part.type === "compaction"))
    if (info.role === "user") readUser(reader, message, edit)
    else readAssistant(reader, message, edit, summarising)
    return reader.entry
  })
  return {
    entries: reader.entries,
    commit(): void {
      reader.commit()
      messages.length = 0
      edited.forEach((message, position) => {
        const { omitted, withoutThinking: isStale } = entries[position] ?? {}
        if (!omitted) messages.push(isStale ? withoutThinking(message) : message)
      })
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

function readUser(reader: Reader, { info, parts }: Message, edit: Edit): void {
  const { entry } = reader
  const { id, sessionID } = info
  const textPart = (text: string): Part => ({ id, messageID: id, sessionID, type: "text", text })
  // Keys are positions, because the host gives its reminders a new id at every step.
  parts.forEach((part, index) => {
    if (part.type === "text" && !part.ignored) {
      const piece = reader.text(String(index), part.text, (text) => Object.assign(edit(index), { text }))
      if (!part.synthetic || !entry.appendTo) entry.appendTo = piece
    }
    if (part.type !== "file" || part.mime === "text/plain" || part.mime === "application/x-directory") return
    reader.media(String(index), part.filename ?? "an attachment", fromDataUrl(part.url, part.mime), (change) => {
      edit()[index] =
        typeof change === "string" ? textPart(change) : { ...part, mime: change.mime, url: toDataUrl(change) }
    })
  })
  entry.appendTo ??= reader.text("added", "", (text) => edit<Part[]>().push(textPart(text)))
}

function readAssistant(reader: Reader, { parts }: Message, edit: Edit, summarising: boolean): void {
  parts.forEach((part, index) => {
    if (part.type === "tool") readTool(reader, part, String(index), () => edit(index, "state"), summarising)
    if (part.type === "text" || part.type === "reasoning") {
      // Reasoning that comes with a provider's metadata must be sent back as it is.
      const isSealed = part.type === "reasoning" && !summarising && Object.keys(part.metadata ?? {}).length > 0
      const write = isSealed ? undefined : (text: string) => Object.assign(edit(index), { text })
      reader.text(String(index), part.text, write).reasoning = part.type === "reasoning"
    }
    if (!summarising && "metadata" in part && isSigned(part.metadata)) reader.entry.signed = true
  })
}

function readTool(reader: Reader, part: ToolPart, key: string, editState: () => object, summarising: boolean): void {
  const { entry } = reader
  const { state } = part
  const change = (fields: object) => Object.assign(editState(), fields)
  const input = reader.input(key, state.input)
  if (input !== state.input) change({ input })
  if (state.status === "error") {
    const partial = state.metadata?.interrupted === true && !summarising ? state.metadata.output : undefined
    entry.appendTo =
      typeof partial === "string"
        ? reader.text(key, partial, (output) => change({ metadata: { ...state.metadata, output } }))
        : reader.text(key, state.error, (error) => change({ error }))
  }
  if (state.status !== "completed" || state.time.compacted) return
  if (summarising) {
    // Read as the host will cut it, so that a character split there is mended too.
    reader.text(`${key}:start`, state.output.slice(0, SUMMARISED_RESULT_CHARS), (output) => change({ output }))
    return
  }
  entry.appendTo = reader.text(key, state.output, (output) => change({ output }))
  state.attachments?.forEach((file, index) => {
    const name = file.filename ?? pathIn(state.input) ?? `an attachment from ${part.tool}`
    reader.media(`${key}:file${index}`, name, fromDataUrl(file.url, file.mime), (smaller) => {
      const own = editState() as typeof state
      const kept = typeof smaller === "string" ? [] : [{ ...file, mime: smaller.mime, url: toDataUrl(smaller) }]
      own.attachments = own.attachments?.flatMap((other) => (other === file ? kept : [other]))
      if (typeof smaller === "string") own.output += `\n${smaller}`
    })
  })
}

const LEAST_THINKING_TOKENS = 1024

/** Lowers the output that a request asks for. The SDK adds a thinking budget to that, so the two share the room. */
export function limitOutput(
  params: { maxOutputTokens?: number; options: Record<string, unknown> },
  room: number = Infinity,
): void {
  const { maxOutputTokens: wanted, options } = params
  if (!wanted) return
  const key = options.thinking ? "thinking" : "reasoningConfig"
  const thinking = options[key] as { budgetTokens?: number } | undefined
  const asked = thinking?.budgetTokens ?? 0
  const budget = Math.min(asked, Math.max(Math.floor(room / 2), LEAST_THINKING_TOKENS))
  if (budget < asked) params.options = { ...options, [key]: { ...thinking, budgetTokens: budget } }
  params.maxOutputTokens = Math.min(wanted, Math.max(room - budget, Math.floor(room / 2)))
}
