// Reads which limit a request was too large for. Gateways reword errors, so this goes by kinds of words, in lower case.
import type { Excess } from "../core/failure.ts"

const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join("|"))

const EXCEEDS = anyOf(
  /exceed|too.(long|large|many|much|big)|(more|greater|larger|longer|less|smaller) than|overflow|<=|超|过[长大多]/,
  /\bmax|limit(?!ed)|at most|up to|only (\w+ )?(\d|one)|range of|reduce|\d tokens,? but|requested \d|multiple images/,
)
const WINDOW = /context(?! (deadline|cancel))|n_ctx|(model|sequence).(max.)?len|上下文/
const IMAGE = /image|图/
const BYTES = /bytes|\d ?[kmg]i?b\b|\bstring\b.{0,60}\d{6}/
const SIZE = anyOf(BYTES, /size|too.(large|big)/)

/** The first with all its patterns in the text is the subject. A number below the least that it can be is no limit. */
const SUBJECTS: [name: Excess["name"], least: number, ...RegExp[]][] = [
  // Anthropic: "image dimensions exceed max allowed size for many-image requests: 2000 pixels"
  ["maxImagePixels", 100, IMAGE, /pixel|dimension|\dpx|resolution|width|height/],
  // Copilot: "prompt token count of 140000 exceeds the limit of 128000"
  ["contextLimit", 2048, anyOf(/tokens|token.(count|limit)|\d.token/, WINDOW)],
  // OpenAI: "Total image size is 50.56MB, which exceeds the allowed limit of 50MB."
  ["maxBodyBytes", 10_000, /\b(body|payload|entity)\b|request.(size|too.large)|total.{0,30}(size|bytes)/],
  // DeepSeek: "image file size exceeds limit 32 MB"
  ["maxImageBytes", 10_000, anyOf(IMAGE, /multimodal|data.uri/), SIZE],
  // DashScope: "Exceeded limit on max data-uri per request: 250"
  ["maxImages", 0, anyOf(IMAGE, /data.uri/)],
  // Anthropic: "A maximum of 600 PDF pages may be provided."
  ["maxPdfPages", 1, /\bpages\b/],
  // Bedrock: "The maximum document size is 4.5 MB."
  ["maxDocumentBytes", 10_000, /document|pdf|\bfile/, SIZE],
  // Bedrock: "You can't include more than 5 documents in a request."
  ["maxDocuments", 0, /documents|pdfs|files/],
  // OpenAI: "Expected a string with maximum length 1048576"
  ["maxBodyBytes", 10_000, BYTES],
  // Bedrock: "Input is too long for requested model." Z.ai: "Prompt 超长"
  ["contextLimit", 2048, /(prompt|input|messages?) (\w+ ){0,3}(too long|length|超长)|length of the messages|输入/],
]

/** Groq: "max_tokens must be less than or equal to 8192". vLLM counts the output together with the input. */
const OUTPUT =
  /max_?(new_|output_?|completion_)?tokens|tokens you requested|(completion|output|reasoning) (tokens?|length)/
const WITH_INPUT = anyOf(WINDOW, /\+|\btotal\b|(input|prompt|message)s?\W{1,2}(tokens|length|and|or)/)
/** Limits that a smaller conversation does not cure. */
const NOT_SIZE = anyOf(
  /\btools?\b|\bfunctions?\b|schema|\b(name|headers?)\b|cache_|budget_|\barray\b/, // OpenAI: "'tools': array too long"
  /too small|minimum|must be larger|aspect ratio/, // xAI: "Image dimensions 1x1 are too small."
  /unsupported image(?! input|_url)/, // OpenAI: "You uploaded an unsupported image. Please make sure it is below 20 MB"
  /memory|allocat|response (body|size)/, // oMLX: "prefill memory guard: ... or reduce context length"
  /quota|credit|billing|\bplan\b|\bresets\b/, // Gateways count an allowance in tokens too.
)

