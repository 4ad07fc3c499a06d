// The commands that read and change the state file: status, grant and forget.
import { plural } from "../base/text.ts"
import { budgetStatus, gaugeRow, gaugeRows, grantTo, planRow } from "../budget/command.ts"
import { spec } from "../budget/config.ts"
import { loadConfig } from "../config/layers.ts"
import { inOrder } from "../slots/queue.ts"
import { activityOf, recentLoads } from "../store/diagnostics.ts"
import { forgetUsedUp, usedUpModels } from "../store/fallbacks.ts"
import { allLearned, forgetLearned, recentCuts } from "../store/fits.ts"
import { type Lease, type Mark, machineLeases } from "../store/leases.ts"
import { ledgerOf } from "../store/ledger.ts"
import { inspectState, type State } from "../store/state.ts"
import { originFor, readTeams } from "./plugins.ts"
import { type Report, sections, timeOf } from "./report.ts"

const RECENT = 10

export async function status(id?: string): Promise<Report> {
  const data = await readStatus(process.cwd(), id)
  if (id !== undefined) return { data: { sessions: data.sessions }, lines: data.sessions.flatMap(sessionRows) }
  const cuts = data.cuts.map(({ session, model, updated, cuts }) => `${session}  ${timeOf(updated)}  ${model}: ${cuts}`)
  const teams = data.teams.map((team): [string, string[]] => [
    `Team "${team.prefix}" on ${team.server}`,
    team.problem ? [team.problem] : [`$${team.spent.toFixed(2)} spent on ${team.day} (UTC)`, ...slotRows(team)],
  ])
  const notes: [string, string[]][] = [
    ["tripwire refuses prompts until its config is mended", data.mistakes],
    ["Passed over", data.usedUp.map(({ model, until }) => `${model}  until ${timeOf(until)}`)],
  ]
  const lines = sections([
    ...notes.filter(([, rows]) => rows.length),
    ["Today", [gaugeRow(data.today)]],
    ["Plans", data.plans.map(planRow)],
    ["Sessions", data.sessions.flatMap(sessionRows)],
    ["Cuts", cuts],
    ["Slots", slotRows(data)],
    ...teams,
  ])
  return { data, lines }
}

async function readStatus(cwd: string, id?: string) {
  const state = inspectState("readonly")
  const roots = id === undefined ? ledgerOf(state).recentRoots(RECENT) : [ledgerOf(state).find(id) ?? []].flat()
  if (id !== undefined && !roots.length) throw new Error(`There is no session ${JSON.stringify(id.slice(0, 60))}.`)
  const loads = recentLoads(state)
  const configIn = (directory: string, env?: typeof process.env) =>
    loadConfig(spec, originFor("tripwire", directory, loads), env)
  const { today, plans, sessions } = budgetStatus(state, configIn, cwd, roots)
  const { leases, marks } = machineLeases(state)
  const teams = id === undefined ? await readTeams(cwd, loads) : []
  return {
    mistakes: configIn(cwd).mistakes,
    today,
    plans,
    usedUp: usedUpModels(state),
    sessions: sessions.map((session) => withOutcome(state, session)),
    cuts: recentCuts(state, RECENT),
    ...slotsOf(leases, marks),
    teams: teams.map(({ leases, marks, ...team }) => ({ ...team, ...slotsOf(leases, marks) })),
  }
}

function withOutcome(state: State, session: ReturnType<typeof budgetStatus>["sessions"][number]) {
  const { end: { code, reason = "" } = {}, ...activity } = activityOf(state, session.id)
  const isHeld = session.view.stop && !activity.running && activity.outcome !== "failed"
  // tripwire keeps its own stops, until they are lifted.
  const isOther = code && !["hard-limit", "stalled-compaction", "long-wait"].includes(code)
  const others = isOther ? [{ session: session.id, code, budget: null, reason, handoff: null }] : []
  return { ...session, ...activity, ...(isHeld && { outcome: "stopped" }), stops: [...others, ...session.stops] }
}

