// Trees of scripted subagents run against the guard under a seeded scheduler.
import { expect, setDefaultTimeout, test } from "bun:test"
import { join } from "node:path"
import * as fc from "fast-check"
import { loadConfig } from "../../../lib/config/layers.ts"
import { spec } from "../../../lib/slots/config.ts"
import { guardOn } from "../../../lib/slots/guard.ts"
import { Pool } from "../../../lib/slots/pool.ts"
import { machineLeases, sqliteLeases } from "../../../lib/store/leases.ts"
import { State } from "../../../lib/store/state.ts"
import { seeded } from "../../support/media.ts"
import { callOf, outcomeOf, requestOf, scratch, sessionOf, stageHost } from "../../support/stage.ts"

setDefaultTimeout(60_000)

const MODELS = ["local/big", "local/other", "remote/big", "free/big"]
const limit = fc.integer({ min: 1, max: 2 })
const limits = fc.record({
  mode: fc.constantFrom("queue", "queue", "reject"),
  providerLimits: fc.record({ local: limit, remote: limit }),
  modelLimits: fc.record({ "local/big": fc.constantFrom(1, null) }),
  requestLimits: fc.record({ local: fc.record({ inFlight: fc.constantFrom(1, 2, null) }) }),
})

/** A job makes one request for each of its `steps`, then the calls of that step, and a last request. */
const { job } = fc.letrec((tie) => ({
  job: fc.record({
    model: fc.constantFrom(...MODELS),
    start: fc.constantFrom(
      "call",
      "call",
      "call",
      "background",
      "denied",
      "late link",
      "by a tool",
      "by a tool, unawaited",
    ),
    fate: fc.constantFrom("ends", "ends", "ends", "fails", "aborted"),
    steps: fc.oneof(
      { maxDepth: 3 },
      fc.constant([]),
      fc.array(fc.array(tie("job"), { maxLength: 3 }), { maxLength: 2 }),
    ),
  }),
}))

async function simulate(options, roots, seed, state) {
  const random = seeded(seed)
  const major = 1 + (seed % 2)
  const ready = []
  const pause = () => new Promise((resolve) => ready.push(resolve))
  const load = new Map()
  const unfinished = new Set()
  const excess = []
  let count = 0

  function work(model, change, isSubagent) {
    const [provider] = model.split("/")
    const limits = [
      [`requests to ${provider}`, options.requestLimits[provider]?.inFlight],
      [model, options.modelLimits[model]],
      [provider, options.providerLimits[provider]],
    ]
    for (const [name, most] of isSubagent ? limits : limits.slice(0, 1)) {
      load.set(name, (load.get(name) ?? 0) + change)
      if (load.get(name) > (most ?? Infinity)) excess.push(name)
    }
  }

  function track(promise) {
    unfinished.add(promise)
    return promise.finally(() => unfinished.delete(promise))
  }

  async function run(guard, session, { model, steps, fate }, parent) {
    const self = { open: new Set(), children: [], aborted: false }
    self.abort = () => {
      if (self.aborted) return
      self.aborted = true
      self.leave?.()
      for (const child of self.children) child.abort()
      for (const call of self.open) guard.toolEnded(call, outcomeOf())
      self.open.clear()
      guard.sessionEnded(session, true)
    }
    parent?.children.push(self)
    if (fate === "aborted") track(pause().then(pause).then(pause).then(self.abort))
    for (const jobs of [...steps, []]) {
      if (self.aborted) break
      const over = new AbortController()
      self.leave = () => over.abort()
      const denial = await guard.admit(requestOf(session, { model, signal: over.signal }))
      if (denial) over.abort()
      if (over.signal.aborted) break
      work(model, 1, parent)
      over.signal.addEventListener("abort", () => work(model, -1, parent))
      await pause()
      self.leave?.()
      if (fate === "fails" || self.aborted) break
      await Promise.all(jobs.map((child) => delegate(guard, session, child, self)))
    }
    if (!self.aborted) guard.sessionEnded(session)
  }

  async function delegate(guard, session, child, self) {
    if (child.start.startsWith("by a tool")) {
      const running = track(run(guard, sessionOf(`s${++count}`, session), child, self))
      return child.start === "by a tool" ? running : undefined
    }
    const background = child.start === "background"
    const call = callOf(
      session,
      "task",
      {},
      {
        delegation: {
          agent: "worker",
          background,
          mayWait: major === 1 && !background,
          model: async () => child.model,
        },
      },
    )
    const end = (outcome) => self.open.delete(call) && guard.toolEnded(call, outcomeOf(outcome))
    self.open.add(call)
    const refusal = await guard.toolStarting(call)
    if (self.aborted && !refusal && major === 1) excess.push("a waiter started after its session was aborted")
    await pause()
    if (refusal || self.aborted || child.start === "denied") return end()
    const id = `s${++count}`
    const link = () => self.open.has(call) && guard.childStarted(call, id)
    if (child.start === "late link") track(pause().then(link))
    else link()
    const running = track(run(guard, sessionOf(id, session), child, self))
    if (!background) await running
    await pause()
    end({ background })
  }

  const host = stageHost(options)
  const { config } = loadConfig(spec, host)
  const pool = new Pool(sqliteLeases(state))
  for (const steps of roots)
    track(
      run(guardOn(pool, stageHost(options), config), sessionOf(`s${++count}`), {
        model: "local/big",
        steps,
      }),
    )
  while (true) {
    await new Promise(setImmediate)
    if (!ready.length) break
    ready.splice(random(ready.length), 1)[0]()
  }
  return { excess, waiting: unfinished.size, leases: machineLeases(state).leases }
}

test("never over the limit, no slot lost, and no waiter left for ever", async () => {
  const roots = fc.array(fc.array(fc.array(job, { minLength: 1, maxLength: 4 }), { minLength: 1, maxLength: 2 }), {
    minLength: 1,
    maxLength: 3,
  })
  const state = new State(join(scratch(), "state.db"))
  const property = fc.asyncProperty(limits, roots, fc.integer({ min: 1 }), async (options, trees, seed) => {
    expect(await simulate(options, trees, seed, state)).toEqual({ excess: [], waiting: 0, leases: [] })
  })
  await fc.assert(property, { seed: 5, numRuns: Number(process.env.RUNS ?? 300) })
})
