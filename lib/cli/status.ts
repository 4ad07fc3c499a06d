// What the guards have counted and done lately.
import type { Database } from "bun:sqlite"
import { spec } from "../budget/config.ts"
import { budgetStatus } from "../budget/view.ts"
import { gaugeRow } from "../budget/wording.ts"
import { loadConfig } from "../config/layers.ts"
import { readLeases } from "../slots/pool.ts"
import { inOrder } from "../slots/queue.ts"
import { inspectState } from "../store/inspect.ts"
import { isAlive } from "../store/liveness.ts"
import { statePath } from "../store/state.ts"
import { section, timeOf } from "./layout.ts"
import type { Report } from "./main.ts"
import { placeFor, readLoads } from "./places.ts"
import { withState } from "./stored.ts"

const RECENT = 10

export function status(): Report {
  const data = withState("readonly", readStatus)
  const sessions = data.sessions.flatMap(({ id, directory, updated, view: { gauges }, stops }) => [
    `${id}  ${timeOf(updated)}  ${directory}`,
    ...gauges.filter(({ name, used }) => used && name !== "dailyCost").map((gauge) => `  ${gaugeRow(gauge)}`),
    ...stops.map(({ session, reason }) => `  ${session === id ? "" : `Subagent ${session}: `}${reason}`),
  ])
  const cuts = data.cuts.map(({ session, model, updated, cuts }) => `${session}  ${timeOf(updated)}  ${model}: ${cuts}`)
  const slots = data.slots.map(
    ({ held, provider, model, pid, since }) =>
      `${held ? "held  " : "queued"}  ${model ?? provider}  process ${pid}, asked for at ${timeOf(since)}`,
  )
  const parts = { Today: [gaugeRow(data.today)], Sessions: sessions, Cuts: cuts, Slots: slots }
  const lines = Object.entries(parts).flatMap(([heading, rows]) => section(heading, rows))
  return { data, lines: lines.slice(0, -1) }
}

function readStatus(db: Database) {
  const loads = readLoads(db)
  const configIn = (directory: string) => loadConfig(spec, placeFor("tripwire", directory, loads))
  return {
    ...budgetStatus(inspectState("readonly"), configIn, process.cwd(), RECENT),
    cuts: recentCuts(db),
    slots: inOrder(readLeases(db))
      .filter(({ owner, expires }) => (expires ?? Infinity) >= Date.now() && isAlive(statePath(), owner))
      .map(({ provider, model, held, pid, since }) => ({ provider, model, held, pid, since })),
  }
}

const recentCuts = (db: Database) =>
  db
    .query<{ session: string; model: string; updated: number; cuts: string }, [number]>(
      "SELECT session, model, updated, memory ->> 'cuts' AS cuts FROM fits WHERE cuts != '' ORDER BY updated DESC LIMIT ?",
    )
    .all(RECENT)
