// Timed runs of `opencode run`, which take turns so that a drift in the machine's speed falls on each alike.
import { cpSync } from "node:fs"
import { join } from "node:path"
import { makeHome } from "../support/home.ts"
import { logLines } from "../support/media.ts"

const STEPS_A_TURN = 5

/** `probe` is a plugin from probes/. The model answers at once and the tool is the cheapest there is. */
export function benchHome(host, install, probe) {
  async function reply({ step, prompt }) {
    if (step >= Number.parseInt(prompt, 10) - 1) return {}
    if (step % STEPS_A_TURN === 0) await home.endTurn()
    return { calls: [host.read("notes", { offset: step * 5 + 1, limit: 5 })] }
  }
  const tripwire = { budgets: { cost: { warn: 500, hard: 1000 } } }
  const home = makeHome(host, { install, reply, tripwire, stock: true })
  home.write("project/notes", logLines(40_000))
  if (probe) cpSync(join(import.meta.dir, "probes", probe), join(home.config, "plugins", probe))
  return home
}

/** Yields whenever the model holds back an answer, and returns what the run cost in its own turns. */
async function* run(home, steps) {
  const { host, server } = home
  server.requests.length = 0
  let wall = 0
  let since = performance.now()
  const command = [host.binary, "run", "--auto", "--title", "t", ...host.flags]
  const child = home.spawn(command, { stdin: `${steps} steps`, timeout: 0 })
  const ended = Promise.all([child.stderr.text(), child.stdout.text(), child.exited]).then(([errors]) => ({ errors }))
  while (true) {
    const held = new Promise((resolve) => {
      home.endTurn = () => new Promise((resume) => resolve({ resume }))
    })
    const { resume, errors } = await Promise.race([held, ended])
    wall += performance.now() - since
    if (!resume) {
      if (server.requests.length !== steps) throw new Error(`The run did not make ${steps} requests:\n${errors}`)
      const { cpuTime, maxRSS } = child.resourceUsage()
      return { wall: wall / 1000, cpu: Number(cpuTime.total) / 1e6, memory: maxRSS / 1e6 }
    }
    yield
    since = performance.now()
    resume()
  }
}

/**
 * One run in each of `homes`, by name, of which only one works at a time. The order holds for the whole run: a host
 * collects garbage while it waits, so one that had two turns in a row would seem to need more memory and time.
 */
export async function takeTurns(homes, steps, reversed = false) {
  const runs = Object.entries(homes).map(([name, home]) => [name, run(home, steps)])
  const costs = {}
  if (reversed) runs.reverse()
  while (Object.keys(costs).length < runs.length) {
    for (const [name, turns] of runs) {
      const { value } = await turns.next()
      if (value) costs[name] = value
    }
  }
  return costs
}
