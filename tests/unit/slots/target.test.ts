import { expect, test } from "bun:test"
import { loadConfig } from "../../../lib/config/layers.ts"
import { checkNames } from "../../../lib/core/names.ts"
import { limitsOf, namesIn, spec, subagentTarget } from "../../../lib/slots/config.ts"
import { stageHost } from "../../support/stage.ts"

const configOf = (options) => loadConfig(spec, stageHost(options)).config

const config = configOf({
  defaultLimit: 2,
  providerLimits: { free: null },
  modelLimits: { "free/slow": 1 },
  agentModelOverrides: { both: "by-model/m" },
  agentProviderOverrides: { both: "by-provider", one: "by-provider" },
})

test.each([
  ["both", "asked/a/b", "given/m", "asked", "asked/a/b"],
  ["both", undefined, "given/m", "by-model", "by-model/m"],
  ["one", undefined, "given/m", "by-provider", null],
  ["one", undefined, "by-provider/m", "by-provider", "by-provider/m"],
  ["constructor", undefined, "given/m", "given", "given/m"],
])("agent %p, asking for %p and given %p, loads %p", (agent, requested, given, provider, model) => {
  expect(subagentTarget(config, agent, requested, given)).toEqual({ counts: "subagents", provider, model })
})

test("a call with no provider or no limit is not throttled", () => {
  const limitsFor = (model) => limitsOf(config, subagentTarget(config, "plain", undefined, model))
  expect(subagentTarget(config, "plain")).toBeUndefined()
  expect(limitsFor("free/fast")).toEqual([])
  expect(limitsFor("free/slow")).toEqual([{ name: "free/slow", measure: "subagents", max: 1 }])
  expect(limitsFor("unnamed/m")).toEqual([{ name: "unnamed", measure: "subagents", max: 2 }])
})

test("a request has its provider's limits and its model's, whose name may hold dots and slashes", () => {
  const requestLimits = { groq: { inFlight: 2 }, "groq/meta/llama-3.3": { perMinute: 30 }, "groq/x": { inFlight: 1 } }
  const target = { counts: "requests", provider: "groq", model: "groq/meta/llama-3.3" }
  expect(limitsOf(configOf({ requestLimits }), target)).toEqual([
    { name: "groq", measure: "inFlight", max: 2 },
    { name: "groq/meta/llama-3.3", measure: "perMinute", max: 30 },
  ])
  expect(limitsOf(configOf({}), { ...target, provider: "ollama" })).toEqual([])
})

test("a limit on a misspelt name is reported once, and the shipped ones are not", async () => {
  const host = stageHost()
  const options = {
    providerLimits: { ollama: 1, openrouter: null, local: 1, locla: 1, other: 1 },
    modelLimits: { "local/bgi": 1 },
    requestLimits: { remot: { inFlight: 1 } },
  }
  const check = checkNames(host, spec.file, namesIn(configOf(options)))
  await check()
  await check()
  expect(host.notices).toEqual([
    expect.stringContaining('Did you mean "local"?'),
    expect.stringContaining("The providers are local, remote."),
    expect.stringContaining('Did you mean "local/big"?'),
    expect.stringContaining('Did you mean "remote"?'),
  ])
})

test("a fallback's key with a variant is reported, and an entry with one is not", async () => {
  const host = stageHost()
  await checkNames(host, spec.file, namesIn(configOf({ fallback: { "local/big#high": ["local/big#low"] } })))()
  expect(host.notices).toEqual([expect.stringContaining('"local/big#high" does nothing')])
})
