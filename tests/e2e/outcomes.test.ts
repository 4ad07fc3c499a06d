// How work ends on the real hosts, as `onStop` and `guardrails status` tell it.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { sharedHost } from "../support/cases.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { afterPrinting, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { hard } from "../support/tripwire.ts"

setDefaultTimeout(120_000)

const onStop = ["sh", "-c", 'printf "%s\\n" "$(cat)" >> "$HOME/reports"']
const revoked = refusal(401, "The key sk-abcdefgh12345678 was revoked")
const inOrder =
  (...replies) =>
  () =>
    replies.shift()
const reportsIn = ({ home }) => (existsSync(join(home, "reports")) ? readFileSync(join(home, "reports"), "utf8") : "")
const status = async (home, ...args) =>
  (await home.exec([process.execPath, join(home.config, "bin/guardrails.ts"), "status", ...args])).stdout
const sessionIn = async (home, ...id) => JSON.parse(await status(home, ...id, "--json")).sessions?.[0]

/** The session's entry in `status`, once it has ceased to run. */
async function ended({ home, id }) {
  await until(async () => (await sessionIn(home, id))?.running === false, 20_000)
  return sessionIn(home, id)
}

describe.each(hosts)("how work ends on OpenCode $version", (host) => {
  const work = { calls: [host.write("a.txt", "Work")] }

  test("a 401 in mid-task is quoted by onStop and status", async () => {
    using home = makeHome(host, {
      reply: afterPrinting(inOrder(work, { calls: [host.shell("touch b.txt")] }, revoked)),
      tripwire: { onStop },
    })
    expect((await home.run("Go")).code).toBe(1)
    await until(() => reportsIn(home), 20_000)
    expect(JSON.parse(reportsIn(home))).toMatchObject({
      code: "provider-error",
      budget: null,
      reason: expect.stringContaining("The key *** was revoked"),
      files: [join(home.project, "a.txt")],
      allFilesKnown: false,
      resume: expect.stringContaining("Go on"),
    })
    expect(await status(home)).toMatch(/\(failed\)[\s\S]*The key \*\*\* was revoked/)
    expect((await sessionIn(home)).stops).toMatchObject([{ code: "provider-error", budget: null }])
  })

  test("a run that is answered is done", async () => {
    using home = makeHome(host, { reply: inOrder(work), tripwire: { onStop } })
    expect((await home.run("Go")).code).toBe(0)
    expect(await sessionIn(home)).toMatchObject({ outcome: "done", stops: [] })
  })

  test("a host that is killed at work leaves its session killed", async () => {
    using home = makeHome(host, { reply: () => new Promise(() => {}) })
    const api = await serve(home)
    const id = await api.create()
    api.prompt(id, "Go").catch(() => undefined)
    await until(async () => home.server.requests.length && (await sessionIn(home, id))?.outcome === "running")
    api.child.kill("SIGKILL")
    expect((await ended({ home, id })).outcome).toBe("killed")
  })

  describe("with no call of onStop", () => {
    const start = sharedHost(host, { tripwire: { onStop } })
    const delegates = () => {
      const ofChild = inOrder(work, revoked)
      const ofParent = inOrder({ calls: [host.delegate("job")] })
      return ({ child }) => (child ? ofChild() : ofParent())
    }

    test.each([
      ["a first prompt that is refused", "failed", () => inOrder(revoked)],
      ["an error that a retry cures", "done", () => inOrder(work, refusal(503, "Down", { "retry-after-ms": "10" }))],
      ["an overflow that is recovered", "done", () => inOrder(work, refusal(400, "prompt is too long"))],
      ["a subagent's error", "done", delegates],
    ])("%s leaves the session %s", async (_, outcome, script) => {
      const session = await start({ reply: script() })
      await session.prompt("Go")
      expect((await ended(session)).outcome).toBe(outcome)
      expect(reportsIn(session.home)).not.toContain(session.id)
    })

    test("a /compact that is refused leaves the session's finished work alone", async () => {
      const session = await start({ reply: inOrder(work), aside: () => revoked })
      await session.prompt("Go")
      await session.api.compact(session.id)
      await ended(session)
      await Bun.sleep(1000)
      expect([session.refused().length, reportsIn(session.home).includes(session.id)]).toEqual([1, false])
    })

    test.each([
      ["a request", () => new Promise(() => {}), "running"],
      ["a command", () => ({ calls: [host.shell("sleep 60")] }), "running"],
      ["the host's wait", () => refusal(503, "Down", { "retry-after": "100" }), "waiting"],
    ])("Esc during %s leaves it aborted", async (_, second, before) => {
      const replies = inOrder(() => work, second)
      const session = await start({ reply: () => replies()() })
      const { home, id, api, requests } = session
      const prompted = session.prompt("Go")
      await until(async () => requests.length === 2 && (await sessionIn(home, id))?.outcome === before, 20_000)
      await api.abort(id)
      await prompted
      expect(await ended(session)).toMatchObject({ outcome: "aborted", waitingUntil: null, stops: [] })
      expect(reportsIn(home)).not.toContain(id)
    })
  })

  test("a handoff's text reaches onStop and status", async () => {
    const tripwire = hard({ steps: 1 }, { onHard: "handoff", onStop })
    using home = makeHome(host, {
      reply: inOrder(work, { text: "The lexer is left. Use sk-abcdefgh12345678" }),
      tripwire,
    })
    await home.run("Go")
    await until(() => reportsIn(home), 20_000)
    const stop = { code: "hard-limit", budget: "steps", handoff: "The lexer is left. Use ***" }
    expect(JSON.parse(reportsIn(home))).toMatchObject(stop)
    expect(await sessionIn(home)).toMatchObject({ outcome: "stopped", stops: [stop] })
    expect(await status(home)).toMatch(/Handoff:\n +> The lexer is left/)
  })
})
