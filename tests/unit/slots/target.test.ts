import { expect, test } from "bun:test"
import { loadConfig } from "../../../lib/config/layers.ts"
import { checkNames } from "../../../lib/core/names.ts"
import { spec } from "../../../lib/slots/config.ts"
import { limitedNames, targetOf } from "../../../lib/slots/target.ts"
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
  expect(targetOf(config, agent, requested, given)).toEqual({ provider, model, providerLimit: 2, modelLimit: null })
})

test("a call with no provider or no limit is not throttled", () => {
  expect(targetOf(config, "plain")).toBeUndefined()
  expect(targetOf(config, "plain", undefined, "free/fast")).toBeUndefined()
  expect(targetOf(config, "plain", undefined, "free/slow")).toMatchObject({ providerLimit: null, modelLimit: 1 })
})

test("a limit on a misspelt name is reported once, and the shipped ones are not", async () => {
  const host = stageHost()
  const options = {
    providerLimits: { ollama: 1, openrouter: null, local: 1, locla: 1, other: 1 },
    modelLimits: { "local/bgi": 1 },
  }
  const check = checkNames(host, spec.file, limitedNames(configOf(options)))
  await check()
  await check()
  expect(host.notices).toEqual([
    expect.stringContaining('Did you mean "local"?'),
    expect.stringContaining("The providers are local, remote."),
    expect.stringContaining('Did you mean "local/big"?'),
  ])
})
