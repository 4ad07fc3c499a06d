// Leases and marks on a team's server. Each also goes to this machine's store, which stands in during an outage.
import type { TeamConfig } from "../../config/fields.ts"
import type { Lease, LeaseStore, LeaseView, Mark } from "../leases.ts"
import type { State } from "../state.ts"
import { machineOf, type Server, serverFor } from "./server.ts"

/** Nothing but silence shows that a process on another machine has died. */
const LONGEST_LEASE_MS = 10_000
/** After a restart of the server, holders have this long to find it and publish their leases again. */
const RECOVERY_MS = 4000

// Leases and marks share one hash. A field is "owner number" or "mark id", and its value is "expiry JSON".
// ARGV is the owner, 1 to replace its leases, and then a field, a lifetime and a record for each one to write.
const EXCHANGE = `
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local own, replace, kept, longest = ARGV[1] .. " ", ARGV[2] == "1", 0, 0
local found, live = redis.call("HGETALL", KEYS[1]), {}
for i = 1, #found, 2 do
  local field, expiry, record = found[i], string.match(found[i + 1], "^(%d+) (.*)")
  local left, isOwn = expiry - now, string.sub(field, 1, #own) == own
  if left <= 0 or (isOwn and replace) then redis.call("HDEL", KEYS[1], field) end
  if left > 0 and isOwn then kept = kept + 1 elseif left > 0 then live[field] = { left, record } end
end
for i = 3, #ARGV, 3 do
  local field, left, record = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2]
  redis.call("HSET", KEYS[1], field, string.format("%.0f ", now + left) .. record)
  if string.sub(field, 1, #own) ~= own then live[field] = left > 0 and { left, record } or nil end
  longest = math.max(longest, left)
end
if longest > 0 and redis.call("PTTL", KEYS[1]) < longest then
  redis.call("PEXPIRE", KEYS[1], string.format("%.0f", longest))
end
local others, marks = {}, {}
for field, entry in pairs(live) do
  if string.sub(field, 1, 5) ~= "mark " then table.insert(others, entry[2])
  else table.insert(marks, string.format('{"ttlMs":%.0f,', entry[1]) .. string.sub(entry[2], 2)) end
end
return '{"kept":' .. kept .. ',"others":[' .. table.concat(others, ",") .. '],"marks":[' .. table.concat(marks, ",") .. "]}"`

const entry = (field: string, ttlMs: number, record: object): string[] => [
  field,
  String(Math.max(0, Math.ceil(ttlMs))),
  JSON.stringify(record),
]

/** Publishes `leases` and `marks`, or without `leases` only reads. Returns nothing during an outage. */
export function exchange(server: Server, team: TeamConfig, owner: string, leases?: Lease[], marks: Mark[] = []) {
  const entries = [
    ...(leases ?? []).flatMap((lease, index) => {
      const ttlMs = Math.min(lease.ttlMs ?? Infinity, LONGEST_LEASE_MS)
      return entry(`${owner} ${index}`, ttlMs, { ...lease, machine: machineOf(team) })
    }),
    ...marks.flatMap(({ ttlMs, ...mark }) => entry(`mark ${mark.id}`, ttlMs, mark)),
  ]
  return server.run<LeaseView>(EXCHANGE, [`${team.prefix}:slots`], [owner, leases ? "1" : "0", ...entries])
}

/** `shared`, and those of `local` that it lacks. */
function union<T>(shared: T[], local: T[], keyOf: (item: T) => string): T[] {
  const known = new Set(shared.map(keyOf))
  return [...shared, ...local.filter((item) => !known.has(keyOf(item)))]
}

export function teamLeases(team: TeamConfig, state: State, local: LeaseStore): LeaseStore {
  const server = serverFor(team, state)
  const owner = crypto.randomUUID()

  /** The server does not know of this machine's processes that are not in the team, or that cannot reach it. */
  function merged(shared: LeaseView | undefined, here: LeaseView): LeaseView {
    if (!shared) return here
    return {
      ...here,
      others: union(shared.others, here.others, ({ pid, since, held }) => `${pid} ${since} ${held}`),
      marks: union(shared.marks, here.marks, ({ id }) => id),
      kept: shared.kept,
      recovering: performance.now() - server.startedAt < RECOVERY_MS,
    }
  }

  return {
    publish: async (leases, marks) =>
      merged(await exchange(server, team, owner, leases, marks), await local.publish(leases, marks)),
    read: async () => merged(await exchange(server, team, owner), await local.read()),
  }
}
