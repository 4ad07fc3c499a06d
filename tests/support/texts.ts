// Texts for judging the token estimator. Prices may be fitted to `tuning` only: a `heldOut` kind that prompts a
// change moves to `tuning`, and a fresh kind takes its place.
import { readFileSync } from "node:fs"

type Texts = Record<string, () => string>
/** Returns a seeded integer from 0 up to, but not including, `limit`. */
type Random = (limit: number) => number

const LENGTH = 24_000
const LOWER = "abcdefghijklmnopqrstuvwxyz"
const HEX = "0123456789abcdef"
const BASE64 = `${LOWER}${LOWER.toUpperCase()}0123456789+/`
const WORDS = "user order cache index session worker config request build queue token report client parser".split(" ")

const read = (path: string): string => readFileSync(new URL(`../node_modules/${path}`, import.meta.url), "utf8")
const file = (path: string) => (): string => read(path).slice(0, LENGTH)
/** Repeating a short sample gives it the size of the others, though no more variety. */
const repeated = (text: string): string => `${text}\n`.repeat(Math.ceil(LENGTH / (text.length + 1)))
const pick = (random: Random, items: string | string[]): string => items[random(items.length)] ?? ""
const times = (count: number, make: () => string, separator = ""): string =>
  Array.from({ length: count }, make).join(separator)
const draw = (random: Random, items: string | string[], count: number): string =>
  times(count, () => pick(random, items))
const path = (random: Random): string => times(2 + random(4), () => pick(random, WORDS), "/")
const date = (random: Random): string => new Date(1.7e12 + random(2 ** 31) * 17).toISOString()

const lines = (line: (random: Random) => string) => (): string => {
  let seed = 1
  const random: Random = (limit) => {
    seed = (seed * 48271) % 2147483647
    return Math.floor((seed / 2147483647) * limit)
  }
  let text = ""
  while (text.length < LENGTH) text += `${line(random)}\n`
  return text
}

