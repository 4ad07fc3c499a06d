// A request on the wire, from the moment that it leaves to the end of its answer.
import type { Deny, Retry } from "./decision.ts"
import type { Request, Usage } from "./request.ts"

export type Format = "chat" | "responses" | "anthropic" | "gemini"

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
  /** The last that the provider reported, at its own stated cost or else by the host's price list. */
  usage?: Usage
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
  /** Called exactly once, before the guards hear of a failure and before the request's signal aborts. */
  ended?(ending: Ending): void
}
