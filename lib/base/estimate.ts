// Tokenizers cut text into words, numbers, punctuation and white space, then merge familiar neighbours. So a character
// is priced by the one before it, plus a surcharge once its run has outgrown a token. Prices follow the dearer of
// o200k_base and cl100k_base, because an undercount can overflow a request.

const LOWER = "abcdefghijklmnopqrstuvwxyz"
const UPPER = LOWER.toUpperCase()
const DIGITS = "0123456789"
const SEPARATORS = "\"'`()[]{},.:;/"
const PUNCTUATION = `${SEPARATORS}!#$%&*+-<=>?@\\^_|~`

/** For each of a to z, the letters that seldom start a new token after it. Other pairs mark foreign or random text. */
const FOLLOWERS = (
  "bcdfgiklmnprstuvwxyz aeijloruy acehiklortuy abdegiosy abcdefglmnopqrstvwxy aefiortuy ehilnrst aeiort " +
  "abcdefgklmnoprstvxz es en adefilostuwy abdeilmopsu acdefgiklnostuvy abcdfgiklmnoprstuvwy adehiloprstuy u " +
  "acdefgikmnorstuvy aehiopstuy acehioprstuy abcdefgilmnprst aeio aehinorsw mpt mnops e"
).split(" ")

/** Beyond ASCII: each range's first code unit, and the tokens per unit in it. Rare scripts cost one per UTF-8 byte. */
// biome-ignore format: a line for each range would bury the rest of the file
const RANGES: Record<string, [start: number, tokens: number]> = {
  latin1: [0x80, 1.3], latinExtended: [0x100, 1.7], phonetic: [0x250, 2], greekLower: [0x3ac, 1],
  cyrillicUpper: [0x3d0, 1.2], russianLower: [0x430, 0.48], otherCyrillicAndArmenian: [0x450, 2.2],
  hebrew: [0x5d0, 1.15], arabic: [0x600, 0.8], otherArabic: [0x660, 2], samaritan: [0x800, 3], devanagari: [0x900, 1.2],
  bengali: [0x980, 1.4], gurmukhiAndGujarati: [0xa00, 2], odia: [0xb00, 3], tamil: [0xb80, 1.5],
  teluguToSinhala: [0xc00, 2], thai: [0xe00, 0.95], laoToGeorgian: [0xe80, 2.1], jamoAndEthiopic: [0x1100, 3],
  khmer: [0x1780, 1.8], mongolian: [0x1800, 3], vietnamese: [0x1ea0, 0.8], polytonicGreek: [0x1f00, 3],
  dashesAndQuotes: [0x2000, 1.1], maths: [0x2070, 2], technical: [0x2300, 3], boxRule: [0x2500, 0.2],
  boxes: [0x2501, 1.5], shapes: [0x25a0, 2.2], brailleAndRadicals: [0x27c0, 3], kana: [0x3000, 1], rareHan: [0x3100, 3],
  han: [0x4e00, 1.4], yi: [0xa000, 3], hangul: [0xac00, 1.2], highSurrogates: [0xd800, 3], emoji: [0xd83c, 2],
  higherPlanes: [0xd83f, 3], lowSurrogates: [0xdc00, 1], privateUse: [0xe000, 3], wideMarks: [0xfe00, 1.2],
  wideLetters: [0xff21, 2], replacement: [0xfffd, 1],
}

// Whole units keep the loop in integer arithmetic, and a price in one byte.
const UNITS_PER_TOKEN = 50
const units = (tokens: number): number => Math.round(tokens * UNITS_PER_TOKEN)

/** Indexed by a kind of run plus a character's position in that run. Positions wrap at 256. */
const surcharges = new Uint8Array(0x500)
const [NO_RUN, WORD, NUMBER, MARKS, SPACES] = [0, 0x100, 0x200, 0x300, 0x400]
surcharges.fill(units(0.14), WORD + 4, WORD + 11).fill(units(0.46), WORD + 11, WORD + 256)
for (let position = 3; position < 256; position += 3) surcharges[NUMBER + position] = units(1)
surcharges.fill(units(0.4), MARKS + 4, MARKS + 256)
surcharges[SPACES + 1] = units(1)

