// The one connection to a team's server. While the server cannot be used, calls return at once with nothing.
import { hostname } from "node:os"
import { keep } from "../../base/process.ts"
import { withoutPasswords } from "../../base/secrets.ts"
import { messageOf } from "../../base/text.ts"
import type { TeamConfig } from "../../config/fields.ts"
import type { State } from "../state.ts"

/** A reply is given up on after this many ticks, which do not pass while this process is itself held up. */
const TIMEOUT = { ticks: 20, tickMs: 100 }
const RECONNECT_MS = 500
/** A replica, a full server and one that pauses writes all take connections, so only a write shows that one is usable. */
const TRY_WRITE = `redis.call("HSET", KEYS[1], "trial", "") redis.call("HDEL", KEYS[1], "trial")`

export const machineOf = (team: TeamConfig): string => team.machine ?? hostname()

/** The server's address with no user or password. */
export function addressOf({ redisUrl }: TeamConfig): string {
  const url = new URL(redisUrl as string)
  return `${url.protocol}//${url.host}${url.pathname}`
}

export const serverFor = (team: TeamConfig, state: State): Server =>
  keep(`server ${state.path} ${team.redisUrl}`, () => new Server(team, state))

function inTime<T>(reply: Promise<T>): Promise<T> {
  const { promise: late, reject } = Promise.withResolvers<never>()
  let ticks = 0
  const timer = setInterval(() => ++ticks >= TIMEOUT.ticks && reject(new Error("it does not answer")), TIMEOUT.tickMs)
  return Promise.race([reply, late]).finally(() => clearInterval(timer))
}

export class Server {
  /** Why the last call failed, until one succeeds. */
  problem?: string
  /** When the server started, by `performance.now`, to within a second. */
  startedAt = -Infinity
  readonly #team: TeamConfig
  readonly #state?: State
  #client?: Bun.RedisClient
  #connecting?: Promise<Bun.RedisClient>
  #nextTry = 0

  /** The user hears of an outage through `state`. */
  constructor(team: TeamConfig, state?: State) {
    this.#team = team
    this.#state = state
  }

  /** Runs a Lua script atomically, and parses the JSON that it returns. */
  async run<T>(script: string, keys: string[], args: string[]): Promise<T | undefined> {
    if (this.problem && !this.#client?.connected) return this.#reconnectSoon()
    try {
      const client = this.#client?.connected ? this.#client : await this.#connect()
      const reply = JSON.parse(await inTime(client.send("EVAL", [script, String(keys.length), ...keys, ...args])))
      this.problem = undefined
      this.#state?.outages.delete(this)
      return reply
    } catch (error) {
      return this.#fail(error)
    }
  }

  close(): void {
    this.#client?.close()
    this.#client = undefined
  }

  #connect(): Promise<Bun.RedisClient> {
    this.#connecting ??= this.#open().finally(() => {
      this.#connecting = undefined
    })
    return this.#connecting
  }

  async #open(): Promise<Bun.RedisClient> {
    // Bun's own reconnection would hold calls back and send them late.
    const client = new Bun.RedisClient(this.#team.redisUrl, { autoReconnect: false })
    try {
      // This connects too. The hosts' Bun names a wrong password to a command, and not to `connect`.
      await inTime(client.send("EVAL", [TRY_WRITE, "1", `${this.#team.prefix}:leases`]))
      // A server may forbid INFO, and is then taken to have been up for long.
      const info = await inTime(client.send("INFO", ["server"]).catch(() => ""))
      this.startedAt = performance.now() - 1000 * Number(/uptime_in_seconds:(\d+)/.exec(info)?.[1] ?? Infinity)
    } catch (error) {
      client.close()
      throw error
    }
    this.#client = client
    return client
  }

  /** No caller waits for this, so an outage slows only the call that finds it. */
  #reconnectSoon(): undefined {
    if (!this.#connecting && performance.now() >= this.#nextTry) this.#connect().catch((error) => this.#fail(error))
  }

  #fail(error: unknown): undefined {
    this.close()
    this.#nextTry = performance.now() + RECONNECT_MS
    const reason = withoutPasswords(messageOf(error)).replace(/ script: .*/, "")
    this.problem ??= `The team's server ${addressOf(this.#team)} cannot be used (${reason}).`
    const meanwhile = "The same limits apply on this machine alone until it is back, and the spend is added then."
    this.#state?.outages.set(this, `${this.problem} ${meanwhile}`)
  }
}
