// What the real hosts do about a provider that keeps failing, before and after they give up.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync } from "node:fs"
import { sharedHost } from "../support/cases.ts"
import { plain } from "../support/expect.ts"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { refusal } from "../support/model-server.ts"
import { filesIn } from "../support/upstream.ts"

setDefaultTimeout(240_000)

const AT_ONCE = { "retry-after-ms": "10" }
const down = (words = "The GPU is on fire") => refusal(503, words, AT_ONCE)

/** 2.x waits 84 s over its ten retries, whatever the provider asks. This plugin runs first, and shortens them. */
const HASTY = `export default {
  id: "hasty",
  server: async () => ({}),
  setup: async ({ session }) => void (await session?.hook("retry", ({ decision }) => { decision.delay &&= 10 })),
}`

function hastyHome(host, options) {
  const home = makeHome(host, options)
  home.write(".config/opencode/plugins/a-hasty.ts", HASTY)
  return home
}

describe.concurrent.each(hosts)("an outage on OpenCode $version", (host) => {
  const hostTries = host.major === 1 ? 6 : 11
  /** The first try that follows a wait of ours. 2.x allows no more tries than its own, so its last three are ours. */
  const ourFirst = host.major === 1 ? 7 : 9
  const work = { calls: [host.write("a.txt", "Work")] }
  /** One step of work, and then each try is given to `fail`, counted from 1. */
  const midTask = (fail) => {
    let tries = -1
    return () => (++tries ? fail(tries) : work)
  }

  test("in mid-task costs no work, though it outlasts the host's retries and its headerTimeout", async () => {
    const reply = midTask((tries) => (tries <= ourFirst ? down() : { text: "All done." }))
    const options = { reply, providerOptions: { headerTimeout: 1000 }, concurrency: { waitMinutes: 0.4 } }
    using home = hastyHome(host, options)
    // Appended to a file, which a standalone 2.x server can write to.
    const run = [host.binary, "run", "--auto", "--title", "t", ...host.flags, "Go"]
    const { code, output } = await home.exec(["sh", "-c", '"$@" >> ../log 2>&1 && cat ../log', "sh", ...run])
    const { requests } = home.server
    expect([code, requests.length]).toEqual([0, ourFirst + 2])
    expect(output).toContain("All done.")
    expect(output).toMatch(/The GPU is on fire.*\d\d:\d\d|\d\d:\d\d.*The GPU is on fire/)
    expect(requests.at(-1).started - requests.at(-2).started).toBeGreaterThan(950)
    expect(requests.at(-1).body.messages).toEqual(requests[1].body.messages)
  })

  test("that outlasts waitMinutes too ends with the provider's error", async () => {
    using home = hastyHome(host, { reply: midTask(() => down()), concurrency: { waitMinutes: 0.05 } })
    const { code, output } = await home.run("Go")
    expect(plain(output)).toMatch(/Error: .*The GPU is on fire/)
    expect(home.server.requests.length).toBeGreaterThan(ourFirst)
    expect(code).toBe(1)
  })

  test.each([
    ["at a prompt's first request", () => down(), {}, 0],
    ["with waitMinutes 0", midTask(() => down()), { waitMinutes: 0 }, 1],
  ])("%s ends as on the bare host", async (_, reply, concurrency, steps) => {
    using home = hastyHome(host, { reply, concurrency })
    const { code, output } = await home.run("Go")
    expect([code, home.server.requests.length]).toEqual([1, steps + hostTries])
    expect(output).toContain("The GPU is on fire")
  })

  test("of a subagent's first request is waited out, and its parent gets the result", async () => {
    let tries = 0
    const reply = ({ child, text }) => {
      if (child) return ++tries < ourFirst ? refusal(429, "Slow down", AT_ONCE) : { text: "The child's result." }
      return text.includes("The child's result.") ? { text: "All done." } : { calls: [host.delegate("job")] }
    }
    using home = hastyHome(host, { reply, concurrency: { waitMinutes: 0.2 } })
    expect(await home.run("Go")).toMatchObject({ code: 0, output: expect.stringContaining("All done.") })
    expect(tries).toBe(ourFirst)
  })

  test("that ends in a lost connection is waited out too", async () => {
    const reply = midTask((tries) => (tries < ourFirst - 1 ? down() : tries < ourFirst ? { drop: true } : {}))
    using home = hastyHome(host, { reply, concurrency: { waitMinutes: 0.2 } })
    expect(await home.run("Go")).toMatchObject({ code: 0, output: expect.stringContaining("Done.") })
  })

  test("is ended by the minutes clock, with the stop's report", async () => {
    const reply = midTask((tries) => (tries < ourFirst - 1 ? down() : refusal(503, "Down")))
    using home = hastyHome(host, { reply, tripwire: { budgets: { minutes: { hard: 0.15 } } } })
    const { code, output } = await home.run("Go")
    expect(plain(output)).toContain("Stopped at the hard limit of minutes")
    expect(code).toBe(1)
  })

  test("a key or an escape code in the provider's words reaches neither the state file nor onStop", async () => {
    const reply = () => refusal(429, "\u001b[2JThe key sk-abcdefgh12345678 must wait", { "retry-after": "9000" })
    const onStop = ["sh", "-c", 'cat > "$HOME/partial" && mv "$HOME/partial" "$HOME/report"']
    using home = makeHome(host, { reply, tripwire: { budgets: { minutes: { hard: 5 } }, onStop } })
    await home.run("Go")
    await until(() => existsSync(`${home.home}/report`))
    expect(JSON.parse(home.read("report")).reason).toContain('"The key *** must wait"')
    expect(Object.values(filesIn(`${home.home}/.local/state/opencode-guardrails`)).join()).not.toContain("abcdefgh")
  })

  describe("on a running host", () => {
    const start = sharedHost(host)
    const files = { ".opencode/plugins/a-hasty.ts": HASTY }

    test("Esc ends the wait at once, and nothing more is sent", async () => {
      const reply = midTask((tries) => (tries < ourFirst - 1 ? down() : refusal(503, "Down", { "retry-after": "100" })))
      const { api, id, prompt, requests } = await start({ reply, files })
      const prompted = prompt("Go")
      await until(() => requests.length === ourFirst)
      await Bun.sleep(500)
      await api.abort(id)
      expect(await Promise.race([prompted.then(() => "ended"), Bun.sleep(30_000)])).toBe("ended")
      expect(requests).toHaveLength(ourFirst)
    })

    test("an error that the host retries reaches it, and other plugins, at once and as it came", async () => {
      const replies = [refusal(429, "Slow down, please", { "retry-after": "1" })]
      const listener = `import { appendFileSync } from "node:fs"
        const note = (directory, message) => appendFileSync(directory + "/heard", message)
        export default {
          id: "listener",
          server: async ({ directory }) => ({ event: ({ event }) => note(directory, event.properties.status?.message ?? "") }),
          setup: async ({ session, location }) => void (await session?.hook("retry", ({ error }) => note(location.directory, error.message))),
        }`
      const { prompt, requests, project } = await start({
        reply: () => replies.shift(),
        files: { ".opencode/plugins/listener.ts": listener },
      })
      await prompt("Go")
      expect(await Bun.file(`${project}/heard`).text()).toContain("Slow down, please")
      expect(requests).toHaveLength(2)
    })
  })
})
