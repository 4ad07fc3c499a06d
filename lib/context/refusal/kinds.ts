// The kinds of words that errors use, in lower case.

/** The least that each limit can be. A smaller number in the text is about something else. */
export const PLAUSIBLE = {
  contextLimit: 2048,
  maxBodyBytes: 10_000,
  maxImages: 0,
  maxImageBytes: 10_000,
  maxImagePixels: 100,
  maxPdfPages: 1,
  maxDocuments: 0,
  maxDocumentBytes: 10_000,
}

export type Limit = keyof typeof PLAUSIBLE
export type AttachmentType = "image" | "pdf" | "audio" | "video"

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"))

/** Rates, money, access, load and policy. */
export const OTHER_TROUBLE = anyOf(
  /rate.?limit|per.(sec|min|hour|day|week|month)|\b[tr]p[md]\b|(dai|hour|week|month)ly|too many requests|throttl|频率/,
  /quota|credit|billing|afford|\bbalance\b|usage limit|reached your|额/,
  /api.key|unauthori[sz]ed|authenticat|expired/,
  /overload|capacity|please wait|concurren|timed? ?out|deadline|cancel|retries|memory|超时/,
  /safety|policy|flagged|moderation|content.filter/,
)
/** These have limits of their own, which a smaller conversation does not cure. */
export const OTHER_FIELD =
  /\btools?\b|function|schema|\b(name|id|stop|array|headers?)\b|cache_|budget|temperature|top_[pk]/
/** One attachment is at fault, for what it is and not for its size. */
export const BAD_ATTACHMENT = /too small|minimum|must be larger|aspect ratio|unsupported image(?! input|_url)/
/** The type is taken, though not in this format. */
export const BAD_FORMAT = /(\b|_)formats?\b|image\//
export const EXCESS = anyOf(
  /exceed|too.(long|large|many|much|big)|(more|greater|larger|longer|less|smaller) than|overflow|not fit|超|过[长大多]/,
  /\bmax|limit(?!ed(?! to))|at most|up to|only (\w+ )?(\d|one|a single)|multiple images|range of|reduce/,
  /<=|\d\D{0,12}>|requested \d/,
)
export const WINDOW = /context(?! (deadline|cancel))|n_ctx|(model|sequence).(max.)?len|上下文/
export const OUTPUT = /max_?(new_|output_?|completion_)?tokens|(completion|output) tokens?|tokens you requested/
export const INPUT = anyOf(WINDOW, /prompt|input(?! should| validation|: \d)|conversation|\bmessages\b|输入/)
const BYTES = /bytes|\d ?[kmg]i?b\b|\bstring\b.{0,60}\d{6}/
const SIZE = anyOf(BYTES, /size|too.(large|big)|大小|过大/)
const IMAGE = /image|图/

/** The first that has all its patterns in the text is the subject. */
export const SUBJECTS: [Limit, ...RegExp[]][] = [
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
  ["contextLimit", anyOf(INPUT, /message/), /long|length|large|size|limit|\d{4}|长/],
]

export const NOT_TAKEN = anyOf(
  /(not|n't|no) (\w+ ){0,3}(support|accept|allow|enabled|loaded)|unsupported|only .{0,30}supported|text.only|不支持/,
  /(unknown|invalid|unexpected) (variant|value|(\w+ ){0,2}type)|not an? (multi.?modal|vision|vlm)/,
)
export const TYPES: [AttachmentType | undefined, RegExp][] = [
  ["pdf", /pdf|\bdocuments?\b|(\b|_)file(s|_url|_data)?\b/],
  ["image", anyOf(IMAGE, /\bvision/)],
  ["audio", /audio/],
  ["video", /video/],
  [undefined, /multi.?modal|vlm|attachment|(mime|media|content\W{0,3}|part|item) ?type/],
]
