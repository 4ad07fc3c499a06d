// Reduces an error, which may be JSON inside JSON or a whole web page, to the words that say what went wrong.

/** The reason comes first, and what follows is often an echo of the request. */
const MAX_CHARS = 4000
const WORDED_FIELD = /"(?:message|detail|error|msg|code|type)" ?: ?"(?!\d+")([^"]*)|"(n_ctx" ?: ?\d+)/gi
/** What a path such as `messages.3.content.0.image` can point at, apart from the conversation's text. */
const PATH_SUBJECT = /image|pdf|document|file|tool|function|id\W*$/

/** In lower case, and without the links, ids, model names and paths whose digits would pass for limits. */
export function wordsOf(raw: string): string {
  const text = raw
    .slice(0, MAX_CHARS)
    .replace(/\\+(u[\da-f]{4}|.?)/gi, unescaped)
    .replace(/\s+/g, " ")
  const fields = [...text.matchAll(WORDED_FIELD)].map((match) => match[1] ?? match[2])
  return (fields.length ? fields.join(". ") : text.replace(/<\/?[a-z][^<>]*>/gi, " "))
    .toLowerCase()
    .replace(/\b(request|trace).?id\W{1,4}\S+|invalid_request_error/g, "")
    .replace(/\S+/g, plainWord)
    .replace(/(?<=\d)[,_](?=\d{3})/g, "")
}

function unescaped(_: string, code: string): string {
  if (code.length > 1) return String.fromCharCode(Number.parseInt(code.slice(1), 16))
  return /[nrt]/.test(code) ? " " : code
}

function plainWord(word: string): string {
  if (/https?:|[a-z\d]-\d|^\W?[a-z]+\d+-/.test(word) && /^\W?[a-z]/.test(word)) return ""
  return /[a-z](\.\d+\.|\[\d+\])/.test(word) ? (PATH_SUBJECT.exec(word)?.[0] ?? "") : word
}
