// What answers say of a subscription, and the budget that follows it.
import { afterEach, describe, expect, setSystemTime, test } from "bun:test"
import { footer } from "../../../lib/ui/layout.ts"
import { quotaIn } from "../../../lib/wire/quota.ts"
import { sessionOf } from "../../support/stage.ts"
import { child, root, start } from "../../support/tripwire.ts"

const HOUR = 3_600_000
const SOON = Math.ceil(Date.now() / 1000) * 1000 + HOUR
const prefixed = (prefix, fields) =>
  Object.fromEntries(Object.entries(fields).map(([name, value]) => [prefix + name, value]))
const codex = (window, percent, minutes, at = SOON / 1000) =>
  prefixed(`x-codex-${window}-`, { "used-percent": percent, "window-minutes": minutes, "reset-at": at })
const claude = (fields) =>
  prefixed("anthropic-ratelimit-unified-", { "5h-reset": SOON / 1000, reset: SOON / 1000, ...fields })
const copilot = (name, query) => ({ [`x-quota-snapshot-${name}`]: `${query}&rst=${new Date(SOON).toISOString()}` })
const figure = (percent, window = "5h", overage = false) => ({ percent, window, resetAt: SOON, overage })

afterEach(() => setSystemTime())

describe("reading", () => {
  const families = { ...codex("primary", 4, 300), ...codex("bengalfox-primary", 99, 300) }
  const credits = (has) => ({ "x-codex-credits-has-credits": has })
  const sonnet = { "5h-utilization": 0.2, "7d_sonnet-utilization": 0.97, "7d_sonnet-reset": SOON / 1000 }
  test.each([
    ["the fuller window", { ...codex("primary", 4, 300), ...codex("secondary", 62.5, 10080) }, figure(62.5, "7d")],
    ["an absent window", codex("secondary", 0, 0, ""), undefined],
    ["a reset that has passed", { ...codex("primary", 99, 300, 1), ...codex("secondary", 5, 10080) }, figure(5, "7d")],
    ["another model's family", families, figure(4)],
    ["the active family", { ...families, "x-codex-active-limit": "codex_bengalfox" }, figure(99)],
    ["no number", codex("primary", "n/a", 300), undefined],
    ["percent left", copilot("premium_models", "ent=300&ov=0.0&ovPerm=true&rem=82.9"), figure(17.1, "month")],
    ["no limit", copilot("chat", "ent=-1&rem=100"), undefined],
    ["no allowance", copilot("premium_interactions", "ent=0&rem=0"), undefined],
    ["used up", copilot("premium_models", "ent=300&ov=0&ovPerm=false&rem=0"), figure(100, "month")],
    ["Copilot's overage", copilot("premium_models", "ent=300&ov=30&ovPerm=true&rem=0"), figure(110, "month", true)],
    ["a fraction", claude({ "5h-utilization": 0.57, "7d-utilization": 0.1 }), figure(57)],
    ["Claude's overage", claude({ "5h-utilization": 1, "overage-in-use": true }), figure(100, "5h", true)],
    ["another window used up", claude({ "5h-utilization": 0.2, status: "rejected" }), figure(100, "plan")],
    ["Codex's credits in use", { ...codex("primary", 100, 300), ...credits("True") }, figure(100, "5h", true)],
    ["credits in reserve", { ...codex("primary", 99, 300), ...credits("True") }, figure(99)],
    ["no credits", { ...codex("primary", 100, 300), ...credits("False") }, figure(100)],
    ["one model's window", claude({ ...sonnet, "representative-claim": "seven_day_sonnet" }), figure(97, "7d_sonnet")],
    ["one that is not this model's", claude({ ...sonnet, "representative-claim": "five_hour" }), figure(20)],
    ["an API key's rate limit", { "x-ratelimit-remaining-tokens": 0 }, undefined],
  ])("%s", (_, headers, expected) => expect(quotaIn(new Headers(headers))).toEqual(expected))

  test("frames", () => {
    const primary = { used_percent: 99, window_minutes: 300, reset_at: SOON / 1000 }
    expect(quotaIn({ type: "codex.rate_limits", rate_limits: { primary, secondary: null } })).toEqual(figure(99))
    const paid = { rate_limits: { primary: { ...primary, used_percent: 100 } }, credits: { has_credits: true } }
    expect(quotaIn({ type: "codex.rate_limits", ...paid })).toEqual(figure(100, "5h", true))
    expect(quotaIn({ type: "error", headers: { "X-Codex-Primary-Used-Percent": "100" } })?.percent).toBe(100)
    for (const event of [null, 1, { type: "codex.rate_limits" }, { type: "error" }])
      expect(quotaIn(event)).toBeUndefined()
  })
})

