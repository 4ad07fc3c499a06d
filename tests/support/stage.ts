// The plain data that guards work on, for unit tests and benchmarks. What real hosts do is tested in e2e/.

import { mkdtempSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { remember } from "../../lib/base/records.ts"
import { loadConfig } from "../../lib/config/layers.ts"
import { callOf as hostCall } from "../../lib/core/tools.ts"
import { pricing } from "../../lib/host/usage.ts"
import { State } from "../../lib/store/state.ts"

export const scratch = () => mkdtempSync(join(process.env.GUARDRAILS_SCRATCH ?? tmpdir(), "case-"))

/** `options` is the plugin's config. What the user is told collects in `notices`. */
export function stageHost(options = {}, overrides = {}) {
  const directory = overrides.directory ?? "/nonexistent/project"
  const kept = new Map()
  const [notices, toldModel, interruptions] = [[], [], []]
  return {
    configDirectory: "/nonexistent/config",
    directory,
    worktree: directory,
    options,
    state: new State(),
    major: 2,
    isService: false,
    runFlags: () => [],
    notices,
    toldModel,
    interruptions,
    tellModel: (session, text) => toldModel.push({ session, text }),
    interrupt: (session, reason) => interruptions.push({ session, reason }),
    changed: () => undefined,
    refresh: () => undefined,
    configure(spec) {
      return loadConfig(spec, this)
    },
    notify: (text) => notices.push(text),
    notifyOnce: (text) => notices.includes(text) || notices.push(text),
    notifyUnknown: (_, text) => notices.push(text),
    models: async () => ["local/big", "local/other", "remote/big"],
    keep: (name, create) => remember(kept, name, create),
    ...overrides,
  }
}

export const sessionOf = (id, parent) => ({
  id,
  ancestors: parent ? [parent.id, ...parent.ancestors] : [],
  root: parent?.root ?? id,
})

export const requestOf = (session, fields) => ({
  session,
  kind: "step",
  agent: "build",
  retry: false,
  signal: new AbortController().signal,
  size: () => ({ inputTokens: 100, outputTokens: 10 }),
  ...fields,
  model: modelOf(typeof fields?.model === "string" ? { name: fields.model } : fields?.model),
})

export const usageOf = (fields) => ({ cost: 1, input: 100, output: 10, cacheRead: 0, cacheWrite: 0, ...fields })

let calls = 0
export const callOf = (session, tool, input = {}, fields = {}) => ({
  ...hostCall(session, `call${++calls}`, tool, input, "/"),
  signal: new AbortController().signal,
  ...fields,
})

export const outcomeOf = (fields) => ({ result: "", durationMs: 5, failed: false, background: false, ...fields })

export const modelOf = (fields) => ({
  name: "local/big",
  context: 32_000,
  input: 0,
  output: 4096,
  accepts: () => true,
  ...pricing([]),
  ...fields,
})

export const draftOf = (session, entries, model, fields) => ({
  session,
  kind: "step",
  model: modelOf(model),
  entries,
  extendsLast: true,
  reshapeable: true,
  counted: async () => undefined,
  fixed: () => ({ texts: [], unseenChars: 8000 }),
  ...fields,
})

/** Entries from `[role, ...contents]`, each content a text or `{ mime, bytes }`. */
export const entriesOf = (...messages) =>
  messages.map(([role, ...contents], index) => {
    const pieces = contents.map((content, position) => {
      const key = `m${index}:${position}`
      if (typeof content === "string") return { kind: "text", key, text: content }
      return {
        kind: "media",
        key,
        name: key,
        mime: content.mime,
        base64: Buffer.from(content.bytes).toString("base64"),
      }
    })
    return { id: `m${index}`, role, pinned: false, pieces, appendTo: pieces.findLast(({ kind }) => kind === "text") }
  })
