// What context-guard keeps in the state file: the limits learned for a model, and each session's cuts and repairs.
import type { State } from "./state.ts"

const HOUR_MS = 3_600_000
/** In place of a key that the migration could not work out. The row is valid for the next config that it meets. */
export const ANY_CONFIG = "*"

/** The cuts in force. Applied again to the next request, they keep its start the same. */
export interface Plan {
  /** By a piece's key: the characters kept of a text, or the side of an image, with 0 for an attachment left out. */
  amounts: Record<string, number>
  /** The ids of the entries that are left out. */
  omitted: string[]
  /** The ids of the entries that are sent without their signed thinking. */
  withoutThinking?: string[]
}

export const noPlan = (): Plan => ({ amounts: {}, omitted: [] })

export const hasCuts = ({ amounts, omitted, withoutThinking }: Plan): boolean =>
  Boolean(Object.keys(amounts).length || omitted.length || withoutThinking)

/** True tokens are `base` plus `ratio` for each estimated token of history. */
export interface Calibration {
  base: number
  ratio: number
  /** The estimate of the instructions and tools that `base` stands for. */
  fixed: number
}

/** A limit that one session has taken on after a refusal. */
export interface Trial {
  /** Unset if the known limit will do, now that no request is sent over it. */
  value?: number
  /** The limit that the error named. Once a request inside it is answered, it is stored for `hours`. */
  named?: number
  hours?: number
}

/** What is known of one session with one model. */
export interface SessionFit {
  plan: Plan
  /** The limits, the options and the start of history that the plan was made for. */
  planKey?: string
  /** The last entry of the last step that the provider accepted. */
  lastAcceptedId?: string
  calibration?: Calibration
  /** By limit, the largest size that the provider has accepted. */
  largestAccepted: Record<string, number>
  trials: Record<string, Trial>
  /** A hash of the configured limits under which the trials began. Whoever changes those has overruled them. */
  trialsKey?: string
  /** The tokens of instructions and tools in a request's body, where the host showed far fewer. */
  fixedTokens?: number
  /** The provider last reported far fewer tokens than were sent. */
  lowUsage?: boolean
  thinkingBudget?: number
  /** The output limit is held still, so that the thinking budget is too. */
  outputHeld?: boolean
  /** Its first cuts were sent with no help on long lines, and a change of their notes would void the cache. */
  shortNotes?: boolean
  /** What is mended in each request, as context/repair.ts names it. */
  repairs?: string[]
  /** The latest cuts, in words. */
  cuts?: string
}

export function readFit(state: State, session: string, model: string): SessionFit {
  const select = "SELECT memory FROM session_fits WHERE session = ? AND model = ?"
  const row = state.read((db) => db.query<{ memory: string }, string[]>(select).get(session, model))
  return row ? JSON.parse(row.memory) : { plan: noPlan(), largestAccepted: {}, trials: {} }
}

/** With `"later"` it waits for the next transaction, and makes none of its own. */
export function saveFit(state: State, session: string, model: string, fit: SessionFit, when: "write" | "later"): void {
  const now = Date.now()
  state[when]((db) =>
    db.query("INSERT OR REPLACE INTO session_fits VALUES (?, ?, ?, ?)").run(session, model, JSON.stringify(fit), now),
  )
}

export function forgetSession(state: State, session: string): void {
  state.write((db) => db.run("DELETE FROM session_fits WHERE session = ?", [session]))
}

export interface Cuts {
  session: string
  model: string
  updated: number
  cuts: string
}

const CUTS = "SELECT session, model, updated, json_extract(memory, '$.cuts') AS cuts FROM session_fits WHERE cuts != ''"

export const recentCuts = (state: State, count: number): Cuts[] =>
  state.read((db) => db.query<Cuts, [number]>(`${CUTS} ORDER BY updated DESC LIMIT ?`).all(count))

export const latestCuts = (state: State, session: string): string | undefined =>
  state.read((db) => db.query<Cuts, [string]>(`${CUTS} AND session = ? ORDER BY updated DESC`).get(session))?.cuts

/** A limit that a provider has named. */
export interface LearnedLimit {
  name: string
  value: number
}

/** `limitsKey` stands for the model's configured limits. Whoever changes those has overruled what was learned. */
export function learnedLimits(state: State, model: string, limitsKey: string): LearnedLimit[] {
  type Row = LearnedLimit & { basis: string }
  const select = "SELECT name, value, basis FROM learned WHERE expires > ? AND model = ? AND basis IN (?, ?)"
  const rows = state.read((db) => db.query(select).all(Date.now(), model, limitsKey, ANY_CONFIG)) as Row[]
  const adopt = "UPDATE learned SET basis = ? WHERE model = ? AND basis = ?"
  if (rows.some(({ basis }) => basis === ANY_CONFIG)) state.write((db) => db.run(adopt, [limitsKey, model, ANY_CONFIG]))
  return rows
}

export function learn(state: State, model: string, limitsKey: string, limit: LearnedLimit, hours: number): void {
  const values = [model, limit.name, limit.value, limitsKey, Date.now() + hours * HOUR_MS]
  state.write((db) => db.run("INSERT OR REPLACE INTO learned VALUES (?, ?, ?, ?, ?)", values))
}

/** Forgets one limit of a model, all of its limits, or those of every model. */
export function forgetLearned(state: State, model?: string, name?: string): void {
  const remove = "DELETE FROM learned WHERE model = coalesce(?, model) AND name = coalesce(?, name)"
  state.write((db) => db.run(remove, [model ?? null, name ?? null]))
}

export interface Learned extends LearnedLimit {
  model: string
  expires: number
}

export function allLearned(state: State): Learned[] {
  const select = "SELECT model, name, value, expires FROM learned WHERE expires > ? ORDER BY model, name"
  return state.read((db) => db.query<Learned, [number]>(select).all(Date.now()))
}
