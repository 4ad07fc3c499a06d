// Sessions, the requests that they send, each one's flight on the wire, and what a guard can decide about it.
import type { Quota } from "./snapshot.ts"

export interface Session {
  id: string
  /** The parent first, the root last. */
  ancestors: string[]
  root: string
}

/** A title is any request that the host makes beside the session's work, such as 2.x's `/btw` too. */
export type RequestKind = "step" | "compaction" | "title"

export interface Tokens {
  /** Excludes the cached tokens. */
  input: number
  /** Includes reasoning. */
  output: number
  cacheRead: number
  cacheWrite: number
  /** The part of `cacheWrite` that is kept for an hour. */
  cacheWriteHour?: number
}

/** All the input, cached or not. */
export const inputOf = ({ input, cacheRead, cacheWrite }: Tokens): number => input + cacheRead + cacheWrite
export const tokensOf = (tokens: Tokens): number => inputOf(tokens) + tokens.output

export interface Usage extends Tokens {
  /** In US dollars. */
  cost: number
}

/** US dollars for a million tokens of each kind. */
export type Rates = Partial<Omit<Tokens, "cacheWriteHour">>

export interface Model {
  /** `provider/model` */
  name: string
  /** Its name in requests, which an alias in the config can differ from. */
  id?: string
  /** Token limits, each 0 when the model states none. */
  context: number
  input: number
  output: number
  /** Where the provider is configured to be, if the host says. */
  baseURL?: string
  accepts(mime: string): boolean
  /** What the host's price list makes of these tokens, in US dollars. `rates` replace the list's, each by itself. */
  costOf(tokens: Tokens, rates?: Rates): number
  /** The same by its maker's prices in the host's catalogue, whatever provider serves it. */
  listCostOf(tokens: Tokens, rates?: Rates): number
}

/** One try at getting an answer. A retry is another `Request`. */
export interface Request {
  session: Session
  kind: RequestKind
  agent: string
  model: Model
  variant?: string
  /** It stays `unsent` if it is denied, or cancelled while it waits. */
  outcome: "unsent" | "sent" | "answered" | "failed"
  /** It repeats a request that failed. */
  retry: boolean
  /** It repeats one on which the host had given up, or was about to. It may leave at this time, by `Date.now()`. */
  notBefore?: number
  /**
   * Aborts once the request is over, however that comes: denied, cancelled while it waited, or answered to the end.
   * It does not wait for the step's tools. Whatever a guard holds for the request, it releases here.
   */
  signal: AbortSignal
  /** An estimate of its input, and the most output that it asks for, which is 0 if unknown. */
  size(): { inputTokens: number; outputTokens: number }
}

/** The fields of a request's body in one provider's format. wire/formats.ts has an entry for each. */
export interface Format {
  messages: string
  /** The instructions and tools. */
  fixed: string[]
  /** Anywhere in a message: the strings that may be cut, and those that count but must stay whole. */
  texts: string[]
  sealed: string[]
  /** The `type` of a part that holds text, if parts have one. */
  textType?: string
  /** The limits on output, and the object that holds them unless that is the body. */
  outputLimits: string[]
  settings?: string
  /** The tool calls and the results in a message, and the fields that hold a call's id, a result's, and the input. */
  callsIn(message: Record<string, unknown>): Record<string, unknown>[]
  resultsIn(message: Record<string, unknown>): Record<string, unknown>[]
  toolFields: { call: string; result: string; input: string }
  attachmentIn(part: Record<string, unknown>): { mime: string; base64: string } | undefined
}

/** A request as the wire sees it, from the moment that it leaves to the end of its answer. */
export interface Flight {
  request: Request
  /** Unset for a format that the wire cannot read, whose content and usage it never reports. */
  format?: Format
  /** Without its query, which can hold a key. */
  url: string
  /** The JSON that is sent. Empty if it is not text. */
  body: string
  /** Stops the answer. Does nothing once the flight has ended. */
  end(reason: Deny | Retry): void
}

/** The next part of an answer. `call` is a tool call's name or input. */
export interface Content {
  kind: "text" | "reasoning" | "call"
  text: string
}

export interface Ending {
  /**
   * `complete`: the answer came to its end. `refused`: the provider sent an error. `broken`: the connection failed or
   * closed too soon. `cancelled`: the host stopped reading. `cut`: a guard ended it.
   */
  how: "complete" | "refused" | "broken" | "cancelled" | "cut"
  /** The response's status, unless none came. */
  status?: number
  /** The last that the provider reported, with a cost in US dollars only if it stated one. */
  usage?: Tokens & { cost?: number }
  /** The provider's word for why the answer ended. */
  finish?: string
  /** The length of all its content. */
  contentChars: number
}

/** One guard's view of one flight. Nothing here may wait, so a healthy stream is never held back. */
export interface Watcher {
  responded?(status: number, headers: Headers): void
  /** Any event but a keep-alive has come, with or without content. */
  event?(): void
  content?(content: Content): void
  quota?(quota: Quota): void
  /** Called exactly once, before the guards hear of a failure and before the request's signal aborts. */
  ended?(ending: Ending): void
}

/** The request is not sent, or the call does not run. The user or the model reads `message`. */
export interface Deny {
  action: "deny"
  /** A short name for the rule, such as "hard-limit". */
  code: string
  message: string
  /** The same call may pass later, so trying it again is no loop. */
  temporary?: boolean
}

/** The step is sent. Even if the model then stops, one more request is put to the guards, so that one can deny it. */
export interface LastStep {
  action: "last-step"
}

/** A stream is ended early with an error that the host retries. */
export interface Retry {
  action: "retry"
  message: string
}

export const deny = (code: string, message: string): Deny => ({ action: "deny", code, message })
