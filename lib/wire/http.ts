// A request over HTTP, from the host's side of `fetch` to the provider's and back. Server-sent events are read as they
// pass to the host, which gets the same bytes and sets the pace.
import { messageOf } from "../base/text.ts"
import type { Deny, Remedy } from "../core/contract.ts"
import type { Pipeline } from "../core/pipeline.ts"
import { TrackedRequest, type TrackedSession } from "../core/session.ts"
import { Answer, type Route } from "./answer.ts"
import { formatOf } from "./formats.ts"

/** A URL without its query and credentials, which can hold a key. */
export function publicPart(url: string): string {
  const { origin, pathname } = new URL(url)
  return origin + pathname
}

export interface Outgoing {
  isTitle: boolean
  url: string
  body: string
  headers?: Headers
}

/**
 * Finds the request that is leaving now and lets the guards watch it. Returns its answer, which has yet to come, or why
 * it is denied, or nothing for traffic that is no request of the session's. `edited` replaces the host's body.
 */
export async function depart(
  pipeline: Pipeline,
  tracked: TrackedSession,
  { isTitle, url, body, headers }: Outgoing,
  planFor: (request: TrackedRequest) => Route["planFor"],
): Promise<{ answer: Answer; request: TrackedRequest; edited?: string } | { denial: Deny } | undefined> {
  const known = isTitle ? tracked.titles : [tracked.request ?? []].flat()
  const failed = known.findLast(({ outcome }) => outcome === "failed")
  const request =
    known.find(({ outcome, seen, signal }) => outcome === "sent" && !seen && !signal.aborted) ??
    // Some retries pass no hook, so they are admitted here.
    (failed && (await pipeline.admit(tracked, failed, failed)))
  if (!(request instanceof TrackedRequest)) return request && { denial: request }
  if (request.signal.aborted) return undefined
  // AWS signs the body before we see it, and would refuse one that was edited.
  const isSigned = headers?.get("authorization")?.startsWith("AWS4-")
  const format = formatOf(url)
  const edited = isSigned ? undefined : pipeline.rewrite(request, body, format)
  const route = { request, url, isSigned, format, body: edited ?? body, planFor: planFor(request) }
  return { request, edited, answer: new Answer(route, (flight) => pipeline.watch(request, flight)) }
}

/** Returns the response for the host, or the error that it gets in its place. */
export async function receive(response: Response, answer: Answer, divert: Divert): Promise<Response | Error> {
  answer.responded(response.status, response.headers)
  if (response.status === 200) return tap(response, answer, divert)
  if (response.status < 400) answer.close("complete")
  else answer.refused(await textOf(response))
  return inPlaceOf(response, await answer.remedy, divert)
}

export function inPlaceOf<T>(original: T, remedy: Remedy | undefined, divert: Divert): T | Response | Error {
  if (remedy?.action === "surface") {
    return new Response(remedy.text, { status: remedy.status, headers: { "content-type": "application/json" } })
  }
  const ending = remedy && divert(remedy)
  return ending === "empty" ? eventStream([]) : (ending ?? original)
}

export function eventStream(events: object[]): Response {
  const text = events.map((event) => `${DATA} ${JSON.stringify(event)}\n\n`).join("")
  return new Response(text, { headers: { "content-type": "text/event-stream" } })
}

/** An error's text, which stays there for the host to read. */
export const textOf = (response: Response): Promise<string> =>
  response
    .clone()
    .text()
    .catch(() => "")

const LATE_COST_MS = 500
const NEWLINE = 10
const DATA = "data:"
/** A longer event passes unread. */
const MAX_EVENT_BYTES = 32 << 20
/** An event on several lines is parsed again at each, so it must be far shorter. */
const MAX_MULTILINE_CHARS = 1 << 16

/** What the host gets for a remedy: an error, an answer that ends with no finish, or else the failure as it came. */
export type Divert = (remedy: Remedy) => Error | "empty" | undefined

/** Splits bytes into events. It keeps only the line that is not complete yet. */
class Events {
  /** The pieces of that line, unless it is too long to keep. */
  #partial?: Uint8Array[] = []
  #partialBytes = 0
  /** The data of an event that is written on several lines. */
  #unread = ""

  constructor(readonly answer: Answer) {}