describe("the budget", () => {
  function onPlan(limits) {
    const started = start(limits)
    /** Returns the stop, if there is one. */
    async function answer(quota, session = root, fields = {}) {
      const { stop, watcher, end } = await started.fly(session, fields)
      if (quota && !stop) watcher.quota(quota)
      end({ usage: { input: 10, output: 1, cacheRead: 0, cacheWrite: 0 } })
      return stop
    }
    return { ...started, answer }
  }

  test("a subagent's figure stops its tree, but no other session or provider", async () => {
    const { answer, budget } = onPlan({ quota: 80 })
    await answer(figure(80), child)
    expect(await answer()).toMatch(/quota 5h 80% · resets \d\d:\d\d .*limited to 80%.*\n.*\n.*\/budget quota \+10/)
    expect(budget("reset")).toContain("LIMIT")
    expect(budget("", sessionOf("new"))).toContain("local: 5h 80%")
    expect(await answer(undefined, sessionOf("new"))).toBeUndefined()
    expect(await answer(undefined, root, { model: "remote/big" })).toBeUndefined()
    expect(await answer()).toContain("quota")
  })

  test("a subagent on another provider's plan is stopped alone, and the root's grant lifts that", async () => {
    const { answer, budget } = onPlan({ quota: 80 })
    const remote = { model: "remote/big" }
    await answer()
    await answer(figure(85), child, remote)
    expect(await answer(undefined, child, remote)).toStartWith("This subagent is stopped")
    expect(budget("quota +10")).toContain("now 95%")
    expect(await answer(undefined, child, remote)).toBeUndefined()
  })

  test("a title's figure does not stop the first request", async () => {
    const { answer } = onPlan({ quota: 80 })
    await answer(figure(99), root, { kind: "title" })
    expect(await answer()).toBeUndefined()
  })

  test("a stop and a grant both end at the reset", async () => {
    const { answer, budget, guard } = onPlan({ quota: 80 })
    await answer(figure(97))
    expect(budget("quota +10")).toContain("now 107%")
    expect(await answer(figure(107))).toBeUndefined()
    expect(await answer()).toContain("quota")
    setSystemTime(SOON)
    expect(guard.snapshot(root).budget.stop).toBeUndefined()
    expect(await answer({ ...figure(80), resetAt: SOON + HOUR })).toBeUndefined()
    expect(await answer()).toContain("limited to 80%")
  })

  test("overage stops at any limit, until a grant that is made in it", async () => {
    const { answer, budget } = onPlan({ quota: 80 })
    await answer(figure(99))
    budget("quota +10")
    await answer(figure(100, "5h", true))
    expect(await answer()).toContain("in overage")
    budget("quota +10")
    expect(await answer()).toBeUndefined()
  })

  test("by default each window warns once, with no word of a missing cost, and the footer has no $0.00", async () => {
    const { answer, host, guard } = onPlan()
    for (const percent of [97, 98, 100]) expect(await answer(figure(percent))).toBeUndefined()
    expect(host.notices).toEqual([expect.stringContaining("quota 5h 97%")])
    expect(footer(guard.snapshot(root))[0].text).toMatch(/^5h 100% · resets \d\d:\d\d$/)
    setSystemTime(SOON)
    await answer({ ...figure(91), resetAt: SOON + HOUR })
    expect(host.notices).toHaveLength(2)
  })
})
