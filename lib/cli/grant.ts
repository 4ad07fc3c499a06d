import { grantTo } from "../budget/command.ts"
import { spec } from "../budget/config.ts"
import { loadConfig } from "../config/layers.ts"
import { inspectState } from "../store/inspect.ts"
import { recentLoads } from "../store/loads.ts"
import type { Report } from "./layout.ts"
import { originFor } from "./origins.ts"

/** Does what `/budget` does with these words. */
export function grant(session: string, words: string[]): Report {
  const state = inspectState("readwrite")
  const loads = recentLoads(state)
  const { ok, text } = grantTo(state, session, words.join(" "), (directory, env) => {
    const loaded = loadConfig(spec, originFor("tripwire", directory, loads), env)
    if (loaded.mistakes.length)
      throw new Error(`Nothing changed. Mend the config first.\n${loaded.mistakes.join("\n")}`)
    return loaded
  })
  if (!ok) throw new Error(text)
  return { data: { session, message: text }, lines: [text] }
}
