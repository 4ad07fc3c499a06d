// A request's content in one form for both hosts, for guards to measure and change before it leaves.
import { isRecord } from "../base/records.ts"
import type { Model, RequestKind, Session } from "./request.ts"

/** Guards set the writable fields of entries and pieces, and the adapter applies them to its own copy. */
export interface Draft {
  readonly session: Session
  readonly kind: RequestKind
  readonly model: Model
  readonly entries: Entry[]
  /** It starts as the session's last step did, with the same instructions and tools. */
  readonly extendsLast: boolean
  /** If the provider refuses it, it can be shaped and sent again in the same turn. */
  readonly reshapeable: boolean
  /** Instructions and tool definitions: those that the host shows, and the usual size of those that it does not. */
  fixed(): { texts: string[]; unseenChars: number }
  /** The input tokens that the host recorded for its last step, and the entry that answered it. */
  counted(): Promise<{ tokens: number; answer: string } | undefined>
}

/** What a guard asks of the host besides its changes to the draft. */
export interface Shaping {
  /** The most output tokens that the window has room for. */
  outputRoom?: number
  /** The output limit must not fall below this, because 2.x would then change the thinking budget. */
  leastOutput?: number
  /** Asks the host to compact after this step, unless the user has turned that off. */
  wantsSummary?: boolean
}

/** A user message, or an assistant message with its tool results. It is sent or left out as a whole. */
export interface Entry {
  readonly id: string
  readonly role: "user" | "assistant"
  /** A summary or instruction, which is never left out. */
  readonly pinned: boolean
  readonly pieces: Piece[]
  /** The user text or last tool result: where words can be added without adding a message. */
  appendTo?: Text
  omitted?: boolean
  /** It holds thinking that is signed in Claude's way. */
  signed?: boolean
  /** Set to send it without that thinking. */
  withoutThinking?: boolean
}

export type Piece = Text | Media

export interface Text {
  readonly kind: "text"
  /** The same in every request of the session. */
  readonly key: string
  readonly text: string
  /** Signed or structural, so it is sent unchanged. */
  readonly sealed?: boolean
  /** Part of a tool's input, which is sent as a JSON string. */
  readonly quoted?: boolean
  /** The model's reasoning, which many providers do not count. */
  reasoning?: boolean
  replacement?: string
  /** Sent after the text or its replacement. */
  suffix?: string
}

export interface Attachment {
  mime: string
  base64: string
}

export interface Media extends Readonly<Attachment> {
  readonly kind: "media"
  readonly key: string
  readonly name: string
  /** A note, or a smaller attachment. */
  replacement?: string | Attachment
}

/** Shorter strings in a tool's input are counted together, and never cut. */
const MIN_INPUT_CHARS = 400

const mayChange = (text: string): boolean => text.length >= MIN_INPUT_CHARS || !text.isWellFormed()

function holdsChangeable(value: unknown): boolean {
  if (typeof value === "string") return mayChange(value)
  if (typeof value !== "object") return false
  for (const name in value) if (holdsChangeable(value[name as keyof object])) return true
  return false
}

/** Builds a draft's entries while an adapter walks the host's messages, and then writes the guards' changes back. */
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

type Node = Record<string | number, unknown>

/**
 * The host's messages are shared with it, so whatever changes is copied first, and nothing else is. Returns the function
 * that gives a writable copy of what stands at a path in `root`, which is itself changed in place.
 */
export function copyOnWrite(root: unknown[]): <T = Node>(...path: (string | number)[]) => T {
  const copies = new Set<unknown>()
  function descend(parent: Node, key: string | number): Node {
    const child = parent[key] as Node
    if (copies.has(child)) return child
    parent[key] = Array.isArray(child) ? [...child] : { ...child }
    copies.add(parent[key])
    return parent[key] as Node
  }
  return <T>(...path: (string | number)[]) => path.reduce(descend, root as unknown as Node) as T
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
