import { plural } from "../base/text.ts"
import { allLearned, forgetLearned } from "../store/fits.ts"
import { inspectState } from "../store/inspect.ts"
import type { Report } from "./layout.ts"

/** Forgets the limits that context-guard learned from refusals. */
export function forget(model?: string): Report {
  const state = inspectState("readwrite")
  const learned = allLearned(state)
  forgetLearned(state, model)
  const forgotten = learned.filter((limit) => limit.model === (model ?? limit.model))
  if (model !== undefined && !forgotten.length) {
    const known = [...new Set(learned.map((limit) => limit.model))].join(", ") || "none"
    throw new Error(`Nothing is learned for "${model}". Models with learned limits: ${known}.`)
  }
  return { data: { forgotten }, lines: [`Forgot ${plural(forgotten.length, "learned limit")}.`] }
}
