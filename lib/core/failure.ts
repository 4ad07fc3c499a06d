// What a failed request means, and what follows it.
import { modelOf, printable, waitText } from "../base/text.ts"
import type { Format } from "./request.ts"
import { type Deny, deny, type Retry } from "./request.ts"

/** A provider's error: a status, an error inside a stream, or a WebSocket frame. */
export interface Refusal {
  /** Unset for a lost connection, and for an error inside a stream that names none. */
  status?: number
  text: string
  /** The response's, if the wire saw it. Their values are never stored or logged. */
  headers?: Headers
  /** The host took it for a request that is too large. */
  overflow?: boolean
  /** The connection failed or timed out, and `text` is the runtime's word for that. */
  lost?: boolean
}

/** The one reading of an error, which all three plugins share. */
export interface Reading {
  /** `busy` may pass by itself, `quota` lasts until a reset or a payment, and `size` is cured by a smaller request. */
  kind: "size" | "busy" | "quota" | "other"
  /** The provider's own words, short and without the JSON round them. */
  words: string
  /** How long the provider asks to wait, if it says. */
  delayMs?: number
  /** When a used-up quota comes back, by `Date.now()`, if the provider says. */
  resetAt?: number
  /** Set if and only if the kind is `size`. */
  size?: Excess
}

/** Which limit a request was too large for. */
export interface Excess {
  name:
    | "contextLimit"
    | "maxBodyBytes"
    | "maxImages"
    | "maxImageBytes"
    | "maxImagePixels"
    | "maxPdfPages"
    | "maxDocuments"
    | "maxDocumentBytes"
    | "attachmentType"
  /** The limit, if the error names it. */
  value?: number
  /** The size that the provider counted, if the error names that too. */
  counted?: number
  /** The limit is a minute's tokens, which the input and the output asked for must fit together. */
  perMinute?: true
  /** The type of attachment that is not taken, if the error says which. */
  type?: "image" | "pdf" | "audio" | "video"
}

export interface Failure extends Refusal, Reading {
  /** The JSON that was refused, if the wire saw it and knows its format. */
  body?: string
  format?: Format
  /** The request can be sent again in this turn. It cannot on 1.x without the wire, or once 2.x's retries are spent. */
  canRetry: boolean
}

/** What the guards know that bears on a failure. Each states facts, and none decides. */
export interface Means {
  /** context-guard can make the request smaller. `named`: the error names a size that this request exceeds. */
  smaller?: "named" | "guess"
  /** The history holds something that providers are known to refuse, and context-guard can mend it. */
  repairable?: boolean
  /** For the user to read after the provider's error, if the turn ends with it. */
  advice?: string
  /** The working time that the user's `minutes` leaves. */
  clockMs?: number
  /** The user's `waitMinutes`. */
  waitMs?: number
  /** The model that the user chose, and all that may serve for it, the best first. Each is `provider/model#variant`. */
  first?: string
  fallbacks?: string[]
}

/**
 * `host`: the host gets the error as it came. `stop`: the stated delay outlasts the user's clock. `fail`: the turn ends
 * with the provider's first error. The others send the request again: fitted at `smaller`, with its history mended at
 * `repair`, as it was at `retry`, to `model` at `switch`, and after `ms` at `wait`, which may name a model too.
 */
export type Next =
  | { action: "host" | "smaller" | "repair" | "retry" | "stop" | "fail"; model?: undefined }
  | { action: "switch"; model: string }
  | { action: "wait"; ms: number; model?: string }

/**
 * What an adapter does in place of passing a failure on as it came. `again`: the request is sent again in the same
 * turn. `surface`: the host gets this error, the first of several, in place of the provider's latest.
 */
export type Remedy = Deny | Retry | { action: "again" } | { action: "surface"; status: number; text: string }

/** What the host would do about a failure if it were left alone. */
export interface HostPlan {
  /** It would send the request again. */
  retries: boolean
  /** How many more times the request can be sent in this turn, by the host or by us. */
  triesLeft: number
  /** Another model can take it over in this turn. */
  maySwitch?: boolean
  /** It would end the turn at an error inside a stream, which the other host takes for a passing one. */
  dropsStream?: boolean
}

export interface FailedTry {
  failure: Failure
  /** Its `provider/model`, and whether the host would have sent it again. */
  model: string
  retries: boolean
  next: Next
  /** When it failed, by `Date.now()`. */
  at: number
}

