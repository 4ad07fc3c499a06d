// What the guard keeps in the state file: limits learned for a model, and each session's cuts.

import type { Calibration } from "../context/measure/calibration.ts"
import { noPlan, type Plan } from "../context/fit/fit.ts"
import type { Trial } from "../context/lessons.ts"
import type { LimitName, Limits } from "../context/limits/limits.ts"
import type { State } from "./state.ts"

const HOUR_MS = 3_600_000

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
  trials: Partial<Record<LimitName, Trial>>
  /** The latest cuts in words, for `guardrails status`. */
  cuts?: string
}

export function recall(state: State, session: string, model: string): Memory {
  const select = "SELECT memory FROM fits WHERE session = ? AND model = ?"
  const row = state.read((db) => db.query<{ memory: string }, string[]>(select).get(session, model))
  return { plan: noPlan(), passed: {}, trials: {}, ...JSON.parse(row?.memory ?? "{}") }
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

/** `basis` is a hash of the model's configured limits. Whoever changes those has overruled what was learned. */
export interface Subject {
  model: string
  basis: string
}

export function learnedLimits(state: State, { model, basis }: Subject): Partial<Limits> {
  const select = "SELECT name, value FROM learned WHERE model = ? AND basis = ? AND expires > ?"
  return Object.fromEntries(state.read((db) => db.query(select).values(model, basis, Date.now())))
}

export function learn(state: State, subject: Subject, name: LimitName, value: number, hours: number, guessed: boolean) {
  const values = [subject.model, name, value, Number(guessed), subject.basis, Date.now() + hours * HOUR_MS]
  state.read((db) => db.run("INSERT OR REPLACE INTO learned VALUES (?, ?, ?, ?, ?, ?)", values))
}

export function unlearn(state: State, model: string, name: LimitName): void {
  state.read((db) => db.run("DELETE FROM learned WHERE model = ? AND name = ?", [model, name]))
}
