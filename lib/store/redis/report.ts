// What the command shows of a team. It adds nothing to the server.
import type { TeamConfig } from "../../config/fields.ts"
import type { Lease, Mark } from "../leases.ts"
import { exchange as exchangeLeases } from "./leases.ts"
import { addressOf, machineOf, Server } from "./server.ts"
import { exchange as exchangeSpend, totalOf, utcDay } from "./spend.ts"

export interface TeamReport {
  /** The address, with no password. */
  server: string
  prefix: string
  machine: string
  /** Why the server cannot be used. The figures are then empty. */
  problem?: string
  /** The UTC day, and what the team has spent on it in US dollars. */
  day: string
  spent: number
  leases: Lease[]
  marks: Mark[]
}

export async function readTeam(team: TeamConfig): Promise<TeamReport> {
  const server = new Server(team)
  const day = utcDay(Date.now())
  const [slots, spend] = await Promise.all([exchangeLeases(server, team, "report"), exchangeSpend(server, team, day)])
  server.close()
  return {
    server: addressOf(team),
    prefix: team.prefix,
    machine: machineOf(team),
    problem: server.problem,
    day,
    spent: spend ? totalOf(spend.spenders) : 0,
    leases: slots?.others ?? [],
    marks: slots?.marks ?? [],
  }
}
