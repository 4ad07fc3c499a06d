import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { cpSync, rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { expectEachExtendsTheLast } from "../support/expect.ts"
import { copyCheckout, makeHome, markInstalled, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { extractRelease } from "../support/released.ts"
import { serve } from "../support/serve.ts"
import { scratch } from "../support/stage.ts"
import { lock, spendIn } from "../support/state.ts"
import { git } from "../support/upstream.ts"

setDefaultTimeout(180_000)

const LOCK_MS = 12_000
const statePathOf = ({ home }) => join(home, ".local", "state", "opencode-guardrails", "state.db")

function commitAll(folder) {
  git(folder, "add", "-A")
  git(folder, "commit", "-qm", "Release")
}

describe.concurrent.each(hosts)("the state file on OpenCode $version", (host) => {
  const reply = ({ step, last, text }) =>
    text.includes("Keep going") || last.includes("Answer twice") ? { calls: [host.shell(`echo ${step}`)] } : {}

  test("a daily cap holds through the deletion of the directory and a lock of 12 s", async () => {
    using home = makeHome(host, { tripwire: { budgets: { dailyCost: { hard: 5 } } }, reply })
    const path = statePathOf(home)
    const api = await serve(home)
    const session = await api.create()
    await api.prompt(session, "Answer once")
    await until(() => spendIn(path) === 1)

    rmSync(dirname(path), { recursive: true })
    await api.prompt(session, "Answer once")
    await until(() => spendIn(path) === 2)

    // The lock is not released until the hosts have done their work, so a host that waited for it would never end.
    const unlock = lock(path)
    const lockEnds = Bun.sleep(LOCK_MS)
    expect(await home.run("Answer twice")).toMatchObject({ code: 0 })
    // A host looks once a second for what a process that has ended could not write.
    await Promise.all([lockEnds, Bun.sleep(3000)])
    await api.prompt(await api.create(), "Keep going")
    expect(home.server.requests).toHaveLength(5)
    expect(spendIn(path)).toBe(2)

    unlock()
    await until(() => spendIn(path) >= 5)
    await api.prompt(session, "Keep going")
    expect(await api.transcript(session)).toContain("dailyCost $5.00/$5")
    expect([home.server.requests.length, spendIn(path)]).toEqual([5, 5])
  })

  test("a session stopped under the first release stays stopped after the update, and a grant continues it", async () => {
    const upstream = await extractRelease(scratch())
    git(upstream, "init", "-q")
    commitAll(upstream)
    using home = makeHome(host, { install: "none", tripwire: { budgets: { steps: { hard: 3 } } }, reply })
    const clone = join(scratch(), "clone")
    git(upstream, "clone", "-q", upstream, clone)
    cpSync(clone, home.config, { recursive: true })
    markInstalled(home.config)
    const guardrails = (...args) => home.exec([process.execPath, join(home.config, "bin", "guardrails.ts"), ...args])

    // The prompt is too long for the window, so its cut must come out the same too.
    const stopped = await home.run(`Keep going. ${"Many more words. ".repeat(40_000)}`)
    expect(stopped.output).toContain("steps 3/3")
    const [{ id }] = JSON.parse((await guardrails("status", "--json")).stdout).sessions

    git(upstream, "rm", "-qr", ".")
    copyCheckout(upstream)
    commitAll(upstream)
    expect((await guardrails("update")).output).toContain("Updated from")

    const api = await serve(home)
    await api.prompt(id, "Go on")
    expect(home.server.requests).toHaveLength(3)
    await api.command(id, "budget", "steps +1")
    await api.prompt(id, "Go on")
    expect(home.server.requests).toHaveLength(4)
    expect(home.server.requests[0].text.length).toBeLessThan(600_000)
    expect(home.server.requests[2].text).toContain("steps 2/3")
    expectEachExtendsTheLast(home.server.requests)
  })
})
