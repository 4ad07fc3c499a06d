// What the user and the model are told.
import { grouped, plural, waitText } from "../base/text.ts"
import type { Lease } from "../store/leases.ts"
import { spec } from "./config.ts"
import type { Obstacle } from "./queue.ts"

const ADVICE = "Wait for a running subagent to finish and delegate again, one at a time, or do the work yourself."

export const CANCELLED = "The task was cancelled while it waited for a slot."
export const STAYS_STOPPED = "The session was stopped, so the tasks that it had queued were cancelled."

export const forbidden = (name: string): string =>
  `Delegating to ${name} is not allowed: its limit is 0. Do the work yourself, or use an agent on another model.`

export const full = ({ name, holders, max }: Obstacle): string =>
  `${name} is full (${plural(holders.length, "subagent")} at work, limit ${max}), so this task was not started. ${ADVICE}`

export const timedOut = (name: string, timeoutMs: number): string =>
  `${name} was still full after ${timeoutMs} ms, so this task was not started. ${ADVICE}`

export const rejected = (what: string, obstacle: Obstacle): string =>
  `${what} was rejected, as ${obstacle.name} is full (${loadOf(obstacle)}). ` +
  `To queue such tasks, set "mode": "queue" in ${spec.file}.`

export const asksToWait = (model: string, ms: number, words: string): string =>
  `${model} asks to wait ${waitText(ms)}, before the next try. It said: "${words}"`

export const triesAgain = (model: string, ms: number, words: string): string =>
  `${model} failed: "${words}" Waiting ${waitText(ms)}, before the next try.`

export function queued(what: string, obstacle: Obstacle): string {
  const { name, measure, holders, ahead } = obstacle
  const before = ahead + (measure === "pause" || measure.endsWith("Minute") ? 0 : holders.length)
  return `${what} is queued for ${name}${before ? `, behind ${before}` : ""} (${loadOf(obstacle)}).`
}

function loadOf({ measure, max, holders, pauseMs = 0 }: Obstacle): string {
  const places = [...new Set(holders.map(placeOf))].join(" and ")
  const where = places && ` in ${places}`
  return {
    subagents: `${plural(holders.length, "subagent")} at work${where}, limit ${max}`,
    inFlight: `${plural(holders.length, "request")} in flight${where}, limit ${max}`,
    perMinute: `limit ${plural(max, "request")} a minute`,
    tokensPerMinute: `limit ${grouped(max)} tokens a minute`,
    pause: `it asked for a wait, and is paused for ${waitText(pauseMs)}`,
  }[measure]
}

function placeOf({ pid, machine }: Lease): string {
  if (machine) return `process ${pid} on ${machine}`
  return pid === process.pid ? "this OpenCode" : `process ${pid}`
}
