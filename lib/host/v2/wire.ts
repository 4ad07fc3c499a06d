// The hooks through which 2.x shows a request's flight, over HTTP and over a WebSocket. A failure reaches the host as it
// came, and whatever is to be done about it is done in the `retry` hook.
import type { SessionHooks } from "@opencode/plugin/promise/session"
import { isWireOn } from "../../config/opencode.ts"
import { Attempt } from "../../core/attempt.ts"
import type { HostPlan, Reading, Refusal } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import { type Answer, withReading } from "../../wire/answer.ts"
import { formatOf } from "../../wire/formats.ts"
import { inPlaceOf, leaving, publicPart, receive, takeOff, textOf } from "../../wire/http.ts"
import type { Divert } from "../../wire/stream.ts"
import { noteSight } from "../common/sight.ts"
import { notesOn } from "./notes.ts"

/** The host sends a request this often at most, and then does not ask its `retry` hook. */
const MOST_TRIES = 11
/** When a title's connection fails, no hook says so. */
const TITLE_HEADERS_MS = 60_000
/** The host answers an overflow that it recognises with a summary and not a retry, so this must not read like one. */
const NEUTRAL = { type: "invalid_request_error", message: "The provider refused this request for its size." }

type Where = { sessionID: string; kind: string }

const isTitle = ({ kind }: Where): boolean => kind !== "primary" && kind !== "compaction"

function planFor(tracked: Tracked, { kind, status = 0, headers }: Refusal & Reading): HostPlan {
  const triesLeft = MOST_TRIES - (notesOn(tracked).tries ?? 1)
  // Inside a stream, the host retries whatever it does not know to be final.
  const mayPass = kind === "busy" || status >= 500 || status === 429 || (kind === "other" && !status)
  return { triesLeft, retries: triesLeft > 0 && mayPass && headers?.get("x-should-retry") !== "false" }
}

/** Only a stream that a guard ends, and an overflow, which would not reach the `retry` hook, become another error. */
const divertFor =
  (tracked: Tracked): Divert =>
  (remedy) => {
    const { failure } = tracked.work ?? {}
    if (!failure) return new Error("message" in remedy ? remedy.message : NEUTRAL.message)
    const isHidden = failure.kind === "size" && failure.canRetry && remedy.action !== "surface"
    return isHidden ? new Error(NEUTRAL.message) : undefined
  }

