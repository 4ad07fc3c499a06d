// What context-guard keeps in the state file: the limits learned for a model, and each session's cuts.
import type { State } from "./state.ts"

const HOUR_MS = 3_600_000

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

/** True tokens are `base` plus `ratio` for each estimated token of history. */
export interface Calibration {
  base: number
  ratio: number
  /** The estimate of the instructions and tools that `base` stands for. */
  fixed: number
}

/** A limit that one session has taken on after a refusal. */
export interface Trial {
  /** Unset if the known limit will do, now that no request is let past it. */
  value?: number
  /** The limit that the error named. Once a request inside it is answered, it is stored for `hours`. */
  named?: number
  hours?: number
}

/** What is known of one session with one model. */
export interface SessionFit {
  plan: Plan
  /** A hash of the limits, the config and the start of history that the plan was made for. */
  planKey?: string
  /** The last entry of the last step that the provider accepted. */
  lastAcceptedId?: string
  calibration?: Calibration
  /** By limit, the largest size that the provider has accepted. */
  passed: Record<string, number>
  trials: Record<string, Trial>
  /** A hash of the configured limits under which the trials began. Whoever changes those has overruled them. */
  trialsKey?: string
  /** The tokens of instructions and tools in a request's body, where the host showed far fewer. */
  fixedTokens?: number
  /** The provider last reported far fewer tokens than were sent. */
  lowUsage?: boolean
  thinkingBudget?: number
  /** The plan key under which the output limit is held still. */
  outputHeldFor?: string
  /** Its first cuts were sent with no help on long lines, and a change of their notes would void the cache. */
  shortNotes?: boolean
  /** The latest cuts, in words. */
  cuts?: string
}

export function readFit(state: State, session: string, model: string): SessionFit {
  const select = "SELECT memory FROM session_fits WHERE session = ? AND model = ?"
  const row = state.read((db) => db.query<{ memory: string }, string[]>(select).get(session, model))
  const { terms, through, ...rest } = JSON.parse(row?.memory ?? "{}")
  return {
    plan: noPlan(),
    shortNotes: Boolean(row),
    passed: {},
    trials: {},
    ...rest,
    planKey: terms,
    lastAcceptedId: through,
  }
}

export function saveFit(state: State, session: string, model: string, fit: SessionFit): void {
  const { planKey: terms, lastAcceptedId: through, ...rest } = fit
  const values = [session, model, JSON.stringify({ ...rest, terms, through }), Date.now()]
  state.write((db) => db.query("INSERT OR REPLACE INTO session_fits VALUES (?, ?, ?, ?)").run(...values))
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

const CUTS = "SELECT session, model, updated, memory ->> 'cuts' AS cuts FROM session_fits WHERE cuts != ''"

export const recentCuts = (state: State, count: number): Cuts[] =>
  state.read((db) => db.query<Cuts, [number]>(`${CUTS} ORDER BY updated DESC LIMIT ?`).all(count))

export const latestCuts = (state: State, session: string): string | undefined =>
  state.read((db) => db.query<Cuts, [string]>(`${CUTS} AND session = ? ORDER BY updated DESC`).get(session))?.cuts

/** A limit that a provider has named. */
export interface LearnedLimit {
  name: string
  value: number
}

const LEARNED = "FROM learned WHERE expires > ?"

/** `limitsHash` stands for the model's configured limits. Whoever changes those has overruled what was learned. */
export function learnedLimits(state: State, model: string, limitsHash: string): LearnedLimit[] {
  const select = `SELECT name, value ${LEARNED} AND model = ? AND basis = ?`
  return state.read((db) => db.query<LearnedLimit, [number, string, string]>(select).all(Date.now(), model, limitsHash))
}

export function learn(state: State, model: string, limitsHash: string, limit: LearnedLimit, hours: number): void {
  const values = [model, limit.name, limit.value, limitsHash, Date.now() + hours * HOUR_MS]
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
  const select = `SELECT model, name, value, expires ${LEARNED} ORDER BY model, name`
  return state.read((db) => db.query<Learned, [number]>(select).all(Date.now()))
}
