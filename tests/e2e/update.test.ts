import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { expectEachExtendsTheLast } from "../support/expect.ts"
import { hosts } from "../support/hosts.ts"
import { hasReleases, homeOfRelease, LONG_PROMPT, RELEASES } from "../support/released.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

if (!hasReleases) console.warn("Skipping the tests of updates: this clone is shallow. Run git fetch --unshallow.")

// On 2.x, 0e24645 stored some notices in tool results and took them out of each request. They are now sent as stored.
const STORED_NOTICE = /\\n\\n\[A notice for the user, from opencode-guardrails\]\\n.*?(?=\\n\\n\[BUDGET\])/g
const withoutStoredNotices = ({ body }) => ({ body: JSON.parse(JSON.stringify(body).replace(STORED_NOTICE, "")) })

describe.skipIf(!hasReleases).each(hosts)("an update on OpenCode $version", (host) => {
  test.each(RELEASES)("from %s keeps spend, stops, grants, named limits and cuts", async (release) => {
    using home = await homeOfRelease(host, release, { budgets: { steps: { hard: 3 } } })
    const { id } = await home.workUntilStopped()
    const accepted = () => home.server.agent().filter((request) => !request.refused)
    const before = accepted().length
    expect(before).toBeGreaterThanOrEqual(3)

    expect((await home.update()).output).toContain("Updated from")
    const api = await serve(home)
    await api.prompt(id, "Go on")
    expect(accepted()).toHaveLength(before)
    expect((await home.guardrails("status")).stdout).toMatch(/steps +4\/4/)

    await api.command(id, "budget", "steps +1")
    await api.prompt(id, "Go on")
    expect(accepted()).toHaveLength(before + 1)
    expectEachExtendsTheLast(
      release === "0e24645" && host.major === 2 ? accepted().map(withoutStoredNotices) : accepted(),
    )
    expect((await home.guardrails("status")).stdout).toMatch(/dailyCost +\$5\.00/)

    // A new session is cut to the limit that the one refusal named.
    await api.prompt(await api.create(), LONG_PROMPT)
    expect([accepted().length, home.server.refused().length]).toEqual([before + 4, 1])
  })
})
