// Reads which limit a provider's error is about. Every gateway words these its own way, so this goes by the kinds of
// words in the text and not by known sentences.
import type { Refusal } from "../core/contract.ts"
import {
  ALLOWANCE,
  type AttachmentType,
  BAD_ATTACHMENT,
  BAD_FORMAT,
  EXCESS,
  INPUT,
  type Limit,
  NOT_TAKEN,
  OTHER_FIELD,
  OTHER_TROUBLE,
  OUTPUT,
  PLAUSIBLE,
  SUBJECTS,
  TAKEN,
  TOGETHER,
  TYPES,
  WINDOW,
} from "./refusal/kinds.ts"
import { limitIn } from "./refusal/numbers.ts"
import { wordsOf } from "./refusal/words.ts"

type Subject = Limit | "attachmentType"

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
  type?: AttachmentType
}

const OTHER_STATUSES = [401, 402, 403, 404, 408, 429]

export function readRefusal({ status = 0, text, overflow }: Refusal): Complaint | undefined {
  const words = wordsOf(text)
  if (/(?<!output )tokens per min|\btpm\b/.test(words)) return minuteComplaint(words)
  // A local server says this when requests side by side have used up the memory that they share.
  const passing = status >= 500 || /context size has been exceeded/.test(words)
  const numbers = [...new Set(words.match(/\d{3,}/g)?.map(Number))]
  // A server that gives output whatever the input leaves of the window finds that less than nothing is left.
  if (OUTPUT.test(words) && /got -\d{2}/.test(words)) return { name: "contextLimit", passing }
  // A cap on output is one number alone. A window that output helps to overflow comes with the input's count.
  if (OUTPUT.test(words) && (!TOGETHER.test(words) || numbers.length === 1)) return undefined

  const subject = SUBJECTS.find(([, ...patterns]) => patterns.every((pattern) => pattern.test(words)))?.[0]
  const name = (EXCESS.test(words) && subject) || (status === 413 || overflow ? "maxBodyBytes" : undefined)
  const value = name && limitIn(words, PLAUSIBLE[name])
  const tooLarge = name && { name, value, counted: numbers.find((number) => number > (value ?? Infinity)), passing }
  // A window that is named with its size is believed, under any status and beside any advice.
  if (name === "contextLimit" && value && WINDOW.test(words)) return tooLarge
  // An error names its subject first. What follows is advice, or a gateway's account of its own tries.
  const opensWithInput = comesFirst(words, INPUT, OTHER_FIELD) && comesFirst(words, INPUT, OTHER_TROUBLE)
  if (ALLOWANCE.test(words) || BAD_ATTACHMENT.test(words)) return undefined
  if (OTHER_TROUBLE.test(words) && status !== 413 && !(opensWithInput && tooLarge?.counted)) return undefined
  const isTotal = status === 413 || (name === "contextLimit" && (opensWithInput || WINDOW.test(words)))
  if (OTHER_FIELD.test(words) && !isTotal && (tooLarge || comesFirst(words, OTHER_FIELD, TAKEN))) return undefined
  if (tooLarge) return OTHER_STATUSES.includes(status) ? undefined : tooLarge
  const refused = words.replace(TAKEN, "").replace(/\bsee\b.*/, "")
  const found =
    NOT_TAKEN.test(words) && !BAD_FORMAT.test(words) ? TYPES.find(([, pattern]) => pattern.test(refused)) : undefined
  return found && { name: "attachmentType", type: found[0], passing }
}

function comesFirst(words: string, pattern: RegExp, other: RegExp): boolean {
  const at = words.search(pattern)
  return at >= 0 && at < (other.exec(words)?.index ?? Infinity)
}

/** Waiting cures a rate limit, unless one request alone is more than the minute allows. */
function minuteComplaint(words: string): Complaint | undefined {
  const [value, counted] = [
    /limit(?::| of| is)? (\d+)|(\d+) (?:input )?(?:tokens per min|tpm)/,
    /(?:requested:?|request (?:of|needs|has|is)) ~?(\d+)/,
  ].map((pattern) => Number(pattern.exec(words)?.findLast(Boolean)))
  return value && counted && counted > value
    ? { name: "contextLimit", value, counted, passing: false, perMinute: true }
    : undefined
}
