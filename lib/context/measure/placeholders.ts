// What the model reads in place of what is cut. `file` names the copy, if one is kept.

import { grouped, plural } from "../../base/text.ts"
import type { Media, Text } from "../../core/contract.ts"

const HEAD_SHARE = 2 / 3
/** The hosts' read tool shows only the first 2,000 characters of a line. */
const LONG_LINE = /^.{2001}/m
const LONG_LINE_HELP = "The read tool shortens its long lines, so read those by a command such as cut -c."
const REASON = "to fit the model's limits"

/** The characters to keep so that `leading` of them are from the start. */
export const keptForHead = (leading: number): number => Math.ceil(leading / HEAD_SHARE)

const isLowSurrogate = (text: string, index: number): boolean => (text.charCodeAt(index) & 0xfc00) === 0xdc00

function lineCount(text: string): number {
  let count = 1
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++
  return count
}

/** Keeps the tail as well as the head, since a question usually follows the paste that it is about. */
export function cutText({ text, quoted }: Text, keep: number, file?: string, short?: boolean): string {
  const whole = (index: number): number => (isLowSurrogate(text, index) ? index + 1 : index)
  const headEnd = whole(Math.ceil(keep * HEAD_SHARE))
  const tailStart = Math.max(headEnd, whole(text.length - (keep - headEnd)))
  const head = text.slice(0, headEnd)
  const note = [
    `${grouped(tailStart - headEnd)} of ${grouped(text.length)} characters are cut here, from line ${lineCount(head)}, ${REASON}.`,
    quoted && "The tool received them all.",
    file && !short && LONG_LINE.test(text) && LONG_LINE_HELP,
    file && `Read or search the whole text in ${file}`,
  ]
  const cut = [head, bracketed(note), text.slice(tailStart)].join("\n\n")
  // The check is many times faster than the repair.
  return cut.isWellFormed() ? cut : cut.toWellFormed()
}

export function mediaNote({ name, mime }: Media, broken: boolean, file?: string): string {
  const subject = `${name.slice(-200)} (${mime}) is left out`
  return bracketed(
    broken ? [`${subject}: it is empty or damaged.`] : [`${subject} ${REASON}.`, file && `It is saved as ${file}`],
  )
}

export const omissionNote = (count: number, file?: string): string =>
  bracketed([
    `Of the history after this, ${plural(count, "older message")} had to be left out ${REASON}.`,
    file && `Read or search them in ${file}`,
  ])

const bracketed = (sentences: (string | false | undefined)[]): string =>
  `[context-guard: ${sentences.filter(Boolean).join(" ")} ]`.replace(/\. \]$/, ".]").toWellFormed()
