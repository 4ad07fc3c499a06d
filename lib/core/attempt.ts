// One request, from the moment that the guards are asked about it until it is over.
import type { Remedy } from "./decision.ts"
import type { FailedTry, Failure } from "./failure.ts"
import type { Flight } from "./flight.ts"
import type { Request } from "./request.ts"

export type Asked = Pick<Request, "kind" | "agent" | "model" | "size">

export class Attempt {
  readonly request: Request
  /** `admitted` until the wire sees it. It `failed` if no whole answer came. */
  stage: "asked" | "admitted" | "flying" | "answered" | "failed" = "asked"
  /** Set while it flies. */
  flight?: Flight
  /** The tries that have failed in a row, this one too once it has been decided what follows it. */
  tries: FailedTry[] = []
  /** How it failed, which the guards hear of once, and what is done about that. */
  failure?: Failure
  remedy?: Remedy
  /** The body to send in place of the host's. */
  body?: string
  readonly #over = new AbortController()

  constructor(request: Omit<Request, "signal">) {
    this.request = { ...request, signal: this.#over.signal }
  }

  get isOver(): boolean {
    return this.#over.signal.aborted
  }

  close(): void {
    // Without a reason, each abort makes an error and its stack.
    this.#over.abort("over")
  }
}