/** Where a failed request stands. */
export interface Standing extends HostPlan {
  model: string
  /** Its earlier tries, the first one first. */
  tries: FailedTry[]
  /** The user's prompt has had an answer, so to give up would lose work. */
  midTask: boolean
  now: number
}

const MOST_SMALLER_TRIES = 6
const MOST_STREAM_RETRIES = 2
const TRIES_BEFORE_SWITCH = 3
/** A bad key, or a model that is not offered. These find no fault with the request. */
const NO_ACCESS = [401, 403, 404]
/** Where nothing can follow the host's retries, this many of them are kept back for us. */
const RESERVED_TRIES = 3
/** Each reserved try waits this many times as long as the one before, so that the last comes when the time is up. */
const STRETCH = 3
const WAIT_MS = { least: 1000, most: 300_000 }

/** Decides what follows a failure. The first row that applies wins, and the host gets whatever none applies to. */
export function afterFailure(failure: Failure, standing: Standing, means: Means): Next {
  const { kind, delayMs = 0 } = failure
  const { retries, triesLeft, tries, midTask } = standing
  const hostGivesUp = !retries || triesLeft <= RESERVED_TRIES
  const timesTried = (action: Next["action"]): number => tries.filter(({ next }) => next.action === action).length

  const mayShrink = triesLeft && (means.smaller === "named" || (means.smaller && hostGivesUp))
  if (mayShrink && timesTried("smaller") < MOST_SMALLER_TRIES) return { action: "smaller" }

  const isRepaired = tries.some(({ next, model }) => next.action === "repair" && model === standing.model)
  if (means.repairable && triesLeft && hostGivesUp && !isRepaired) return { action: "repair" }

  if (standing.dropsStream && midTask && timesTried("retry") < MOST_STREAM_RETRIES) return { action: "retry" }

  const model = standing.maySwitch && triesLeft > 0 && nextModel(failure, standing, means)
  if (model) return { action: "switch", model }

  if (retries && delayMs >= (means.clockMs ?? Infinity)) return { action: "stop" }

  // Once every model of a chain has refused, retries that the provider did not ask for would only put off the end.
  const isChainSpent = timesTried("switch") > 0 && kind !== "busy" && !(retries && delayMs)
  const reset =
    kind !== "busy" && (hostGivesUp || isChainSpent) && triesLeft > 0 && waitForReset(failure, standing, means)
  if (reset) return reset
  if (isChainSpent && kind === "quota") return { action: "fail" }

  const isFinal = failure.headers?.get("x-should-retry") === "false"
  const outlastsHost = kind === "busy" && midTask && hostGivesUp && !isFinal && triesLeft > 0
  const ms = outlastsHost && nextWait(delayMs, standing, means.waitMs ?? 0)
  // Models that are down take turns, and the very last try stays with this one.
  if (ms)
    return {
      action: "wait",
      ms,
      model: standing.maySwitch && triesLeft > 1 ? otherThatIsDown(standing, means) : undefined,
    }

  // The host has not seen the errors that we acted on, and cannot say what a guard knows.
  const hasMoreToSay = means.advice || failure.resetAt || tries.some(({ next }) => next.action !== "host")
  return { action: !retries && hasMoreToSay ? "fail" : "host" }
}

const lastTryOf = ({ tries }: Standing, choice: string): FailedTry | undefined =>
  tries.findLast(({ model }) => model === modelOf(choice))

const otherThatIsDown = (standing: Standing, { fallbacks }: Means): string | undefined =>
  fallbacks?.find(
    (choice) => modelOf(choice) !== standing.model && lastTryOf(standing, choice)?.failure.kind === "busy",
  )

/**
 * Each model of a chain is tried once. Then the first gets the request back, if the host would have stayed with it. It
 * also gets one that it has not seen and its stand-in refuses, as it may well have recovered.
 */
