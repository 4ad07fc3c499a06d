// How fast a freed slot is handed on, what waiting costs, and the stress run.
import { join } from "node:path"
import { Pool } from "../../lib/slots/pool.ts"
import { State } from "../../lib/store/state.ts"
import { scratch } from "../support/stage.ts"
import { median, table, timed } from "./figures.ts"
import { stress } from "./stress.ts"

const TARGET = { provider: "local", model: null, providerLimit: 1, modelLimit: null }
const now = () => performance.timeOrigin + performance.now()
const path = process.argv[2] ?? join(scratch(), "state.db")
const pool = new Pool(new State(path))
pool.staleMs = 600_000

if (process.send) {
  // The other process: it takes the slot when asked, and frees it when asked again.
  let place = null
  process.on("message", () => {
    const freed = now()
    if (place) pool.leave(place)
    place = place ? null : pool.join(TARGET)
    process.send(freed)
  })
} else {
  let answer = Promise.withResolvers()
  const other = Bun.spawn([process.execPath, import.meta.path, path], { ipc: (time) => answer.resolve(time) })
  function ask() {
    answer = Promise.withResolvers()
    other.send("next")
    return answer.promise
  }

  const [inside, between] = [[], []]
  for (let round = 0; round < 101; round++) {
    const [held, next] = [pool.join(TARGET), pool.join(TARGET)]
    const granted = pool.wait(next)
    inside.push(await timed(() => pool.leave(held) ?? granted))
    pool.leave(next)

    await ask()
    const place = pool.join(TARGET)
    const grantedAt = pool.wait(place).then(now)
    await Bun.sleep(Math.random() * 100)
    const freed = await ask()
    between.push((await grantedAt) - freed)
    pool.leave(place)
  }

  await ask()
  const waiters = Array.from({ length: 100 }, () => pool.join(TARGET))
  const first = pool.wait(waiters[0])
  await Bun.sleep(2000)
  const cpu = process.cpuUsage()
  const waited = await timed(() => Bun.sleep(10_000))
  const { user, system } = process.cpuUsage(cpu)
  const recovered = await timed(() => other.kill("SIGKILL") ?? first)
  for (const place of waiters) pool.leave(place)

  const { acquisitions, kills, limit, peak, lostSlots, errors } = await stress()
  table(
    ["Measure", "Result"],
    [
      ["Handed on in one process, median", `${median(inside).toFixed(2)} ms`],
      ["Handed on between processes, median", `${median(between).toFixed(0)} ms`],
      ["Back from a killed process, one try", `${recovered.toFixed(0)} ms`],
      ["100 waiters, share of a core", `${((user + system) / waited / 10).toFixed(2)}%`],
      [
        `Stress: 8 processes, ${acquisitions} acquisitions, ${kills} kills`,
        `peak ${peak} of ${limit}, ${lostSlots} slots lost, ${errors.length} errors`,
      ],
    ],
  )
}