  /** Whether that line may turn out to be an event's data. */
  get inData(): boolean {
    const start = this.#partial ? Buffer.concat(this.#partial, Math.min(this.#partialBytes, DATA.length)) : ""
    return start.length > 0 && DATA.startsWith(start.toString())
  }

  push(chunk: Uint8Array): void {
    const complete = chunk.lastIndexOf(NEWLINE) + 1
    if (complete) {
      const bytes = this.#partial?.length ? Buffer.concat([...this.#partial, chunk]) : chunk
      // This spares making a Buffer of each chunk, which costs as much as decoding it.
      this.#readLines(Buffer.prototype.toString.call(bytes, "utf8", 0, bytes.length - chunk.length + complete))
      this.#partial = []
      this.#partialBytes = 0
    }
    if (complete === chunk.length) return
    this.#partialBytes += chunk.length - complete
    if (this.#partialBytes > MAX_EVENT_BYTES) this.#partial = undefined
    this.#partial?.push(chunk.slice(complete))
  }

  /** `text` is whole lines. */
  #readLines(text: string): void {
    for (let next = 0; next < text.length && !this.answer.ended; ) {
      const start = text.indexOf(DATA, next)
      if (start !== next) this.#unread = ""
      if (start < 0) return
      const startsLine = start === next || text.charCodeAt(start - 1) === NEWLINE
      next = text.indexOf("\n", start) + 1
      if (!startsLine) continue
      const line = text.slice(start + DATA.length, next)
      const data = this.#unread ? this.#unread + line : line
      const isRead = this.answer.read(data)
      if (!isRead && data.trim() === "[DONE]") this.answer.isDone = true
      this.#unread = isRead || this.answer.isDone || data.length > MAX_MULTILINE_CHARS ? "" : data
    }
  }
}

/** Returns the response that the host reads in place of `response`. */
function tap(response: Response, answer: Answer, divert: Divert): Response {
  const readable = answer.route.format && !/\bjson\b/.test(response.headers.get("content-type") ?? "")
  const source = (response.body ?? new Blob().stream()).getReader()
  const events = new Events(answer)
  /** Until content comes, the host gets only whole lines of data, so that an error can still be kept from it. */
  let held: Uint8Array[] = []
  const release = (): void => void source.cancel().catch(() => undefined)
  if (answer.cut.aborted) release()
  answer.cut.addEventListener("abort", release)

  function passable(chunk: Uint8Array): Uint8Array[] {
    if (readable && !answer.ended) events.push(chunk)
    const mayBeError = readable && !answer.ended && !answer.contentChars && events.inData
    if (!mayBeError && !held.length) return [chunk]
    const complete = mayBeError ? chunk.lastIndexOf(NEWLINE) + 1 : chunk.length
    const passed = complete ? [...held.splice(0), chunk.subarray(0, complete)] : []
    if (complete < chunk.length) held.push(chunk.subarray(complete))
    return passed
  }

  async function pull(host: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    for (let passed: Uint8Array[] = []; !passed.length; ) {
      let chunk: Uint8Array | undefined
      let lost: unknown
      try {
        chunk = (await source.read()).value
      } catch (error) {
        lost = error
        if ((error as Error)?.name === "AbortError") answer.close("cancelled")
        else answer.lost(messageOf(error))
      }
      const done = !chunk
      if (done && readable) events.push(Uint8Array.of(NEWLINE))
      if (done) answer.close(readable ? "broken" : "complete")
      passed = chunk ? passable(chunk) : held
      const remedy = answer.ended && (await answer.remedy)
      const ending = (remedy && divert(remedy)) || lost
      if (ending) {
        release()
        return ending === "empty" ? host.close() : host.error(ending)
      }
      for (const bytes of passed) host.enqueue(bytes)
      if (done) return host.close()
    }
  }

  async function readRest(): Promise<void> {
    for (let next = await source.read(); next.value; next = await source.read()) events.push(next.value)
  }

  async function cancel(reason: unknown): Promise<void> {
    // 2.x stops reading at the last event, and Go and Zen state the cost after it.
    if (answer.isDone && !answer.ended) await Promise.race([readRest().catch(() => undefined), Bun.sleep(LATE_COST_MS)])
    answer.close("cancelled")
    held = []
    return source.cancel(reason)
  }

  const { status, statusText, headers } = response
  return new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }), { status, statusText, headers })
}