/** An ASCII character is its own symbol, and each range is one more. */
const symbols = new Uint8Array(0x10000)
/** Indexed by `symbol << 8 | previous symbol`: the kind of run that the pair continues, plus its price. */
const pairs = new Uint16Array((128 + Object.keys(RANGES).length) << 8).fill(units(1))
for (let code = 0; code < 128; code++) symbols[code] = code
let nonAscii = ""
Object.values(RANGES).forEach(([start, tokens], index, ranges) => {
  const symbol = 128 + index
  nonAscii += String.fromCharCode(symbol)
  symbols.fill(symbol, start, ranges[index + 1]?.[0])
  pairs.fill(units(tokens), symbol << 8, (symbol + 1) << 8)
  pairs[(symbol << 8) | " ".charCodeAt(0)] = units(tokens + 0.5)
})

/** Prices each symbol of `after` when it follows one of `before`. Later calls win; the default is one token. */
function price(before: string, after: string, tokens: number, run: number = NO_RUN): void {
  const entry = run | units(tokens)
  for (let i = 0; i < after.length; i++) {
    const row = after.charCodeAt(i) << 8
    for (let j = 0; j < before.length; j++) pairs[row | before.charCodeAt(j)] = entry
  }
}

price(LOWER + UPPER, LOWER, 0.84, WORD)
price(UPPER, UPPER, 0.56, WORD)
for (let index = 0; index < LOWER.length; index++) {
  const followers = FOLLOWERS[index] ?? ""
  price(LOWER.charAt(index) + UPPER.charAt(index), followers, 0, WORD)
  price(UPPER.charAt(index), followers.toUpperCase(), 0.04, WORD)
}
price(nonAscii, LOWER, 0.5)
price(PUNCTUATION, LOWER + UPPER, 0.8)
price("._/-(\\", LOWER + UPPER, 0.14)
price(DIGITS, DIGITS, 0, NUMBER)
price(PUNCTUATION, PUNCTUATION, 0.44, MARKS)
price(SEPARATORS, SEPARATORS, 0.14, MARKS)
for (const ruler of "-=*#_./") price(ruler, ruler, 0.08)
// A single space joins the token after it, unless that is a number.
price(`${LOWER}${UPPER}${DIGITS}${PUNCTUATION}${nonAscii}\n`, " ", 0)
price(" ", DIGITS, 2)
price(" ", " ", 0.02, SPACES)
// Few English words end in these vowels, and words of other languages split more often.
price("aiou", " ", 0.6)
price(`${PUNCTUATION}\r\n`, "\n", 0.1)
price(PUNCTUATION, "\r", 0.1)
price("\t", `\t${LOWER}`, 0.14)

/** Of a long text, one block in each stride is read. Both are prime, so as not to fall in step with its lines. */
const SAMPLE = { fromChars: 3000, block: 53, stride: 211 }

/** Estimates how many tokens a model's tokenizer makes of `text`, erring on the high side. */
export function estimateTokens(text: string): number {
  const { length } = text
  if (length < SAMPLE.fromChars) return Math.ceil(unitsIn(text, 0, length) / UNITS_PER_TOKEN)
  let [total, blocks] = [0, 0]
  for (let start = 0; start + SAMPLE.block <= length; start += SAMPLE.stride, blocks++) {
    total += unitsIn(text, start, start + SAMPLE.block)
  }
  return Math.ceil((total * length) / (blocks * SAMPLE.block * UNITS_PER_TOKEN))
}

function unitsIn(text: string, start: number, end: number): number {
  // The loop is about a tenth faster on locals than on the module's bindings.
  const symbolOf = symbols
  const entryOf = pairs
  const surchargeOf = surcharges
  let total = 0
  let previous = start ? (symbolOf[text.charCodeAt(start - 1)] as number) : 0
  let position = 0
  for (let i = start; i < end; i++) {
    const symbol = symbolOf[text.charCodeAt(i)] as number
    const entry = entryOf[(symbol << 8) | previous] as number
    const run = entry & 0xff00
    // The mask is 0 for NO_RUN and 255 otherwise: a branch here would be mispredicted at most words' ends.
    position = (position + 1) & (-run >>> 24)
    total += (entry & 0xff) + (surchargeOf[run | position] as number)
    previous = symbol
  }
  return total
}
