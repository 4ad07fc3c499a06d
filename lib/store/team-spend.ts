// This machine's copy of a team's spend: what each process of the team is known to have spent on a UTC day.
import type { State } from "./state.ts"

/** US dollars, by the id of the process that spent them. */
export type Spenders = Map<string, number>

export function knownSpend(state: State, team: string, day: string): Spenders {
  const select = "SELECT source, cost FROM team_spend WHERE team = ? AND day = ?"
  return new Map(state.read((db) => db.query(select).values(team, day) as [string, number][]))
}

/** A total only grows, so hearing one twice or late changes nothing. */
export function raiseSpend(state: State, team: string, day: string, totals: [string, number][]): void {
  const raise = "INSERT INTO team_spend VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET cost = max(cost, excluded.cost)"
  state.write((db) => {
    for (const [source, cost] of totals) db.query(raise).run(team, day, source, cost)
  })
}
