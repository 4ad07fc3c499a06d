// Sessions, and the requests that they send to a model.

export interface Session {
  id: string
  /** The parent first, the root last. */
  ancestors: string[]
  root: string
}

/** A title is any request that the host makes beside the session's work. */
export type RequestKind = "step" | "compaction" | "title"

export interface Tokens {
  /** Excludes the cached tokens. */
  input: number
  /** Includes reasoning. */
  output: number
  cacheRead: number
  cacheWrite: number
}

export interface Usage extends Tokens {
  /** In US dollars. */
  cost: number
}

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
  /** What the host's price list makes of these tokens, in US dollars. */
  costOf(tokens: Tokens): number
}

/** One try at getting an answer. A retry is another `Request`. */
export interface Request {
  session: Session
  kind: RequestKind
  agent: string
  model: Model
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
