// When each plugin last loaded, and what went wrong since, for `guardrails doctor`.
import { withoutSecrets } from "../base/secrets.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import type { State } from "./state.ts"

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

export function recordFault(state: State, plugin: string, host: string, directory: string, fault: string): void {
  const values = [fault, plugin, host, directory]
  state.write((db) => db.run("UPDATE loads SET fault = ? WHERE plugin = ? AND host = ? AND directory = ?", values))
}

/** The latest first. */
export function recentLoads(state: State): LoadRecord[] {
  const select = "SELECT * FROM loads ORDER BY at DESC"
  const rows = state.read((db) => db.query<Omit<LoadRecord, "place"> & { place: string }, []>(select).all())
  return rows.map((row) => ({ ...row, place: JSON.parse(row.place) }))
}
