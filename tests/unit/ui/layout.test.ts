import { describe, expect, test } from "bun:test"
import { choicesAt, footer, sidebar, stopText } from "../../../lib/ui/layout.ts"

const gauge = (name, used, hard, tier = "ok") => ({ name, used, warn: 0, hard, tier, reading: `${used}/${hard}` })
const cost = { ...gauge("cost", 1, 12), reading: "$1.00/$12" }
const budget = (gauges, more) => ({ gauges, ownCost: 1, subagentCost: 0, todayCost: 7.5, subagents: 0, ...more })
const textOf = (line) => line.map(({ text }) => text).join("")
const stop = { id: "1", report: "Stopped.", grants: ["steps +60", "+5"] }

describe("the footer", () => {
  test("shows the spend and the budget nearest its limit, each by its tier", () => {
    const gauges = [gauge("steps", 50, 120), cost, gauge("edits", 30, 50, "warn"), gauge("tokens", 9000, 0)]
    expect(footer({ budget: budget(gauges) })).toEqual([
      { text: "$1.00/$12", tone: "muted" },
      { text: " · ", tone: "muted" },
      { text: "edits 30/50", tone: "warn" },
    ])
  })

  test.each([
    [{}, ""],
    [{ waiting: "for a slot" }, "◌ waiting"],
    [{ budget: budget([cost, gauge("steps", 0, 120)]) }, "$1.00/$12"],
    [{ budget: budget([cost]), waiting: "for a slot" }, "$1.00/$12 · ◌ waiting"],
    [{ budget: budget([cost], { stop }), waiting: "for a slot" }, "$1.00/$12 · ■ stopped"],
  ])("%j reads %p", (snapshot, text) => expect(textOf(footer(snapshot))).toBe(text))

  const plan = { ...gauge("quota", 62, 0), quota: {}, reading: "5h 62% · resets 14:30" }
  const all = (tier, more) => budget([cost, plan, gauge("edits", 30, 50, tier)], more)
  const model = "anthropic/claude-sonnet-4-5"
  test.each([
    [200, "$1.00/$12 · 5h 62% · resets 14:30 · edits 30/50 · → anthropic/claude-sonnet-4-5", { budget: all(), model }],
    [80, "$1.00/$12 · 5h 62% · resets 14:30", { budget: all() }],
    [121, "$1.00/$12 · 5h 62% · resets 14:30", { budget: all() }],
    [80, "$1.00/$12 · edits 30/50", { budget: all("warn") }],
    [80, "$1.00/$12 · → …c/claude-sonnet-4-5", { budget: all(), model }],
    [80, "→ …c/claude-sonnet-4-5 · ■ stopped", { budget: all("hard", { stop }), model }],
    [
      80,
      "$1.00/$12 · ◌ waiting until 17:05",
      { budget: all(), waiting: '"Out until 09:00" Waiting 4 h, until 17:05.' },
    ],
  ])("at %d columns it keeps %p", (columns, text, snapshot) => expect(textOf(footer(snapshot, columns))).toBe(text))
})

describe("the sidebar", () => {
  test("shows the budgets in use, the shares, slots, a wait and cuts", () => {
    const gauges = [cost, gauge("steps", 130, 120, "hard"), gauge("edits", 0, 50), gauge("tokens", 9000, 0)]
    const lines = sidebar({
      budget: budget(gauges, { subagents: 2, subagentCost: 0.4 }),
      slots: [{ name: "ollama", counts: "subagents", held: 1, queued: 2 }],
      waiting: "for ollama",
      cuts: "2 images",
    })
    expect(lines.map(textOf)).toEqual([
      "Guardrails",
      "░░░░░░░░░░ cost  $1.00/$12",
      "██████████ steps 130/120",
      "$0.40 by 2 subagents",
      "$7.50 today, in all sessions",
      "ollama: 1 subagent running, 2 queued",
      "◌ for ollama",
      "Cut: 2 images",
    ])
    expect(lines[2][0].tone).toBe("hard")
  })

  test("is empty with nothing to show", () => expect(sidebar({ slots: [] })).toEqual([]))
})

test.each([
  [["steps +60", "+5"], "Grant steps +60, cost +$5 and go on", 3],
  [["reset"], "Reset this session's budgets and go on", 2],
  [[], "Go on", 2],
])("at a stop that %j lifts, Enter does that", (grants, title, count) => {
  const choices = choicesAt({ ...stop, grants })
  expect([choices[0], choices.at(-1), choices.length]).toEqual([
    { title, commands: grants },
    { title: "Stay stopped" },
    count,
  ])
})

test("no control character from a name, a path or an error is drawn", () => {
  const text = "a\u001b]0;title\u0007\r\u202eb"
  const slots = [{ name: text, counts: "requests", held: 1, queued: 0 }]
  const lines = [...sidebar({ slots, waiting: text, cuts: text }), stopText({ summary: text }).report]
    .slice(1)
    .map(textOf)
  expect(lines).toEqual(Array(4).fill(expect.stringContaining("a\uFFFD]0;title\uFFFD\uFFFD\uFFFDb")))
})

test("the dialog shows a stop's summary, whatever its words", () => {
  const summary = "Stopped.\nFrom a shell: is the name of a file"
  expect(textOf(stopText({ report: "The whole report", summary }).report)).toContain("is the name of a file")
})
