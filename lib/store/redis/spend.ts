// A team's spend for the UTC day. Each process has a total that only grows, and the server and every machine keep the
// highest that they have heard. So a total can be sent late, twice, or to a server that has lost it, and counts once.
import { keep } from "../../base/process.ts"
import { sum } from "../../base/records.ts"
import type { TeamConfig } from "../../config/fields.ts"
import type { State } from "../state.ts"
import { knownSpend, raiseSpend, type Spenders } from "../team-spend.ts"
import { addressOf, type Server, serverFor } from "./server.ts"

const KEEP_SECONDS = 2 * 86_400
const RETRY_MS = 1000

// ARGV is a process and its total, for each that may have risen.
const EXCHANGE = `
for i = 1, #ARGV, 2 do redis.call("ZADD", KEYS[1], "GT", ARGV[i + 1], ARGV[i]) end
if #ARGV > 0 then redis.call("EXPIRE", KEYS[1], ${KEEP_SECONDS}) end
local found, totals = redis.call("ZRANGE", KEYS[1], 0, -1, "WITHSCORES"), {}
for i = 1, #found, 2 do totals[found[i]] = found[i + 1] end
local time = redis.call("TIME")
return cjson.encode({ now = time[1] * 1000 + math.floor(time[2] / 1000), totals = totals })`

export const utcDay = (time: number): string => new Date(time).toISOString().slice(0, 10)

export const totalOf = (spenders: Spenders): number => sum([...spenders.values()], (cost) => cost)

/** The totals in `these` that `those` lacks or has lower. */
const higher = (these: Spenders, those: Spenders): [string, number][] =>
  [...these].filter(([source, cost]) => cost > (those.get(source) ?? 0))

/** Raises `totals` on the server. Returns all of the day's and the server's time, or nothing during an outage. */
export async function exchange(server: Server, team: TeamConfig, day: string, totals: [string, number][] = []) {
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
    return totalOf(knownSpend(this.#state, this.#name, this.#day()))
  }

  /** A correction downward cannot lower the total, so it is set against what this process spends next. */
  add(cost: number): void {
    if (!cost) return
    const day = this.#day()
    this.#own = { day, cost: Math.max(0, cost + (this.#own.day === day ? this.#own.cost : 0)) }
    raiseSpend(this.#state, this.#name, day, [[this.#source, this.#own.cost]])
    void this.refresh()
  }

  /** Tells the server what it lacks, learns the rest, and returns the team's spend. */
  async refresh(): Promise<number> {
    const day = this.#day()
    const known = knownSpend(this.#state, this.#name, day)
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
    if (news.length) raiseSpend(this.#state, this.#name, day, news)
    const lost = higher(known, reply.spenders).length > 0
    return lost || utcDay(reply.now) !== day ? this.refresh() : this.today()
  }

  #day(): string {
    return utcDay(Date.now() + this.#skewMs)
  }
}
