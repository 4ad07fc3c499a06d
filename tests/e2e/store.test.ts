import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { serve } from "../support/serve.ts"
import { lock, spendIn } from "../support/state.ts"

setDefaultTimeout(180_000)

const LOCK_MS = 12_000
const STATE = join(".local", "state", "opencode-guardrails", "state.db")
const tripwire = { budgets: { dailyCost: { hard: 5 } } }

describe.concurrent.each(hosts)("the state file on OpenCode $version", (host) => {
  const reply = ({ step, text }) => (text.includes("Keep going") ? { calls: [host.shell(`echo ${step}`)] } : {})

  test("a daily cap holds through the deletion of the directory and a lock of 12 s", async () => {
    using home = makeHome(host, { tripwire, reply })
    const path = join(home.home, STATE)
    const api = await serve(home)
    const session = await api.create()
    await api.prompt(session, "Answer once")
    await until(() => spendIn(path) === 1)

    rmSync(dirname(path), { recursive: true })
    await api.prompt(session, "Answer once")
    await until(() => spendIn(path) === 2)

    // The lock is not released until the host has done its work, so a host that waited for it would never end.
    const unlock = lock(path)
    await Promise.all([Bun.sleep(LOCK_MS), api.prompt(await api.create(), "Keep going")])
    expect([home.server.agent().length, spendIn(path)]).toEqual([5, 2])

    unlock()
    await until(() => spendIn(path) >= 5)
    await api.prompt(session, "Keep going")
    expect(await api.transcript(session)).toContain("dailyCost $5.00/$5")
    expect([home.server.agent().length, spendIn(path)]).toEqual([5, 5])
  })

  test("nothing is sent under a daily cap while the file cannot be written", async () => {
    using home = makeHome(host, { tripwire, reply })
    home.write(dirname(STATE), "A file in the place of the folder.")
    expect((await home.run("Answer once")).output).toMatch(/Nothing was sent.*EEXIST/)
    expect(home.server.requests).toBeEmpty()
  })
})
