// Drives tripwire through its hooks, with no host.
import { tripwire } from "../../lib/budget/guard.ts"
import { callOf, draftOf, entriesOf, outcomeOf, requestOf, sessionOf, stageHost, usageOf } from "./stage.ts"

export const root = sessionOf("root")
export const child = sessionOf("child", root)

/** `stepsUntilStop` gives up at this many, which stands for work that is left alone. */
export const UNSTOPPED = 60

/** A config of tripwire with these hard limits. A limit may also be `{ warn, hard }`. */
export const hard = (limits = {}, rest = {}) => ({
  budgets: Object.fromEntries(
    Object.entries(limits).map(([name, hard]) => [name, typeof hard === "number" ? { hard } : hard]),
  ),
  ...rest,
})

/** Like `map`, but each call ends before the next begins. */
export async function inTurn(items, work) {
  const results = []
  for (const item of items) results.push(await work(item))
  return results
}

/** A call is given as `[tool, input, outcome]`. A step costs a dollar unless its `usage` says otherwise. */
export function start(limits = {}, rest = {}, overrides = {}) {
  const host = stageHost(hard(limits, rest), overrides)
  const guard = tripwire(host)

  /** Returns the refusal, if there is one. */
  function call(session, tool, input, outcome) {
    const made = callOf(session, tool, input)
    const denied = guard.toolStarting(made)
    guard.toolEnded(made, outcomeOf(denied ? { result: denied.message, failed: true, denied } : outcome))
    return denied?.message
  }

  /** Returns the stop, if there is one. */
  async function step(session = root, calls = [], usage = {}) {
    const over = new AbortController()
    const request = requestOf(session, { signal: over.signal })
    const stop = (await guard.admit(request))?.message
    if (stop) return stop
    for (const made of calls) call(session, ...made)
    guard.requestEnded(request, usageOf(usage))
    over.abort()
  }

  async function stepsUntilStop(session = root, callsOf = () => [], usage = {}) {
    let steps = 0
    while (steps < UNSTOPPED && !(await step(session, callsOf(steps), usage))) steps++
    return steps
  }

  /** The user's next prompt, after the session has gone idle. */
  function prompt(session = root) {
    guard.sessionEnded(session)
    guard.prompted(session)
  }

  let drafts = 0
  /** What is added to the newest text of the next step. */
  function line(session = root, model = {}) {
    const entries = entriesOf(...Array(++drafts).fill(["user", "hi"]))
    guard.shape(draftOf(session, entries, model))
    return entries.at(-1).appendTo.suffix
  }

  /** Sends a request past the wire. `endings` collects why the guard ended its answer. */
  async function fly(session = root, { format = "chat", ...fields } = {}) {
    const over = new AbortController()
    const request = requestOf(session, { signal: over.signal, ...fields })
    const endings = []
    const stop = (await guard.admit(request))?.message
    const watcher = guard.watch({ request, format, url: "", body: "", end: (reason) => endings.push(reason) })
    watcher.responded(200, new Headers())
    function end(ending) {
      watcher.ended({ how: "complete", status: 200, contentChars: 0, ...ending })
      over.abort()
    }
    return { request, stop, endings, end, watcher, say: (text, kind = "text") => watcher.content({ kind, text }) }
  }

  const budget = (args, session = root) => guard.command.run(session, args)
  const gauge = (name, session = root) => guard.snapshot(session).budget.gauges.find((one) => one.name === name)
  return { host, guard, call, step, stepsUntilStop, prompt, line, fly, budget, gauge }
}
