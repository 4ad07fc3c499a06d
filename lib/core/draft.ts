// A request's content in one form for both hosts, for guards to measure and change before it leaves.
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
