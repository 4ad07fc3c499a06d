// One flight's answer, whatever carries it. It tells the guards what each event says, and keeps only totals.
import type { Deny, Remedy, Retry } from "../core/decision.ts"
import type { Content, Ending, Flight, Format, Refusal } from "../core/flight.ts"
import type { Request, Tokens } from "../core/request.ts"
import type { Observer } from "../core/requests.ts"
import { READERS, type Sink } from "./formats.ts"

const MAX_ERROR_CHARS = 65_536

export interface Route {
  request: Request
  url: string
  format?: Format
  body: string
  /** What the host lets a guard do about an error that comes as a status, and about one inside a stream. */
  remedies: Record<"status" | "stream", Remedy["action"][]>
}

export class Answer {
  /** Once it has ended: what the guards want done in place of the rest, which is for the transport to do. */
  remedy?: Promise<Remedy | Retry | undefined>
  ended = false
  contentChars = 0
  readonly #observer: Observer
  readonly #cut = new AbortController()
  /** Aborts when a guard ends the flight. */
  readonly cut: AbortSignal = this.#cut.signal
  #status?: number
  #headers?: Headers
  #tokens?: Tokens
  #cost?: number
  #finish?: string
  #event = ""

  constructor(
    readonly route: Route,
    watch: (flight: Flight) => Observer,
  ) {
    const { request, url, format, body } = route
    this.#observer = watch({ request, url, format, body, end: (reason) => this.#cutShort(reason) })
    // The session may stop, or the host move on, without a word to the stream.
    request.signal.addEventListener("abort", () => this.close("cancelled"))
  }

  responded(status: number, headers: Headers): void {
    this.#status = status
    this.#headers = headers
    if (!this.ended) this.#observer.responded(status, headers)
  }

  /** Reads one event. Returns false if it is not JSON. */
  read(event: string): boolean {
    const { format } = this.route
    if (this.ended || !format) return true
    try {
      this.#event = event
      READERS[format](JSON.parse(event), this.#sink)
    } catch (error) {
      return !(error instanceof SyntaxError)
    }
    return true
  }

  /** Reads a frame of a WebSocket. That has no status, so its first frame stands for the response. */
  readFrame(frame: string): void {
    if (!this.#status) this.responded(200, new Headers())
    this.read(frame)
  }

  /** The provider answered with an error status. */
  refused(text: string): void {
    this.#refuse(this.#status, text, this.route.remedies.status)
  }

  /** The answer has ended with no error from the provider. A host often cancels one that it has read to its finish. */
  close(how: "complete" | "broken" | "cancelled"): void {
    this.#end(this.#finish ? "complete" : how)
  }

  readonly #sink: Sink = {
    content: (kind: Content["kind"], text) => {
      if (!text || typeof text !== "string" || this.ended) return
      this.contentChars += text.length
      this.#observer.content({ kind, text })
    },
    usage: (tokens, cost) => {
      this.#tokens ??= { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }
      for (const [kind, count] of Object.entries(tokens))
        if (isAmount(count)) this.#tokens[kind as keyof Tokens] = count
      if (isAmount(cost)) this.#cost = cost
    },
    finish: (reason) => {
      if (reason && typeof reason === "string") this.#finish = reason
    },
    done: () => this.close("complete"),
    error: (error) => {
      const { status, code } = Object(error)
      const named = [status, code].find((value) => Number.isInteger(value) && value >= 400 && value < 600)
      this.#refuse(named, this.#event.trim(), this.contentChars ? [] : this.route.remedies.stream)
    },
  }

  #refuse(status: number | undefined, text: string, remedies: Remedy["action"][]): void {
    // Only a known format's body can be edited.
    const body = this.route.format && this.route.body
    this.#end("refused", { status, text: text.slice(0, MAX_ERROR_CHARS), headers: this.#headers, body, remedies })
  }

  #cutShort(reason: Deny | Retry): void {
    if (this.ended) return
    this.#end("cut", reason)
    this.#cut.abort()
  }

  #end(how: Ending["how"], cause?: Refusal | Deny | Retry): void {
    if (this.ended) return
    this.ended = true
    const tokens = this.#tokens
    const usage = tokens && { ...tokens, cost: this.#cost || this.route.request.model.costOf(tokens) }
    const ending = { how, status: this.#status, usage, finish: this.#finish, contentChars: this.contentChars }
    this.remedy = this.#observer.ended(ending, cause)
  }
}

const isAmount = (value: unknown): value is number => Number.isFinite(value) && (value as number) >= 0
