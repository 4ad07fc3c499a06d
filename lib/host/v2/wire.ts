// The hooks through which 2.x shows a request's flight, over HTTP and over a WebSocket. A failure reaches the host as it
// came, and what follows it is decided in the `retry` hook, where the host says what it plans.
import type { SessionHooks } from "@opencode/plugin/promise/session"
import { messageOf, modelOf, printable } from "../../base/text.ts"
import { isWireOn } from "../../config/opencode.ts"
import type { HostPlan, Reading, Refusal } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { TrackedRequest, TrackedSession } from "../../core/session.ts"
import { type Answer, withReading } from "../../wire/answer.ts"
import { lastTextIn } from "../../wire/formats.ts"
import { type Divert, depart, eventStream, inPlaceOf, publicPart, receive, textOf } from "../../wire/http.ts"
import type { Client } from "./client.ts"
import { notesOn } from "./events.ts"

/** After this many retries of a step, the host no longer asks its `retry` hook. */
const RETRIES = 10
/** When a title's connection fails, no hook says so. */
const TITLE_HEADERS_MS = 60_000
/** The host answers an overflow that it recognises with a summary and not a retry, so this must not read like one. */
const NEUTRAL = { type: "invalid_request_error", message: "The provider refused this request for its size." }
/** Each format's words for an answer that came to its own end. */
const WHOLE = /^(stop|end_turn|eos|completed|tool_)/i

/** A request with this header is never sent, and gets the header's text as its error. */
export const DENIAL = "x-guardrails-denial"

type Where = { sessionID: string; kind: string }

const isTitle = ({ kind }: Where): boolean => kind !== "primary" && kind !== "compaction"

/** An overflow may never reach the `retry` hook, so what follows a refusal for size is decided on the wire. */
const planFor =
  ({ hostRetries }: TrackedRequest) =>
  ({ kind, status = 0 }: Refusal & Reading): HostPlan | undefined => {
    const triesLeft = RETRIES - hostRetries
    return kind === "size" ? { triesLeft, retries: triesLeft > 0 && (status === 429 || status >= 500) } : undefined
  }

/** Only a stream that a guard ends, and such a refusal for size, become another error. */
const divertFor =
  ({ request }: TrackedSession): Divert =>
  (remedy) => {
    if (!request?.failure) return new Error("message" in remedy ? remedy.message : NEUTRAL.message)
    return request.hostRetries < RETRIES && remedy.action !== "surface" ? new Error(NEUTRAL.message) : undefined
  }

