// Finds a sentence that a model repeats without end inside one response. Only the last few kilobytes are kept.

const WINDOW_CHARS = 4096
const CHECK_EVERY_CHARS = 1024
/** A passage is a loop at this many exact copies in a row, or once its copies are this long together. */
const MOST_COPIES = 300
const MOST_CHARS = 40_000
const FENCE = "```"
/** A word that ends a sentence, or four words in a row. */
const PROSE = /\p{L}{2}[.!?…。！？](?![\p{Ll}\d])|(\p{L}+,? ){3}\p{L}/u

/** The shortest passage of which `text` is nothing but copies, if there are at least two. */
function passageIn(text: string): string | undefined {
  const length = text.indexOf(text.slice(0, text.length / 2), 1)
  return length > 0 && text.startsWith(text.slice(length)) ? text.slice(0, length) : undefined
}

/** Returns a function that takes the next part of a text, and says whether the text has become such a loop. */
export function repetitionDetector(): (part: string) => boolean {
  let unchecked = ""
  let window = ""
  let inCode = false
  let repeatedChars = 0

  function check(block: string): boolean {
    const fences = (window.slice(1 - FENCE.length) + block).split(FENCE).length - 1
    if (fences % 2) inCode = !inCode
    window = (window + block).slice(-WINDOW_CHARS)
    const passage = window.length === WINDOW_CHARS ? passageIn(window) : undefined
    // A table, a file or a list of values may well hold the same line many times.
    const isLoop = passage && !(inCode && !passage.includes(FENCE)) && !/[|\t]/.test(passage) && PROSE.test(window)
    repeatedChars = isLoop ? Math.max(repeatedChars + block.length, WINDOW_CHARS) : 0
    return !!isLoop && repeatedChars >= Math.min(passage.length * MOST_COPIES, MOST_CHARS)
  }

  return (part) => {
    unchecked += part
    while (unchecked.length >= CHECK_EVERY_CHARS) {
      const block = unchecked.slice(0, CHECK_EVERY_CHARS)
      unchecked = unchecked.slice(CHECK_EVERY_CHARS)
      if (check(block)) return true
    }
    return false
  }
}