const NOT_TAKEN = anyOf(
  /(not|n't|no) (\w+ ){0,3}(support|accept|enabled|loaded)|unsupported|不支持/, // Bedrock: "doesn't support the video"
  /only .{0,30}supported|not an? (multi.?modal|vision|vlm)/, // vLLM: "is not a multimodal model"
  /(unknown|invalid|unexpected) (variant|value|(\w+ ){0,2}type)|to be either/, // DeepSeek: "unknown variant `file`"
)
/** The types that are taken are often listed after the one that is not. */
const TAKEN = /\b(supported (values|types)|one of|either|try again with|see)\b.*?(?=\btype\b|$)|, expected.*/
/** The type is taken, though not in this format or state: "The image format Gif is not supported". */
const BAD_FORMAT =
  /(\b|_)formats?\b|image\/|audio\/(?!mpeg|mp3)|video\/(?!mp4)|\/json|\b(gif|webp|svg)\b|encrypted|password|generation|output/
const TYPES: [Excess["type"], RegExp][] = [
  // Whoever refuses MP3 or MP4 takes no other format. OpenAI: "Invalid file data: ... unsupported MIME type 'audio/mpeg'"
  ["audio", /audio\//],
  ["video", /video\//],
  ["pdf", /pdf|\bdocuments?\b|(\b|_)file(s|_url|_data)?\b(?! type)/],
  ["image", anyOf(IMAGE, /\bvision/)],
  ["audio", /audio/],
  ["video", /video/],
  [undefined, /multi.?modal|attachment|(mime|media|item|file) ?type|content\b.{0,40}type/],
]

const NUMBER = String.raw`(?<![\d.])(\d{1,12}(?:\.\d{1,3})?) ?(?:(k|m|[kmg]i?b)|px)?(?![a-wyz\d]|\.\d)`
const NOT_COUNTED = String.raw`(?<!(?:\bby|requested|resulted in|contains?|has|got|given|current):? )`
/** Where the limit stands, in order of trust. */
const LIMITS = [
  // vLLM: "maximum context length is 16384 tokens"
  String.raw`(?:n_ctx|model.len|context.(?:length|size|window))[^\d.,]{0,20}?${NOT_COUNTED}${NUMBER}(?! \+|/)`,
  // Anthropic: "6291456 bytes > 5242880 bytes". DashScope: "should be [1, 129024]"
  String.raw`(?:>|<=|\[\d,|\d/) ?${NUMBER}`,
  // Kimi: "supports only 256K context"
  String.raw`${NUMBER}[ -]?(?:[a-z]{1,12} )?(?:limit|max|maximum|context)\b(?![^.,]{0,30}\d)`,
  // Gemini: "exceeds the maximum number of tokens allowed (1048575)"
  String.raw`(?:\bmax|limit|at most|up to|allow|only|than|exceed|context|最)\D{0,45}?${NOT_COUNTED}${NUMBER}`,
].map((source) => new RegExp(source, "g"))

export function excessIn(said: string, status: number, saysBusy: boolean, overflow?: boolean): Excess | undefined {
  const words = withoutNames(said)
  if (/(?<!output )tokens per min|\btpm\b/.test(words)) return minuteExcess(words)
  const numbers = [...new Set(words.match(/\d{3,}/g)?.map(Number))]
  // vLLM gives the output whatever the input leaves of the window: "max_tokens must be at least 1, got -5321".
  if (OUTPUT.test(words) && /got -\d{2}/.test(words)) return { name: "contextLimit" }
  // A cap on output is one number alone. A window that output helps to overflow comes with the input's count.
  if (OUTPUT.test(words) && (!WITH_INPUT.test(words) || numbers.length === 1)) return undefined

  const subject = EXCEEDS.test(words) && SUBJECTS.find(([, , ...all]) => all.every((pattern) => pattern.test(words)))
  const [name, least = 10_000] = subject || [status === 413 || overflow ? ("maxBodyBytes" as const) : undefined]
  const value = name && limitIn(words, least)
  const excess = name && { name, value, counted: numbers.find((number) => number > (value ?? Infinity)) }
  const isPlain = /context.(length|window).exceeded|(prompt|input) (is )?too long/.test(words)
  // A window that is named with its size is believed, under any status and beside any advice.
  if (name === "contextLimit" && value && (WINDOW.test(words) || isPlain)) return excess
  if (saysBusy) return undefined
  if (NOT_SIZE.test(words) && status !== 413 && !isPlain) return undefined
  if (excess) return [401, 403, 404].includes(status) ? undefined : excess

  if (!NOT_TAKEN.test(words) || BAD_FORMAT.test(words)) return undefined
  const found = TYPES.find(([, pattern]) => pattern.test(words.replace(TAKEN, "")))
  return found && { name: "attachmentType", type: found[0] }
}

/** Without the links, ids, model names, paths and codes whose digits or words would pass for a limit's. */
function withoutNames(said: string): string {
  // Ollama and llama.cpp quote the model's output that they cannot parse, which may be any code.
  return said
    .replace(/(error parsing|failed to parse) (tool call|input)\b.*/, "")
    .replace(/\b(request|trace).?id\W{1,4}\S+|invalid_request_\w+|\b(code|status): \d+|\btype: /g, " ")
    .replace(/[!-~]+/g, (word) => {
      if (/^\W?[a-z]/.test(word) && /https?:|[a-z\d]-\d|\d-[a-z]|-max\b/.test(word)) return ""
      // Of a path such as `messages.3.content.0.image`, only what it points at is kept.
      return /[a-z](\.\d+\.|\[\d+\])/.test(word)
        ? (/image|pdf|document|file|tool|function/.exec(word)?.[0] ?? "")
        : word
    })
    .replace(/(?<=\d)[,_](?=\d{3})/g, "")
}

/** A megabyte is read as the smaller of its two meanings. */
function limitIn(words: string, least: number): number | undefined {
  // The output that a request asked for is no limit, however small.
  const text = words.replace(/max_(?!total)\w{0,11}tokens[^\d<a-z]{0,6}\d+/g, "").replace(/\bone\b(?! of)/g, "1")
  for (const pattern of LIMITS) {
    const values = [...text.matchAll(pattern)]
      .map(([, digits, unit = " "]) => Number(digits) * 1000 ** " kmg".indexOf(unit.charAt(0)))
      .filter((value) => value >= least)
    if (values.length) return Math.floor(Math.min(...values))
  }
  return undefined
}

/** Waiting cures a rate limit, unless one request is more than the minute allows. Groq: "Limit 6000, Requested 15041". */
function minuteExcess(words: string): Excess | undefined {
  const value = Number(words.match(/limit:? (\d+)/)?.[1])
  const counted = Number(words.match(/requested:? ~?(\d+)/)?.[1])
  return value && counted > value ? { name: "contextLimit", value, counted, perMinute: true } : undefined
}
