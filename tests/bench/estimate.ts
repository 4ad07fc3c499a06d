// Prints the token estimate divided by the true count, for every kind of text. Below 1 is an undercount.
import { countTokens as cl100k } from "gpt-tokenizer/encoding/cl100k_base"
import { countTokens as o200k } from "gpt-tokenizer/encoding/o200k_base"
import { estimateTokens } from "../../lib/context/estimate.ts"
import { heldOut, tuning } from "../support/texts.ts"

console.log("| Kind | Set | o200k_base | cl100k_base |\n|---|---|---|---|")
for (const [set, texts] of Object.entries({ tuned: tuning, "held out": heldOut })) {
  for (const [kind, make] of Object.entries(texts)) {
    const text = make()
    const ratios = [o200k, cl100k].map((count) => (estimateTokens(text) / count(text)).toFixed(2))
    console.log(`| ${kind} | ${set} | ${ratios.join(" | ")} |`)
  }
}
