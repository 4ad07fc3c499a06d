import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { expectEachExtendsTheLast } from "../support/expect.ts"
import { hosts } from "../support/hosts.ts"
import { hasReleases, homeOfRelease, RELEASES } from "../support/released.ts"
import { serve } from "../support/serve.ts"

setDefaultTimeout(180_000)

if (!hasReleases) console.warn("Skipping the tests of updates: this clone is shallow. Run git fetch --unshallow.")

describe.skipIf(!hasReleases).each(hosts)("an update on OpenCode $version", (host) => {
  test.each(RELEASES)("from %s keeps spend, stops, grants, named limits and cuts", async (release) => {
    using home = await homeOfRelease(host, release, { budgets: { steps: { hard: 3 } } })
    const { id } = await home.workUntilStopped()
    const accepted = () => home.server.agent().filter((request) => !request.refused)
    expect([accepted().length, home.server.refused().length]).toEqual([4, 1])

    expect((await home.update()).output).toContain("Updated from")
    const status = (await home.guardrails("status")).stdout
    for (const kept of [/\$4\.00/, /steps 4\/4/, /64,?000/]) expect(status).toMatch(kept)

    const api = await serve(home)
    await api.prompt(id, "Go on")
    expect(accepted()).toHaveLength(4)
    await api.command(id, "budget", "steps +1")
    await api.prompt(id, "Go on")
    expect([accepted().length, home.server.refused().length]).toEqual([5, 1])
    expectEachExtendsTheLast(accepted())
    expect(JSON.parse((await home.guardrails("status", "--json")).stdout).today).toMatchObject({ cost: 5 })
  })
})
