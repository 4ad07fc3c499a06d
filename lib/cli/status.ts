// What the guards have counted and done lately.
import type { Database } from "bun:sqlite"
import { type Config, spec } from "../budget/config.ts"
import { gaugeOf, gaugesOf } from "../budget/gauges.ts"
import { type Account, newTally, type Tally } from "../budget/tally.ts"
import { gaugeRow } from "../budget/wording.ts"
import { loadConfig } from "../config/layers.ts"
import { readLeases } from "../slots/pool.ts"
import { inOrder } from "../slots/queue.ts"
import { localDay, parseTally, spentOn } from "../store/ledger.ts"
import { isAlive } from "../store/liveness.ts"
import { statePath } from "../store/state.ts"
import { section, timeOf } from "./layout.ts"
import type { Report } from "./main.ts"
import { placeFor, readLoads } from "./places.ts"
import { withState } from "./stored.ts"

const RECENT = 10

export function status(): Report {
  const data = withState("readonly", readStatus)
  const sessions = data.sessions.flatMap(({ id, directory, updated, gauges, stops }) => [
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
  const day = localDay()
  const spentToday = spentOn(db, day)
  const configIn = (directory: string): Config => loadConfig(spec, placeFor("tripwire", directory, loads)).config
  const accountOf = (root: Tally): Account => ({ own: root, root, above: [], day, spentToday })
  return {
    today: gaugeOf(accountOf(newTally()), configIn(process.cwd()), "dailyCost"),
    sessions: recentRoots(db).map(({ tally, ...root }) => ({
      ...root,
      gauges: gaugesOf(accountOf(parseTally(tally)), configIn(root.directory)),
      stops: stopsUnder(db, root.id),
    })),
    cuts: recentCuts(db),
    slots: inOrder(readLeases(db))
      .filter(({ owner, expires }) => (expires ?? Infinity) >= Date.now() && isAlive(statePath(), owner))
      .map(({ provider, model, held, pid, since }) => ({ provider, model, held, pid, since })),
  }
}

const recentRoots = (db: Database) =>
  db
    .query<{ id: string; directory: string; updated: number; tally: string }, [number]>(
      "SELECT id, directory, updated, tally FROM sessions WHERE id = root ORDER BY updated DESC LIMIT ?",
    )
    .all(RECENT)

const stopsUnder = (db: Database, root: string) =>
  db
    .query<{ session: string; reason: string }, [string]>(
      "SELECT id AS session, tally ->> 'stop' AS reason FROM sessions WHERE root = ? AND reason NOTNULL ORDER BY id != root, updated",
    )
    .all(root)

const recentCuts = (db: Database) =>
  db
    .query<{ session: string; model: string; updated: number; cuts: string }, [number]>(
      "SELECT session, model, updated, memory ->> 'cuts' AS cuts FROM fits WHERE cuts != '' ORDER BY updated DESC LIMIT ?",
    )
    .all(RECENT)
