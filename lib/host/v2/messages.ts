// What 2.x sends of its messages, and how much output it asks for.
import type { Attachment, Entry, Model, Shaping } from "../../core/contract.ts"
import { copyOnWrite, fromDataUrl, isSigned, Reader, toDataUrl } from "../../core/draft.ts"
import { pathIn } from "../../core/tools.ts"

type Content = { type: "text"; text: string } | { type: "file"; uri: string; mime: string; name?: string }

type Result =
  | { type: "text"; value: string }
  | { type: "content"; value: Content[] }
  | { type: "error"; value: { error?: { message: string }; content?: Content[] } }
  | { type: "json"; value: unknown }

interface Asset {
  mediaType: string
  source: { type: string; data?: string }
}

type Part =
  | { type: "text"; text: string }
  | { type: "reasoning"; text: string; providerMetadata?: object; encrypted?: string }
  | { type: "media"; filename?: string; media: Asset }
  | { type: "tool-call"; id: string; input: Record<string, unknown> }
  | { type: "tool-result"; id: string; name: string; result: Result }

/** The part of the host's message type that is read here. */
export interface Message {
  id?: string
  role: "system" | "user" | "assistant" | "tool"
  content: Part[]
}

/** Gives a writable copy of what stands at a path below some part of a message. */
type Edit = ReturnType<typeof copyOnWrite>

/** The text of a notice for the user. The host would send it, and it is taken out of every request. */
export const MARKER = "[A notice for the user, from opencode-guardrails. Ignore it.]"
const USUAL_OUTPUT_TOKENS = 32_000

/** Keeps a final notice if the request would otherwise end with the assistant, which some servers refuse. */
export function withoutNotices(messages: Message[]): Message[] {
  const kept = messages.filter(({ content: [part] }) => part?.type !== "text" || part.text !== MARKER)
  const last = messages.at(-1)
  if (last && last !== kept.at(-1) && kept.at(-1)?.role === "assistant") kept.push(last)
  return kept
}

export function readMessages(given: Message[], model: Model) {
  const reader = new Reader(model)
  const messages = withoutNotices(given)
  const own = copyOnWrite(messages)
  const paths = new Map<string, string | undefined>()
  const entries = messages.map(({ id, role, content }, position): Entry => {
    if (role !== "tool" || !reader.entries.length) {
      reader.begin(id ?? `#${position}`, role === "assistant" ? role : "user", role === "system")
    }
    const { entry } = reader
    content.forEach((part, index) => {
      const key = String(index)
      const edit: Edit = (...path) => own(position, "content", index, ...path)
      const write = (text: string) => Object.assign(edit(), { text })
      if (part.type === "text") {
        const piece = reader.text(key, part.text, role === "system" ? undefined : write)
        if (role === "user") entry.appendTo = piece
      } else if (part.type === "reasoning") {
        // Reasoning that comes with a provider's metadata must be sent back as it is.
        const isSealed = part.encrypted || Object.keys(part.providerMetadata ?? {}).length > 0
        reader.text(key, part.text, isSealed ? undefined : write).reasoning = true
        if (isSigned(part.providerMetadata)) entry.signed = true
      } else if (part.type === "tool-call") {
        const input = reader.input(key, part.input)
        if (input !== part.input) edit().input = input
        paths.set(part.id, pathIn(part.input ?? {}))
      } else if (part.type === "tool-result") {
        readResult(reader, part, edit, paths.get(part.id) ?? `an attachment from ${part.name}`)
      } else if (part.type === "media") {
        const { mediaType: mime, source } = part.media
        const file = source.type === "base64" ? { mime, base64: source.data ?? "" } : undefined
        reader.media(key, part.filename ?? "an attachment", file, (change) => {
          own(position, "content")[index] =
            typeof change === "string" ? { type: "text", text: change } : { ...part, media: asset(part.media, change) }
        })
      }
    })
    if (role === "user") {
      entry.appendTo ??= reader.text("added", "", (text) =>
        own<Part[]>(position, "content").push({ type: "text", text }),
      )
    }
    return entry
  })
  return {
    entries: reader.entries,
    commit: (): { cut: boolean; messages: Message[] } => ({
      cut: reader.commit(),
      messages: messages.flatMap((message, position) => {
        const { omitted, withoutThinking: isStale } = entries[position] as Entry
        return omitted ? [] : isStale ? withoutThinking(message) : message
      }),
    }),
  }
}

/** The host allowed for output after the uncut request, which leaves almost none once a step `isCut`. */
export function outputLimit(asked: number, { output }: Model, shaping: Shaping, isCut: boolean): number {
  const { outputRoom, leastOutput = 0 } = shaping
  const usual = isCut ? Math.min(output || asked, USUAL_OUTPUT_TOKENS) : 0
  return outputRoom ? Math.min(Math.max(asked, usual, Math.min(leastOutput, output || Infinity)), outputRoom) : asked
}

/** Providers refuse a message that is left empty. */
function withoutThinking(message: Message): Message[] {
  const content = message.content.filter((part) => part.type !== "reasoning")
  return content.length ? [{ ...message, content }] : []
}

/** The host rejects a plain object here, and does not export the class. */
function asset(like: Asset, { mime, base64 }: Attachment): Asset {
  const Class = like.constructor as new (fields: object) => Asset
  return new Class({ source: { type: "base64", data: base64, mediaType: mime } })
}

function readResult(reader: Reader, { id, result }: Extract<Part, { type: "tool-result" }>, edit: Edit, name: string) {
  const { entry } = reader
  if (result.type === "text") {
    entry.appendTo = reader.text(id, String(result.value), (value) => Object.assign(edit("result"), { value }))
  } else if (result.type === "content") {
    const { appendTo } = entry
    readContent(reader, id, result.value, (...path) => edit("result", "value", ...path), name)
    if (entry.appendTo !== appendTo) return
    entry.appendTo = reader.text(id, "", (text) => edit<Content[]>("result", "value").push({ type: "text", text }))
  } else if (result.type === "error" && result.value?.error) {
    const { error, content = [] } = result.value
    readContent(reader, id, content, (...path) => edit("result", "value", "content", ...path), name)
    entry.appendTo = reader.text(id, error.message, (message) =>
      Object.assign(edit("result", "value", "error"), { message }),
    )
  } else {
    const value = reader.input(id, result.value)
    if (value !== result.value) edit("result").value = value
  }
}

function readContent(reader: Reader, key: string, content: Content[], edit: Edit, name: string): void {
  content.forEach((item, index) => {
    if (item.type === "text") {
      reader.entry.appendTo = reader.text(`${key}:${index}`, item.text, (text) => Object.assign(edit(index), { text }))
      return
    }
    reader.media(`${key}:${index}`, item.name ?? name, fromDataUrl(item.uri, item.mime), (change) => {
      edit()[index] =
        typeof change === "string"
          ? { type: "text", text: change }
          : { ...item, mime: change.mime, uri: toDataUrl(change) }
    })
  })
}
