// What a failed request means, and what follows it.

/** A provider's error: a status, an error inside a stream, or a WebSocket frame. */
export interface Refusal {
  /** Unset for a lost connection, and for an error inside a stream that names none. */
  status?: number
  text: string
  /** The response's, if the wire saw it. Their values are never stored or logged. */
  headers?: Headers
  /** The host took it for a request that is too large. */
  overflow?: boolean
}

/** The one reading of an error, which all three plugins share. */
export interface Reading {
  /** `busy` may pass by itself, `quota` lasts until a reset or a payment, and `size` is cured by a smaller request. */
  kind: "size" | "busy" | "quota" | "other"
  /** The provider's own words, short and without the JSON round them. */
  words: string
  /** How long the provider asks to wait, if it says. */
  delayMs?: number
  /** Set if and only if the kind is `size`. */
  size?: Excess
}

/** Which limit a request was too large for. */
export interface Excess {
  name:
    | "contextLimit"
    | "maxBodyBytes"
    | "maxImages"
    | "maxImageBytes"
    | "maxImagePixels"
    | "maxPdfPages"
    | "maxDocuments"
    | "maxDocumentBytes"
    | "attachmentType"
  /** The limit, if the error names it. */
  value?: number
  /** The size that the provider counted, if the error names that too. */
  counted?: number
  /** The limit is a minute's tokens, which the input and the output asked for must fit together. */
  perMinute?: true
  /** The type of attachment that is not taken, if the error says which. */
  type?: "image" | "pdf" | "audio" | "video"
}

export interface Failure extends Refusal, Reading {
  /** The JSON that was refused, if the wire saw it and knows its format. */
  body?: string
  /** The request can be sent again in this turn. It cannot on 1.x without the wire, or once 2.x's retries are spent. */
  canRetry: boolean
}

/** What the guards know that bears on a failure. Each states facts, and none decides. */
export interface Means {
  /** context-guard can make the request smaller. `named`: the error names a size that this request exceeds. */
  smaller?: "named" | "guess"
  /** For the user to read after the provider's error, if the turn ends with it. */
  advice?: string
  /** The working time that the user's `minutes` leaves. */
  clockMs?: number
  /** The user's `waitMinutes`. */
  waitMs?: number
}

/**
 * `host`: the host gets the error as it came. `smaller`: the request is fitted and sent again. `wait`: it is sent again
 * after `ms`. `stop`: the stated delay outlasts the user's clock. `fail`: the turn ends with the provider's first error.
 */
export type Next = { action: "host" | "smaller" | "stop" | "fail" } | { action: "wait"; ms: number }
