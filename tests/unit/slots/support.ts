// Guards in several "processes" on one state file, under a clock that the test moves.
import { afterEach, beforeEach, jest } from "bun:test"
import { join } from "node:path"
import { spec } from "../../../lib/slots/config.ts"
import { guardOn } from "../../../lib/slots/guard.ts"
import { Pool } from "../../../lib/slots/pool.ts"
import { sqliteLeases } from "../../../lib/store/leases.ts"
import { State } from "../../../lib/store/state.ts"
import { requestOf, scratch, sessionOf, stageHost } from "../../support/stage.ts"

export function useFakeClock() {
  beforeEach(() => void jest.useFakeTimers())
  afterEach(() => void jest.useRealTimers())
}

/** Lets `ms` go by, and everything happen that would. */
export async function pass(ms = 0, stepMs = 50) {
  for (let left = ms; ; left -= stepMs) {
    await new Promise(setImmediate)
    if (left <= 0) return
    jest.advanceTimersByTime(Math.min(left, stepMs))
  }
}

/** A promise's value, once it has one. */
export function watched(promise) {
  const seen = { settled: false, value: undefined }
  Promise.resolve(promise).then((value) => Object.assign(seen, { settled: true, value }))
  return seen
}

export const newMachine = () => join(scratch(), "state.db")

/** Without a path it shares nothing. `edit` changes its config, as the user would. */
export function terminal(options, path) {
  const host = stageHost(options, { state: new State(path) })
  const pool = new Pool(sqliteLeases(host.state))
  let made = host.options
  const self = { host, pool, guard: guardOn(pool, host, host.configure(spec).config) }
  // A guard's first request waits for the host's list of models, and would be overtaken.
  void self.guard.admit(requestOf(sessionOf("first"), { signal: AbortSignal.abort() }))
  host.refresh = () => {
    if (made !== host.options) self.guard = guardOn(pool, host, host.configure(spec).config)
    made = host.options
  }
  return Object.assign(self, { edit: (changed) => Object.assign(host, { options: changed }) })
}
