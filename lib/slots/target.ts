// Which provider and model a subagent loads, and their limits.
import { ownValue } from "../base/records.ts"
import { providerOf } from "../base/text.ts"
import type { Config } from "./config.ts"

export interface Target {
  provider: string
  /** `provider/model`, if known. */
  model: string | null
  /** Each null when unlimited. */
  providerLimit: number | null
  modelLimit: number | null
}

/** `requested` is the model named in the call, and `given` the one that the host gives the agent. */
export function targetOf(config: Config, agent: string, requested?: string, given?: string): Target | undefined {
  const chosen = requested ?? ownValue(config.agentModelOverrides, agent)
  const provider = chosen
    ? providerOf(chosen)
    : (ownValue(config.agentProviderOverrides, agent) ?? (given && providerOf(given)))
  if (!provider) return undefined
  const model = chosen ?? (given && providerOf(given) === provider ? given : null)
  const listed = ownValue(config.providerLimits, provider)
  const providerLimit = listed === undefined ? config.defaultLimit : listed
  const modelLimit = model ? (ownValue(config.modelLimits, model) ?? null) : null
  return providerLimit === null && modelLimit === null ? undefined : { provider, model, providerLimit, modelLimit }
}

/** The name whose limit is 0, if there is one. */
export function forbiddenIn(target: Target): string | undefined {
  if (target.providerLimit === 0) return target.provider
  return target.modelLimit === 0 ? (target.model ?? undefined) : undefined
}

/** The providers and models that have a limit. The shipped one is only an example, which most people do not have. */
export function limitedNames({ providerLimits, modelLimits }: Config): string[] {
  const limits = Object.entries({ ...providerLimits, ...modelLimits })
  return limits.filter(([name, limit]) => limit !== null && name !== "ollama").map(([name]) => name)
}
