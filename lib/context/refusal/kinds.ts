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

/** Rates and money, which are counted in tokens too. */
export const ALLOWANCE = anyOf(
  /rate.?limit|per.(sec|min|hour|day|week|month)|\b[tr]p[md]\b|(dai|hour|week|month)ly|too many requests|throttl|频率/,
  /quota|credit|billing|afford|spend|exhausted|\b(balance|resets)\b|used:? \d|usage limit|reached your|额/,
)
/** Access, load, policy, and what is wrong with the JSON or with the answer. */
export const OTHER_TROUBLE = anyOf(
  /api.key|unauthori[sz]ed|authenticat|expired|\b(plan|tier)\b|not found|not exist/,
  /\b(api|access|auth|bearer|refresh|session|special|unexpected) token\b(?! (count|limit))/,
  /overload|(at|over|no|tier) capacity|queue|please wait|again (in|later)|concurren|memory|allocat|loading model/,
  /timed? ?out|\btook\b|deadline|cancel|retries|超时/,
  /safety|policy|flagged|moderation|content.filter/,
  /valid json|unknown (field|name|param)|\bresponse (body|size|payload|is|too)/,
)
/** These have limits of their own, which a smaller conversation does not cure. */
export const OTHER_FIELD =
  /\btools?\b|\bfunctions?(\b|_(?!payload))|schema|\b(name|id|stop|headers?)\b|cache_|budget|temperature|top_[pk]|\S* array\b/
/** One attachment is at fault, for what it is and not for its size. */
export const BAD_ATTACHMENT = /too small|minimum|must be larger|aspect ratio|unsupported image(?! input|_url)/
/** The type is taken, though not in this format or state, or the error is about what the model makes. */
export const BAD_FORMAT = anyOf(
  /(\b|_)formats?\b|(image|audio|video)\/|application\/json|\b(gif|webp|svg|bmp|tiff?|hei[cf]|avif)s?\b/,
  /animated|encrypted|password|corrupt|generation|\boutput\b/,
)
export const EXCESS = anyOf(
  /exceed|surpass|too.(long|large|many|much|big)|(more|greater|larger|longer|less|smaller) than|overflow/,
  /(not|n't) fit|is full|out of context|超|过[长大多]|превыш/,
  /\bmax|limit(?!ed(?! to))|at most|up to|only (\w+ )?(\d|one|a single)|multiple images|range of|reduce/,
  /\b(over|above|beyond|under|below|between|allows|handle) (\w+ ){0,3}\d|<=|\d\D{0,12}>|requested \d|\d tokens,? but/,
)
export const WINDOW = /context(?! (deadline|cancel))|n_ctx|(model|sequence).(max.)?len|上下文|контекст/
export const OUTPUT = anyOf(
  /max_?(new_|output_?|completion_)?tokens|num_predict|tokens you requested/,
  /(completion|output|reasoning|thinking) (tokens?|length)/,
)
/** The output is counted together with the input. */
export const TOGETHER = anyOf(WINDOW, /\+|\bplus\b|\btotal\b|(input|prompt|message)s?\W{1,2}(tokens|length|and|or)/)
export const INPUT = anyOf(WINDOW, /prompt\b|input(?! should| schema| validation|: \d)|conversation|\bmessages\b|输入/)
const BYTES = /bytes|\d ?[kmg]i?b\b|\bstring\b.{0,60}\d{6}/
const SIZE = anyOf(BYTES, /size|too.(large|big)|大小|过大/)
const IMAGE = /image|picture|photo|图/

/** The first that has all its patterns in the text is the subject. */
export const SUBJECTS: [Limit, ...RegExp[]][] = [
  ["maxImagePixels", IMAGE, /pixel|dimension|\dpx|\bpx\b|resolution|width|height/],
  ["contextLimit", anyOf(/token|トークン|토큰|токен/, WINDOW)],
  [
    "maxBodyBytes",
    anyOf(
      /\b(body|payload|entity|grpc|websocket)\b|(request|content).(size|too.large)|content-length/,
      /total.{0,30}(size|bytes)/,
    ),
    /^(?!.*(too many|pages))/,
  ],
  ["maxImageBytes", anyOf(IMAGE, /multimodal|data.ur[il]/), SIZE],
  ["maxImages", anyOf(IMAGE, /media|attachment|data.ur[il]/), /^(?!.*(\bmb\b|\dmb|bytes))/],
  ["maxPdfPages", /\bpages?\b/],
  ["maxDocumentBytes", /document|pdf|\bfile|attachment/, SIZE],
  ["maxDocuments", /documents|pdfs|files/],
  ["maxBodyBytes", anyOf(BYTES, /request.{0,30}(size|large|big)/)],
  ["contextLimit", anyOf(INPUT, /message/), /long|length|large|size|exceed|\d{4}|长/],
]

export const NOT_TAKEN = anyOf(
  /(not|n't|no) (\w+ ){0,3}(support|accept|allow|permit|enabled|loaded|available)|unsupported|disabled|不支持/,
  /only .{0,30}supported|text.only|(not|requires) an? (multi.?modal|vision|vlm)|not a valid (\w+ )?type/,
  /(model|deployment|endpoint|provider|gateway) (cannot|can't|is unable|lacks|is missing)/,
  /(unknown|invalid|unexpected) (variant|value|(\w+ ){0,2}type)|type\b.{0,40}(one of|any of|either)/,
)
/** The types that are taken are often listed beside the one that is not. */
export const TAKEN = /\b(expected|supported (values|types)|one of|either)\b.*?(?=\b(got|received)\b|$)/
export const TYPES: [AttachmentType | undefined, RegExp][] = [
  ["pdf", /pdf|\bdocuments?\b|(\b|_)file(s|_url|_data)?\b/],
  ["image", anyOf(IMAGE, /\bvision/)],
  ["audio", /audio/],
  ["video", /video/],
  [undefined, /multi.?modal|vlm|attachment|(mime|media|part|item) ?type|content\b.{0,30}type/],
]