export function wireHooks(pipeline: Pipeline, client: Client) {
  function writtenFor({ sessionID, kind }: Where): Response | undefined {
    const tracked = kind === "compaction" ? pipeline.owned(sessionID) : undefined
    const written = tracked && notesOn(tracked).summary?.written
    return written?.bodyUsed ? undefined : written
  }

  /** Returns the body to send, or why the request is denied. Answers are kept by session, as a plugin may replace a `Request`. */
  async function leave(
    where: Where,
    url: string,
    body: string,
    headers?: Headers,
  ): Promise<{ body: string; denial?: string }> {
    const tracked = await pipeline.claim(where.sessionID)
    const leaving = await depart(
      pipeline,
      tracked,
      { isTitle: isTitle(where), url: publicPart(url), body, headers },
      planFor,
    )
    if (!leaving || "denial" in leaving) return { body, denial: leaving?.denial.message }
    const { answer } = leaving
    const notes = notesOn(tracked)
    if (isTitle(where)) {
      notes.titleAnswers = [...(notes.titleAnswers ?? []).filter(({ ended }) => !ended), answer]
      setTimeout(() => notes.titleAnswers?.includes(answer) && answer.close("broken"), TITLE_HEADERS_MS).unref()
    } else notes.answer = answer
    return { body: answer.route.body }
  }

  async function request(event: SessionHooks["http.request"]): Promise<string | undefined> {
    const { url, headers } = event.request
    if (headers.has(DENIAL) || writtenFor(event))
      return void Object.assign(event, { request: new Request("data:,", { headers }) })
    const isZstd = headers.get("content-encoding") === "zstd"
    const bytes = Buffer.from(await event.request.clone().arrayBuffer())
    const given = (isZstd ? await Bun.zstdDecompress(bytes) : bytes).toString()
    const { body, denial } = await leave(event, url, given, headers)
    if (body !== given)
      event.request = new Request(event.request, { body: isZstd ? await Bun.zstdCompress(body) : body })
    return denial
  }

  async function response(event: SessionHooks["http.response"]): Promise<void> {
    const message = decodeURIComponent(event.request.headers.get(DENIAL) ?? "")
    const own = message ? Response.json({ error: { message } }, { status: 400 }) : writtenFor(event)
    if (own) return void Object.assign(event, { response: own })
    const tracked = await pipeline.claim(event.sessionID)
    const notes = notesOn(tracked)
    const current = notes.answer?.route.request === tracked.request ? notes.answer : undefined
    const answer = isTitle(event) ? notes.titleAnswers?.shift() : current
    const isWatched = answer && (!answer.ended || answer.cut.aborted)
    if (!isWatched && (isTitle(event) || event.response.status < 400)) return
    const outcome = await (isWatched ? receive(event.response, answer, divertFor(tracked)) : unwatched(tracked, event))
    event.response = outcome instanceof Response ? outcome : Response.json({ error: NEUTRAL }, { status: 400 })
  }

  /** With the wire off, an error's status and text are still read. */
  async function unwatched(tracked: TrackedSession, { response }: SessionHooks["http.response"]) {
    const { request } = tracked
    const failure = withReading({ status: response.status, headers: response.headers, text: await textOf(response) })
    const remedy = request && (await pipeline.failed(request, { ...failure, host: planFor(request)(failure) }))
    return inPlaceOf(response, remedy, divertFor(tracked))
  }

  async function send(event: SessionHooks["experimental.ws.send"]): Promise<string | undefined> {
    const base = pipeline.owned(event.sessionID)?.request?.model?.baseURL ?? "wss://unknown"
    const { body, denial } = await leave(event, `${base}/responses`, event.frame)
    event.frame = body
    return denial
  }

  async function receiveFrame(event: SessionHooks["experimental.ws.receive"]): Promise<void> {
    const tracked = pipeline.owned(event.sessionID)
    const answer: Answer | undefined = tracked && notesOn(tracked).answer
    answer?.readFrame(event.frame)
    const remedy = answer?.ended && (await answer.remedy)
    if (!tracked || !remedy || !divertFor(tracked)(remedy)) return
    // The server is still answering a flight that was cut. A frame that is no event makes the host drop the socket.
    event.frame = answer.cut.aborted ? NEUTRAL.message : JSON.stringify({ type: "error", status: 400, error: NEUTRAL })
  }

  async function retry(event: SessionHooks["retry"]): Promise<void> {
    const tracked = await pipeline.claim(event.sessionID)
    const { request } = tracked
    if (!request?.judged) return
    // The wire has seen no failure if the connection failed, or if it is the host that finds fault with the answer.
    const { type, status, message: text } = event.error as { type: string; status?: number; message: string }
    const lost = /transport|timeout/.test(type)
    if (lost) notesOn(tracked).answer?.lost(text)
    notesOn(tracked).answer?.close("broken")
    // The host counts the first try as 1, and names the one that would come next.
    request.hostRetries = event.attempt - 2
    const maySwitch = request.kind === "step" || (await canBeWrittenElsewhere(tracked, request))
    const host = { retries: event.decision.retry, triesLeft: RETRIES - request.hostRetries, maySwitch }
    const remedy = await pipeline.failed(request, { ...withReading({ status, text, lost }), host })
    if (!remedy || remedy.action === "surface") return
    const { kind, model, tries } = request
    const isHandedOver = kind === "compaction" && tries.at(-1)?.next.action === "switch"
    if (isHandedOver && modelOf(request.standIn ?? "") !== model.name) await summarise(tracked, request)
    if (remedy.action !== "deny")
      return void Object.assign(event, { decision: { retry: true, delay: delayFor(request, event) } })
    // Before any content, `run` prints the provider's error alone. To show our words, it must ask again and be refused.
    const isUnsaid = request.kind === "step" && !notesOn(tracked).answer?.contentChars && !text.includes(remedy.message)
    // For some limits the host has advice of its own.
    const advice = /^provider\.(go|free|budget|chatgpt)-limit$/.test(type) ? `\n${printable(text)}` : ""
    if (isUnsaid) tracked.interruption = { ...remedy, message: remedy.message + advice }
    else Object.assign(event.error, { message: remedy.message })
    event.decision = isUnsaid ? { retry: true, delay: 0 } : { retry: false }
  }

  /** The summary is the session's own model's, in a form that the wire can answer. */
  async function canBeWrittenElsewhere(tracked: TrackedSession, { model, failure }: TrackedRequest): Promise<boolean> {
    const { summary } = notesOn(tracked)
    const instruction = failure?.format && failure.body && lastTextIn(failure.body, failure.format)
    if (!summary || !instruction) return false
    summary.instructions.add(instruction)
    summary.isSessions ??= modelOf((await client.chosenModel(tracked.session.id)) ?? "") === model.name
    return summary.isSessions
  }

  /**
   * The host sends a summary again to the same model, so the session's new one is asked here, in the host's words. If
   * that fails too, the host's retry does go out, and what follows it allows for both failures.
   */
  async function summarise(tracked: TrackedSession, request: TrackedRequest): Promise<void> {
    const { summary, answer } = notesOn(tracked)
    const format = answer?.route.format
    if (!summary || !format) return
    const model = modelOf(request.standIn ?? "")
    const asked = () => tracked.titles.findLast((one) => one.model.name === model)
    summary.isBeingWritten = true
    try {
      const text = await client.ask(tracked.session.id, [...summary.instructions].join("\n\n"))
      // Half a summary must not take the place of the history.
      const { finish = "stop" } = asked() ?? {}
      if (!WHOLE.test(finish)) throw new Error(`Its summary ended early (${finish}).`)
      summary.written = eventStream(format.answer(text))
    } catch (error) {
      const failure = { ...(asked()?.failure ?? withReading({ text: messageOf(error) })), canRetry: true }
      request.tries.push({ failure, model, retries: false, next: { action: "host" }, at: Date.now() })
    }
    summary.isBeingWritten = false
  }

  const always = { "http.response": response, retry }
  const watching = { "http.request": request, "experimental.ws.send": send, "experimental.ws.receive": receiveFrame }
  return isWireOn() ? { ...always, ...watching } : always
}

/** A step waits the rest where it is admitted. A summary is admitted again on the wire, where a wait would time out. */
function delayFor({ kind, tries }: TrackedRequest, { decision }: SessionHooks["retry"]): number {
  const next = tries.at(-1)?.next
  if (next?.action !== "wait") return 0
  return Math.max(decision.retry ? decision.delay : 0, kind === "step" ? 0 : next.ms)
}
