// The footer, the sidebar and the dialog, in both real terminal UIs.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import { makeHome, until } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { rawRefusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { DIALOG, footerWith, openTerminal } from "./terminal.ts"

setDefaultTimeout(230_000)

/** Only a toast has a border on its right. */
const TOAST = /┃.*┃ *$/m

describe.each(hosts)("OpenCode $version", (host) => {
  /** The model works for `steps` steps, and then answers. */
  const working =
    (steps) =>
    ({ step }) =>
      step < steps ? { calls: [host.write(`file-${step}.txt`, "text")] } : { text: "All finished." }

  const spend = (home) => `$${home.server.requests.length}.00`

  test("at 80 by 24: the spend by tier, a stop with no toast, and each way out of the dialog", async () => {
    const release = Promise.withResolvers()
    async function reply(request) {
      if (request.step === 1) await release.promise
      return working(6)(request)
    }
    using home = makeHome(host, {
      tripwire: { budgets: { cost: { warn: 0, hard: 50 }, steps: { warn: 0, hard: 3 } } },
      reply,
    })
    await using terminal = await openTerminal(home, { columns: 80, rows: 24 })
    await terminal.submit("Work")
    await terminal.sees(footerWith("$2.00/$50 · steps"))
    const calm = terminal.colorOf("steps ")
    release.resolve()

    await terminal.sees(DIALOG)
    expect(terminal.screen()).toMatch(
      /hard limit of steps 3\/3.*\n.*Changed 3 files(.*\n){3}.*› Grant steps \+2 and go on/,
    )
    terminal.press("Escape")
    await terminal.loses(DIALOG)
    // The host's toast would stay for five seconds. Only the transcript tells of the stop now.
    expect(terminal.screen()).not.toMatch(TOAST)
    expect(terminal.screen().match(/To go on, you can type \/budget steps \+2/g)).toHaveLength(1)
    await terminal.sees(footerWith("$4.00/$50 · steps 3/3 · ■ stopped"))
    expect(terminal.colorOf("steps 3/3")).not.toBe(calm)
    expect(terminal.colorOf("$4.00/$50")).toBe(calm)

    // A prompt lifts no stop, and brings the dialog back. Typing into it grants nothing.
    await terminal.submit("Try again")
    await terminal.sees(DIALOG)
    terminal.press("-l", "and also")
    await terminal.sees("› Stay stopped")
    terminal.press("Enter")
    await terminal.loses(DIALOG)
    await terminal.submit("Once more")
    await terminal.sees(DIALOG)
    expect(home.server.agent()).toHaveLength(3)

    terminal.press("Down", "Enter")
    await until(() => home.server.agent().length === 6)
    await terminal.sees(/› Grant steps/)
    terminal.press("Enter")
    await terminal.sees("All finished.")
    await terminal.sees(footerWith("/$50"))
    await terminal.loses("■ stopped")
    expect(home.server.agent()).toHaveLength(7)
  })

  test("a plan's window takes the place of $0.00, and the dialog's grant lifts its stop", async () => {
    const headers = {
      "x-codex-primary-used-percent": "62",
      "x-codex-primary-window-minutes": "300",
      "x-codex-primary-reset-after-seconds": "3600",
    }
    const reply = (request) => ({ ...working(1)(request), headers })
    using home = makeHome(host, { tripwire: { budgets: { quota: { hard: 60 } } }, reply, free: true })
    await using terminal = await openTerminal(home)
    await terminal.submit("Work")
    await terminal.sees("› Grant quota +10 and go on")
    expect(terminal.screen()).not.toContain("Reset this")
    terminal.press("Enter")
    await terminal.sees("All finished.")
    await terminal.sees(footerWith("5h 62% · resets "))
    await terminal.sees(/█[█░]{9} quota +5h 62%/)
    expect(terminal.screen()).not.toContain("/$12")
  })

  test("at 80 by 24: a fallback's notice and model, and then a wait for a reset with its time", async () => {
    const usedUp = rawRefusal(402, { error: { message: "You have no quota", resets_in_seconds: 9000 } })
    let hasQuota = true
    const reply = ({ model }) => (model === "other" && hasQuota ? { text: "All finished." } : usedUp)
    const concurrency = { fallback: { "local/big": ["remote/other"] }, waitMinutes: 480 }
    using home = makeHome(host, { concurrency, reply })
    await using terminal = await openTerminal(home, { columns: 80, rows: 24 })
    await terminal.submit("Work")
    await terminal.sees(/Going[\s┃]+on[\s┃]+with[\s┃]+remote\/other/)
    await terminal.sees("All finished.")
    await terminal.sees(footerWith(" · → remote/other"))
    expect(terminal.screen()).toMatch(/Build · (big local|other remote)\s[\s\S]*ctrl\+p commands/)

    hasQuota = false
    await terminal.submit("More")
    await terminal.sees(/◌ waiting until \d\d:\d\d(.*\n){1,4}$/)
  })

  test("a .json file of quoted values stops at five requests, and /budget reset and off redraw the footer", async () => {
    using home = makeHome(host, { reply: working(12) })
    home.write(".config/opencode/opencode-tripwire.json", { onHard: "Abort", budgets: { steps: { hard: "5" } } })
    await using terminal = await openTerminal(home)
    await terminal.submit("Work")
    await terminal.sees(DIALOG)
    expect(home.server.agent()).toHaveLength(5)
    terminal.press("Escape")
    await terminal.loses(DIALOG)
    await terminal.sees(/█{10} steps +5\/5/)

    await terminal.submit("/budget reset")
    await terminal.sees(footerWith("$0.00/$12"))
    await terminal.sees("$6.00 today")
    expect(terminal.screen()).not.toMatch(/█[█░]{9} |■ stopped/)

    await terminal.submit("/budget off")
    await terminal.loses(footerWith("/$12"))
    await terminal.submit("Go on")
    await terminal.sees("All finished.")
    expect(home.server.agent()).toHaveLength(13)
  })

  test("/budget works once tripwire is enabled, and a long footer fits 90 columns with no escape drawn", async () => {
    const reply = () => ({ calls: [host.write("a\u001b[2Jb.txt", "text")] })
    using home = makeHome(host, { tripwire: { enabled: false }, reply })
    await using terminal = await openTerminal(home, { columns: 90, rows: 30 })
    await terminal.submit("/budget now")
    await terminal.sees("tripwire is off")
    // A toast can come before the session's screen, and what is typed until then is lost.
    await terminal.sees(/^(?![\s\S]*Ask anything)[\s\S]*╹▀/)
    const budgets = { cost: { hard: 1000 }, dailyCost: { hard: 2.25 } }
    home.write(".config/opencode/opencode-tripwire.jsonc", { budgets })
    await terminal.submit("/budget +5")
    await terminal.sees(footerWith("$0.00/$1005"))

    await terminal.submit("Work")
    await terminal.sees(DIALOG)
    await terminal.sees("a\uFFFD[2Jb.txt")
    await terminal.sees(footerWith("$3.00/$1005 · dailyCost $3.00/$2.25 · ■ stopped"))
  })

  test.each([
    ["as it loads", (source) => `throw new Error("broken")\n${source}`],
    ["as it draws", (source) => source.replace("printable(text)", "text.broken()")],
  ])("a UI that throws %s leaves the screen and the guards working", async (_, broken) => {
    using home = makeHome(host, { tripwire: { budgets: { steps: { hard: 2 } } }, reply: working(3) })
    const file = ".config/opencode/lib/ui/layout.ts"
    home.write(file, broken(home.read(file)))
    await using terminal = await openTerminal(home)
    await terminal.submit("Work")
    await terminal.sees("hard limit of steps 2/2")
    // The dialog would open at about this time, and nothing on the screen says that it has failed to.
    await Bun.sleep(1500)
    await terminal.submit("/budget steps +5")
    await terminal.sees("The steps limit is now 7")
    await terminal.submit("Go on")
    await terminal.sees("All finished.")
    expect(terminal.screen()).not.toContain("Guardrails")
  })

  test("at 160 columns: the sidebar with subagents, slots and cuts, and the off switch", async () => {
    const release = Promise.withResolvers()
    const jobs = [host.delegate("One", { agent: "faraway" }), host.delegate("Two", { agent: "faraway" })]
    const steps = [{ calls: [host.shell("seq -s ' ' 1 9000")] }, { calls: jobs }, { text: "All finished." }]
    const reply = async ({ child, step }) => (child ? release.promise : steps[step])
    using home = makeHome(host, {
      concurrency: { mode: "queue", providerLimits: { remote: 1 } },
      guard: { contextLimitOverride: 24_000 },
      reply,
    })
    {
      await using terminal = await openTerminal(home)
      await terminal.submit("Delegate")
      await terminal.sees("remote: 1 subagent running, 1 queued")
      await terminal.sees(footerWith("◌ waiting"))
      release.resolve()
      await terminal.sees("All finished.")
      await terminal.sees(`${spend(home)} today`)
      await terminal.loses("remote: 1")
      expect(terminal.screen()).toMatch(
        /Guardrails[\s\S]*█+░+ cost +\$6\.00\/\$12[\s\S]*\$2\.00 by 2 subagents[\s\S]*Cut: /,
      )
      expect(terminal.screen()).not.toContain("waiting")

      await terminal.submit("/guardrails")
      await terminal.loses(footerWith("/$12"))
      expect(terminal.screen()).not.toContain("Guardrails")
    }
    await using terminal = await openTerminal(home, { args: [...host.flags, "--continue"] })
    await terminal.sees("All finished.")
    await terminal.submit("/guardrails")
    await terminal.sees(footerWith("$6.00/$12"))
  })

  test("attached to a separate server: its own limits, agent and model, a fork, and a grant from elsewhere", async () => {
    using far = makeHome(host, {
      env: { OPENCODE_TRIPWIRE_COST_HARD: "2" },
      opencode: { agent: { careful: { mode: "primary", prompt: "You are the careful agent." } } },
      reply: working(3),
    })
    using near = makeHome(host, { server: far.server })
    const api = await serve(far)
    const flags = ["--agent", "careful", "--model", "remote/other", "--title", "t", "--auto"]
    const remote = host.major === 1 ? ["--attach", api.url, "--dir", far.project] : ["--server", api.url]
    const env = { OPENCODE_SERVER_PASSWORD: "test" }
    await far.exec([host.binary, "run", ...remote, ...flags, "Work"], { env })
    expect(far.server.agent()).toHaveLength(2)
    const [{ session }] = far.server.requests
    const attach = host.major === 1 ? ["attach", api.url, "--dir", far.project] : ["--server", api.url, far.project]
    const open = (id) => openTerminal(near, { args: [...attach, "--session", id], env })

    {
      await using terminal = await open(await api.fork(session))
      await terminal.sees(footerWith("$0.00/$2"))
      expect(terminal.screen()).not.toContain("stopped")
    }

    await using terminal = await open(session)
    await terminal.sees(DIALOG)
    const command = [host.binary, join(far.config, "bin", "guardrails.ts"), "grant", session, "+7"]
    expect(await far.exec(command, { env: { BUN_BE_BUN: "1" } })).toMatchObject({ code: 0 })
    terminal.press("Enter")
    await terminal.sees("All finished.")
    await terminal.sees(footerWith("$4.00/$9"))
    expect(far.server.agent().map(({ model, text }) => [model, text.includes("the careful agent")])).toEqual(
      Array(4).fill(["other", true]),
    )

    await api.command(session, "budget", "+1")
    await terminal.sees(footerWith("$4.00/$10"))
  })
})
