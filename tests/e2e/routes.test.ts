// Requests that do not take the usual way: beside the work, compressed, signed, or wrapped for a gateway.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { expectEachExtendsTheLast } from "../support/expect.ts"
import { makeHome } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

const [one, two] = hosts
const tooLong = ({ kind, tokens }) =>
  kind === "compaction" && tokens > 16_000 && refusal(400, "This model's maximum context length is 16000 tokens.")

/** A long prompt, and then a summary of it that the provider refuses until it is smaller. */
async function summarise(home) {
  const api = await serve(home)
  const id = await api.create()
  for (const prompt of [logLines(120_000), logLines(60_000, 2), "Go on"]) await api.prompt(id, prompt)
  await api.compact(id)
  return home.server.requests.filter(({ kind }) => kind === "compaction")
}

describe.concurrent("on OpenCode 2.x", () => {
  test("/btw after a cut paste extends the last step, counts, and gives a readable error at the cap", async () => {
    const reply = ({ step }) => (step ? {} : { calls: [two.shell("echo hi")] })
    using home = makeHome(two, { reply, tripwire: { budgets: { cost: { hard: 3 } } } })
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, `${logLines(900_000)}\nWhat happened?`)
    await api.generate(id, "By the way?")
    const { requests } = home.server
    expect([requests.length, requests[2].text.includes("[context-guard"), requests[2].last]).toEqual([
      3,
      true,
      "By the way?",
    ])
    expectEachExtendsTheLast(requests)
    await expect(api.generate(id, "And again?")).rejects.toThrow("hard limit of cost $3.00/$3")
    expect(requests).toHaveLength(3)
  })

  test("an oversized step with a zstd body is cut, and the server can decode it", async () => {
    using home = makeHome(two, {
      context: 0,
      window: 32_000,
      format: "responses",
      providerOptions: { encoding: "zstd" },
    })
    expect(await home.run(logLines(300_000))).toMatchObject({ code: 0 })
    const { requests } = home.server
    expect(requests.map(({ headers }) => headers["content-encoding"])).toEqual(requests.map(() => "zstd"))
    expect([Boolean(requests[0].refused), requests.at(-1).refused]).toEqual([true, undefined])
  })

  test("a summary with a zstd body is edited and compressed again", async () => {
    using home = makeHome(two, { refuse: tooLong, format: "responses", providerOptions: { encoding: "zstd" } })
    const { text, refused, headers } = (await summarise(home)).at(-1)
    expect([text.includes("[context-guard"), refused, headers["content-encoding"]]).toEqual([true, undefined, "zstd"])
  })
})

test.concurrent.each(hosts)("on OpenCode $version, a body that AWS has signed is never edited", async (host) => {
  using home = makeHome(host, { refuse: tooLong })
  const signed = '{ ...Object.fromEntries(new Headers(headers)), authorization: "AWS4-HMAC-SHA256 x" }'
  home.write(".local/share/opencode/auth.json", host.major === 1 ? { local: { type: "api", key: "stored" } } : {})
  home.write(
    ".config/opencode/plugins/a-sign.ts",
    `const signed = (headers) => (${signed})
    const loader = async () => ({ fetch: (url, init) => fetch(url, { ...init, headers: signed(init.headers) }) })
    export default {
      id: "sign",
      server: async () => ({ auth: { provider: "local", loader, methods: [] } }),
      setup: async ({ session }) => void (await session?.hook("http.request", (event) => {
        event.request = new Request(event.request, { headers: signed(event.request.headers) })
      })),
    }`,
  )
  const summaries = await summarise(home)
  expect(summaries[0].headers.authorization).toStartWith("AWS4")
  expect(summaries.filter(({ text }) => text.includes("[context-guard"))).toEqual([])
})

test.concurrent("on OpenCode 1.x, a request that is wrapped as for Cloudflare's gateway is read and edited", async () => {
  using home = makeHome(one, { refuse: tooLong })
  using gateway = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const [{ endpoint, headers, query }] = await request.json()
      return fetch(`${home.server.url}/${endpoint}`, { method: "POST", headers, body: JSON.stringify(query) })
    },
  })
  home.write(".local/share/opencode/auth.json", { local: { type: "api", key: "stored" } })
  home.write(
    ".config/opencode/plugins/gateway.ts",
    `const wrapped = ({ headers, body }) => JSON.stringify([{ endpoint: "chat/completions", headers, query: JSON.parse(body) }])
    const loader = async () => ({ fetch: (_, init) => fetch("${gateway.url}v1/account/gateway", { method: "POST", body: wrapped(init) }) })
    export default { id: "gateway", server: async () => ({ auth: { provider: "local", loader, methods: [] } }) }`,
  )
  const { text, refused } = (await summarise(home)).at(-1)
  expect([text.includes("[context-guard"), refused]).toEqual([true, undefined])
})
