// Picks the limit out of the numbers in an error's words.

const NUMBER = String.raw`(?<![\d.])(\d{1,12}(?:\.\d{1,3})?) ?(?:(k|m|[kmg]i?b)|px)?(?![a-wyz\d]|\.\d)`
const NOT_A_LIMIT = String.raw`(?<!(?:\bby|requested|resulted in|contains?|has|got|given|actual|current):? )`
/** In order of trust: a comparison, a number called the limit, the window's, and one after any word for a limit. */
const NAMED = [
  String.raw`(?:>|<=|\[\d,|between \d and|\d\/|\d vs\.?) ?${NUMBER}`,
  String.raw`${NUMBER}[ -]?(?:[a-z]{1,12} )?(?:limit|maximum|max|allowed|supported|at most|window|context)\b(?![^.,]{0,30}\d)`,
  String.raw`(?:n_ctx|model.len|context.(?:length|size|window))[^\d.,]{0,20}?${NOT_A_LIMIT}${NUMBER}`,
  String.raw`(?:\bmax|limit|at most|up to|allow|available|only|than|exceed|context|window|below|under|over|above|handle|超|最|上限|максим)\D{0,45}?${NOT_A_LIMIT}${NUMBER}`,
].map((source) => new RegExp(source, "g"))
/** The output that a request asked for is no limit, however small. */
const OUTPUT_ASKED = /max_?(?:new_|output_?|completion_)?tokens[^\d<a-z]{0,6}(?:is too large: )?\d+/g

/** A number below `least` is about something else. A megabyte is read as the smaller of its two meanings. */
export function limitIn(words: string, least: number): number | undefined {
  const text = words.replace(OUTPUT_ASKED, "").replace(/\b(one|a single)\b(?! of)/g, "1")
  for (const pattern of NAMED) {
    const values = [...text.matchAll(pattern)].map(
      ([, digits, unit = ""]) => Number(digits) * 1000 ** " kmg".indexOf(unit[0] ?? " "),
    )
    const plausible = values.filter((value) => value >= least)
    if (plausible.length) return Math.floor(Math.min(...plausible))
  }
  return undefined
}
