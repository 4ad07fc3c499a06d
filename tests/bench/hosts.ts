// What the guards cost each real host, beside the noise and the cost of a plugin that does nothing.
import { subscribe } from "../../lib/host/v2/events.ts"
import { hosts } from "../support/hosts.ts"
import { mean, median, spread, table, target } from "./figures.ts"
import { benchHome, takeTurns } from "./runs.ts"

const STEPS = 100
const RUNS = [
  { name: "start-up", steps: 1, rounds: 6, most: { wall: 5, cpu: 5 } },
  { name: `${STEPS} steps`, steps: STEPS, rounds: 4, most: { wall: 3, cpu: 3, memory: 15 } },
]
const HOOKS_MS = 2
const MEASURES = {
  wall: { name: "wall time", bareUnit: "s", unit: "%", more: (base, other) => (other / base - 1) * 100 },
  cpu: { name: "processor time", bareUnit: "s", unit: "%", more: (base, other) => (other / base - 1) * 100 },
  memory: { name: "peak memory", bareUnit: "MB", unit: "MB", more: (base, other) => other - base },
}

const asked = process.env.PAIRS === undefined ? undefined : Number(process.env.PAIRS)
if (asked !== undefined && !(Number.isInteger(asked) && asked > 0)) {
  throw new Error(`PAIRS must be a whole number above 0, not "${process.env.PAIRS}".`)
}

/** For each hook that the guards used, its milliseconds up to the first request and in each later step. */
async function timeHooks(timed) {
  await takeTurns({ timed }, STEPS)
  const { steps, share } = JSON.parse(timed.read("steps.json"))
  if (steps.length !== STEPS + 1) throw new Error(`The stopwatch saw ${steps.length - 1} of ${STEPS} requests.`)
  const hooks = [...new Set(steps.flatMap(Object.keys))].map((name) => {
    const [first, ...later] = steps.map((step) => step[name] ?? 0)
    return { name, first, later: later.slice(0, -1) }
  })
  return { hooks, share }
}

/** Returns the table's rows, and names the targets among them. */
async function compare(host, homes, { name: run, steps, rounds, most }) {
  const costs = []
  while (costs.length < (asked ?? rounds)) costs.push(await takeTurns(homes, steps, costs.length % 2 === 1))
  return Object.entries(MEASURES).map(([field, { name, bareUnit, unit, more }]) => {
    const between = (base, other) => costs.map((cost) => more(cost[base][field], cost[other][field]))
    const [guarded, empty, noise] = [between("bare", "guarded"), between("twin", "empty"), between("bare", "twin")]
    const measure = `${host.version}, ${run}, ${name}`
    const floor = `${spread(empty)} ${unit} with empty hooks`
    if (most[field]) target(measure, median(guarded), most[field], unit, { shown: spread(guarded), floor })
    const bare = `${median(costs.map((cost) => cost.bare[field])).toFixed(1)} ${bareUnit}`
    return [measure, bare, ...[guarded, empty, noise].map((values) => `${spread(values)} ${unit}`)]
  })
}

const [costs, parts, shares] = [[], [], []]
for (const host of hosts) {
  using timed = benchHome(host, "started", "stopwatch.ts")
  using guarded = benchHome(host, "started")
  using bare = benchHome(host, "bare")
  using twin = benchHome(host, "bare")
  using empty = benchHome(host, "bare", "empty.ts")
  // The two runs of each pair are neighbours in this order.
  const homes = { guarded, bare, twin, empty }
  empty.write("hooks.json", { hooks: [], events: [] })
  // A first run creates the host's database and caches.
  await Promise.all([timed, ...Object.values(homes)].map((home) => takeTurns({ home }, 1)))

  const { hooks, share } = await timeHooks(timed)
  for (const { name, first, later } of hooks) parts.push([host.version, name, first.toFixed(1), mean(later).toFixed(2)])
  empty.write("hooks.json", {
    hooks: hooks.map(({ name }) => name).filter((name) => name !== "event" && name !== "wire"),
    events: subscribe({ event: { subscribe: ({ types }) => types } }),
  })
  for (const run of RUNS) costs.push(...(await compare(host, homes, run)))
  const steps = hooks[0].later.map((_, step) => hooks.reduce((sum, { later }) => sum + later[step], 0))
  const floor = `${(JSON.parse(empty.read("hooks-ms.json")) / STEPS).toFixed(1)} ms with empty hooks`
  target(`${host.version}, time in hooks for each step`, median(steps), HOOKS_MS, "ms", { shown: spread(steps), floor })
  shares.push([host.version, `${(share * 100).toFixed(1)} %`])
}
table(["Measure", "Bare", "Guarded, more", "Floor: empty hooks, more", "Noise: bare again"], costs)
table(["Host", "Hook", "To the first request, ms", "Mean of each later step, ms"], parts)
table(["Host", "The guards' share of a profile's samples"], shares)
