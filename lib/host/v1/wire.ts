// 1.x has no hook on the wire, so `fetch` is wrapped, below any auth plugin's own. A request is known by the session
// header that the host puts on it, so nothing of ours is added that could leave the process.
import { keep } from "../../base/process.ts"
import { messageOf } from "../../base/text.ts"
import { Attempt } from "../../core/attempt.ts"
import { findSession, type Tracked } from "../../core/sessions.ts"
import type { Route } from "../../wire/answer.ts"
import { formatOf } from "../../wire/formats.ts"
import { inPlaceOf, leaving, publicPart, receive, takeOff } from "../../wire/http.ts"
import type { Divert } from "../../wire/stream.ts"
import { noteSight } from "../common/sight.ts"
import { isRetried, RETRIES, retriable, unretriable } from "./errors.ts"
import { notesOn } from "./notes.ts"

const SESSION_HEADERS = ["x-opencode-session-id", "x-session-affinity", "x-opencode-session"]
/** A title carries its session's header too, and only its text tells it from the step beside it. */
const TITLE = /"Generate a title for this conversation:\\n"/

type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

export function wrapFetch(): void {
  keep("fetch", () => {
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
  const { pipeline, sent = 1 } = notesOn(tracked)
  const route = await pipeline?.safely(() => routeOf(input, init))
  if (!pipeline || !route) return fetch(input, init)
  const isTitle = tracked.titles.length > 0 && (!tracked.work || TITLE.test(route.body))
  const attempt = await pipeline.safely(() => leaving(pipeline.requests, tracked, isTitle))
  if (attempt && !(attempt instanceof Attempt)) throw new Error(unretriable(attempt.message))
  if (!attempt || attempt.isOver) return fetch(input, init)

  const { model, kind, notBefore } = attempt.request
  // The host follows an empty answer with a new step, which is shaped anew and has retries of its own.
  const startsAnew = kind === "step" && route.format !== undefined
  const retriesLeft = RETRIES + 1 - sent
  const planFor: Route["planFor"] = (failure) => ({
    // By itself, the host would never have come to a step that we started after a wait.
    retries: retriesLeft > 0 && isRetried(failure) && !(startsAnew && notBefore),
    triesLeft: startsAnew ? Infinity : retriesLeft,
  })
  const divert: Divert = (remedy) => {
    if (remedy.action === "surface") return undefined
    if (remedy.action === "deny") return new Error(unretriable(remedy.message))
    if (remedy.action === "retry") return new Error(retriable(remedy.message))
    return startsAnew ? "empty" : new Error(retriable(attempt.failure?.words ?? ""))
  }

  noteSight(model, route.format ? "seen" : "unreadable")
  const answer = takeOff(pipeline.requests, tracked, attempt, { ...route, planFor })
  const hostSignal = init?.signal ?? (input instanceof Request ? input.signal : undefined)
  const signal = hostSignal ? AbortSignal.any([hostSignal, answer.cut]) : answer.cut
  const outcome = await fetch(input, { ...init, ...(attempt.body && { body: attempt.body }), signal }).then(
    (response) => receive(response, answer, divert),
    async (error: Error) => {
      // The host's timeouts abort the request too, and give a reason of their own.
      if (error?.name === "AbortError") answer.close("cancelled")
      else answer.lost(messageOf(error))
      return inPlaceOf(error, await answer.remedy, divert)
    },
  )
  if (outcome instanceof Response) return outcome
  throw outcome
}

async function routeOf(...[input, init]: Parameters<Fetch>): Promise<Omit<Route, "request" | "planFor">> {
  const url = publicPart(input instanceof Request ? input.url : String(input))
  const body = init?.body ?? (input instanceof Request ? await input.clone().text() : "")
  return { url, format: formatOf(url), body: typeof body === "string" ? body : "" }
}
