// Limits by the minute. All the cases wait out the same real minute.
import { expect, test } from "bun:test"
import { startCase } from "../support/cases.ts"
import { makeHome } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { OUTPUT_TOKENS, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

const TOKENS = 60_000
const PROMPT = "Read these words and think nothing of them. ".repeat(600)

/** Takes seven steps on a provider that refuses a request which would make any minute's total pass `max`. */
async function sevenSteps(home, served, provider, max, amountOf) {
  const lastMinute = ({ started }) =>
    session.requests.filter((other) => !other.refused && other.started > started - 60_000)
  const session = await startCase(home, served, {
    model: `${provider}/big`,
    refuse: (request) =>
      lastMinute(request).reduce((sum, other) => sum + amountOf(other), 0) > max && refusal(429, "Rate limit"),
    reply: ({ step }) => (step < 6 ? { calls: [home.host.shell(`echo ${step}`)] } : {}),
  })
  await session.prompt(PROMPT)
  const { requests } = session
  return {
    steps: requests.length,
    refused: session.refused(),
    waited: requests.at(-1).started - requests[0].started > 60_000,
  }
}

test.concurrent("on both hosts, seven steps under perMinute 6 or tokensPerMinute get no 429", async () => {
  const requestLimits = { local: { perMinute: 6 }, remote: { tokensPerMinute: TOKENS } }
  const results = hosts.map(async (host) => {
    const providerOptions = { headerTimeout: 10_000, timeout: 20_000 }
    using home = makeHome(host, { concurrency: { requestLimits }, providerOptions, output: 500 })
    const served = await serve(home)
    return await Promise.all([
      sevenSteps(home, served, "local", 6, () => 1),
      sevenSteps(home, served, "remote", TOKENS, ({ tokens }) => tokens + OUTPUT_TOKENS),
    ])
  })
  expect((await Promise.all(results)).flat()).toEqual(Array(4).fill({ steps: 7, refused: [], waited: true }))
}, 280_000)
