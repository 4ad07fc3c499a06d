// What 2.x sends. Its messages are shared with the host, so every change goes to a copy.

import type { Attachment, Entry, Model } from "../../core/contract.ts"
import { fromDataUrl, isSigned, Reader, setter, toDataUrl } from "../../core/reader.ts"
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

export function readMessages(messages: Message[], model: Model) {
  const reader = new Reader(model)
  const paths = new Map<string, string | undefined>()
  const copies = messages.map((message, position): [Message, Entry] => {
    const { role } = message
    const content = message.content.map((part) => ({ ...part }))
    if (role !== "tool" || !reader.entries.length) {
      reader.begin(message.id ?? `#${position}`, role === "assistant" ? role : "user", role === "system")
    }
    const { entry } = reader
    content.forEach((part, index) => {
      const key = String(index)
      if (part.type === "text") {
        const piece = reader.text(key, part.text, role === "system" ? undefined : setter(part, "text"))
        if (role === "user") entry.appendTo = piece
      } else if (part.type === "reasoning") {
        reader.reasoning(key, part, Boolean(part.encrypted) || Object.keys(part.providerMetadata ?? {}).length > 0)
        if (isSigned(part.providerMetadata)) entry.signed = true
      } else if (part.type === "tool-call") {
        part.input = reader.input(key, part.input)
        paths.set(part.id, pathIn(part.input ?? {}))
      } else if (part.type === "tool-result") {
        part.result = readResult(reader, part.id, part.result, paths.get(part.id) ?? `an attachment from ${part.name}`)
      } else if (part.type === "media") {
        const { mediaType: mime, source } = part.media
        const file = source.type === "base64" ? { mime, base64: source.data ?? "" } : undefined
        reader.media(key, part.filename ?? "an attachment", file, (change) => {
          content[index] =
            typeof change === "string" ? { type: "text", text: change } : { ...part, media: asset(part.media, change) }
        })
      }
    })
    if (role === "user") entry.appendTo ??= reader.text("added", "", (text) => content.push({ type: "text", text }))
    return [{ ...message, content }, entry]
  })
  return {
    entries: reader.entries,
    commit: (): { cut: boolean; messages: Message[] } => ({
      cut: reader.commit(),
      messages: copies.flatMap(([copy, entry]) =>
        entry.omitted ? [] : entry.withoutThinking ? withoutThinking(copy) : copy,
      ),
    }),
  }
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

function readResult(reader: Reader, key: string, result: Result, name: string): Result {
  const { entry } = reader
  if (result.type === "text") {
    const copy = { ...result }
    entry.appendTo = reader.text(key, String(copy.value), setter(copy, "value"))
    return copy
  }
  if (result.type === "content") {
    const { appendTo } = entry
    const value = readContent(reader, key, result.value, name)
    if (entry.appendTo === appendTo) entry.appendTo = reader.text(key, "", (text) => value.push({ type: "text", text }))
    return { ...result, value }
  }
  if (result.type === "json" || !result.value?.error)
    return { ...result, value: reader.input(key, result.value) } as Result
  const error = { ...result.value.error }
  const content = result.value.content && readContent(reader, key, result.value.content, name)
  entry.appendTo = reader.text(key, error.message, setter(error, "message"))
  return { ...result, value: { ...result.value, error, content } }
}

function readContent(reader: Reader, key: string, content: Content[], name: string): Content[] {
  const copies = content.map((item) => ({ ...item }))
  copies.forEach((item, index) => {
    if (item.type === "text") {
      reader.entry.appendTo = reader.text(`${key}:${index}`, item.text, setter(item, "text"))
      return
    }
    reader.media(`${key}:${index}`, item.name ?? name, fromDataUrl(item.uri, item.mime), (change) => {
      copies[index] =
        typeof change === "string"
          ? { type: "text", text: change }
          : { ...item, mime: change.mime, uri: toDataUrl(change) }
    })
  })
  return copies
}
