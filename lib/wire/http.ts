// A request over HTTP, from the host's side of `fetch` to the provider's and back.
import type { Attempt } from "../core/attempt.ts"
import type { Deny, Remedy } from "../core/decision.ts"
import type { Requests } from "../core/requests.ts"
import type { Tracked } from "../core/sessions.ts"
import { Answer, type Route } from "./answer.ts"
import { type Divert, tap } from "./stream.ts"

/** A URL without its query and credentials, which can hold a key. */
export function publicPart(url: string): string {
  const { origin, pathname } = new URL(url)
  return origin + pathname
}

/**
 * Which of the session's attempts is leaving now. Some retries pass no hook, so the repeat of one that has failed is
 * admitted here. Undefined for traffic that is no request of the session's.
 */
export async function leaving(
  requests: Requests,
  tracked: Tracked,
  isTitle: boolean,
): Promise<Attempt | Deny | undefined> {
  const known = isTitle ? tracked.titles : tracked.work && tracked.life.phase !== "idle" ? [tracked.work] : []
  const admitted = known.find(({ stage, isOver }) => stage === "admitted" && !isOver)
  const failed = known.findLast(({ stage }) => stage === "failed")
  return admitted ?? (failed && requests.admit(tracked, failed.request, failed))
}

/** Lets the guards watch the attempt, and returns its answer, which has yet to come. */
export function takeOff(requests: Requests, tracked: Tracked, attempt: Attempt, route: Omit<Route, "request">): Answer {
  const { request, body = route.body } = attempt
  return new Answer({ ...route, body, request }, (flight) => requests.watch(tracked, attempt, flight))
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
  if (ending === "empty") return new Response("", { headers: { "content-type": "text/event-stream" } })
  return ending ?? original
}

/** An error's text, which stays there for the host to read. */
export const textOf = (response: Response): Promise<string> =>
  response
    .clone()
    .text()
    .catch(() => "")
