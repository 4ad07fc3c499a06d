// Each request here is billed one dollar, which the host's own count gets wrong.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { sharedHost } from "../support/cases.ts"
import { occurrences, plain } from "../support/expect.ts"
import { hostConfig } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(240_000)

const COSTS = {
  plain: { input: 10, output: 0 },
  writes: { input: 5, output: 0, cache_write: 6.25 },
  long: { input: 2, output: 0, context_over_200k: { input: 4, output: 0 } },
  "gpt-5.5": { input: 0, output: 0 },
}
const prices = { "local/cached": { cacheRead: 10 }, "local/credits": { input: 10 } }

describe.concurrent.each(hosts)("money on OpenCode $version", (host) => {
  const providers = { claude: "anthropic", openai: "chat" }
  const startCase = sharedHost(host, { stock: true, providers, tripwire: { prices, listPrices: true } })

  /** Works until it is stopped, with this usage for each request. */
  async function work(model, cost, usage, config = hard({ cost: 3 }), trailer = undefined) {
    const [provider, name] = model.split("/")
    const { big } = hostConfig("", { context: 1_000_000 }).provider.local.models
    const files = {
      "opencode.json": { provider: { [provider]: { models: { [name]: { ...big, cost } } } } },
      ".opencode/opencode-tripwire.jsonc": config,
    }
    const reply = ({ step }) => (step < 20 ? { calls: [host.read(`missing-${step}`)], usage, trailer } : {})
    const session = await startCase({ files, model, reply, window: Infinity })
    await session.prompt("Go")
    return { ...session, said: plain(await session.transcript()) }
  }

  const ownKey = { is_byok: true, cost_details: { upstream_inference_cost: 1 } }
  const forAnHour = { cache_creation: { ephemeral_5m_input_tokens: 0, ephemeral_1h_input_tokens: 100_000 } }
  test.each([
    ["an own key at OpenRouter", "local/byok", COSTS.plain, { input: 100_000, cost: 0, fields: ownKey }],
    ["cached tokens that only the user prices", "local/cached", COSTS.plain, { input: 100_000, cached: 80_000 }],
    ["context_over_200k in opencode.json", "local/long", COSTS.long, { input: 250_000 }],
    ["one-hour cache writes", "claude/hour", COSTS.writes, { input: 100_000, cacheWrite: 100_000, fields: forAnHour }],
    ["a cost in credits", "local/credits", COSTS["gpt-5.5"], { input: 100_000, cost: 100 }],
  ])("a cap of $3 holds at $3 with %s", async (_, model, cost, usage) => {
    const { requests, said } = await work(model, cost, usage)
    expect(requests).toHaveLength(3)
    expect(said).toContain("Spent $3.00")
    expect(said).not.toContain("no price for cached tokens")
  })

  test("a cap of $3 holds at $3 with a cost that Zen states after the last event", async () => {
    const { requests, said } = await work("local/zen", COSTS["gpt-5.5"], {}, undefined, { choices: [], cost: "1" })
    expect([requests.length, said.includes("Spent $3.00")]).toEqual([3, true])
  })

  test("a project's prices do not lower a listed one, and cached tokens with no price are told of once", async () => {
    const config = hard({ cost: 3 }, { prices: { "local/plain": { input: 0 } } })
    const { requests, said } = await work("local/plain", COSTS.plain, { input: 150_000, cached: 50_000 }, config)
    expect(requests).toHaveLength(3)
    // 1.x shows a notice as a toast, which is not stored.
    if (host.major === 2) expect(occurrences(said, "no price for cached tokens")).toBe(1)
  })

  test.each(["local", "openai"])("listPrices stops %s/gpt-5.5 at the default cap, though it costs 0", async (name) => {
    // This is below the model's tier for long contexts, which starts at 272,000 tokens.
    const usage = { input: 230_000, cached: 100_000, output: 10_000 }
    const { requests, api, id } = await work(`${name}/gpt-5.5`, COSTS["gpt-5.5"], usage, {})
    expect(requests).toHaveLength(12)
    expect(await api.budget(id)).toContain("≈$12.00 at list prices")
  })
})
