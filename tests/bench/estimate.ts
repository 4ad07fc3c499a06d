// The token estimate divided by the true count, where below 1 is an undercount. `--all` lists every kind of text.
import { countTokens as cl100k } from "gpt-tokenizer/encoding/cl100k_base"
import { countTokens as o200k } from "gpt-tokenizer/encoding/o200k_base"
import { estimateTokens } from "../../lib/base/estimate.ts"
import { code, heldOut, json, prose, tuning } from "../support/texts.ts"
import { table } from "./figures.ts"

const kinds = Object.entries({ tuned: tuning, "held out": heldOut }).flatMap(([set, texts]) =>
  Object.entries(texts).map(([kind, make]) => {
    const text = make()
    return { kind, set, ratios: [o200k, cl100k].map((count) => estimateTokens(text) / count(text)) }
  }),
)
const extreme = (pick, chosen) => pick(...chosen.flatMap(({ ratios }) => ratios)).toFixed(2)
const common = [...prose, ...code, ...json]

table(
  ["Set", "Kinds", "Lowest", "Highest on prose, code and JSON", "Highest"],
  Object.entries(Object.groupBy(kinds, ({ set }) => set)).map(([set, chosen]) => [
    set,
    chosen.length,
    extreme(Math.min, chosen),
    extreme(
      Math.max,
      chosen.filter(({ kind }) => common.includes(kind)),
    ),
    extreme(Math.max, chosen),
  ]),
)
if (process.argv.includes("--all")) {
  table(
    ["Kind", "Set", "o200k_base", "cl100k_base"],
    kinds.map(({ kind, set, ratios }) => [kind, set, ...ratios.map((ratio) => ratio.toFixed(2))]),
  )
}
