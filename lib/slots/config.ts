import type { InferOutput } from "valibot"
import { v } from "../base/valibot.ts"
import { flag, modelName, name, oneOf, option, whole, wholeOrNull } from "../config/fields.ts"
import type { ConfigSpec } from "../config/layers.ts"

const PROVIDER = 'a provider, with no "/"'
const provider = v.pipe(v.string(PROVIDER), v.regex(/^[^/]+$/, PROVIDER))
const agent = name("an agent's name")
const limit = wholeOrNull(0)

const schema = v.object({
  enabled: option(flag, true, "Set to false to turn provider-concurrency off."),
  debug: option(flag, false, "Report missing and stale leases with console.warn."),
  mode: option(oneOf("reject", "queue"), "reject", "When a provider is full: fail the call at once, or wait."),
  scope: option(oneOf("machine", "process"), "machine", "Share slots among all OpenCode processes, or not."),
  providerLimits: option(
    v.record(provider, limit),
    { openrouter: null, ollama: 1 },
    "Subagents at once, by provider. null is unlimited, and 0 forbids.",
  ),
  modelLimits: option(
    v.record(modelName, limit),
    {},
    "Subagents at once, by provider/model, as well as its provider's.",
  ),
  defaultLimit: option(limit, null, "The limit of each provider that providerLimits does not name."),
  agentProviderOverrides: option(v.record(agent, provider), {}, "The provider to count an agent against."),
  agentModelOverrides: option(v.record(agent, modelName), {}, "The provider/model to count an agent against."),
  queueTimeoutMs: option(wholeOrNull(0), null, "The longest wait before a queued call fails. null waits on."),
  staleLeaseMs: option(whole(0), 600_000, "How long a process may be silent before its slots are taken. 0 is never."),
})

export type Config = InferOutput<typeof schema>

export const spec: ConfigSpec<Config> = {
  schema,
  file: "opencode.concurrency.json",
  summary({ enabled, providerLimits, modelLimits, defaultLimit, mode }) {
    const limits = Object.entries({ ...providerLimits, ...modelLimits, others: defaultLimit })
    const listed = limits.map(([target, count]) => `${target} ${count ?? "unlimited"}`)
    return enabled ? [...listed, `mode ${mode}`].join(", ") : "none, as provider-concurrency is off"
  },
}
