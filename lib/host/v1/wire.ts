// 1.x has no hook on the wire, so `fetch` is wrapped, below any auth plugin's own. A request is known by the session
// header that the host puts on it, so nothing of ours is added that could leave the process.
import { processWide } from "../../base/records.ts"
import { Attempt } from "../../core/attempt.ts"
import type { Remedy, Retry } from "../../core/contract.ts"
import { findSession, type Tracked } from "../../core/sessions.ts"
import type { Route } from "../../wire/answer.ts"
import { formatOf } from "../../wire/formats.ts"
import { leaving, publicPart, receive, takeOff } from "../../wire/http.ts"
import { noteSight } from "../common/sight.ts"
import { retriable, unretriable } from "./errors.ts"
import { notesOn } from "./notes.ts"

const SESSION_HEADERS = ["x-opencode-session-id", "x-session-affinity", "x-opencode-session"]
/** A title carries its session's header too, and only its text tells it from the step beside it. */
const TITLE = /"Generate a title for this conversation:\\n"/

type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

export function wrapFetch(): void {
  processWide("fetch", () => {
    const original = globalThis.fetch
    const wrapper: Fetch = (input, init) => {
      const tracked = senderOf(input, init)
      return tracked ? send(tracked, original, input, init) : original(input, init)
    }
    globalThis.fetch = Object.assign(wrapper, original)
    return true
  })
}

function senderOf(...[input, init]: Parameters<Fetch>): Tracked | undefined {
  try {
    const request = input instanceof Request ? input : undefined
    if ((init?.method ?? request?.method)?.toUpperCase() !== "POST") return undefined
    const headers = new Headers(init?.headers ?? request?.headers)
    return findSession(SESSION_HEADERS.map((name) => headers.get(name)).find(Boolean) ?? "")
  } catch {
    // Whatever is wrong with the arguments is for `fetch` to say.
    return undefined
  }
}

async function send(tracked: Tracked, fetch: Fetch, ...[input, init]: Parameters<Fetch>): Promise<Response> {
  const { wire } = notesOn(tracked)
  const route = await wire?.pipeline.safely(() => routeOf(input, init))
  if (!wire || !route) return fetch(input, init)
  const { pipeline } = wire
  const { requests } = pipeline
  const isTitle = tracked.titles.length > 0 && (!tracked.work || TITLE.test(route.body))
  const hostSignal = init?.signal ?? (input instanceof Request ? input.signal : undefined)
  const deadline = performance.now() + wire.patienceMs
  let refusal: Response | undefined

  while (true) {
    // A wait here counts against the host's timeouts. A long one goes on in the host's own retry, where it does not.
    const giveUp = () => refusal && !isTitle && tracked.advance({ type: "failed" })
    const timer = setTimeout(giveUp, Math.max(0, deadline - performance.now()))
    const attempt = await pipeline.safely(() => leaving(requests, tracked, isTitle))
    clearTimeout(timer)
    if (attempt && !(attempt instanceof Attempt)) throw errorFor(attempt)
    if (!attempt || attempt.isOver) return refusal ?? fetch(input, init)

    noteSight(attempt.request.model, route.format ? "seen" : "unreadable")
    const answer = takeOff(requests, tracked, attempt, { ...route, remedies: remediesFor(attempt, route) })
    const signal = hostSignal ? AbortSignal.any([hostSignal, answer.cut]) : answer.cut
    const edited = attempt.body === undefined ? {} : { body: attempt.body }
    const response = await fetch(input instanceof Request ? (input.clone() as Request) : input, {
      ...init,
      ...edited,
      signal,
    }).catch(async (error) => {
      answer.close(hostSignal?.aborted ? "cancelled" : "broken")
      const remedy = await answer.remedy
      throw (remedy && errorFor(remedy)) ?? error
    })
    const outcome = await receive(response, answer, errorFor)
    if (outcome instanceof Response) return outcome
    if (outcome.action === "reshape") return new Response("", { headers: { "content-type": "text/event-stream" } })
    if (outcome.action !== "resend") throw errorFor(outcome)
    refusal = response
  }
}

async function routeOf(...[input, init]: Parameters<Fetch>): Promise<Omit<Route, "request" | "remedies">> {
  const url = publicPart(input instanceof Request ? input.url : String(input))
  const body = init?.body ?? (input instanceof Request ? await input.clone().text() : "")
  return { url, format: formatOf(url), body: typeof body === "string" ? body : "" }
}

function remediesFor(
  { request: { kind } }: Attempt,
  { format, body }: Pick<Route, "format" | "body">,
): Route["remedies"] {
  const reshape = kind === "step" && format ? (["reshape"] as const) : []
  // A body that is not text may be a stream, which cannot be sent twice.
  const resend = body ? (["resend"] as const) : []
  return {
    status: ["deny", "surface", ...reshape, ...resend],
    // Inside a stream it is the host that sends again, and it does not for a title.
    stream: ["deny", ...reshape, ...(kind === "title" ? [] : resend)],
  }
}

/**
 * A retry does not pass the hook that shapes a request, but the host answers an empty reply with a new step, which
 * does. So to reshape is to end with no error.
 */
function errorFor(remedy: Remedy | Retry): Error | undefined {
  if (remedy.action === "reshape") return undefined
  if (remedy.action === "deny") return new Error(unretriable(remedy.message))
  return new Error(retriable(remedy.action === "retry" ? remedy.message : "The provider refused the request"))
}
