// What running hosts leave in the state file for `guardrails doctor` and `guardrails status`.

import { keep } from "../base/process.ts"
import { withoutSecrets } from "../base/secrets.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import { isAlive, ownerIn } from "./liveness.ts"
import { DAY_MS } from "./schema.ts"
import type { State } from "./state.ts"

/** When this copy of the code was read from disk. */
const LOADED_AT = Date.now()

const NOTICES_KEPT = 5

export interface RunningProcess {
  pid: number
  /** OpenCode's version. */
  host: string
  checkout: string
  loaded: number
}

/** How a provider's latest request stood to the wire. `missed` never passed it, and `unreadable` is another format. */
export type Sight = "seen" | "off" | "missed" | "unreadable"

const lives = ({ path }: State, owner: string | null): boolean => Boolean(path && owner && isAlive(path, owner))

/** Also clears away what dead processes left. */
export function recordProcess(state: State, { host, checkout }: Pick<RunningProcess, "host" | "checkout">): void {
  const owner = ownerIn(state)
  const rows = allProcesses(state)
  if (rows.some((row) => row.owner === owner && row.checkout === checkout && row.loaded === LOADED_AT)) return
  const dead = rows.filter((row) => row.owner !== owner && !lives(state, row.owner))
  state.write((db) => {
    for (const row of dead) db.run("DELETE FROM processes WHERE owner = ?", [row.owner])
    db.run("INSERT OR REPLACE INTO processes VALUES (?, ?, ?, ?, ?)", [owner, checkout, process.pid, host, LOADED_AT])
  })
}

const allProcesses = (state: State) =>
  state.read((db) => db.query<RunningProcess & { owner: string }, []>("SELECT * FROM processes ORDER BY loaded").all())

export const runningProcesses = (state: State): RunningProcess[] =>
  allProcesses(state).flatMap(({ owner, ...running }) => (lives(state, owner) ? running : []))

export function recordSession(
  state: State,
  id: string,
  change: { title?: string; running?: boolean; notice?: string },
): void {
  function set(column: "title" | "owner" | "notices", value: string | null): void {
    const upsert = `INSERT INTO activity (session, ${column}, updated) VALUES (?1, ?2, ?3)
      ON CONFLICT DO UPDATE SET ${column} = ?2, updated = ?3`
    state.write((db) => db.query(upsert).run(id, value, Date.now()))
  }
  const title = change.title?.slice(0, 200)
  // The hosts repeat the title with every change to a session.
  if (title !== undefined && title !== activityRow(state, id)?.title) set("title", title)
  if (change.notice) {
    set("notices", JSON.stringify([...activityOf(state, id).notices, change.notice].slice(-NOTICES_KEPT)))
  }
  if (change.running !== undefined) set("owner", change.running ? ownerIn(state) : null)
}

export function forgetActivity(state: State, id: string): void {
  state.write((db) => db.run("DELETE FROM activity WHERE session = ?", [id]))
}

function activityRow(state: State, id: string) {
  const select = "SELECT title, owner, notices FROM activity WHERE session = ?"
  return state.read((db) => db.query<Record<"title" | "owner" | "notices", string | null>, [string]>(select).get(id))
}

export function activityOf(state: State, id: string): { title: string | null; running: boolean; notices: string[] } {
  const { title = null, owner = null, notices } = activityRow(state, id) ?? {}
  return { title, running: lives(state, owner), notices: JSON.parse(notices ?? "[]") }
}

/** For every request. It writes at a change and once a day, so that a service which runs for weeks stays recent. */
export function recordSight(state: State, provider: string, sight: Sight): void {
  const written = keep(`sights written to ${state.path}`, () => new Map<string, { sight: Sight; at: number }>())
  const [last, at] = [written.get(provider), Date.now()]
  if (last?.sight === sight && at - last.at < DAY_MS) return
  written.set(provider, { sight, at })
  state.write((db) => db.run("INSERT OR REPLACE INTO sights VALUES (?, ?, ?)", [provider, sight, at]))
}

export function recentSights(state: State, since: number) {
  const select = "SELECT * FROM sights WHERE at >= ? ORDER BY at DESC"
  return state.read((db) => db.query<{ provider: string; sight: Sight; at: number }, [number]>(select).all(since))
}

/** Each refusal is a key, `busy ID PROVIDER`, whose id has a fixed length. */
export const recordBusy = (state: State, provider: string): void =>
  void state.recordOnce(`busy ${crypto.randomUUID()} ${provider}`)

/** How often each provider has refused as busy. */
export function busyCounts(state: State, since: number) {
  const select = `SELECT substr(key, 43) AS provider, count(*) AS refusals FROM told
    WHERE key GLOB 'busy *' AND at >= ? GROUP BY provider`
  return state.read((db) => db.query<{ provider: string; refusals: number }, [number]>(select).all(since))
}

export interface LoadRecord {
  plugin: string
  /** OpenCode's version. */
  host: string
  checkout: string
  place: ConfigOrigin
  fault?: string
  at: number
}

export function recordLoad(state: State, { plugin, host, checkout, place, fault, at }: LoadRecord): void {
  const row = [plugin, host, place.directory, checkout, withoutSecrets(place), fault ?? null, at]
  state.write((db) => db.run("INSERT OR REPLACE INTO loads VALUES (?, ?, ?, ?, ?, ?, ?)", row))
}

/** The latest first. */
export function recentLoads(state: State): LoadRecord[] {
  const select = "SELECT * FROM loads ORDER BY at DESC"
  const rows = state.read((db) => db.query<Omit<LoadRecord, "place"> & { place: string }, []>(select).all())
  return rows.map((row) => ({ ...row, place: JSON.parse(row.place) }))
}