/** The running text of a Markdown file, without its code, tables, HTML and link targets. */
const paragraphs = (path: string) => (): string => {
  const all = read(path)
    .replace(/```.*?```|\]\(.*?\)|\]\[.*?\]/gs, "")
    .split("\n")
  const kept = all.filter((line) => line.length > 30 && !/^[\s<[|#!]|http/.test(line))
  return repeated(
    kept
      .join("\n")
      .replace(/[*[]/g, "")
      .slice(0, LENGTH - 1),
  )
}
const readme = (language: string): (() => string) => paragraphs(`@biomejs/biome/README.${language}.md`)

/** The error messages of one of zod's translations, without their placeholders. */
const messages = (language: string) => (): string => {
  const templates = read(`zod/v4/locales/${language}.js`).match(/`.*`/g) ?? []
  return repeated(templates.map((template) => template.replace(/ ?"?\$\{.*?\}"?|`/g, "")).join(".\n"))
}

const written =
  (...sentences: string[]) =>
  (): string =>
    repeated(sentences.join(" "))

export const tuning: Texts = {
  english: paragraphs("node-gyp/gyp/docs/InputFormatReference.md"),
  legalEnglish: () => repeated(read("@biomejs/biome/LICENSE-APACHE").replace(/(?<=\S)\n +/g, " ")),
  story: written(
    "The ferry was late again, so Martha walked down to the harbour and sat on the wall with her coat buttoned up.",
    "She had not seen her brother for eleven years, and she was no longer sure what she wanted to say to him.",
    '"You could always start with hello," her neighbour had told her, which was true but not much help.',
    "When the lights finally came round the headland, she found that she was already on her feet.",
  ),
  markdown: file("undici/README.md"),
  typescript: file("zod/src/v4/core/schemas.ts"),
  declarations: file("bun-types/sqlite.d.ts"),
  javascript: file("@npmcli/arborist/lib/node.js"),
  python: file("node-gyp/gyp/pylib/gyp/input.py"),
  cpp: () => repeated(read("msgpackr-extract/src/extract.cpp")),
  minifiedJs: file("glob/dist/esm/index.min.js"),
  prettyJson: file("typescript/schemas/tsconfig.schema.json"),
  compactJson: () => JSON.stringify(JSON.parse(read("mime-db/db.json"))).slice(0, LENGTH),
  lockfile: file("promise-all-reject-late/package-lock.json"),
  jsonRecords: lines((r) => JSON.stringify({ id: r(1e6), name: pick(r, WORDS), at: date(r), tags: [r(9), r(999)] })),
  jsonNumbers: lines((r) => JSON.stringify({ points: [r(999), r(99) / 10, -r(1e4)], done: r(2) > 0 }, null, 2)),
  yaml: () => repeated(read("extend/.travis.yml")),
  log: lines((r) => `${date(r)} ${pick(r, ["INFO", "WARN", "DEBUG"])} [pid ${r(9999)}] GET /${path(r)} ${r(900)}ms`),
  csv: lines((r) => times(8, () => (r(2e6) / 1000 - 300).toFixed(r(4)), ",")),
  hex: lines((r) => draw(r, HEX, 64)),
  base64: lines((r) => draw(r, BASE64, 76)),
  randomLowercase: lines((r) => draw(r, LOWER, 200)),
  randomWords: lines((r) => times(12, () => draw(r, LOWER, 2 + r(8)), " ")),
  randomAscii: lines((r) => times(80, () => String.fromCharCode(32 + r(95)))),
  randomUppercase: lines((r) => draw(r, LOWER.toUpperCase(), 60)),
  randomPunctuation: lines((r) => draw(r, "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", 60)),
  dna: lines((r) => draw(r, "acgt", 70)),
  urls: lines((r) => `https://${pick(r, WORDS)}.example.com/${path(r)}?id=${r(1e5)}&key=${draw(r, BASE64, 8)}`),
  table: lines((r) => times(5, () => `${pick(r, WORDS).padEnd(24)}${String(r(5000)).padStart(9)}`, "   ")),
  boxDrawing: lines(
    (r) => `${"│   ".repeat(r(4))}${pick(r, ["├── ", "└── ", `┌${"─".repeat(20)}┐`])}${pick(r, WORDS)}`,
  ),
  maths: lines((r) => times(10, () => `${pick(r, "xyn01αβλ")} ${pick(r, "∀∃∈∉⊂∪∩∑∫√∞≈≠≤≥→⇒±×")}`, " ")),
  emoji: lines((r) => times(20, () => String.fromCodePoint(0x1f300 + r(0x350)))),
  german: written(
    "Nachdem die Stadtverwaltung den Umbau des Bahnhofs beschlossen hatte, beschwerten sich zahlreiche Anwohner über",
    "den Lärm. Die Bürgermeisterin versprach, dass die Bauarbeiten spätestens im nächsten Frühjahr abgeschlossen sein",
    "würden. Niemand glaubte ihr so recht, denn schon bei der Schule war alles viel teurer geworden als geplant.",
  ),
  polish: readme("pl"),
  french: readme("fr"),
  spanish: readme("es"),
  finnish: messages("fi"),
  indonesian: messages("id"),
  vietnamese: messages("vi"),
  russian: readme("ru"),
  greek: written(
    "Το πρωί κατεβήκαμε στο λιμάνι για να προλάβουμε το πρώτο πλοίο, αλλά ο αέρας ήταν τόσο δυνατός που όλα τα",
    "δρομολόγια ακυρώθηκαν. Καθίσαμε λοιπόν σε ένα μικρό καφενείο και συζητήσαμε μέχρι το απόγευμα.",
  ),
  chinese: readme("zh-CN"),
  chineseStory: written(
    "傍晚的时候，雨终于停了。老人挑着担子慢慢走过石桥，桥下的河水涨得很高，几只鸭子躲在柳树底下。",
    "他想起年轻时离开故乡的那个秋天，母亲站在门口，一句话也没有说，只是把两个煮熟的鸡蛋塞进他的口袋。",
  ),
  japanese: readme("ja"),
  korean: readme("kr"),
  hindi: readme("hi"),
  thai: messages("th"),
  arabic: messages("ar"),
  hebrew: messages("he"),
  tamil: messages("ta"),
  georgian: messages("ka"),
}

export const heldOut: Texts = {
  manual: paragraphs("tar/README.md"),
  essay: written(
    "Historians disagree about why the canal was abandoned. Some blame the railway, which carried coal to the coast",
    "in a fraction of the time; others point to a succession of dry summers that left the upper reservoirs empty.",
    "Whatever the cause, the villages along its banks declined within a generation, and their inns and warehouses",
    "were sold for building stone. Today volunteers are clearing the locks, hoping that tourism will succeed where",
    "industry failed. It's slow work, but they don't seem to mind.",
  ),
  apiDocs: file("bun-types/docs/runtime/sql.mdx"),
  changelog: file("node-gyp/CHANGELOG.md"),
  otherTypescript: file("effect/src/internal/effect.ts"),
  otherPython: file("node-gyp/gyp/pylib/packaging/specifiers.py"),
  csharp: () => repeated(read("node-gyp/lib/Find-VisualStudio.cs")),
  html: file("bignumber.js/doc/API.html"),
  otherMinifiedJs: file("web-streams-polyfill/dist/polyfill.min.js"),
  manifestJson: file("@opencode/ai/package.json"),
  compactSchema: () => JSON.stringify(JSON.parse(read("@biomejs/biome/configuration_schema.json"))).slice(0, LENGTH),
  sourceMap: file("minimatch/dist/esm/index.js.map"),
  sql: lines((r) => `SELECT id, ${pick(r, WORDS)}_id FROM ${pick(r, WORDS)}s WHERE total > ${r(999)} ORDER BY id;`),
  diff: () =>
    file("semver/classes/range.js")()
      .split("\n")
      .map((line, n) => (n % 20 ? `${"   -+"[n % 5]}${line}` : `@@ -${n},16 +${n + 3},16 @@`))
      .join("\n"),
  stackTrace: lines((r) => `    at ${pick(r, WORDS)}.handle (/srv/${path(r)}.js:${r(900)}:${r(80)})`),
  uuids: lines((r) => [8, 4, 4, 4, 12].map((count) => draw(r, HEX, count)).join("-")),
  hexDump: lines((r) => `${draw(r, HEX, 8)}  ${times(16, () => draw(r, HEX, 2), " ")}`),
  protein: lines((r) => draw(r, "ACDEFGHIKLMNPQRSTVWY", 60)),
  colouredOutput: lines((r) => `\x1b[3${r(8)}m${pick(r, "✓✗●")}\x1b[0m ${path(r)} \x1b[2m(${r(99)} ms)\x1b[22m\r`),
  emojiChat: lines((r) => `${pick(r, WORDS)} is done ${draw(r, ["👍🏽", "🎉", "❤️", "👩‍💻", "🇳🇴", "😂"], 1 + r(3))}`),
  portuguese: readme("pt-BR"),
  dutch: messages("nl"),
  turkish: messages("tr"),
  czech: messages("cs"),
  ukrainian: readme("uk"),
  traditionalChinese: readme("zh-TW"),
  urdu: messages("ur"),
  khmer: messages("km"),
  amharic: written("ዛሬ ጠዋት ወደ ገበያ ሄጄ ቡና እና ዳቦ ገዛሁ። ከሰዓት በኋላ ዝናብ ስለጣለ ቤት ውስጥ መጽሐፍ አነበብኩ።"),
}

/** The kinds that an estimate must not overshoot by much. The others only have a floor. */
export const prose = ["english", "legalEnglish", "story", "markdown", "manual", "essay", "apiDocs"]
export const code = [
  ...["typescript", "declarations", "javascript", "python", "cpp", "minifiedJs"],
  ...["otherTypescript", "otherPython", "csharp", "html", "otherMinifiedJs", "sql"],
]
export const json = [
  ...["prettyJson", "compactJson", "lockfile", "jsonRecords", "jsonNumbers"],
  ...["manifestJson", "compactSchema"],
]
