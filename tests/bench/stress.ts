// Processes take and free three slots while some of them are killed. Each appends its turns to one log.
// They share one state file, or with `bun run stress team` only a Valkey server, which is restarted once.
import { appendFileSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { Pool } from "../../lib/slots/pool.ts"
import { sqliteLeases } from "../../lib/store/leases.ts"
import { teamLeases } from "../../lib/store/redis/leases.ts"
import { State } from "../../lib/store/state.ts"
import { startValkey } from "../servers/support.ts"
import { seeded } from "../support/media.ts"
import { scratch } from "../support/stage.ts"

const LIMIT = 3
const WANTED = {
  counts: "subagents",
  provider: "local",
  model: null,
  limits: [{ name: "local", measure: "subagents", max: LIMIT }],
}
/** Longer than the lease of a process that was killed on another machine. */
const LAPSE_MS = 20_000

/** With a server, each process is a machine of its own. */
function connect(folder, redisUrl) {
  const state = new State(redisUrl ? undefined : join(folder, "state.db"))
  const local = sqliteLeases(state)
  return { state, pool: new Pool(redisUrl ? teamLeases({ redisUrl, prefix: "stress" }, state, local) : local) }
}

async function worker(folder, startAt, redisUrl) {
  const note = (event) => appendFileSync(join(folder, "log"), `${process.pid} ${event}\n`)
  await Bun.sleep(startAt - Date.now())
  const { state, pool } = connect(folder, redisUrl)
  if (!redisUrl) pool.report = (text) => text.includes("was missing") && console.error(text)
  while (redisUrl || !state.problems.length) {
    const slot = pool.enqueue(WANTED)
    await pool.wait(slot, new AbortController().signal)
    note(state.problems.length ? "alone" : "start")
    await Bun.sleep(Math.random() * 20)
    note("end")
    pool.release(slot)
  }
  throw new Error(state.problems.join())
}

/** The most holders at any grant by the shared store, and the grants that were made alone with no outage to excuse it. */
function judge(events) {
  const [holders, dead] = [new Set(), new Set()]
  let [peak, strays, server] = [0, 0, "up"]
  for (const [who, event] of events) {
    if (who === "server") server = event
    if (event === "killed") dead.add(who)
    if ((event === "start" || event === "alone") && !dead.has(who)) holders.add(who)
    else holders.delete(who)
    if (event === "start" && server !== "down") peak = Math.max(peak, holders.size)
    if (event === "start" && server === "back") server = "up"
    if (event === "alone" && server === "up") strays++
  }
  return { peak, strays }
}

async function countLostSlots(pool) {
  const slots = Array.from({ length: LIMIT }, () => pool.enqueue(WANTED))
  const held = await Promise.all(slots.map((slot) => pool.wait(slot, AbortSignal.timeout(LAPSE_MS))))
  for (const slot of slots) pool.release(slot)
  await pool.sync()
  return held.filter((granted) => !granted).length
}

export async function stress({ acquisitions = 2000, processes = 8, killEveryMs = 300, valkey = undefined } = {}) {
  const folder = scratch()
  const log = join(folder, "log")
  writeFileSync(log, "")
  const random = seeded(1)
  const all = []
  function spawn(startAt) {
    const command = [process.execPath, import.meta.path, "worker", folder, String(startAt), valkey?.url ?? ""]
    all.push(Bun.spawn(command, { stderr: "pipe" }))
    return all.at(-1)
  }
  async function kill(child) {
    // Stopped first, so that the log has its end before another process can have its slot.
    child.kill("SIGSTOP")
    appendFileSync(log, `${child.pid} killed\n`)
    child.kill("SIGKILL")
    await child.exited
  }
  async function restart() {
    appendFileSync(log, "server down\n")
    await valkey.stop()
    await Bun.sleep(500)
    await valkey.start()
    appendFileSync(log, "server back\n")
  }
  const events = () =>
    readFileSync(log, "utf8")
      .trim()
      .split("\n")
      .map((line) => line.split(" "))
  const count = (wanted) => events().filter(([, event]) => event === wanted).length

  const together = Date.now() + 1000
  const workers = Array.from({ length: processes }, () => spawn(together))
  await Bun.sleep(1200)
  while (count("start") < acquisitions && workers.every((child) => child.exitCode === null)) {
    if (valkey && !count("down") && count("start") > acquisitions / 4) await restart()
    await Bun.sleep(killEveryMs)
    const victim = random(processes)
    await kill(workers[victim])
    workers[victim] = spawn(0)
  }
  for (const child of workers) await kill(child)

  const { peak, strays } = judge(events())
  const errors = (await Promise.all(all.map((child) => child.stderr.text()))).filter(Boolean)
  if (strays) errors.push(`${strays} slots were granted alone while the server was up`)
  const lostSlots = await countLostSlots(connect(folder, valkey?.url).pool)
  const counts = { acquisitions: count("start"), kills: all.length - processes, restarts: count("back") }
  rmSync(folder, { recursive: true })
  return { ...counts, limit: LIMIT, peak, lostSlots, errors }
}

export async function teamStress(settings) {
  await using valkey = await startValkey()
  return await stress({ processes: 16, killEveryMs: 3000, valkey, ...settings })
}

if (import.meta.main && process.argv[2] === "worker") {
  await worker(process.argv[3], Number(process.argv[4]), process.argv[5])
} else if (import.meta.main) {
  const result = await (process.argv[2] === "team" ? teamStress() : stress())
  console.log(result)
  process.exitCode = Number(result.peak > result.limit || result.lostSlots > 0 || result.errors.length > 0)
}
