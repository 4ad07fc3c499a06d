// Reduces an error, which may be JSON inside JSON or a whole web page, to the words that say what went wrong.

/** The reason comes first, and what follows is often an echo of the request. It also bounds every pattern's work. */
const MAX_CHARS = 4000
/** A value ends only where the next key or a brace follows, as a message can hold quotes of its own. */
const WORDED_FIELD =
  /"(?:message|detail|error|msg|code|type)" ?: ?"(?!\d+")(.*?)(?:"(?= ?(?:, ?"\w{1,30}" ?:|\}))|$)|"(n_ctx" ?: ?\d+)/g
const MARKUP = /<(style|script)\b.*?(<\/\1>|$)|<\/?[a-z][^<>]*>/g
/** What a path such as `messages.3.content.0.image` can point at, apart from the conversation's text. */
const PATH_SUBJECT = /image|pdf|document|file|tool|function|(id|type)\W{0,3}$/

/** In lower case, and without the links, ids, model names and paths whose digits would pass for limits. */
export function wordsOf(raw: string): string {
  const text = raw
    .slice(0, MAX_CHARS)
    .replace(/\\+(u[\da-f]{4}|.?)/gi, unescaped)
    .toLowerCase()
    .replace(/\s+/g, " ")
    .replace(MARKUP, " ")
  const fields = [...text.matchAll(WORDED_FIELD)].map((match) => match[1] ?? match[2])
  return (fields.join(". ") || text)
    .replace(/"(message|error|type)" ?:|\b(request|trace).?id\W{1,4}\S+|invalid_request_\w+/g, " ")
    .replace(/[!-~]+/g, plainWord)
    .replace(/(?<=\d)[,_](?=\d{3})|(?<=\b\d{1,3}) (?=\d{3}\b)/g, "")
}

function unescaped(_: string, code: string): string {
  if (code.length > 1) return String.fromCharCode(Number.parseInt(code.slice(1), 16))
  return /[nrt]/.test(code) ? " " : code
}

function plainWord(word: string): string {
  if (/^\W?[a-z]/.test(word) && /https?:|[a-z\d]-\d|\d-[a-z]|-max\b/.test(word)) return ""
  return /[a-z](\.\d+\.|\[\d+\])/.test(word) ? (PATH_SUBJECT.exec(word)?.[0] ?? "") : word
}
