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

/** A limit that one session tries after a refusal. */
export interface Trial {
  value: number
  /**
   * `named`: the provider named it. `guess`: it named none. `miscount`: the request seemed to meet the limit.
   * `estimate`: the request went whole in the hope that it fits. `load`: the server may only be busy.
   * `suspect`: this is one of several types of attachment that may be refused.
   */
  cause: "named" | "guess" | "miscount" | "estimate" | "load" | "suspect"
  /** Once a request inside it succeeds, the model's other sessions get it for this long. */
  hours?: number
  /** After a miscount, the limit that the provider named. */
  named?: number
  /** The size that was refused. */
  refused?: number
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
  /** Refusals over size since the last answer. */
  refusals?: number
  /** Other refusals since then, of requests that may have been too large. */
  unexplainedRefusals?: number
  /** The tokens of instructions and tools in a request's body, where the host showed far fewer. */
  fixedTokens?: number
  /** The most input tokens that the provider has reported. */
  mostReported?: number
  /** The input that the server keeps of a larger request, or 0 once its usage has proved to mean something else. */
  keptTokens?: number
  thinkingBudget?: number
  /** The plan key under which the output limit is held still. */
  outputHeldFor?: string
  /** The latest cuts, in words. */
  cuts?: string
}

export function readFit(state: State, session: string, model: string): SessionFit {
  const select = "SELECT memory FROM fits WHERE session = ? AND model = ?"
  const row = state.read((db) => db.query<{ memory: string }, string[]>(select).get(session, model))
  const { terms, through, trials = {}, ...rest } = JSON.parse(row?.memory ?? "{}")
  // The first release stored no refused size, and took errors for overflows that were none.
  const sound = Object.entries<Trial>(trials).filter(([, { refused, cause }]) => refused || cause === "miscount")
  return {
    plan: noPlan(),
    passed: {},
    ...rest,
    planKey: terms,
    lastAcceptedId: through,
    trials: Object.fromEntries(sound),
  }
}

export function saveFit(state: State, session: string, model: string, fit: SessionFit): void {
  const { planKey: terms, lastAcceptedId: through, ...rest } = fit
  const values = [session, model, JSON.stringify({ ...rest, terms, through }), Date.now()]
  state.write((db) => db.query("INSERT OR REPLACE INTO fits VALUES (?, ?, ?, ?)").run(...values))
}

export function forgetSession(state: State, session: string): void {
  state.write((db) => db.run("DELETE FROM fits WHERE session = ?", [session]))
}

export interface Cuts {
  session: string
  model: string
  updated: number
  cuts: string
}

const CUTS = "SELECT session, model, updated, memory ->> 'cuts' AS cuts FROM fits WHERE cuts != ''"

export const recentCuts = (state: State, count: number): Cuts[] =>
  state.read((db) => db.query<Cuts, [number]>(`${CUTS} ORDER BY updated DESC LIMIT ?`).all(count))

export const latestCuts = (state: State, session: string): string | undefined =>
  state.read((db) => db.query<Cuts, [string]>(`${CUTS} AND session = ? ORDER BY updated DESC`).get(session))?.cuts

/** The largest size below `refused` that the model has accepted in any session. */
export function largestPassed(state: State, model: string, name: string, refused: number): number {
  const select = "SELECT max(size) FROM (SELECT memory ->> ? AS size FROM fits WHERE model = ?) WHERE size < ?"
  return Number(state.read((db) => db.query(select).values(`$.passed.${name}`, model, refused)[0]?.[0]))
}

export interface LearnedLimit {
  name: string
  value: number
  guessed: boolean
  /** For a guess, the smallest size that was refused. */
  refused?: number
}

/** `limitsHash` stands for the model's configured limits. Whoever changes those has overruled what was learned. */
export function learnedLimits(state: State, model: string, limitsHash: string): LearnedLimit[] {
  // The first release kept a guess without a refused size, also after errors that were not about size.
  const select = `SELECT name, value, guessed, size AS refused FROM learned LEFT JOIN refused USING (model, name, expires)
    WHERE model = ? AND basis = ? AND expires > ? AND (size NOTNULL OR NOT guessed)`
  const rows = state.read((db) =>
    db.query<LearnedLimit, [string, string, number]>(select).all(model, limitsHash, Date.now()),
  )
  return rows.map((row) => ({ ...row, guessed: Boolean(row.guessed) }))
}

export function learn(state: State, model: string, limitsHash: string, limit: LearnedLimit, hours: number): void {
  const { name, value, guessed, refused } = limit
  const expires = Date.now() + hours * HOUR_MS
  state.write((db) => {
    db.run("INSERT OR REPLACE INTO learned VALUES (?, ?, ?, ?, ?, ?)", [
      model,
      name,
      value,
      guessed,
      limitsHash,
      expires,
    ])
    if (guessed && refused)
      db.run("INSERT OR REPLACE INTO refused VALUES (?, ?, ?, ?)", [model, name, refused, expires])
  })
}

/** Forgets one limit of a model, all of its limits, or those of every model. */
export function forgetLearned(state: State, model?: string, name?: string): void {
  const remove = "DELETE FROM learned WHERE model = coalesce(?, model) AND name = coalesce(?, name)"
  state.write((db) => db.run(remove, [model ?? null, name ?? null]))
}

export interface Learned extends Omit<LearnedLimit, "refused"> {
  model: string
  expires: number
}

export function allLearned(state: State): Learned[] {
  const select = "SELECT model, name, value, guessed, expires FROM learned WHERE expires > ? ORDER BY model, name"
  const rows = state.read((db) => db.query<Learned, [number]>(select).all(Date.now()))
  return rows.map((row) => ({ ...row, guessed: Boolean(row.guessed) }))
}