/** `slots` are those of subagents. */
function slotsOf(leases: Lease[], marks: Mark[]) {
  const counting = (kind: Lease["counts"]) =>
    inOrder(leases.filter(({ counts }) => counts === kind)).map((lease) => {
      const { provider, model, held, pid, since, machine } = lease
      return { provider, model, held, pid, since, machine }
    })
  const pauses = marks
    .filter(({ kind }) => kind === "pause")
    .map(({ provider, model, ttlMs }) => ({ provider, model, until: Date.now() + ttlMs }))
  return { slots: counting("subagents"), requests: counting("requests"), pauses }
}

function slotRows({ slots, requests, pauses }: ReturnType<typeof slotsOf>): string[] {
  const rows = (leases: typeof slots, noun: string): string[] =>
    leases.map(({ held, provider, model, pid, machine, since }) => {
      const owner = `process ${pid}${machine ? ` on ${machine}` : ""}`
      return `${held ? "held  " : "queued"}  ${model ?? provider}  ${noun} of ${owner}, asked for at ${timeOf(since)}`
    })
  const paused = pauses.map(({ provider, model, until }) => `paused  ${model ?? provider}  until ${timeOf(until)}`)
  return [...paused, ...rows(slots, "a subagent"), ...rows(requests, "a request")]
}

type SessionStatus = Awaited<ReturnType<typeof readStatus>>["sessions"][number]

function sessionRows(session: SessionStatus): string[] {
  const { id, title, outcome, waitingUntil, directory, updated, view, stops, notices } = session
  const details = [
    `${id}  ${timeOf(updated)}  ${directory}`,
    ...gaugeRows(
      view.gauges.filter(({ name, used }) => used && !/dailyCost$/i.test(name)),
      view.equivalentCost,
    ),
    ...notices,
    ...stops.flatMap(({ session, reason, handoff }) => [
      `${session === id ? "" : `Subagent ${session}: `}${reason}`,
      ...(handoff ? ["Handoff:", handoff.replace(/^/gm, "> ")] : []),
    ]),
  ]
  return [
    `${title?.replace(/\s+/g, " ") ?? "No title"} (${outcome}${waitingUntil ? ` until ${timeOf(waitingUntil)}` : ""})`,
    ...details.map((detail) => detail.replace(/^/gm, "  ")),
  ]
}

/** Does what `/budget` does with these words. */
export function grant(session: string, words: string[]): Report {
  const state = inspectState("readwrite")
  const loads = recentLoads(state)
  const { ok, text } = grantTo(state, session, words.join(" "), (directory, env) => {
    const loaded = loadConfig(spec, originFor("tripwire", directory, loads), env)
    if (loaded.mistakes.length)
      throw new Error(`Nothing changed. Mend the config first.\n${loaded.mistakes.join("\n")}`)
    return loaded
  })
  if (!ok) throw new Error(text)
  return { data: { session, message: text }, lines: [text] }
}

/** Forgets what refusals have taught: limits, and that a model is used up. */
export function forget(model?: string): Report {
  const state = inspectState("readwrite")
  const [learned, marked] = [allLearned(state), usedUpModels(state)]
  forgetLearned(state, model)
  forgetUsedUp(state, model)
  const isMeant = (one: { model: string }): boolean => one.model === (model ?? one.model)
  const [forgotten, usedUp] = [learned.filter(isMeant), marked.filter(isMeant).map((one) => one.model)]
  if (model !== undefined && !forgotten.length && !usedUp.length) {
    const known = [...new Set([...learned, ...marked].map((one) => one.model))].join(", ") || "none"
    throw new Error(`Nothing is learned for "${model}". Models with something to forget: ${known}.`)
  }
  const lines = [
    `Forgot ${plural(forgotten.length, "learned limit")}.`,
    ...usedUp.map((name) => `${name} will be asked again.`),
  ]
  return { data: { forgotten, usedUp }, lines }
}
