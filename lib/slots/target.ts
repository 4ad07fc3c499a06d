// Which provider and model get a load, and their limits.
import { ownValue } from "../base/records.ts"
import { providerOf } from "../base/text.ts"
import type { Lease, Limit } from "../store/leases.ts"
import type { Config } from "./config.ts"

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
export function limitsOf(config: Config, { counts, provider, model }: Target): Limit[] {
  function figuresOf(name: string): Partial<Record<Limit["measure"], number | null>> {
    if (counts === "requests") return ownValue(config.requestLimits, name) ?? {}
    if (name !== provider) return { subagents: ownValue(config.modelLimits, name) }
    const listed = ownValue(config.providerLimits, name)
    return { subagents: listed === undefined ? config.defaultLimit : listed }
  }
  return (config.enabled ? [provider, model ?? []].flat() : []).flatMap((name) =>
    Object.entries(figuresOf(name)).flatMap(([measure, max]) =>
      typeof max === "number" ? { name, measure: measure as Limit["measure"], max } : [],
    ),
  )
}

/** The providers and models that have a limit. The shipped one is only an example, which most people do not have. */
export function limitedNames({ providerLimits, modelLimits, requestLimits }: Config): string[] {
  const limits = Object.entries({ ...providerLimits, ...modelLimits })
  const named = limits.filter(([name, limit]) => limit !== null && name !== "ollama").map(([name]) => name)
  return [...named, ...Object.keys(requestLimits)]
}
