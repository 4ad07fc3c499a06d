// A plugin beside the guards, which adds up for each step the time in each of their hooks, and samples the stack.
import { profile } from "bun:jsc"
import { writeFileSync } from "node:fs"

/** The hooks that run once before each request. */
const ADMISSIONS = ["chat.params", "model.request"]

const SAMPLE_MICROSECONDS = 1000

/** The provider's `fetch` is called from the guards' code on 1.x, and would be called without them too. */
const isOurs = ({ frames }) =>
  frames[0]?.name !== "fetch" && frames.some(({ sourceURL }) => sourceURL?.includes("/opencode/lib/"))

/** Returns a function that ends the sampling, and gives the guards' share of the samples. */
function sample() {
  const ended = Promise.withResolvers()
  const samples = profile(() => ended.promise, SAMPLE_MICROSECONDS)
  return async () => {
    ended.resolve()
    const { traces } = (await samples).stackTraces
    return traces.filter(isOurs).length / traces.length
  }
}

async function start(directory) {
  const { pipelineFor } = await import(import.meta.resolve("../lib/core/pipeline.ts"))
  const pipeline = pipelineFor(directory)
  const steps = [{}]
  let open = 0
  let since = 0

  // Hooks overlap, so a stretch of time counts once, for the hook that ends it.
  function enter() {
    if (!open++) since = performance.now()
  }
  function leave(name) {
    const step = steps.at(-1)
    step[name] = (step[name] ?? 0) + (--open ? 0 : performance.now() - since)
  }
  /** For work that the host does not wait for, where an await would count whatever the host does next. */
  function timedAtOnce(name, work) {
    enter()
    const result = work()
    leave(name)
    return result
  }

  const hook = pipeline.hook.bind(pipeline)
  pipeline.hook = (name, work) => {
    if (name === "event") return timedAtOnce(name, () => hook(name, work))
    enter()
    return hook(name, work).finally(() => {
      leave(name)
      if (ADMISSIONS.includes(name)) steps.push({})
    })
  }

  // The guards hear of an answer while it streams, outside any hook.
  const watch = pipeline.watch.bind(pipeline)
  pipeline.watch = (...flight) => {
    const observer = timedAtOnce("wire", () => watch(...flight))
    const timed = ([name, method]) => [name, (...args) => timedAtOnce("wire", () => method(...args))]
    return Object.fromEntries(Object.entries(observer).map(timed))
  }

  const endSampling = sample()
  return async () =>
    writeFileSync(`${process.env.HOME}/steps.json`, JSON.stringify({ steps, share: await endSampling() }))
}

export default {
  id: "stopwatch",
  server: async ({ directory }) => ({ dispose: await start(directory) }),
  setup: ({ session, location }) => session && start(location.directory),
}
