// What a request pays for its slot, how fast a freed one is handed on, how fully a limit is used, and the stress run.
import { join } from "node:path"
import { spec } from "../../lib/slots/config.ts"
import { guardOn } from "../../lib/slots/guard.ts"
import { Pool } from "../../lib/slots/pool.ts"
import { sqliteLeases } from "../../lib/store/leases.ts"
import { State } from "../../lib/store/state.ts"
import { requestOf, scratch, sessionOf, stageHost } from "../support/stage.ts"
import { median, table, target, timed } from "./figures.ts"
import { stress } from "./stress.ts"

const ONE = { requestLimits: { local: { inFlight: 1 } } }
const PER_MINUTE = 120
const now = () => performance.timeOrigin + performance.now()
const newPath = () => join(scratch(), "state.db")

/** Returns a function that waits for a request's slot, and resolves to the function that ends the request. */
function terminal(options, path = newPath()) {
  const host = stageHost(options, { state: new State(path) })
  const pool = new Pool(sqliteLeases(host.state))
  const guard = guardOn(pool, host, host.configure(spec).config)
  return async () => {
    const over = new AbortController()
    const request = requestOf(sessionOf("session"), { signal: over.signal })
    await guard.admit(request)
    guard.watch({ request })?.responded()
    return () => over.abort() ?? pool.sync()
  }
}

async function uncontended(options, rounds) {
  const [send, times] = [terminal(options), []]
  for (let round = 0; round < rounds; round++) times.push(await timed(async () => (await send())()))
  return median(times)
}

/** The share of the allowed rate that a long queue gets: each request should leave a minute after the one it replaces. */
async function pacedShare() {
  const send = terminal({ requestLimits: { local: { perMinute: PER_MINUTE } } })
  const sent = []
  const sendOne = async () => {
    const end = await send()
    sent.push(now())
    await end()
  }
  await Promise.all(Array.from({ length: 2 * PER_MINUTE }, sendOne))
  return 60_000 / Math.max(...sent.slice(PER_MINUTE).map((time, index) => time - sent[index]))
}

if (process.send) {
  // The other process: it takes the slot when asked, and frees it when asked again.
  const send = terminal(ONE, process.argv[2])
  let end = null
  process.on("message", async () => {
    const freed = now()
    end = end ? await end() : await send()
    process.send(freed)
  })
} else {
  const path = newPath()
  let answer = Promise.withResolvers()
  const other = Bun.spawn([process.execPath, import.meta.path, path], { ipc: (time) => answer.resolve(time) })
  function ask() {
    answer = Promise.withResolvers()
    other.send("next")
    return answer.promise
  }

  const unlimited = await uncontended({}, 1001)
  const inFlight = await uncontended(ONE, 1001)
  const perMinute = await uncontended({ requestLimits: { local: { perMinute: 101 } } }, 101)

  const send = terminal(ONE, path)
  async function percentOfCore(count) {
    await ask()
    const waiters = Array.from({ length: count }, () => send().then((end) => end()))
    await Bun.sleep(2500)
    const cpu = process.cpuUsage()
    const waited = await timed(() => Bun.sleep(5000))
    const { user, system } = process.cpuUsage(cpu)
    await Promise.all([ask(), ...waiters])
    return (user + system) / waited / 10
  }
  const [oneWaiter, waiters] = [await percentOfCore(1), await percentOfCore(100)]

  // This takes a real minute, which the rest fills.
  const paced = pacedShare()
  const between = []
  for (let round = 0; round < 101; round++) {
    await ask()
    const granted = send().then((end) => ({ end, at: now() }))
    await Bun.sleep(Math.random() * 100)
    const freed = await ask()
    between.push((await granted).at - freed)
    await (await granted).end()
  }
  await ask()
  const next = send()
  const recovered = await timed(() => other.kill("SIGKILL") ?? next)
  await (await next)()
  const { acquisitions, kills, limit, peak, lostSlots, errors } = await stress()
  const share = 100 * (await paced)

  target("An uncontended request with a limit", Math.max(inFlight, perMinute), 1, "ms")
  target("100 waiters, share of a core", waiters, 1, "%", { floor: `${oneWaiter.toFixed(2)} % with one waiter` })
  target("Allowed rate that a paced queue leaves unused", 100 - share, 5, "%")
  table(
    ["Measure", "Result"],
    [
      ["A request with no limit, median", `${unlimited.toFixed(2)} ms`],
      ["An uncontended request under `inFlight`, median", `${inFlight.toFixed(2)} ms`],
      ["An uncontended request under `perMinute`, median", `${perMinute.toFixed(2)} ms`],
      [`A queue paced at ${PER_MINUTE} a minute, share of that rate`, `${share.toFixed(1)}%`],
      ["Handed on between processes, median", `${median(between).toFixed(0)} ms`],
      ["Back from a killed process, one try", `${recovered.toFixed(0)} ms`],
      ["100 waiters, share of a core", `${waiters.toFixed(2)}%`],
      [
        `Stress: 8 processes, ${acquisitions} acquisitions, ${kills} kills`,
        `peak ${peak} of ${limit}, ${lostSlots} slots lost, ${errors.length} errors`,
      ],
    ],
  )
}
