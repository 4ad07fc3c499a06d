// Which errors 1.x retries. It goes by their status, and by numbers and words anywhere in their text.
import type { Reading, Refusal } from "../../core/contract.ts"

export const WORD_JOINER = "\u2060"
export const RETRIES = 5

/** As in the host's session/retry.ts. */
const RETRIED = new RegExp(
  [
    /429|50[0234]|524/,
    /rate increased too quickly|rate[ _-]limit|too[ _]many[ _]requests/,
    /overloaded|service[ _-]unavailable|internal[ _]error|server[ _-]error|provider[ _-]returned[ _-]error/,
    /terminated|fetch failed|failed to fetch|network[-_\s]error|upstream connect|connection (?:error|refused|lost)/,
    /socket (?:connection was closed|hang up)|reset before headers|getaddrinfo|enotfound|eai_again|econn|etimedout/,
    /^timeout$|(?:request|response|connection|network|stream|read) time(?:out|d? out)/,
    /try your request again|retry your request|resource[ _]exhausted|try again (?:later|in\b)|at capacity/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "i",
)
/** These count too, in an error that is not a response's. */
const RETRIED_IF_THROWN = new RegExp(`${RETRIED.source}|exhausted|unavailable`, "gi")

/** An overflow gets a summary and no retry, though a number in it may look like a status. */
export function isRetried({ status = 0, text, lost, kind }: Refusal & Reading): boolean {
  if (lost || status >= 500 || [408, 409, 429].includes(status)) return true
  return kind !== "size" && (status ? RETRIED.test(text) : text.search(RETRIED_IF_THROWN) >= 0)
}

/** An error inside a stream that finds no fault with the request or its content. */
export const mayPass = ({ status, text, kind }: Refusal & Reading): boolean =>
  !status && (kind === "busy" || (kind === "other" && !/invalid|content.?filter|policy|auth|permission/i.test(text)))

/** Puts `mark` inside each match, until none is left: one may overlap another. */
function brokenUp(text: string, mark: string): string {
  const broken = text.replace(RETRIED_IF_THROWN, (words) => words[0] + mark + words.slice(1))
  return broken === text ? text : brokenUp(broken, mark)
}

/** Both shells make nothing of these, inside the quotes that a stop's command uses. */
const NOTHING_TO_A_SHELL = process.platform === "win32" ? "$()" : "''"

/** An invisible character breaks up whatever the host would retry, except in what is copied into a shell. */
export const unretriable = (text: string): string =>
  brokenUp(
    text.replace(/^From a shell: .*|\bses_\w+/gm, (copied) => brokenUp(copied, NOTHING_TO_A_SHELL)),
    WORD_JOINER,
  )

export const retriable = (text: string): string => `${text} (OpenCode will retry your request)`