export function wireHooks(pipeline: Pipeline) {
  const { requests, sessions } = pipeline
  /** By session, as the `Request` may be replaced by another plugin between the two hooks. */
  const titleAnswers = pipeline.keep("title answers", () => new WeakMap<Tracked, Answer[]>())

  /** Returns the flight's answer, or why it is denied. */
  async function depart(
    tracked: Tracked,
    where: Where,
    url: string,
    body: string,
  ): Promise<Answer | string | undefined> {
    const attempt = await leaving(requests, tracked, isTitle(where))
    if (!(attempt instanceof Attempt)) return attempt?.message
    const format = formatOf(url)
    noteSight(attempt.request.model, format ? "seen" : "unreadable")
    return takeOff(requests, tracked, attempt, { url, format, body, planFor: (failure) => planFor(tracked, failure) })
  }

  async function request(event: SessionHooks["http.request"]): Promise<string | undefined> {
    const tracked = await sessions.claim(event.sessionID)
    const body = await event.request.clone().text()
    const answer = await depart(tracked, event, publicPart(event.request.url), body)
    if (typeof answer !== "object") return answer
    if (answer.route.body !== body) event.request = new Request(event.request, { body: answer.route.body })
    if (isTitle(event)) awaitTitle(tracked, answer)
    else notesOn(tracked).answer = answer
    return undefined
  }

  function awaitTitle(tracked: Tracked, answer: Answer): void {
    const awaited = [...(titleAnswers.get(tracked) ?? []).filter(({ ended }) => !ended), answer]
    titleAnswers.set(tracked, awaited)
    setTimeout(() => titleAnswers.get(tracked)?.includes(answer) && answer.close("broken"), TITLE_HEADERS_MS).unref()
  }

  async function response(event: SessionHooks["http.response"]): Promise<void> {
    const tracked = await sessions.claim(event.sessionID)
    const answer = isTitle(event) ? titleAnswers.get(tracked)?.shift() : notesOn(tracked).answer
    const isCurrent = isTitle(event) || answer?.route.request === tracked.work?.request
    const isWatched = answer && isCurrent && (!answer.ended || answer.cut.aborted)
    if (!isWatched && (isTitle(event) || event.response.status < 400)) return
    const outcome = await (isWatched ? receive(event.response, answer, divertFor(tracked)) : unwatched(tracked, event))
    event.response = outcome instanceof Response ? outcome : Response.json({ error: NEUTRAL }, { status: 400 })
  }

  /** With the wire off, an error's status and text are still read. */
  async function unwatched(tracked: Tracked, { response }: SessionHooks["http.response"]): Promise<Response | Error> {
    const failure = withReading({ status: response.status, headers: response.headers, text: await textOf(response) })
    if (tracked.work) await requests.failed(tracked, tracked.work, { ...failure, host: planFor(tracked, failure) })
    tracked.advance({ type: "failed" })
    return inPlaceOf(response, tracked.work?.remedy, divertFor(tracked))
  }

  async function send(event: SessionHooks["experimental.ws.send"]): Promise<string | undefined> {
    const tracked = await sessions.claim(event.sessionID)
    const base = tracked.work?.request.model.baseURL ?? "wss://unknown"
    const answer = await depart(tracked, event, publicPart(`${base}/responses`), event.frame)
    if (typeof answer !== "object") return answer
    notesOn(tracked).answer = answer
    event.frame = answer.route.body
    return undefined
  }

  async function receiveFrame(event: SessionHooks["experimental.ws.receive"]): Promise<void> {
    const tracked = sessions.owned(event.sessionID)
    const answer = tracked && notesOn(tracked).answer
    answer?.readFrame(event.frame)
    const remedy = answer?.ended && (await answer.remedy)
    if (!tracked || !remedy || !divertFor(tracked)(remedy)) return
    // The server is still answering a flight that was cut. A frame that is no event makes the host drop the socket.
    event.frame = answer.cut.aborted ? NEUTRAL.message : JSON.stringify({ type: "error", status: 400, error: NEUTRAL })
  }

  async function retry(event: SessionHooks["retry"]): Promise<void> {
    const tracked = await sessions.claim(event.sessionID)
    const { work } = tracked
    const notes = notesOn(tracked)
    if (!work) return
    // The wire has seen no failure if the connection failed, or if it is the host that finds fault with the answer.
    const { type, status, message: text } = event.error as { type: string; status?: number; message: string }
    const failure = withReading({ status, text, lost: /transport|timeout/.test(type) })
    const host = { ...planFor(tracked, failure), retries: event.decision.retry }
    await notes.answer?.remedy
    await requests.failed(tracked, work, { ...failure, host })
    notes.answer?.close("broken")
    Object.assign(notes, { tries: event.attempt, answer: undefined })
    tracked.advance({ type: "failed" })
    const { remedy } = work
    if (!remedy || remedy.action === "surface") return
    // The host shows this error, and would otherwise show what it made of the one that it was given.
    if (remedy.action !== "again") Object.assign(event.error, { message: remedy.message })
    else if (work.failure?.kind === "size") Object.assign(event.error, { message: work.failure.words })
    event.decision = remedy.action === "deny" ? { retry: false } : { retry: true, delay: delayFor(work, event) }
  }

  const always = { "http.response": response, retry }
  const watching = { "http.request": request, "experimental.ws.send": send, "experimental.ws.receive": receiveFrame }
  return isWireOn() ? { ...always, ...watching } : always
}

/** A step waits the rest where it is admitted. A summary is admitted again on the wire, where a wait would time out. */
function delayFor({ request, tries }: Attempt, { decision }: SessionHooks["retry"]): number {
  const next = tries.at(-1)?.next
  if (next?.action !== "wait") return 0
  return Math.max(decision.retry ? decision.delay : 0, request.kind === "step" ? 0 : next.ms)
}
