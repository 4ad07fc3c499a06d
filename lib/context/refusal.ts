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

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"))

const OTHER_STATUSES = [401, 402, 403, 404, 408, 429]
/** Rates, money, access, load and policy. */
const OTHER_TROUBLE = anyOf(
  /rate.?limit|per.(sec|min|hour|day|week|month)|\b[tr]p[md]\b|(dai|hour|week|month)ly|too many requests|throttl|频率/,
  /quota|credit|billing|afford|balance|usage limit|reached your|额/,
  /api.key|unauthori[sz]ed|authenticat|expired/,
  /overload|capacity|please wait|concurren|timed? ?out|deadline|cancel|retries|memory|超时/,
  /safety|policy|flagged|moderation|content.filter/,
)
/** These have limits of their own, which a smaller conversation does not cure. */
const OTHER_FIELD = /\btools?\b|function|schema|\b(name|id|stop|array|header)\b|cache_|budget|temperature|top_[pk]/
/** One attachment is at fault, for what it is and not for its size. */
const BAD_ATTACHMENT = /too small|minimum|must be larger|aspect ratio|unsupported image(?! input|_url)|format|image\//
const EXCESS = anyOf(
  /exceed|too.(long|large|many|much|big)|(more|greater|larger|longer|less|smaller) than|overflow|not fit|超|过[长大多]/,
  /\bmax|limit(?!ed(?! to))|at most|up to|only (\w+ )?(\d|one|a single)|multiple images|range of|reduce/,
  /<=|\d\D{0,12}>|requested \d/,
)
const WINDOW = /context(?! (deadline|cancel))|n_ctx|(model|sequence).(max.)?len|上下文/
const OUTPUT = /max_?(new_|output_?|completion_)?tokens|(completion|output) tokens?|tokens you requested/
const INPUT = anyOf(WINDOW, /prompt|input(?! should| validation|: \d)|conversation|\bmessages?\b|输入/)
const BYTES = /bytes|\d ?[kmg]i?b\b|\bstring\b.{0,60}\d{6}/
const SIZE = anyOf(BYTES, /size|too.(large|big)|大小|过大/)
const IMAGE = /image|图/

/** The first that has all its patterns in the text is the subject. */
const SUBJECTS: [Limit, ...RegExp[]][] = [
  ["maxImagePixels", IMAGE, /pixel|dimension|\dpx|\bpx\b|resolution|width|height/],
  ["contextLimit", anyOf(/token/, WINDOW)],
  [
    "maxBodyBytes",
    /\b(body|payload|entity)\b|request.(size|too.large)|total.{0,30}(size|bytes)/,
    /^(?!.*(too many|pages))/,
  ],
  ["maxImageBytes", anyOf(IMAGE, /multimodal|data.ur[il]/), SIZE],
  ["maxImages", anyOf(IMAGE, /media|attachment|data.ur[il]/), /^(?!.*(\bmb\b|\dmb|bytes))/],
  ["maxPdfPages", /\bpages?\b/],
  ["maxDocumentBytes", /document|pdf|\bfile|attachment/, SIZE],
  ["maxDocuments", /documents|pdfs|files/],
  ["maxBodyBytes", anyOf(BYTES, /request.{0,30}(size|large|big)/)],
  ["contextLimit", INPUT, /long|length|large|size|limit|\d{4}|长/],
]

const NOT_TAKEN = anyOf(
  /(not|n't|no) (\w+ ){0,3}(support|accept|allow|enabled|loaded)|unsupported|only supported|text.only|不支持/,
  /(unknown|invalid|unexpected) (variant|value|(\w+ ){0,2}type)|not an? (multi.?modal|vision|vlm)/,
)
const TYPES: [Complaint["type"], RegExp][] = [
  ["pdf", /pdf|\bdocuments?\b|(\b|_)file(s|_url|_data)?\b/],
  ["image", anyOf(IMAGE, /\bvision/)],
  ["audio", /audio/],
  ["video", /video/],
  [undefined, /multi.?modal|vlm|attachment|(mime|media|content\W{0,3}|part) ?type/],
]

export function readRefusal({ status = 0, text, overflow }: Refusal): Complaint | undefined {
  const words = wordsOf(text)
  if (/(?<!output )tokens per min|\btpm\b/.test(words)) return minuteComplaint(words)
  // A local server says this when requests side by side have used up the memory that they share.
  const passing = status >= 500 || /context size has been exceeded/.test(words)
  const numbers = [...new Set(words.match(/\d{3,}/g)?.map(Number))]
  // A cap on output is one number alone. A window that output helps to overflow comes with the input's count.
  if (OUTPUT.test(words) && (!INPUT.test(words) || numbers.length === 1)) return undefined

  const subject = SUBJECTS.find(([, ...patterns]) => patterns.every((pattern) => pattern.test(words)))?.[0]
  const name = (EXCESS.test(words) && subject) || (status === 413 || overflow ? "maxBodyBytes" : undefined)
  const value = name && limitIn(words, PLAUSIBLE[name])
  const tooLarge = name && { name, value, counted: numbers.find((number) => number > (value ?? Infinity)), passing }
  // A window that is named with its size is believed, under any status and beside any advice.
  if (name === "contextLimit" && value && WINDOW.test(words)) return tooLarge
  if (OTHER_TROUBLE.test(words) || BAD_ATTACHMENT.test(words)) return undefined
  if (OTHER_FIELD.test(words) && !WINDOW.test(words) && status !== 413) return undefined
  if (tooLarge) return OTHER_STATUSES.includes(status) ? undefined : tooLarge
  // The types that are taken are often listed after the one that is not.
  const refused = words.replace(/\b(expected|supported (values|types)|one of)\b.*/, "")
  const found = NOT_TAKEN.test(words) ? TYPES.find(([, pattern]) => pattern.test(refused)) : undefined
  return found && { name: "attachmentType", type: found[0], passing }
}

/** Waiting cures a rate limit, unless one request alone is more than the minute allows. */
function minuteComplaint(words: string): Complaint | undefined {
  const [value, counted] = [/limit(?::| of| is)? (\d+)/, /requested:? ~?(\d+)/].map((pattern) =>
    Number(pattern.exec(words)?.[1]),
  )
  return value && counted && counted > value
    ? { name: "contextLimit", value, counted, passing: false, perMinute: true }
    : undefined
}
