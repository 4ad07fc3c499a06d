// 1.x has no hook on the wire, so `fetch` is wrapped, below any auth plugin's own. A request is known by the session
// header that the host puts on it, so nothing of ours is added that could leave the process.
import { keep } from "../../base/process.ts"
import { messageOf } from "../../base/text.ts"
import { type Deny, deny } from "../../core/contract.ts"
import { pipelineFor } from "../../core/pipeline.ts"
import { type TrackedRequest, type TrackedSession, trackedSessions } from "../../core/session.ts"
import type { Route } from "../../wire/answer.ts"
import { formatOf } from "../../wire/formats.ts"
import { type Divert, depart, inPlaceOf, type Outgoing, publicPart, receive } from "../../wire/http.ts"
import { type Client, notesOn } from "./client.ts"
import { isRetried, mayPass, RETRIES, retriable, unretriable } from "./errors.ts"

const MOST_ASKED_AGAIN = 2
const GO_ON = {
  text: "Your last step ran out of output while reasoning. Reason briefly, and go on.",
  synthetic: true,
} as const
const SESSION_HEADERS = ["x-opencode-session-id", "x-session-affinity", "x-opencode-session"]
/** A title carries its session's header too, and only its text tells it from the step beside it. */
const TITLE = /"Generate a title for this conversation:\\n"/

type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

export function wrapFetch(): void {
  keep("fetch", () => {
    const original = globalThis.fetch
    const wrapper: Fetch = (input, init) => {
      const seen = look(input, init)
      return seen ? send(seen, original, input, init) : original(input, init)
    }
    globalThis.fetch = Object.assign(wrapper, original)
    return true
  })
}

/** A request as its provider gets it. `wrap` makes an edited body ready to be sent. */
interface Seen extends Pick<Outgoing, "url" | "headers"> {
  tracked: TrackedSession
  body?: string
  wrap(body: string): string
}

function look(...[input, init]: Parameters<Fetch>): Seen | undefined {
  try {
    const request = input instanceof Request ? input : undefined
    if ((init?.method ?? request?.method)?.toUpperCase() !== "POST") return undefined
    const url = publicPart(request?.url ?? String(input))
    const body = typeof init?.body === "string" ? init.body : undefined
    // Cloudflare's AI Gateway takes the provider's whole request, headers and all, as its body.
    const inner = body?.startsWith('[{"endpoint":') ? JSON.parse(body)[0] : undefined
    const headers = new Headers(inner?.headers ?? init?.headers ?? request?.headers)
    const tracked = trackedSessions.get(SESSION_HEADERS.map((name) => headers.get(name)).find(Boolean) ?? "")
    if (!tracked || !inner) return tracked && { tracked, url, headers, body, wrap: String }
    const wrap = (edited: string) => JSON.stringify([{ ...inner, query: JSON.parse(edited) }])
    return { tracked, url: publicPart(`${url}/${inner.endpoint}`), headers, body: JSON.stringify(inner.query), wrap }
  } catch {
    // Whatever is wrong with the arguments is for `fetch` to say.
    return undefined
  }
}

async function send(seen: Seen, fetch: Fetch, ...[input, init]: Parameters<Fetch>): Promise<Response> {
  const { tracked, url, headers, wrap } = seen
  const pipeline = pipelineFor(tracked.directory)
  const hostRetries = tracked.request?.hostRetries ?? 0
  const leaving = await pipeline.guards.contain(async () => {
    const body = seen.body ?? (input instanceof Request && !init?.body ? await input.clone().text() : "")
    const isTitle = tracked.titles.length > 0 && (!tracked.request || TITLE.test(body))
    return depart(pipeline, tracked, { isTitle, url, body, headers }, (request) => planFor(tracked, request, url))
  })
  if (!leaving) return fetch(input, init)
  if ("denial" in leaving) throw new Error(unretriable(leaving.denial.message))

  const { request, answer, edited } = leaving
  // The host's retries pass a hook. A try that passed none is an auth plugin's, and uses up none of them.
  request.hostRetries = hostRetries
  if (request.kind === "step")
    answer.outOfRoom = async (hasSpoken) => pipeline.guards.contain(() => askAgain(tracked, request, hasSpoken))
  const divert: Divert = (remedy) => {
    if (remedy.action === "surface") return undefined
    if (remedy.action === "deny") return new Error(unretriable(remedy.message))
    if (remedy.action === "retry") return new Error(retriable(remedy.message))
    return startsAnew(request, url) || request.standIn ? "empty" : new Error(retriable(request.failure?.words ?? ""))
  }
  const hostSignal = init?.signal ?? (input instanceof Request ? input.signal : undefined)
  const signal = hostSignal ? AbortSignal.any([hostSignal, answer.cut]) : answer.cut
  const outcome = await fetch(input, { ...init, ...(edited && { body: wrap(edited) }), signal }).then(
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

/** The host would take a step that only reasoned for the end of the work. A newer message makes its loop go on. */
async function askAgain(
  tracked: TrackedSession,
  request: TrackedRequest,
  hasSpoken: boolean,
): Promise<Deny | undefined> {
  const { session, previous, directory } = tracked
  const { guards } = pipelineFor(directory)
  const cutShort = `${request.model.name} reached its limit on output, so its answer is cut short.`
  if (hasSpoken) return void guards.notify("guardrails", cutShort, session)
  const notes = notesOn(tracked)
  const inARow = [...(notes.onlyReasoned?.at(-1) === previous ? (notes.onlyReasoned ?? []) : []), request]
  notes.onlyReasoned = inARow.length > MOST_ASKED_AGAIN ? [] : inARow
  const text = `${request.model.name} spent all its output on reasoning, and the work is unfinished.`
  if (!trackedSessions.get(session.root)?.midTask) return void guards.notify("guardrails", text, session)
  const client = guards.connected?.client as Client
  if (inARow.length <= MOST_ASKED_AGAIN) return void (await client.post(tracked, GO_ON))
  request.denial = deny("provider-error", `${text} Raise its output limit, or choose less reasoning.`)
  return request.denial
}

/** The host follows an empty answer with a new step, which is shaped anew and has retries of its own. */
const startsAnew = ({ kind }: TrackedRequest, url: string): boolean => kind === "step" && formatOf(url) !== undefined

/**
 * An empty summary can be taken back, and the work go on without it, only where the host continues by itself. That costs
 * a step with a full window, so it is done once for each model.
 */
function mayDropSummary(tracked: TrackedSession, { model }: TrackedRequest, url: string): boolean {
  const { summary: { part, isAgents } = {}, droppedSummaries = [] } = notesOn(tracked)
  return Boolean(part?.auto && !part.overflow && !isAgents && formatOf(url) && !droppedSummaries.includes(model.name))
}

const planFor =
  (tracked: TrackedSession, request: TrackedRequest, url: string): Route["planFor"] =>
  (failure) => {
    const retriesLeft = RETRIES - request.hostRetries
    const retries = retriesLeft > 0 && isRetried(failure)
    if (request.kind === "compaction")
      return { retries, triesLeft: retriesLeft, maySwitch: mayDropSummary(tracked, request, url) }
    if (!startsAnew(request, url)) return { retries, triesLeft: retriesLeft }
    const dropsStream = retriesLeft > 0 && !retries && mayPass(failure)
    // By itself, the host would never have come to a step that we started after a wait.
    return { retries: retries && !request.notBefore, triesLeft: Infinity, maySwitch: true, dropsStream }
  }
