// All that a guard knows of OpenCode. The adapters for 1.x and 2.x translate to and from these shapes.
import type { ConfigSpec, Loaded, Place } from "../config/layers.ts"
import type { State } from "../state/state.ts"

export type PluginName = "context-guard" | "tripwire" | "provider-concurrency"

export interface Host extends Place {
  state: State
  /** Whether a refused request can be made smaller and sent again in the same turn. */
  retriesInTurn: boolean
  /** Loads a plugin's config. The user is told what is wrong with it, and the guard is made anew when it changes. */
  configure<T>(spec: ConfigSpec<T>): Loaded<T>
  /** Shows the user a message, which never reaches the model. */
  notify(text: string, session?: Session): void
  /** The same, unless this text was already shown in this directory. */
  notifyOnce(text: string, session?: Session): void
  /** Every `provider/model` that the host knows. */
  models(): Promise<string[]>
  /** A value that outlives a reload of the plugin. */
  keep<T>(name: string, create: () => T): T
}

export interface Session {
  id: string
  /** The parent first, the root last. */
  ancestors: string[]
  root: string
}

export type RequestKind = "step" | "compaction" | "title"

export interface Request {
  session: Session
  kind: RequestKind
  agent: string
  /** `provider/model` */
  model: string
  /** The host is sending the previous request again after a failure. */
  retry: boolean
}

export interface Model {
  /** `provider/model` */
  name: string
  /** Token limits, each 0 when the model states none. */
  context: number
  input: number
  output: number
  accepts(mime: string): boolean
}

/** A request about to be sent. Guards set the writable fields, and the adapter applies them to its own copy. */
export interface Draft {
  readonly session: Session
  readonly kind: RequestKind
  readonly model: Model
  readonly entries: Entry[]
  /** It starts as the session's last step did, with the same instructions and tools. */
  readonly extendsLast: boolean
  /** Instructions and tool definitions: those that the host shows, and the usual size of those that it does not. */
  fixed(): { texts: string[]; unseenChars: number }
  /** The input tokens that the host recorded for its last step, and the entry that answered it. */
  counted(): Promise<{ tokens: number; answer: string } | undefined>
  /** The most output tokens that the window has room for. */
  outputRoom?: number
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
  carrier?: Text
  omitted?: boolean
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
  replacement?: string
  /** Sent after the text or its replacement. */
  rider?: string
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

export interface Usage {
  cost: number
  /** Excludes the cached tokens. */
  input: number
  /** Includes reasoning. */
  output: number
  cacheRead: number
  cacheWrite: number
}

/** A provider's error. `overflow` is set when the host took it for a request that is too large. */
export interface Refusal {
  status?: number
  text: string
  overflow?: boolean
}

export interface Call {
  id: string
  session: Session
  tool: string
  effect: "edit" | "read" | "command" | "delegate" | "compress" | "other"
  /** The input without its label, which models reword from one try to the next. */
  args: Record<string, unknown>
  /** The absolute path that a read names, and the part of it. */
  reads?: { file: string; range: unknown[] }
  /** Set by a guard that turns it away only for now, so that trying again is no loop. */
  postponed?: boolean
  delegation?: Delegation
}

export interface Delegation {
  agent: string
  /** A `provider/model` in the call that the host obeys. */
  requested?: string
  /** The child session that the call continues. */
  resumes?: string
  background: boolean
  /** The model that the host gives the agent. */
  model(): Promise<string | undefined>
}

export interface Outcome {
  result: string
  durationMs: number
  /** The call returned while its subagent runs on. */
  background: boolean
}

/** `admit` and `toolStarting` refuse by returning the reason. Whatever a guard throws is a fault, and stops nothing. */
export interface Guard {
  /** Set if `shape` makes every request fit, so that the host need not summarise an oversized first prompt. */
  fitsRequests?: boolean
  shape?(draft: Draft): Promise<void> | void
  admit?(request: Request): Promise<string | undefined> | string | undefined
  /** Returns true if the next attempt will be smaller. */
  refused?(request: Request, refusal: Refusal): boolean
  requestEnded?(request: Request, usage: Usage): void
  compacted?(session: Session): void
  toolStarting?(call: Call): Promise<string | undefined> | string | undefined
  childStarted?(call: Call, child: string): void
  toolEnded?(call: Call, outcome: Outcome): void
  /** The session stopped working, for now. */
  sessionEnded?(session: Session, aborted?: boolean): void
  sessionDeleted?(id: string): void
  command?: { name: string; description: string; run(session: Session, args: string): string }
}

export type CreateGuard = (host: Host) => Guard
