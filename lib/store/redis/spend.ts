// A team's spend for the UTC day. Each process has a total that only grows, and the server and every machine keep the
// highest that they have heard. So a total can be sent late, twice, or to a server that has lost it, and counts once.

import { keep } from "../../base/process.ts"
import { sum } from "../../base/records.ts"
import type { TeamConfig } from "../../config/fields.ts"
import { type Lease, type Mark, withEntries } from "../leases.ts"
import type { State } from "../state.ts"
import { readLeases } from "./leases.ts"
import { addressOf, machineOf, Server, serverFor } from "./server.ts"

const KEEP_SECONDS = 2 * 86_400
const RETRY_MS = 1000

/** US dollars, by the id of the process that spent them. */
type Spenders = Map<string, number>

// ARGV is a process and its total, for each that may have risen.
const EXCHANGE = `
for i = 1, #ARGV, 2 do redis.call("ZADD", KEYS[1], "GT", ARGV[i + 1], ARGV[i]) end
if #ARGV > 0 then redis.call("EXPIRE", KEYS[1], ${KEEP_SECONDS}) end
local found, totals = redis.call("ZRANGE", KEYS[1], 0, -1, "WITHSCORES"), {}
for i = 1, #found, 2 do totals[found[i]] = found[i + 1] end
local time = redis.call("TIME")
return cjson.encode({ now = time[1] * 1000 + math.floor(time[2] / 1000), totals = totals })`

export const utcDay = (time: number): string => new Date(time).toISOString().slice(0, 10)

const totalOf = (spenders: Spenders): number => sum([...spenders.values()], (cost) => cost)

/** The totals in `these` that `those` lacks or has lower. */
const higher = (these: Spenders, those: Spenders): [string, number][] =>
  [...these].filter(([source, cost]) => cost > (those.get(source) ?? 0))

/** Raises `totals` on the server. Returns all of the day's and the server's time, or nothing during an outage. */
async function exchange(server: Server, team: TeamConfig, day: string, totals: [string, number][] = []) {
  type Reply = { now: number; totals: Record<string, string> }
  const reply = await server.run<Reply>(EXCHANGE, [`${team.prefix}:spend:${day}`], totals.flat().map(String))
  if (!reply) return undefined
  const spenders: Spenders = new Map(Object.entries(reply.totals).map(([source, cost]) => [source, Number(cost)]))
  return { now: reply.now, spenders }
}

export const teamSpend = (team: TeamConfig, state: State): TeamSpend =>
  keep(`spend ${state.path} ${team.redisUrl} ${team.prefix}`, () => new TeamSpend(team, state))

export class TeamSpend {
  readonly #team: TeamConfig
  readonly #state: State
  readonly #server: Server
  /** The team's name in the state file. */
  readonly #name: string
  readonly #source = crypto.randomUUID().slice(-12)
  #own = { day: "", cost: 0 }
  readonly #unstored = new Set<{ day: string; totals: [string, number][] }>()
  /** What the server last had. */
  #heard = { day: "", spenders: new Map() as Spenders }
  /** How far the server's clock, which says what day it is, is ahead of this machine's. */
  #skewMs = 0
  #retry?: Timer

  constructor(team: TeamConfig, state: State) {
    this.#team = team
    this.#state = state
    this.#server = serverFor(team, state)
    this.#name = `${addressOf(team)} ${team.prefix}`
    // An earlier process may have ended during an outage.
    void this.refresh()
  }

  /** The team's spend as last known here. */
  today(): number {
    return totalOf(this.#known(this.#day()))
  }

  /** A correction downward cannot lower the total, so it is set against what this process spends next. */
  add(cost: number): void {
    if (!cost) return
    const day = this.#day()
    this.#own = { day, cost: Math.max(0, cost + (this.#own.day === day ? this.#own.cost : 0)) }
    this.#store(day, [[this.#source, this.#own.cost]])
    void this.refresh()
  }

  /** Tells the server what it lacks, learns the rest, and returns the team's spend. */
  async refresh(): Promise<number> {
    const day = this.#day()
    const known = this.#known(day)
    const unsent = higher(known, this.#heard.day === day ? this.#heard.spenders : new Map())
    const reply = await exchange(this.#server, this.#team, day, unsent)
    if (!reply) {
      clearTimeout(this.#retry)
      this.#retry = setTimeout(() => this.refresh(), RETRY_MS).unref()
      return this.today()
    }
    this.#heard = { day, spenders: reply.spenders }
    this.#skewMs = reply.now - Date.now()
    const news = higher(reply.spenders, known)
    if (news.length) this.#store(day, news)
    const lost = higher(known, reply.spenders).length > 0
    return lost || utcDay(reply.now) !== day ? this.refresh() : this.today()
  }

  /** What any process on this machine has stored, and what this one knows, which a locked file may still lack. */
  #known(day: string): Spenders {
    const select = "SELECT source, cost FROM team_spend WHERE team = ? AND day = ?"
    const known: Spenders = new Map(
      this.#state.read((db) => db.query(select).values(this.#name, day) as [string, number][]),
    )
    const unstored = [...this.#unstored].flatMap((write) => (write.day === day ? write.totals : []))
    for (const [source, cost] of unstored) known.set(source, Math.max(cost, known.get(source) ?? 0))
    return known
  }

  #store(day: string, totals: [string, number][]): void {
    const raise = "INSERT INTO team_spend VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET cost = max(cost, excluded.cost)"
    const write = { day, totals }
    this.#unstored.add(write)
    this.#state.write(
      (db) => totals.map(([source, cost]) => db.query(raise).run(this.#name, day, source, cost)),
      () => this.#unstored.delete(write),
    )
  }

  #day(): string {
    return utcDay(Date.now() + this.#skewMs)
  }
}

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

/** What the command shows of a team. It adds nothing to the server. */
export async function readTeam(team: TeamConfig): Promise<TeamReport> {
  const server = new Server(team)
  const day = utcDay(Date.now())
  const [slots, spend] = await Promise.all([readLeases(server, team), exchange(server, team, day)])
  server.close()
  return {
    server: addressOf(team),
    prefix: team.prefix,
    machine: machineOf(team),
    problem: server.problem,
    day,
    spent: spend ? totalOf(spend.spenders) : 0,
    ...withEntries({ leases: [], marks: [] }, slots?.entries ?? []),
  }
}
