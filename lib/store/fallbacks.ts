// Which models are used up, and which sessions have left their first model for another.
import type { State } from "./state.ts"

export interface UsedUp {
  model: string
  /** By `Date.now()`. */
  until: number
}

/** `first` is the user's choice, as `provider/model#variant`, and `current` the `provider/model` that stands in for it. */
export interface Switch {
  first: string
  current: string
}

export const usedUpModels = (state: State): UsedUp[] =>
  state.read((db) => db.query<UsedUp, [number]>("SELECT * FROM used_up WHERE until > ?").all(Date.now()))

export function markUsedUp(state: State, { model, until }: UsedUp): void {
  state.write((db) => db.run("INSERT OR REPLACE INTO used_up VALUES (?, ?)", [model, until]))
}

export function forgetUsedUp(state: State, model?: string): void {
  state.write((db) => db.run("DELETE FROM used_up WHERE model = coalesce(?, model)", [model ?? null]))
}

export const switchOf = (state: State, session: string): Switch | null =>
  state.read((db) => db.query<Switch, [string]>("SELECT first, current FROM switches WHERE session = ?").get(session))

export function recordSwitch(state: State, session: string, made?: Switch): void {
  state.write((db) =>
    made
      ? db.run("INSERT OR REPLACE INTO switches VALUES (?, ?, ?, ?)", [session, made.first, made.current, Date.now()])
      : db.run("DELETE FROM switches WHERE session = ?", [session]),
  )
}
