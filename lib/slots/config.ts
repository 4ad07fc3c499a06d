// The options, and the limits that they put on a subagent or a request.
import type { InferOutput } from "valibot"
import { ownValue } from "../base/records.ts"
import { modelOf, providerOf } from "../base/text.ts"
import { v } from "../base/valibot.ts"
import {
  flag,
  modelName,
  name,
  number,
  oneOf,
  option,
  teamOption,
  teamVariables,
  whole,
  wholeOrNull,
} from "../config/fields.ts"
import type { ConfigSpec } from "../config/layers.ts"
import type { Lease, SlotLimit } from "../store/leases.ts"

const PROVIDER = 'a provider, with no "/"'
const provider = v.pipe(v.string(PROVIDER), v.regex(/^[^/]+$/, PROVIDER))
const agent = name("an agent's name")
const limit = wholeOrNull(0)

const requestLimit = v.object({
  inFlight: option(wholeOrNull(1), null, "Requests at once."),
  perMinute: option(wholeOrNull(1), null, "Requests in any minute."),
  tokensPerMinute: option(wholeOrNull(1), null, "Input and output tokens in any minute."),
})

const schema = v.object({
  enabled: option(flag, true, "Set to false to turn provider-concurrency off."),
  debug: option(flag, false, "Report missing and stale leases with console.warn."),
  mode: option(oneOf("reject", "queue"), "reject", "When a provider is full: fail a task at once, or wait."),
  scope: option(oneOf("machine", "process", "team"), "machine", "Who shares the limits and pauses."),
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
  requestLimits: option(
    v.record(name('a provider, or "provider/model"'), requestLimit),
    {},
    "Limits on every model request, by provider or provider/model. A request waits, and is never rejected.",
  ),
  fallback: option(
    v.record(name('a provider, or "provider/model"'), v.array(modelName, 'a list of "provider/model"')),
    {},
    "By provider or provider/model: the models to go on with when it is used up or down. Each may end in #variant.",
  ),
  waitMinutes: option(
    number(0),
    10,
    "How long to wait for an outage to pass or a quota to reset, and the longest pause of a limit's queue. 0 is off.",
  ),
  agentProviderOverrides: option(v.record(agent, provider), {}, "The provider to count an agent against."),
  agentModelOverrides: option(v.record(agent, modelName), {}, "The provider/model to count an agent against."),
  queueTimeoutMs: option(wholeOrNull(0), null, "The longest wait before a queued call fails. null waits on."),
  staleLeaseMs: option(whole(0), 600_000, "How long a process may be silent before its slots are taken. 0 is never."),
  team: teamOption,
})

export type Config = InferOutput<typeof schema>

export const spec: ConfigSpec<Config> = {
  schema,
  file: "opencode.concurrency.json",
  userOnly: ["team"],
  variables: teamVariables,
  advise: ({ scope, team }) =>
    scope === "team" && !team.redisUrl
      ? ['"scope" is "team", but OPENCODE_GUARDRAILS_REDIS_URL is not set, so the limits apply to this machine alone.']
      : [],
}

export type Target = Pick<Lease, "counts" | "provider" | "model">

/** `requested` is the model named in the call, and `given` the one that the host gives the agent. */
export function subagentTarget(config: Config, agent: string, requested?: string, given?: string): Target | undefined {
  const chosen = requested ?? ownValue(config.agentModelOverrides, agent)
  const provider = chosen
    ? providerOf(chosen)
    : (ownValue(config.agentProviderOverrides, agent) ?? (given && providerOf(given)))
  if (!provider) return undefined
  return { counts: "subagents", provider, model: chosen ?? (given && providerOf(given) === provider ? given : null) }
}

/** The provider's limits come before the model's. */
export function limitsOf(config: Config, { counts, provider, model }: Target): SlotLimit[] {
  function figuresOf(name: string): Partial<Record<SlotLimit["measure"], number | null>> {
    if (counts === "requests") return ownValue(config.requestLimits, name) ?? {}
    if (name !== provider) return { subagents: ownValue(config.modelLimits, name) }
    const listed = ownValue(config.providerLimits, name)
    return { subagents: listed === undefined ? config.defaultLimit : listed }
  }
  return (config.enabled ? [provider, model ?? []].flat() : []).flatMap((name) =>
    Object.entries(figuresOf(name)).flatMap(([measure, max]) =>
      typeof max === "number" ? { name, measure: measure as SlotLimit["measure"], max } : [],
    ),
  )
}

/** The providers and models that the config names. The shipped limit is only an example, which most people do not have. */
export function namesIn({ providerLimits, modelLimits, requestLimits, fallback }: Config): string[] {
  const limits = Object.entries({ ...providerLimits, ...modelLimits })
  const named = limits.filter(([name, limit]) => limit !== null && name !== "ollama").map(([name]) => name)
  // Only an entry may have a variant. A key with one never matches, and so has to be reported.
  return [...named, ...Object.keys({ ...requestLimits, ...fallback }), ...Object.values(fallback).flat().map(modelOf)]
}
