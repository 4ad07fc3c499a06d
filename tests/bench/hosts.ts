// What the guards cost each real host, in pairs of runs that alternate which goes first.
import { readdirSync, renameSync } from "node:fs"
import { join } from "node:path"
import { makeHome, markInstalled } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines } from "../support/media.ts"
import { median, spread, table } from "./figures.ts"

const PAIRS = { 1: Number(process.env.PAIRS ?? 31), 100: Number(process.env.PAIRS ?? 15) }

function homeFor(host, install, steps) {
  // The model answers at once and the tool is the cheapest there is, so the guards' share is at its largest.
  const reply = ({ step }) =>
    step < steps - 1 ? { calls: [host.read("notes", { offset: step * 5 + 1, limit: 5 })] } : {}
  const tripwire = { budgets: { cost: { warn: 500, hard: 1000 } } }
  const home = makeHome(host, { install, reply, tripwire, stock: true })
  markInstalled(home.config)
  home.write("project/notes", logLines(40_000))
  return home
}

async function run(home, steps) {
  home.server.requests.length = 0
  const start = performance.now()
  const child = home.spawn([home.host.binary, "run", "--auto", "--title", "t", ...home.host.flags], { stdin: "Go" })
  const [errors] = await Promise.all([child.stderr.text(), child.stdout.text(), child.exited])
  const ms = performance.now() - start
  if (home.server.requests.length !== steps) throw new Error(`The run did not make ${steps} requests:\n${errors}`)
  return { ms, megabytes: child.resourceUsage().maxRSS / 1e6 }
}

/** Stands in for a plugin's file, and adds up the time in its loading and in the hub's hooks. */
const stopwatch = (file, log) => `
  import { writeFileSync } from "node:fs"
  const spent = (globalThis.spent ??= { loading: 0, hooks: 0, depth: {} })
  async function timed(name, work) {
    if (!spent.depth[name]) spent[name] -= performance.now()
    spent.depth[name] = (spent.depth[name] ?? 0) + 1
    try { return await work() } finally {
      if (!--spent.depth[name]) spent[name] += performance.now()
      if (Object.values(spent.depth).every((depth) => !depth)) setTimeout(() => spent.depth.hooks || writeFileSync(${JSON.stringify(log)}, JSON.stringify(spent)))
    }
  }
  // Events are handled at once and nothing waits for them, so an await would count the host's next work.
  function timedEvent(work) {
    const start = performance.now()
    const result = work()
    if (!spent.depth.hooks) spent.hooks += performance.now() - start
    return result
  }
  const { default: plugin } = await timed("loading", () => import("../timed/${file}"))
  const load = (method) => async (input, ...rest) => {
    const result = await timed("loading", () => plugin[method](input, ...rest))
    const hub = globalThis[Symbol.for("opencode-guardrails hub " + (input.directory ?? input.location?.directory))]
    const hook = (...args) => Object.getPrototypeOf(hub).hook.apply(hub, args)
    if (hub) hub.hook = (name, work) => name === "event" ? timedEvent(() => hook(name, work)) : timed("hooks", () => hook(name, work))
    return result
  }
  export default { id: plugin.id, server: load("server"), setup: load("setup") }`

async function timeInside(home, steps) {
  renameSync(join(home.config, "plugins"), join(home.config, "timed"))
  for (const file of readdirSync(join(home.config, "timed"))) {
    home.write(`.config/opencode/plugins/${file}`, stopwatch(file, join(home.home, "spent.json")))
  }
  const samples = []
  for (let round = 0; round < 5; round++) {
    await run(home, steps)
    samples.push(JSON.parse(home.read("spent.json")))
  }
  return ["loading", "hooks"].map((part) => `${median(samples.map((sample) => sample[part])).toFixed(0)} ms`)
}

const rows = []
for (const host of hosts) {
  for (const steps of [1, 100]) {
    using bare = homeFor(host, "none", steps)
    using guarded = homeFor(host, "started", steps)
    const pairs = []
    for (let pair = 0; pair <= PAIRS[steps]; pair++) {
      const results = new Map()
      for (const home of pair % 2 ? [bare, guarded] : [guarded, bare]) results.set(home, await run(home, steps))
      // The first pair creates the hosts' databases.
      if (pair) pairs.push([results.get(bare), results.get(guarded)])
    }
    rows.push([
      `${host.version}, ${steps === 1 ? "start-up" : "100 steps"}`,
      `${(median(pairs.map(([{ ms }]) => ms)) / 1000).toFixed(2)} s, ${median(pairs.map(([{ megabytes }]) => megabytes)).toFixed(0)} MB`,
      spread(pairs.map(([without, within]) => (within.ms / without.ms - 1) * 100)),
      spread(
        pairs.map(([without, within]) => within.megabytes - without.megabytes),
        0,
      ),
      ...(await timeInside(guarded, steps)),
    ])
  }
}
table(["Run", "Bare", "Slower, %", "More memory, MB", "Loading", "In hooks"], rows)