function nextModel({ kind, status = 0, delayMs = 0 }: Failure, standing: Standing, means: Means): string | undefined {
  const { tries, model, retries } = standing
  const { first, fallbacks = [] } = means
  const inARow = tries.length - tries.findLastIndex((tried) => tried.model !== model)
  if (!first || kind === "size") return undefined
  if (kind === "busy" && retries && inARow < TRIES_BEFORE_SWITCH && delayMs < WAIT_MS.most) return undefined
  const isStandIn = modelOf(first) !== model
  const left = lastTryOf(standing, first)
  const cannotServe = kind !== "other" || (isStandIn && left && NO_ACCESS.includes(status))
  const untried = fallbacks.find((choice) => modelOf(choice) !== model && !lastTryOf(standing, choice))
  if (untried && cannotServe) return untried
  const mayHaveRecovered = left ? left.failure.kind === "busy" || (left.retries && left.failure.delayMs) : !retries
  if (isStandIn && mayHaveRecovered) return first
  // A first model that names a delay would get the request straight back, so it keeps it.
  const mayLeave = cannotServe && kind !== "busy" && (isStandIn || !(retries && delayMs))
  return mayLeave ? otherThatIsDown(standing, means) : undefined
}

/** How each model that was tried has last failed. */
const lastFailures = (failure: Failure, { tries, model }: Standing): [model: string, Failure][] => [
  ...new Map([...tries, { model, failure }].map(({ model, failure }) => [model, failure])),
]

/** The earliest reset among the models that were tried. One that had passed before the first try is a wrong one. */
function firstReset(failure: Failure, standing: Standing): { model: string; at: number } | undefined {
  const since = standing.tries[0]?.at ?? standing.now
  const resets = lastFailures(failure, standing).flatMap(([model, { resetAt: at = 0 }]) =>
    at > since ? { model, at } : [],
  )
  return resets.sort((a, b) => a.at - b.at)[0]
}

function waitForReset(failure: Failure, standing: Standing, means: Means): Next | undefined {
  const reset = firstReset(failure, standing)
  const isOwn = reset?.model === standing.model
  if (!reset || !(isOwn || standing.maySwitch)) return undefined
  const ms = nextWait(reset.at - standing.now + WAIT_MS.least, standing, means.waitMs ?? 0)
  const model = isOwn ? undefined : means.fallbacks?.find((choice) => modelOf(choice) === reset.model)
  return ms && ms < (means.clockMs ?? Infinity) ? { action: "wait", ms, model } : undefined
}

/** How long to wait for the next try, or 0 if `waitMs` leaves no room for another try. */
function nextWait(delayMs: number, { tries, triesLeft, now }: Standing, waitMs: number): number {
  const leftMs = (tries.find(({ next }) => next.action === "wait")?.at ?? now) + waitMs - now
  if (leftMs <= delayMs) return 0
  const grown = Math.min(Math.max((now - (tries[0]?.at ?? now)) / 2, WAIT_MS.least), WAIT_MS.most)
  const stretched = (leftMs * (STRETCH - 1)) / (STRETCH ** triesLeft - 1)
  return Math.ceil(Math.min(Math.max(delayMs, grown, stretched), leftMs))
}

/** How a turn ends at `fail`: with the provider's first error, and then anything of ours. */
export function lastWord(failure: Failure, standing: Standing, { advice }: Means): Remedy {
  const { tries, now, model } = standing
  const { failure: first = failure, at = now } = tries[0] ?? {}
  // The host may yet recover from an overflow by a summary, so it gets such an error as the provider sent it.
  const overflow = tries.find((tried) => tried.failure.kind === "size")?.failure ?? failure
  if (failure.kind === "size" && !advice && overflow.status && overflow.status < 500)
    return { action: "surface", status: overflow.status, text: overflow.text }
  const reset = firstReset(failure, standing)
  const resets = reset && reset.at > now && `${reset.model} resets in ${waitText(reset.at - now)}`
  const waited = tries.some(({ next }) => next.action === "wait")
  const news = resets || (waited && `${tries.length + 1} tries in ${Math.ceil((now - at) / 60_000)} min got no answer`)
  const later = lastFailures(failure, standing).map(([name, { words }]) => {
    const isOther = name !== (tries[0]?.model ?? model)
    return (isOther || words !== first.words) && `At the last try${isOther ? `, with ${name}` : ""}: ${words}`
  })
  const lines = [
    first.words,
    ...later,
    news && `guardrails: ${news}. "waitMinutes" in opencode.concurrency.json allows a longer wait.`,
    advice,
  ].filter(Boolean)
  // With nothing to add, the error stays a response, from which another plugin may know how to recover.
  if (lines.length === 1 && first.status && !tries[0]?.retries)
    return { action: "surface", status: first.status, text: first.text }
  return deny("provider-error", printable(lines.join("\n")))
}
