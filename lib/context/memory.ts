// What the guard keeps in the state file: limits learned for a model, and each session's cuts.

import { DAY_MS } from "../state/schema.ts"
import type { State } from "../state/state.ts"
import { noPlan, type Plan } from "./fit.ts"
import type { Calibration } from "./lessons.ts"
import type { LimitName, Limits } from "./limits.ts"

const LEARNED_DAYS = { named: 30, guessed: 1 }

/** Of one session with one model. Stored as JSON. */
export interface Memory {
  plan: Plan
  /** A hash of the limits and the start of history that the plan was made for. */
  terms?: string
  /** The last entry of the last step that the provider accepted. */
  through?: string
  calibration?: Calibration
  /** The largest sizes that the provider has accepted. */
  passed: Partial<Limits>
  /** Guessed limits that have yet to succeed, and those of them to remember if they do. */
  trials: Partial<Limits>
  lasting: LimitName[]
  /** The latest cuts in words, for `guardrails status`. */
  cuts?: string
}

export function recall(state: State, session: string, model: string): Memory {
  const select = "SELECT memory FROM fits WHERE session = ? AND model = ?"
  const row = state.read((db) => db.query<{ memory: string }, string[]>(select).get(session, model))
  return { plan: noPlan(), passed: {}, trials: {}, lasting: [], ...JSON.parse(row?.memory ?? "{}") }
}

export function store(state: State, session: string, model: string, memory: Memory): void {
  const values = [session, model, JSON.stringify(memory), Date.now()]
  state.read((db) => db.query("INSERT OR REPLACE INTO fits VALUES (?, ?, ?, ?)").run(...values))
}

export function forgetSession(state: State, session: string): void {
  state.read((db) => db.run("DELETE FROM fits WHERE session = ?", [session]))
}

/** The largest size below `refused` that the model has accepted in any session. */
export function largestPassed(state: State, model: string, name: LimitName, refused: number): number {
  const select = "SELECT max(size) FROM (SELECT memory ->> ? AS size FROM fits WHERE model = ?) WHERE size < ?"
  return Number(state.read((db) => db.query(select).values(`$.passed.${name}`, model, refused)[0]?.[0]))
}

export function learnedLimits(state: State, model: string): Partial<Limits> {
  const select = "SELECT name, value FROM learned WHERE model = ? AND expires > ?"
  return Object.fromEntries(state.read((db) => db.query(select).values(model, Date.now())))
}

export function learn(state: State, model: string, name: LimitName, value: number, guessed: boolean): void {
  const expires = Date.now() + LEARNED_DAYS[guessed ? "guessed" : "named"] * DAY_MS
  const values = [model, name, value, Number(guessed), expires]
  state.read((db) => db.run("INSERT OR REPLACE INTO learned VALUES (?, ?, ?, ?, ?)", values))
}
