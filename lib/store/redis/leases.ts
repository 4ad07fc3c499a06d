// Leases and marks on a team's server. Each also goes to this machine's store, which stands in during an outage.
import type { TeamConfig } from "../../config/fields.ts"
import { type Board, type Change, type Entry, type LeaseStore, withEntries } from "../leases.ts"
import type { State } from "../state.ts"
import { machineOf, type Server, serverFor } from "./server.ts"

/** Nothing but silence shows that a process on another machine has died. */
const LONGEST_LEASE_MS = 10_000
/** After a restart of the server, holders have this long to find it and write their leases again. */
const RECOVERY_MS = 4000

// One hash holds "expiry JSON" under each entry's id, and under "version" an id that changes with every grant.
const NOW = `local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)`

const READ = `${NOW}
local found, live = redis.call("HGETALL", KEYS[1]), {}
for i = 1, #found, 2 do
  local expiry, json = string.match(found[i + 1], "^(%d+) (.*)")
  if expiry and expiry - now > 0 then table.insert(live, string.format('{"ttlMs":%.0f,', expiry - now) .. json:sub(2))
  elseif expiry then redis.call("HDEL", KEYS[1], found[i]) end
end
return '{"version":"' .. (redis.call("HGET", KEYS[1], "version") or "") .. '","entries":[' .. table.concat(live, ",") .. "]}"`

// ARGV is the version that was read, the next one if this write grants, and an id, a lifetime and JSON for each entry.
// Only a grant can take the room that another grant saw, so releases and renewals never have to be tried again.
const WRITE = `${NOW}
if ARGV[2] ~= "" then
  if (redis.call("HGET", KEYS[1], "version") or "") ~= ARGV[1] then return "false" end
  redis.call("HSET", KEYS[1], "version", ARGV[2])
end
for i = 3, #ARGV, 3 do
  redis.call("HSET", KEYS[1], ARGV[i], string.format("%.0f ", now + ARGV[i + 1]) .. ARGV[i + 2])
  if redis.call("PTTL", KEYS[1]) < tonumber(ARGV[i + 1]) then redis.call("PEXPIRE", KEYS[1], ARGV[i + 1]) end
end
return "true"`

const keysOf = ({ prefix }: TeamConfig): string[] => [`${prefix}:leases`]

/** Resolves to nothing during an outage. */
export const readLeases = (server: Server, team: TeamConfig) =>
  server.run<{ version: string; entries: Entry[] }>(READ, keysOf(team), [])

export function teamLeases(team: TeamConfig, state: State, local: LeaseStore): LeaseStore {
  const server = serverFor(team, state)
  const shortened = (entry: Entry): Entry =>
    "held" in entry ? { ...entry, ttlMs: Math.min(entry.ttlMs, LONGEST_LEASE_MS) } : entry

  function write(version: string, { entries, grants }: Change): Promise<boolean | undefined> {
    const args = entries.flatMap(({ ttlMs, ...entry }) => {
      const json = JSON.stringify("held" in entry ? { ...entry, machine: machineOf(team) } : entry)
      return [entry.id, String(Math.max(0, Math.ceil(ttlMs))), json]
    })
    return server.run(WRITE, keysOf(team), [version, grants ? crypto.randomUUID() : "", ...args])
  }

  async function update<T extends Change>(decide: (board: Board) => T): Promise<T> {
    function decideShortened(board: Board): T {
      const change = decide(board)
      return { ...change, entries: change.entries.map(shortened) }
    }
    while (true) {
      const shared = await readLeases(server, team)
      if (!shared) return local.update(decideShortened)
      // The server does not know of this machine's processes that are not in the team, or that cannot reach it.
      const here = await local.update((board) => ({ ...board, entries: [] }))
      const recovering = performance.now() - server.startedAt < RECOVERY_MS
      const change = decideShortened({ ...withEntries(here, shared.entries), recovering })
      if (!change.entries.length) return change
      if (await write(shared.version, change)) return local.update(() => change)
    }
  }
  return { update }
}
