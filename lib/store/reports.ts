// What running hosts leave in the state file for `guardrails doctor` and `guardrails status`.
import { keep } from "../base/process.ts"
import { isAlive, showLife, showsLife } from "./liveness.ts"
import type { State } from "./state.ts"

/** When this copy of the code was read from disk. */
const LOADED_AT = Date.now()

export interface RunningProcess {
  pid: number
  /** OpenCode's version. */
  host: string
  checkout: string
  loaded: number
}

/** How a provider's latest request stood to the wire. `missed` never passed it, and `unreadable` is another format. */
export type Sight = "seen" | "off" | "missed" | "unreadable"

/** This process's name in the tables, whose lock file the kernel releases however the process ends. */
function ownerIn({ path }: State): string {
  const life = keep(`life ${path}`, (): { owner: string; end?: () => void } => {
    process.once("exit", () => life.end?.())
    return { owner: crypto.randomUUID() }
  })
  // The lock file is missing at first, and again if the state directory was deleted.
  if (path && !showsLife(path, life.owner)) life.end = showLife(path, life.owner)
  return life.owner
}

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

/** Writes only what has changed. */
export function recordSession(state: State, id: string, change: { title?: string; running?: boolean }): void {
  const before = activityRow(state, id)
  const title = change.title?.slice(0, 200) ?? before.title
  const owner = change.running === undefined ? before.owner : change.running ? ownerIn(state) : null
  if (title === before.title && owner === before.owner) return
  const row = [id, title, owner, Date.now()]
  state.write((db) => db.run("INSERT OR REPLACE INTO activity VALUES (?, ?, ?, ?)", row))
}

export function forgetActivity(state: State, id: string): void {
  state.write((db) => db.run("DELETE FROM activity WHERE session = ?", [id]))
}

function activityRow(state: State, id: string): { title: string | null; owner: string | null } {
  const select = "SELECT title, owner FROM activity WHERE session = ?"
  const row = state.read((db) => db.query<{ title: string | null; owner: string | null }, [string]>(select).get(id))
  return row ?? { title: null, owner: null }
}

export function activityOf(state: State, id: string): { title: string | null; running: boolean } {
  const { title, owner } = activityRow(state, id)
  return { title, running: lives(state, owner) }
}

/** Writes only what this process has not yet said, so it can be called for every request. */
export function recordSight(state: State, provider: string, sight: Sight): void {
  const row = [provider, sight, Date.now()]
  state.write((db) => db.run("INSERT OR REPLACE INTO sights VALUES (?, ?, ?)", row))
}

export const recentSights = (state: State, since: number) =>
  state.read((db) =>
    db
      .query<{ provider: string; sight: Sight; at: number }, [number]>(
        "SELECT * FROM sights WHERE at >= ? ORDER BY at DESC",
      )
      .all(since),
  )

/** Each refusal is a key, `busy ID PROVIDER`, whose id has a fixed length. */
export const recordBusy = (state: State, provider: string): void =>
  void state.recordOnce(`busy ${crypto.randomUUID()} ${provider}`)

/** How often each provider has refused as busy. */
export function busyCounts(state: State, since: number) {
  const select = `SELECT substr(key, 43) AS provider, count(*) AS refusals FROM told
    WHERE key GLOB 'busy *' AND at >= ? GROUP BY provider`
  return state.read((db) => db.query<{ provider: string; refusals: number }, [number]>(select).all(since))
}
