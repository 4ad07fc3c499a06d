// One run of each real host with the plugins. `bun run test:hosts` has the rest.
import { expect, test } from "bun:test"
import { expectEachExtendsTheLast, plain } from "./support/expect.ts"
import { makeHome } from "./support/home.ts"
import { hosts } from "./support/hosts.ts"
import { logLines } from "./support/media.ts"

const QUESTION = "Which worker was the slowest?"

test.concurrent.each(hosts)(
  "OpenCode $version sends a huge paste cut to fit, and stops at a budget",
  async (host) => {
    using home = makeHome(host, {
      context: 128_000,
      tripwire: { budgets: { steps: { hard: 2 } } },
      reply: ({ step }) => ({ calls: [host.read(`missing-${step}`)] }),
    })
    const { code, output } = await home.run(`${logLines(600_000, 1)}\n${QUESTION}`)
    const { requests } = home.server
    expect(requests).toHaveLength(2)
    expect(requests[0].text).toContain("[context-guard")
    expect(requests[0].text).toContain(QUESTION)
    expectEachExtendsTheLast(requests)
    expect(plain(output)).toContain("hard limit of steps 2/2")
    expect(code).not.toBe(0)
  },
  120_000,
)
