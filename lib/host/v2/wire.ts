// The hooks through which 2.x shows a request's flight, over HTTP and over a WebSocket. Whatever the guards want done
// about a step or summary, the host is given an error that reaches its `retry` hook, and the remedy is applied there.
import type { SessionHooks } from "@opencode/plugin/promise/session"
import { isWireOn } from "../../config/wire.ts"
import { Attempt } from "../../core/attempt.ts"
import type { Remedy, Retry } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import type { Answer, Route } from "../../wire/answer.ts"
import { formatOf } from "../../wire/formats.ts"
import { leaving, publicPart, receive, takeOff, textOf } from "../../wire/http.ts"
import { noteSight } from "../common/sight.ts"
import { notesOn } from "./notes.ts"

/** The host sends a request this often at most, and then does not ask its `retry` hook. */
const MOST_TRIES = 11
/** When a title's connection fails, no hook says so. */
const TITLE_HEADERS_MS = 60_000
/** The host answers an overflow that it recognises with a summary and not a retry, so this must not read like one. */
const NEUTRAL = { type: "invalid_request_error", message: "The guardrails have taken this request back." }

type Where = { sessionID: string; kind: string }

const isTitle = ({ kind }: Where): boolean => kind !== "primary" && kind !== "compaction"

const errorFor = (remedy: Remedy | Retry): Error => new Error("message" in remedy ? remedy.message : NEUTRAL.message)

export function wireHooks(pipeline: Pipeline) {
  const { requests, sessions } = pipeline
  /** By session, as the `Request` may be replaced by another plugin between the two hooks. */
  const titleAnswers = pipeline.keep("title answers", () => new WeakMap<Tracked, Answer[]>())

  function remediesFor(tracked: Tracked, where: Where): Route["remedies"] {
    if (isTitle(where)) return { status: ["resend"], stream: [] }
    const again: Remedy["action"][] = where.kind === "primary" ? ["deny", "reshape", "resend"] : ["deny", "resend"]
    const stream = (notesOn(tracked).tries ?? 1) < MOST_TRIES ? again : []
    return { status: ["surface", ...stream], stream }
  }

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
    return takeOff(requests, tracked, attempt, { url, format, body, remedies: remediesFor(tracked, where) })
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
    if (isTitle(event)) return titleResponse(tracked, event, titleAnswers.get(tracked)?.shift())
    const { answer } = notesOn(tracked)
    const isWatched = answer && answer.route.request === tracked.work?.request && (!answer.ended || answer.cut.aborted)
    const outcome = isWatched ? await receive(event.response, answer, errorFor) : await unwatched(tracked, event)
    if (outcome)
      event.response = outcome instanceof Response ? outcome : Response.json({ error: NEUTRAL }, { status: 400 })
  }

  /** The host never retries a title, so one is sent again from here. */
  async function titleResponse(tracked: Tracked, event: SessionHooks["http.response"], first?: Answer): Promise<void> {
    let answer: Answer | string | undefined = first
    while (typeof answer === "object") {
      const outcome = await receive(event.response, answer, errorFor)
      if (outcome instanceof Response) event.response = outcome
      if (outcome instanceof Response || outcome.action !== "resend") return
      const next: Answer | string | undefined = await depart(tracked, event, answer.route.url, answer.route.body)
      if (typeof next !== "object") return
      const { url, method, headers } = event.request
      const again = await fetch(url, { method, headers, body: next.route.body, signal: next.cut }).catch(
        () => undefined,
      )
      if (!again) return next.close("broken")
      event.response = again
      answer = next
    }
  }

  /** With the wire off, an error's status and text are still read. */
  async function unwatched(
    tracked: Tracked,
    event: SessionHooks["http.response"],
  ): Promise<Remedy | Retry | undefined> {
    const { status } = event.response
    if (status < 400 || !tracked.work) return undefined
    const refusal = { status, text: await textOf(event.response), remedies: remediesFor(tracked, event).stream }
    const remedy = await requests.refused(tracked, tracked.work, refusal)
    tracked.advance({ type: "failed" })
    return remedy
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
    if (!answer?.ended || !(await answer.remedy)) return
    // The server is still answering a flight that was cut. A frame that is no event makes the host drop the socket.
    event.frame = answer.cut.aborted ? NEUTRAL.message : JSON.stringify({ type: "error", status: 400, error: NEUTRAL })
  }

  async function retry(event: SessionHooks["retry"]): Promise<void> {
    const tracked = await sessions.claim(event.sessionID)
    const { work } = tracked
    const notes = notesOn(tracked)
    if (!work) return
    notes.answer?.close("broken")
    const { status, message: text } = event.error as { status?: number; message: string }
    const where = { sessionID: event.sessionID, kind: work.request.kind === "step" ? "primary" : "compaction" }
    const remedy = await requests.refused(tracked, work, { status, text, remedies: remediesFor(tracked, where).stream })
    Object.assign(notes, { tries: event.attempt, answer: undefined })
    tracked.advance({ type: "failed" })
    if (!remedy || remedy.action === "surface") return
    // The host shows this error, and would otherwise show what it made of the one that it was given.
    if ("message" in remedy) Object.assign(event.error, { message: remedy.message })
    event.decision = remedy.action === "deny" ? { retry: false } : { retry: true, delay: 0 }
  }

  const always = { "http.response": response, retry }
  const watching = { "http.request": request, "experimental.ws.send": send, "experimental.ws.receive": receiveFrame }
  return isWireOn() ? { ...always, ...watching } : always
}
