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

/** How a session's last work ended. A stop or a failure has a `code` and a `reason`. */
export type End = { outcome: "done" | "aborted" | "stopped" | "failed"; code?: string; reason?: string }

/** `owner` is the process in which it works, and `until` the time of a next try that it waits for. */
type ActivityRow = Record<"title" | "owner" | "notices" | "ending", string | null> & { until: number | null }

export function recordSession(
  state: State,
  id: string,
  change: { title?: string; running?: boolean; end?: End; notice?: string; until?: number | null },
): void {
  function set(row: Partial<ActivityRow>): void {
    const columns = Object.keys(row)
    const upsert = `INSERT INTO session_activity (session, updated, ${columns}) VALUES (?, ?, ${columns.map(() => "?")})
      ON CONFLICT DO UPDATE SET ${["updated", ...columns].map((column) => `${column} = excluded.${column}`)}`
    state.write((db) => db.query(upsert).run(id, Date.now(), ...Object.values(row)))
  }
  const { running, end, notice, until } = change
  const title = change.title?.slice(0, 200)
  // The hosts repeat the title with every change to a session.
  if (title !== undefined && title !== activityRow(state, id)?.title) set({ title })
  if (notice) {
    const notices = new Set([...activityOf(state, id).notices, notice])
    set({ notices: JSON.stringify([...notices].slice(-NOTICES_KEPT)) })
  }
  if (until !== undefined) set({ until })
  if (running !== undefined)
    set({ owner: running ? ownerIn(state) : null, ending: end ? JSON.stringify(end) : null, until: null })
}

export function forgetActivity(state: State, id: string): void {
  state.write((db) => db.run("DELETE FROM session_activity WHERE session = ?", [id]))
}

const activityRow = (state: State, id: string) =>
  state.read((db) => db.query<ActivityRow, [string]>("SELECT * FROM session_activity WHERE session = ?").get(id))

export function activityOf(state: State, id: string) {
  const { title = null, owner = null, notices, ending, until } = activityRow(state, id) ?? {}
  const running = lives(state, owner)
  const end: End | undefined = ending ? JSON.parse(ending) : undefined
  const waitingUntil = running && until && until > Date.now() ? until : null
  const outcome = waitingUntil ? "waiting" : running ? "running" : owner ? "killed" : (end?.outcome ?? "idle")
  return { title, running, outcome, waitingUntil, end, notices: JSON.parse(notices ?? "[]") as string[] }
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
