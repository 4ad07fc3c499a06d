// What a write to the state file costs, and the longest that trouble with a large file holds up the event loop.
import { Database } from "bun:sqlite"
import { statSync } from "node:fs"
import { dirname, join } from "node:path"
import { DAY_MS, KEEP_DAYS } from "../../lib/store/schema.ts"
import { State, statePath } from "../../lib/store/state.ts"
import { until } from "../support/home.ts"
import { scratch } from "../support/stage.ts"
import { lock, spendIn } from "../support/state.ts"
import { median, table, target, timed } from "./figures.ts"
import { growthFor } from "./sessions.ts"

const SESSIONS = 5000
const BLOCK_MS = 100

const growth = await growthFor(SESSIONS)
if (!(spendIn(statePath()) > SESSIONS / 100)) throw new Error("The sessions were not counted.")

const path = join(scratch(), "state", "state.db")
const state = new State(path)
const add = (db) =>
  db.query("INSERT INTO days VALUES ('2100-01-01', 1) ON CONFLICT DO UPDATE SET cost = cost + 1").run()
const count = (table) => state.read((db) => db.query(`SELECT count(*) FROM ${table}`).values()[0][0])

const bare = new Database(path)
bare.run("PRAGMA synchronous = NORMAL")
const [writes, floors] = [[], []]
for (let round = 0; round < 2001; round++) {
  writes.push(await timed(() => state.write(add)))
  floors.push(await timed(() => add(bare)))
}

const upTo = (last) => `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${last})`
bare.run(`${upTo(SESSIONS)} INSERT INTO tallies SELECT i, i, '/', hex(zeroblob(400)), ${Date.now()} FROM n`)
bare.run("INSERT INTO session_fits SELECT id, 'local/big', hex(zeroblob(300)), updated FROM tallies")
bare.run(`${upTo(20)} INSERT INTO lines SELECT id, i, hex(zeroblob(60)) FROM tallies, n`)
bare.run("PRAGMA wal_checkpoint(TRUNCATE)")
bare.close()
const megabytes = statSync(path).size / 1e6

async function longestBlock(trouble) {
  let [last, longest] = [performance.now(), 0]
  const timer = setInterval(() => {
    longest = Math.max(longest, performance.now() - last)
    last = performance.now()
  }, 1)
  await trouble()
  await Bun.sleep(10)
  clearInterval(timer)
  return longest
}

const locked = await longestBlock(async () => {
  const unlock = lock(path)
  for (let write = 0; write < 1000; write++) await Bun.sleep(1).then(() => state.write(add))
  unlock()
  await state.writeShared(add)
})
const deleted = await longestBlock(async () => {
  await Bun.$`rm -r ${dirname(path)}`
  state.write(add)
  await Bun.sleep(3000)
})
if (state.read((db) => db.filename) !== path) throw new Error("The file did not come back in time.")
const pruned = await longestBlock(() => {
  state.pruneDaily(Date.now() + (KEEP_DAYS + 1) * DAY_MS)
  return until(() => !count("tallies"))
})

const file = `${SESSIONS} sessions in ${megabytes.toFixed(0)} MB`
const ratio = (median(writes) / median(floors)).toFixed(1)
const longest = Math.max(locked, pruned)
target(`Longest block of the event loop, locking or pruning a state file of ${file}`, longest, BLOCK_MS, "ms")
table(
  ["Measure", "Result"],
  [
    ["A write, median", `${(median(writes) * 1000).toFixed(0)} µs, ${ratio} times the bare statement`],
    [`Longest block while the file is locked, ${file}`, `${locked.toFixed(0)} ms`],
    ["The same while it comes back after being deleted", `${deleted.toFixed(0)} ms`],
    ["The same while all of it is pruned", `${pruned.toFixed(0)} ms`],
    [`Growth of the heap over ${SESSIONS} sessions on 1.x`, `${growth.toFixed(1)} MB`],
  ],
)
