// What a team's server costs, on real Valkey over loopback.
import { Pool } from "../../lib/slots/pool.ts"
import { sqliteLeases } from "../../lib/store/leases.ts"
import { teamLeases } from "../../lib/store/redis/leases.ts"
import { teamSpend } from "../../lib/store/redis/spend.ts"
import { State } from "../../lib/store/state.ts"
import { startValkey } from "../servers/support.ts"
import { scratch } from "../support/stage.ts"
import { median, quantile, table, target, timed } from "./figures.ts"

const ROUNDS = 101
const WANTED = {
  counts: "requests",
  provider: "local",
  model: "local/big",
  limits: [{ name: "local", measure: "inFlight", max: 1 }],
}
const { signal } = new AbortController()

await using valkey = await startValkey()
const team = { redisUrl: valkey.url, prefix: "bench" }
const client = new Bun.RedisClient(valkey.url)
const scriptsRun = async () => Number(/cmdstat_eval:calls=(\d+)/.exec(await client.send("INFO", ["commandstats"]))[1])

function machine() {
  const state = new State(`${scratch()}/state.db`)
  return { pool: new Pool(teamLeases(team, state, sqliteLeases(state))), spend: teamSpend(team, state) }
}

async function acquire(pool) {
  const slot = pool.enqueue(WANTED)
  await pool.wait(slot, signal)
  return () => {
    pool.release(slot)
    return pool.sync()
  }
}

async function measure(work) {
  const [before, times] = [await scriptsRun(), []]
  for (let round = 0; round < ROUNDS; round++) times.push(await timed(work))
  return { ms: median(times), trips: ((await scriptsRun()) - before) / ROUNDS }
}

const [here, far] = [machine(), machine()]
const request = async () => (await acquire(here.pool))()
// The first waits until the new server grants slots.
await request()
const uncontended = await measure(request)
const checked = await measure(() => here.spend.refresh())

const handed = []
for (let round = 0; round < ROUNDS; round++) {
  const release = await acquire(here.pool)
  const granted = acquire(far.pool)
  await Bun.sleep(Math.random() * 100)
  handed.push(await timed(() => release().then(() => granted)))
  await (await granted)()
}
client.close()

target("Round trips to a team's server for an uncontended request", uncontended.trips, 4, "trips")
target("A freed slot reaches another machine, worst of 101", quantile(handed, 1), 100, "ms")
const shown = ({ ms, trips }) => `${ms.toFixed(2)} ms, ${trips.toFixed(1)} round trips`
table(
  ["Measure", "Result"],
  [
    ["An uncontended request, to take and free its slot", shown(uncontended)],
    ["Checking the team's spend", shown(checked)],
    [
      "A freed slot reaches another machine, median and worst",
      `${median(handed).toFixed(0)} ms, ${quantile(handed, 1).toFixed(0)} ms`,
    ],
  ],
)
