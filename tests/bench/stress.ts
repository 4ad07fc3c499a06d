// Eight processes take and free three slots while some of them are killed. Each appends its turns to one log.
import { appendFileSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { Pool } from "../../lib/slots/pool.ts"
import { State } from "../../lib/store/state.ts"
import { seeded } from "../support/media.ts"
import { scratch } from "../support/stage.ts"

const PROCESSES = 8
const TARGET = { provider: "local", model: null, providerLimit: 3, modelLimit: null }

async function worker(folder, startAt) {
  const note = (event) => appendFileSync(join(folder, "log"), `${process.pid} ${event}\n`)
  await Bun.sleep(startAt - Date.now())
  const state = new State(join(folder, "state.db"))
  const pool = new Pool(state)
  pool.report = (text) => text.includes("was missing") && console.error(text)
  while (!state.problems.length) {
    const place = pool.join(TARGET)
    await pool.wait(place)
    note("start")
    await Bun.sleep(Math.random() * 20)
    note("end")
    pool.leave(place)
  }
  throw new Error(state.problems.join())
}

export async function stress({ acquisitions = 2000, killEveryMs = 300 } = {}) {
  const folder = scratch()
  const log = join(folder, "log")
  writeFileSync(log, "")
  const random = seeded(1)
  const all = []
  function spawn(startAt) {
    all.push(Bun.spawn([process.execPath, import.meta.path, "worker", folder, String(startAt)], { stderr: "pipe" }))
    return all.at(-1)
  }
  async function kill(child) {
    // Stopped first, so that the log has its end before another process can have its slot.
    child.kill("SIGSTOP")
    appendFileSync(log, `${child.pid} killed\n`)
    child.kill("SIGKILL")
    await child.exited
  }
  const together = Date.now() + 1000
  const workers = Array.from({ length: PROCESSES }, () => spawn(together))
  const events = () =>
    readFileSync(log, "utf8")
      .trim()
      .split("\n")
      .map((line) => line.split(" "))
  const started = () => events().filter(([, event]) => event === "start").length
  await Bun.sleep(1200)
  while (started() < acquisitions && workers.every((child) => child.exitCode === null)) {
    await Bun.sleep(killEveryMs)
    const victim = random(PROCESSES)
    await kill(workers[victim])
    workers[victim] = spawn(0)
  }
  for (const child of workers) await kill(child)

  const [holders, dead] = [new Set(), new Set()]
  let peak = 0
  for (const [pid, event] of events()) {
    if (event === "killed") dead.add(pid)
    if (event === "start" && !dead.has(pid)) peak = Math.max(peak, holders.add(pid).size)
    else holders.delete(pid)
  }
  const pool = new Pool(new State(join(folder, "state.db")))
  const places = Array.from({ length: TARGET.providerLimit }, () => pool.join(TARGET))
  const lostSlots = places.filter((place) => !place.held).length
  for (const place of places) pool.leave(place)
  const errors = (await Promise.all(all.map((child) => child.stderr.text()))).filter(Boolean)
  const result = {
    acquisitions: started(),
    kills: all.length - PROCESSES,
    limit: TARGET.providerLimit,
    peak,
    lostSlots,
    errors,
  }
  rmSync(folder, { recursive: true })
  return result
}

if (import.meta.main && process.argv[2] === "worker") await worker(process.argv[3], Number(process.argv[4]))
else if (import.meta.main) {
  const result = await stress()
  console.log(result)
  process.exitCode = Number(result.peak > result.limit || result.lostSlots > 0 || result.errors.length > 0)
}
