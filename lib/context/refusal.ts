// Reads which limit a provider's error is about. Every gateway words these its own way, so this goes by the kinds of
// words in the text and not by known sentences.
import type { Refusal } from "../core/contract.ts"
import type { LimitName } from "./limits/names.ts"

export interface Complaint {
  name: LimitName
  /** The limit, if the text names it. */
  value?: number
  /** The size that the provider counted, if the text names that too. */
  counted?: number
  /** The same request might pass another time, so it says nothing lasting about the model. */
  passing?: boolean
}

const MAX_CHARS = 4000
const OTHER_STATUSES = [401, 402, 403, 404, 408, 429, 502, 503, 504, 529]
const OTHER_TROUBLE =
  /rate.?limit|per.(sec|min|hour|day|week|month)|\b[tr]p[md]\b|quota|overload|capacity|credit|billing|afford|too many requests|throttl|please wait|usage limit|daily|concurren|api.key|unauthori[sz]ed|timed? ?out|deadline/
const EXCESS =
  /exceed|too.(long|large|many|much|big)|\bmax|limit|at most|up to|(more|greater|larger|longer|less|smaller) than|overflow|not fit|reduce|only \d|range of|<=|\d\D{0,12}>/
const ABOUT_OUTPUT = /max_?\w*tokens|(completion|output) tokens?|tokens you requested/
const ABOUT_INPUT = /context|prompt|input|n_ctx/
const BYTES = /bytes|\d ?[kmg]i?b\b/

/** The first that matches is the subject. */
const SUBJECTS: [LimitName, (text: string) => boolean][] = [
  ["maxImagePixels", (text) => /image/.test(text) && /pixel|dimension|\dpx|\bpx\b|resolution|width|height/.test(text)],
  ["contextLimit", (text) => /token|context|n_ctx/.test(text)],
  [
    "maxBodyBytes",
    (text) =>
      /\b(body|payload|entity)\b|request.(size|too.large)|total.{0,30}size/.test(text) && !/too many|pages/.test(text),
  ],
  ["maxImageBytes", (text) => /image/.test(text) && (BYTES.test(text) || /size|too (large|big)/.test(text))],
  ["maxImages", (text) => /image|media|attachment/.test(text)],
  ["maxPdfPages", (text) => /pages?\b/.test(text)],
  ["maxBodyBytes", (text) => BYTES.test(text) || /request.{0,30}(size|large|big)/.test(text)],
  ["contextLimit", (text) => /prompt|input|conversation|messages?\b/.test(text)],
]

/** A smaller number is about something else. */
const PLAUSIBLE: Record<LimitName, number> = {
  contextLimit: 2048,
  maxBodyBytes: 10_000,
  maxImages: 0,
  maxImageBytes: 10_000,
  maxImagePixels: 100,
  maxPdfPages: 1,
}

const NUMBER = String.raw`(\d+(?:\.\d+)?) ?(k|m|[kmg]i?b)?(?![a-wyz\d])`
const NOT_A_LIMIT = String.raw`(?<!\bby |requested |resulted in |contains? |has |got )`
/** In order of trust: a comparison, a number called the limit, the window's, and one after any word for a limit. */
const NAMED = [
  String.raw`(?:>|<=|\[\d,) ?${NUMBER}`,
  String.raw`${NUMBER}[ -]?(?:[a-z]+ )?(?:limit|maximum|max|allowed)\b(?![^.,]{0,30}\d)`,
  String.raw`(?:n_ctx|context.(?:length|size|window))[^\d.,]{0,20}?${NOT_A_LIMIT}${NUMBER}`,
  String.raw`(?:\bmax|limit|at most|up to|allow|available|only|than|exceed|context)\D{0,45}?${NOT_A_LIMIT}${NUMBER}`,
].map((source) => new RegExp(source, "g"))

export function readRefusal({ status, text: raw, overflow }: Refusal): Complaint | undefined {
  const text = messageIn(raw)
  if (OTHER_STATUSES.includes(status ?? 0) || OTHER_TROUBLE.test(text)) return undefined
  const numbers = new Set(text.match(/\d{3,}/g)?.map(Number))
  // A cap on output is one number alone. A window that output helps to overflow comes with the input's count.
  if (ABOUT_OUTPUT.test(text) && (!ABOUT_INPUT.test(text) || numbers.size === 1)) return undefined
  const subject = EXCESS.test(text) ? SUBJECTS.find(([, matches]) => matches(text))?.[0] : undefined
  const name = subject ?? (status === 413 || overflow ? "maxBodyBytes" : undefined)
  if (!name) return undefined
  const value = limitIn(text.replace(/max_?\w*tokens[^\d<]{0,20}\d+/g, ""), PLAUSIBLE[name])
  const counted = [...numbers].find((number) => number > (value ?? Infinity))
  // A local server says this when requests side by side have used up the memory that they share.
  return { name, value, counted, passing: value === undefined && /context size has been exceeded/.test(text) }
}

/** The words of an error, without its JSON, its ids, model names and paths of fields, which would pass for limits. */
function messageIn(raw: string): string {
  const text = raw
    .slice(0, MAX_CHARS)
    .replace(/\\u003e/gi, ">")
    .replace(/\\+"/g, '"')
  const fields = [
    ...text.matchAll(/"(?:message|detail|error|msg|code|type)"\s*:\s*"(?!\d+")([^"]*)"|"(n_ctx"\s*:\s*\d+)/g),
  ]
  return (
    fields.length ? fields.map((match) => match[1] ?? match[2]).join(". ") : text.replace(/<\/?[a-z][^>]*>/gi, " ")
  )
    .toLowerCase()
    .replace(/https?:\S+|\b(request|trace).?id\W+\S+|invalid_request_error|\b[a-z][\w.]*(-[\w.]+)*-\d[\w.-]*/g, "")
    .replace(/\b[a-z_]+(?:\.\d+|\[\d+\])[\w.[\]]*/g, (path) => (/image/.test(path) ? "image" : ""))
    .replace(/(?<=\d)[,_](?=\d{3})/g, "")
}

function limitIn(text: string, least: number): number | undefined {
  for (const pattern of NAMED) {
    const values = [...text.matchAll(pattern)].map(
      ([, digits, unit = ""]) => Number(digits) * 1000 ** " kmg".indexOf(unit[0] ?? " "),
    )
    const plausible = values.filter((value) => value >= least)
    if (plausible.length) return Math.floor(Math.min(...plausible))
  }
  return undefined
}
