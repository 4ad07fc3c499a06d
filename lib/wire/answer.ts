// One flight's answer, whatever carries it. It tells the guards what each event says, and keeps only totals.
import type {
  Content,
  Deny,
  Ending,
  Flight,
  HostPlan,
  Reading,
  Refusal,
  Remedy,
  Request,
  Retry,
  Tokens,
} from "../core/contract.ts"
import type { Failed, Observer } from "../core/pipeline.ts"
import type { Sink, WireFormat } from "./formats.ts"
import { quotaIn } from "./quota.ts"
import { quotable, readRefusal } from "./refusal.ts"

const MAX_ERROR_CHARS = 65_536
/** Each format's word for an answer that reached its limit on output. */
const OUT_OF_ROOM = /^(length|max_(output_)?tokens)$/i
const KEEP_ALIVES = ["ping", "keepalive"]

export interface Route {
  request: Request
  url: string
  format?: WireFormat
  body: string
  /** The body cannot be edited. */
  isSigned?: boolean
  /** What the host would do about a failure, unless the host will say so itself. */
  planFor(failure: Refusal & Reading): HostPlan | undefined
}

export class Answer {
  /** Once it has ended: what the guards want done in place of the rest, which is for the transport to do. */
  remedy?: Promise<Remedy | undefined>
  ended = false
  contentChars = 0
  /** Called if the answer reaches its limit on output, before the host sees it end. It may have done nothing but reason. */
  outOfRoom?: (hasSpoken: boolean) => Promise<Remedy | undefined>
  #hasSpoken = false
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
  /** Its last event has come. Over HTTP it ends only with its stream, as Go and Zen state the cost after that event. */
  isDone = false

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
    this.#readQuota(headers)
  }

  #readQuota(source: unknown): void {
    const quota = quotaIn(source)
    if (quota) this.#observer.quota(quota)
  }

  /** Reads one event. Returns false if it is not JSON. */
  read(event: string): boolean {
    const { format } = this.route
    if (this.ended || !format) return true
    try {
      this.#event = event
      const parsed = JSON.parse(event)
      if (!KEEP_ALIVES.includes(parsed.type)) this.#observer.event()
      this.#readQuota(parsed)
      format.read(parsed, this.#sink)
    } catch (error) {
      return !(error instanceof SyntaxError)
    }
    return true
  }

  /** Reads a frame of a WebSocket. That has no status, so its first frame stands for the response. */
  readFrame(frame: string): void {
    if (!this.#status) this.responded(200, new Headers())
    this.read(frame)
    if (this.isDone) this.close("complete")
  }

  /** The provider answered with an error status. */
  refused(text: string): void {
    this.#fail("refused", { status: this.#status, text })
  }

  /** The connection failed or timed out. */
  lost(text: string): void {
    if (this.#finish || this.isDone) this.close("complete")
    else this.#fail("broken", { text, lost: true })
  }

  /** The answer has ended with no error from the provider. A host often cancels one that it has read to its finish. */
  close(how: "complete" | "broken" | "cancelled"): void {
    this.#end(this.#finish || this.isDone ? "complete" : how)
  }

  readonly #sink: Sink = {
    content: (kind: Content["kind"], text) => {
      if (!text || typeof text !== "string" || this.ended) return
      this.contentChars += text.length
      this.#hasSpoken ||= kind !== "reasoning" && text.trim() !== ""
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
    done: () => {
      this.isDone = true
    },
    error: (error) => {
      const { status, code } = Object(error)
      const named = [status, code].find((value) => Number.isInteger(value) && value >= 400 && value < 600)
      this.#fail("refused", { status: named, text: this.#event.trim() })
    },
  }

  #fail(how: Ending["how"], { text, ...rest }: Refusal): void {
    if (this.ended) return
    const { format, body, isSigned, planFor } = this.route
    const failure = withReading({ ...rest, text: text.slice(0, MAX_ERROR_CHARS), headers: this.#headers })
    // Only a known format's body can be edited.
    this.#end(how, { ...failure, format, body: format && !isSigned ? body : undefined, host: planFor(failure) })
  }

  #cutShort(reason: Deny | Retry): void {
    if (this.ended) return
    this.#end("cut", reason)
    this.#cut.abort()
  }

  #end(how: Ending["how"], cause?: Failed | Deny | Retry): void {
    if (this.ended) return
    this.ended = true
    const usage = this.#tokens && { ...this.#tokens, cost: this.#cost }
    const ending = { how, status: this.#status, usage, finish: this.#finish, contentChars: this.contentChars }
    this.remedy = this.#observer.ended(ending, cause)
    if (!cause && OUT_OF_ROOM.test(this.#finish ?? "")) this.remedy = this.outOfRoom?.(this.#hasSpoken)
  }
}

export function withReading(refusal: Refusal): Refusal & Reading {
  return { ...refusal, ...(refusal.lost ? { kind: "busy", words: quotable(refusal.text) } : readRefusal(refusal)) }
}

const isAmount = (value: unknown): value is number => Number.isFinite(value) && (value as number) >= 0
