// What the footer, the sidebar and the dialog say. Each is a pure function of a snapshot.
import { sum } from "../base/records.ts"
import { bar, plural, printable } from "../base/text.ts"
import type { BudgetView, GaugeView, SlotView, Snapshot, StopView } from "../core/snapshot.ts"

export type Tone = GaugeView["tier"] | "text" | "muted" | "accent"

export interface Span {
  text: string
  tone: Tone
  bold?: boolean
}

export type Line = Span[]

export interface Choice {
  title: string
  /** The arguments of each `/budget` to run before the task goes on. Unset if it does not go on. */
  commands?: string[]
}

const span = (text: string, tone: Tone = "muted"): Span => ({ text: printable(text), tone })
const heading = (text: string, tone: Tone): Span => ({ ...span(text, tone), bold: true })
const dollars = (amount: number): string => `$${amount.toFixed(2)}`
const share = ({ used, hard }: GaugeView): number => used / hard
const isCost = ({ name }: GaugeView): boolean => name === "cost"
const isInUse = (gauge: GaugeView): boolean => !!gauge.quota || (gauge.hard > 0 && (gauge.used > 0 || isCost(gauge)))
const isSpend = (gauge: GaugeView): boolean => isCost(gauge) || !!gauge.quota

/** A figure within its limits stays as quiet as the host's own. */
const toneOf = ({ tier }: GaugeView): Tone => (tier === "ok" ? "muted" : tier)

/** The hosts' own part of the footer's row is this wide, and so is the sidebar that they add to a wide terminal. */
const HOST_COLUMNS = 42
const SIDEBAR_ABOVE = 120
const roomIn = (columns: number): number => columns - HOST_COLUMNS * (columns > SIDEBAR_ABOVE ? 2 : 1)
const joined = (parts: Span[]): Line => parts.flatMap((part) => [span(" · "), part]).slice(1)
/** A model's name leaves this much for the spend or a stop. */
const BESIDE_MODEL = 18
const endOf = (text: string, width: number): string => (text.length > width ? `…${text.slice(1 - width)}` : text)

/** In a terminal with too few `columns`, the parts that matter least are left out. */
export function footer({ budget, waiting, model }: Snapshot, columns: number = Infinity): Line {
  const room = roomIn(Math.max(columns, 80))
  const gauges = budget?.gauges ?? []
  const cost = gauges.find(isCost)
  const plan = gauges.find(({ quota }) => quota)
  const [nearest] = gauges.filter((gauge) => isInUse(gauge) && !isSpend(gauge)).sort((a, b) => share(b) - share(a))
  const equivalent = budget?.equivalentCost && !cost?.used && `≈${dollars(budget.equivalentCost)}`
  const figures = [
    cost && span(equivalent || cost.reading, toneOf(cost)),
    plan && span(plan.reading, toneOf(plan)),
    nearest && span(`${nearest.name} ${nearest.reading}`, toneOf(nearest)),
  ].flatMap((part) => part ?? [])
  // 2.x shows the notice of a wait only after it, and a narrow terminal has no sidebar.
  const until = waiting?.match(/ until \d\d:\d\d/g)?.at(-1) ?? ""
  const states = [
    model && span(`→ ${endOf(model, room - BESIDE_MODEL)}`, "accent"),
    budget?.stop ? span("■ stopped", "hard") : waiting && span(`◌ waiting${until}`, "accent"),
  ].flatMap((part) => part || [])

  const calmLast = figures.toSorted((a, b) => Number(a.tone === "muted") - Number(b.tone === "muted"))
  const kept: Span[] = []
  for (const part of [...states.toReversed(), ...calmLast]) {
    if (sum(joined([...kept, part]), ({ text }) => text.length) <= room) kept.push(part)
  }
  return joined([...figures, ...states].filter((part) => kept.includes(part)))
}

export function sidebar({ budget, slots = [], waiting, cuts }: Snapshot): Line[] {
  const lines = [
    ...(budget ? budgetLines(budget) : []),
    ...slots.map(slotLine),
    ...(waiting ? [[span(`◌ ${waiting}`, "accent")]] : []),
    ...(cuts ? [[span("Cut: ", "text"), span(cuts)]] : []),
  ]
  return lines.length
    ? [[heading("Guardrails", "text"), ...(budget?.stop ? [span(" ■ stopped", "hard")] : [])], ...lines]
    : []
}

function budgetLines({ gauges, subagents, subagentCost, todayCost, equivalentCost }: BudgetView): Line[] {
  const shown = gauges.filter(isInUse)
  const nameWidth = Math.max(...shown.map(({ name }) => name.length))
  return [
    ...shown.map((gauge) => gaugeLine(gauge, nameWidth)),
    ...(subagents ? [[span(`${dollars(subagentCost)} by ${plural(subagents, "subagent")}`)]] : []),
    ...(equivalentCost ? [[span(`≈${dollars(equivalentCost)} at list prices`)]] : []),
    ...(todayCost || gauges.some(isCost) ? [[span(`${dollars(todayCost)} today, in all sessions`)]] : []),
  ]
}

function gaugeLine(gauge: GaugeView, nameWidth: number): Line {
  const cells = bar(gauge.used, gauge.hard || 100)
  return [
    span(cells.replaceAll("░", ""), gauge.tier),
    span(cells.replaceAll("█", "")),
    span(` ${gauge.name.padEnd(nameWidth)} ${gauge.reading}`, toneOf(gauge)),
  ]
}

const slotLine = ({ name, counts, held, queued }: SlotView): Line => [
  span(`${name}: `, "text"),
  span(`${plural(held, counts.slice(0, -1))} running${queued ? `, ${queued} queued` : ""}`),
]

/** The first is what Enter does, and the last changes nothing. */
export function choicesAt({ grants }: StopView): Choice[] {
  const amounts = grants.map((grant) => grant.replace(/^(?:cost )?\+\$?/, "cost +$$")).join(", ")
  const granting = { title: amounts ? `Grant ${amounts} and go on` : "Go on", commands: grants }
  return [
    ...(grants.includes("reset") ? [] : [granting]),
    // A reset does not lift the cap of a period, such as dailyCost, nor that of a plan, nor a stop that no grant lifts.
    ...(!grants.length || grants.some((grant) => /Cost |^quota /.test(grant))
      ? []
      : [{ title: "Reset this session's budgets and go on", commands: ["reset"] }]),
    { title: "Stay stopped" },
  ]
}

/** The dialog's choices stand in for the lines that say what to type, so it shows the report without them. */
export const stopText = ({ summary }: StopView): { heading: Line[]; report: Line } => ({
  heading: [[heading("■ Stopped by tripwire", "hard")], [span("↑↓ choose · enter confirm · esc close")]],
  report: [span(summary, "text")],
})

export const choiceLine = ({ title }: Choice, selected: boolean): Line => [
  selected ? heading(`› ${title}`, "accent") : span(`  ${title}`, "text"),
]
