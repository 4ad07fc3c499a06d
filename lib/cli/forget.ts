import { plural } from "../base/text.ts"
import type { Report } from "./main.ts"
import { readLearned, withState } from "./stored.ts"

/** Forgets the limits that context-guard learned from refusals. */
export function forget(model?: string): Report {
  const learned = withState("readwrite", (db) => {
    const before = readLearned(db)
    db.run("DELETE FROM learned WHERE model = coalesce(?, model)", [model ?? null])
    return before
  })
  const forgotten = learned.filter((limit) => limit.model === (model ?? limit.model))
  if (model !== undefined && !forgotten.length) {
    const known = [...new Set(learned.map((limit) => limit.model))].join(", ") || "none"
    throw new Error(`Nothing is learned for "${model}". Models with learned limits: ${known}.`)
  }
  return { data: { forgotten }, lines: [`Forgot ${plural(forgotten.length, "learned limit")}.`] }
}
