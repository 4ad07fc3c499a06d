// Reads which limit a provider's error is about. Every gateway words these its own way, so this goes by the kinds of
// words in the text and not by known sentences.
import type { Refusal } from "../core/contract.ts"
import { limitIn } from "./refusal/numbers.ts"
import { wordsOf } from "./refusal/words.ts"

/** The least that each limit can be. A smaller number in the text is about something else. */
const PLAUSIBLE = {
  contextLimit: 2048,
  maxBodyBytes: 10_000,
  maxImages: 0,
  maxImageBytes: 10_000,
  maxImagePixels: 100,
  maxPdfPages: 1,
  maxDocuments: 0,
  maxDocumentBytes: 10_000,
}

type Limit = keyof typeof PLAUSIBLE
export type Subject = Limit | "attachmentType"

export interface Complaint {
  name: Subject
  /** The limit, if the text names it. */
  value?: number
  /** The size that the provider counted, if the text names that too. */
  counted?: number
  /** The same request might pass another time. */
  passing: boolean
  /** The limit is a minute's tokens, which the input and the output asked for must fit together. */
  perMinute?: true
  /** The type of attachment that is not taken, if the text says which. */
  type?: "image" | "pdf" | "audio" | "video"
}

const OTHER_STATUSES = [401, 402, 403, 404, 408, 429]
const OTHER_TROUBLE =
  /rate.?limit|per.(sec|min|hour|day|week|month)|\b[tr]p[md]\b|quota|overload|capacity|credit|billing|afford|too many requests|throttl|please wait|usage limit|daily|concurren|api.key|unauthori[sz]ed|timed? ?out|deadline|safety/
const MINUTE = /tokens per min|\btpm\b/
const EXCESS =
  /exceed|too.(long|large|many|much|big)|\bmax|limit|at most|up to|(more|greater|larger|longer|less|smaller) than|overflow|not fit|reduce|only \d|range of|<=|\d\D{0,12}>|超/
const WINDOW = /context.(length|size|window|limit)|n_ctx|model.len/
const OUTPUT = /max_?\w{0,12}tokens|(completion|output) tokens?|tokens you requested/
const INPUT = /context|prompt|input(?! should| validation)|n_ctx|model.len/
/** These have limits of their own, which a smaller conversation does not cure. */
const OTHER_FIELD = /\btools?\b|function|schema|\bname\b|\bid\b|cache_|budget|temperature|top_[pk]|\bstop\b/
const OTHER_FAULT = /too small|minimum|at least \d+ pixels|must be larger|aspect ratio|unsupported image|format|base64/
const BYTES = /bytes|\d ?[kmg]i?b\b/
const SIZE = /bytes|\d ?[kmg]i?b\b|size|too (large|big)/

const NOT_TAKEN =
  /not (\w+ ){0,2}(support|accept|allow|enabled)|n't support|unsupported|only supported|no \w+ found that support|unknown variant|not an? (multimodal|vision|vlm)/
const TYPES = [
  ["pdf", /pdf|document|\bfiles?\b|input_file/],
  ["image", /image|vision/],
  ["audio", /audio/],
  ["video", /video/],
  [undefined, /multi.?modal|vlm/],
] as const

/** The first that has all its patterns in the text is the subject. */
const SUBJECTS: [Limit, ...RegExp[]][] = [
  ["maxImagePixels", /image/, /pixel|dimension|\dpx|\bpx\b|resolution|width|height/],
  ["contextLimit", /token|context|n_ctx/],
  ["maxBodyBytes", /^(?!.*(too many|pages))/, /\b(body|payload|entity)\b|request.(size|too.large)|total.{0,30}size/],
  ["maxImageBytes", /image|multimodal/, SIZE],
  ["maxImages", /image|media|attachment|data.ur[il]/],
  ["maxPdfPages", /\bpages?\b/],
  ["maxDocumentBytes", /document|pdf|\bfile/, SIZE],
  ["maxDocuments", /documents|pdfs|files/],
  ["maxBodyBytes", BYTES],
  ["maxBodyBytes", /request.{0,30}(size|large|big)/],
  ["contextLimit", /prompt|input(?! should| validation)|conversation|messages?\b/],
]

export function readRefusal({ status = 0, text, overflow }: Refusal): Complaint | undefined {
  const words = wordsOf(text)
  if (MINUTE.test(words)) return minuteComplaint(words)
  if (OTHER_TROUBLE.test(words)) return undefined
  // A local server says this when requests side by side have used up the memory that they share.
  const passing = status >= 500 || /context size has been exceeded/.test(words)
  const refused = NOT_TAKEN.test(words) && !EXCESS.test(words) && !OTHER_FAULT.test(words)
  const type = refused && TYPES.find(([, pattern]) => pattern.test(words))
  if (type) return { name: "attachmentType", type: type[0], passing }
  if (OTHER_STATUSES.includes(status)) return undefined
  const numbers = new Set(words.match(/\d{3,}/g)?.map(Number))
  // A cap on output is one number alone. A window that output helps to overflow comes with the input's count.
  if (OUTPUT.test(words) && (!INPUT.test(words) || numbers.size <= 1)) return undefined
  const name = limitMeant(words) ?? (status === 413 || overflow ? "maxBodyBytes" : undefined)
  if (!name) return undefined
  const value = limitIn(words, PLAUSIBLE[name])
  return { name, value, counted: [...numbers].find((number) => number > (value ?? Infinity)), passing }
}

function limitMeant(words: string): Limit | undefined {
  if (!EXCESS.test(words)) return undefined
  if (!WINDOW.test(words) && (OTHER_FIELD.test(words) || OTHER_FAULT.test(words))) return undefined
  return SUBJECTS.find(([, ...patterns]) => patterns.every((pattern) => pattern.test(words)))?.[0]
}

/** Waiting cures a rate limit, unless one request alone is more than the minute allows. */
function minuteComplaint(words: string): Complaint | undefined {
  const [value, counted] = [/limit:? (\d+)/, /requested:? ~?(\d+)/].map((pattern) => Number(pattern.exec(words)?.[1]))
  return Number(counted) > Number(value)
    ? { name: "contextLimit", value, counted, passing: false, perMinute: true }
    : undefined
}
