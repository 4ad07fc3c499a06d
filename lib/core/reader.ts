// Builds a draft's entries while an adapter copies the host's messages, then writes the guards' changes to the copies.
import { isRecord } from "../base/records.ts"
import type { Attachment, Entry, Media, Model, Text } from "./contract.ts"

/** Shorter strings in a tool's input are counted together, and never cut. */
const MIN_INPUT_CHARS = 400

const mayChange = (text: string): boolean => text.length >= MIN_INPUT_CHARS || !text.isWellFormed()

function holdsChangeable(value: unknown): boolean {
  if (typeof value === "string") return mayChange(value)
  if (typeof value !== "object") return false
  for (const name in value) if (holdsChangeable(value[name as keyof object])) return true
  return false
}

export class Reader {
  readonly entries: Entry[] = []
  readonly #model: Model
  readonly #texts: (Text & { write?(text: string): void })[] = []
  readonly #media: [Media, (replacement: string | Attachment) => void][] = []

  constructor(model: Model) {
    this.#model = model
  }

  get entry(): Entry {
    return this.entries[this.entries.length - 1] as Entry
  }

  begin(id: string, role: Entry["role"], pinned: boolean): void {
    this.entries.push({ id, role, pinned, pieces: [], appendTo: undefined })
  }

  /** Without `write`, the text is sealed. */
  text(key: string, text: string, write?: (text: string) => void, quoted?: boolean): Text {
    const { id, pieces } = this.entry
    const piece = { kind: "text" as const, key: `${id}:${key}`, text, sealed: !write, quoted, write }
    pieces.push(piece)
    if (write) this.#texts.push(piece)
    return piece
  }

  /** Reasoning that comes with a provider's metadata must be sent back as it is. */
  reasoning(key: string, part: { text: string }, sealed: boolean): void {
    this.text(key, part.text, sealed ? undefined : setter(part, "text")).reasoning = true
  }

  /** The host puts a note of its own in place of media that the model does not accept. */
  media(key: string, name: string, file: Attachment | undefined, write: (replacement: string | Attachment) => void) {
    if (!file || !this.#model.accepts(file.mime)) return
    const piece: Media = { kind: "media", key: `${this.entry.id}:${key}`, name, ...file }
    this.entry.pieces.push(piece)
    this.#media.push([piece, write])
  }

  /** Returns a tool's input, or a copy if it may be cut. Only its strings can change, so it keeps its JSON shape. */
  input<T>(key: string, input: T): T {
    if (!holdsChangeable(input)) {
      this.text(`${key}:shape`, JSON.stringify({ input }))
      return input
    }
    let count = 0
    const lifted: (() => void)[] = []
    const copy = (value: unknown, write: (text: string) => void): unknown => {
      if (typeof value === "string" && mayChange(value)) {
        this.text(`${key}:${count++}`, value, write, true)
        lifted.push(() => write(value))
        return ""
      }
      if (!Array.isArray(value) && !isRecord(value)) return value
      const twin = (Array.isArray(value) ? [...value] : { ...value }) as Record<string, unknown>
      for (const name of Object.keys(twin)) twin[name] = copy(twin[name], setter(twin, name))
      return twin
    }
    const root = copy({ input }, () => undefined) as { input: T }
    this.text(`${key}:shape`, JSON.stringify(root))
    for (const restore of lifted) restore()
    return root.input
  }

  /** Returns whether anything was cut. */
  commit(): boolean {
    let cut = this.entries.some((entry) => entry.omitted)
    for (const { text, replacement, suffix, write } of this.#texts) {
      const body = replacement ?? text
      if (suffix) write?.(body ? `${body}\n\n${suffix}` : suffix)
      else if (replacement !== undefined) write?.(body)
      cut ||= replacement !== undefined
    }
    for (const [{ replacement }, write] of this.#media) if (replacement) write(replacement)
    return cut || this.#media.some(([{ replacement }]) => replacement)
  }
}

/** Whether a part's metadata, by provider, holds a signature of Claude's kind, as it comes directly or by a gateway. */
export function isSigned(metadata?: object): boolean {
  if (!metadata) return false
  return Object.values(metadata).some((fields) => {
    if (!isRecord(fields)) return false
    const details = fields.reasoning_details ?? fields.reasoningDetails
    if (Array.isArray(details)) return details.some((detail) => /^anthropic/.test(detail?.format ?? "anthropic"))
    return Boolean(fields.signature ?? fields.redactedData ?? fields.redactedContent ?? fields.reasoningOpaque)
  })
}

export const setter =
  <T extends object>(target: T, field: keyof T) =>
  (text: string): void => {
    Object.assign(target, { [field]: text })
  }

export function fromDataUrl(url: string, mime: string): Attachment | undefined {
  return url.startsWith("data:") ? { mime, base64: url.slice(url.indexOf(",") + 1) } : undefined
}

export const toDataUrl = ({ mime, base64 }: Attachment): string => `data:${mime};base64,${base64}`

/** The hosts' name for a kind of input. */
export const modalityOf = (mime: string): string => (mime === "application/pdf" ? "pdf" : (mime.split("/")[0] ?? ""))
