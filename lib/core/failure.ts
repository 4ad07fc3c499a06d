// What a failed request means, and what follows it.
import { printable } from "../base/text.ts"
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
}

/**
 * `host`: the host gets the error as it came. `smaller`: the request is fitted and sent again. `wait`: it is sent again
 * after `ms`. `stop`: the stated delay outlasts the user's clock. `fail`: the turn ends with the provider's first error.
 * `repair`: it is sent again with its history mended.
 */
export type Next = { action: "host" | "smaller" | "repair" | "stop" | "fail" } | { action: "wait"; ms: number }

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
}

export interface FailedTry {
  failure: Failure
  next: Next
  /** When it failed, by `Date.now()`. */
  at: number
}

/** Where a failed request stands. */
export interface Standing extends HostPlan {
  /** Its earlier tries, the first one first. */
  tries: FailedTry[]
  /** The user's prompt has had an answer, so to give up would lose work. */
  midTask: boolean
  now: number
}

const MOST_SMALLER_TRIES = 6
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

  if (means.repairable && triesLeft && hostGivesUp && !timesTried("repair")) return { action: "repair" }

  if (retries && delayMs >= (means.clockMs ?? Infinity)) return { action: "stop" }

  const outlastsHost = kind === "busy" && midTask && hostGivesUp && tries.length > 0 && triesLeft > 0
  const ms = outlastsHost && nextWait(delayMs, standing, means.waitMs ?? 0)
  if (ms) return { action: "wait", ms }

  // The host has not seen the errors that we acted on, and cannot say what a guard knows.
  const hasMoreToSay = means.advice || tries.some(({ next }) => next.action !== "host")
  return { action: !retries && hasMoreToSay ? "fail" : "host" }
}

/** How long to wait in an outage, or 0 if `waitMs` leaves no room for another try. */
function nextWait(delayMs: number, { tries, triesLeft, now }: Standing, waitMs: number): number {
  const leftMs = (tries.find(({ next }) => next.action === "wait")?.at ?? now) + waitMs - now
  if (leftMs <= delayMs) return 0
  const grown = Math.min(Math.max((now - (tries[0]?.at ?? now)) / 2, WAIT_MS.least), WAIT_MS.most)
  const stretched = (leftMs * (STRETCH - 1)) / (STRETCH ** triesLeft - 1)
  return Math.ceil(Math.min(Math.max(delayMs, grown, stretched), leftMs))
}

/** How a turn ends at `fail`: with the provider's first error, and then anything of ours. */
export function lastWord(failure: Failure, { tries, now }: Standing, { advice }: Means): Remedy {
  const { failure: first = failure, at = now } = tries[0] ?? {}
  // The host may yet recover from an overflow by a summary, so it gets such an error as the provider sent it.
  const isOverflow = first.kind === "size" && failure.kind === "size" && !advice
  if (isOverflow && first.status && first.status < 500)
    return { action: "surface", status: first.status, text: first.text }
  const waited = tries.some(({ next }) => next.action === "wait")
  const span = `${tries.length + 1} tries in ${Math.ceil((now - at) / 60_000)} min`
  const lines = [
    first.words,
    first.words !== failure.words && `At the last try: ${failure.words}`,
    waited && `guardrails: ${span} got no answer. "waitMinutes" in opencode.concurrency.json allows longer.`,
    advice,
  ]
  return deny("provider-error", printable(lines.filter(Boolean).join("\n")))
}
