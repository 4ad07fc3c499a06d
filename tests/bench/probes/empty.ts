// A plugin with the guards' hooks and nothing in them. It shows the least that any such plugin costs a host.
import { readFileSync, writeFileSync } from "node:fs"

const { hooks, events } = JSON.parse(readFileSync(`${process.env.HOME}/hooks.json`, "utf8"))
const DOMAINS = { "execute.before": "tool", "execute.after": "tool", "create.before": "shell" }

let hooksMs = 0
const report = () => writeFileSync(`${process.env.HOME}/hooks-ms.json`, JSON.stringify(hooksMs))

const nothing = async () => {}

async function timedNothing() {
  const start = performance.now()
  await nothing()
  hooksMs += performance.now() - start
}

async function listen(context, signal) {
  for await (const _ of context.event.subscribe({ types: events, signal }));
}

export default {
  id: "empty",
  server: async () => ({
    ...Object.fromEntries(hooks.map((name) => [name, timedNothing])),
    event: nothing,
    dispose: report,
  }),
  async setup(context) {
    if (!context.session) return undefined
    const unloaded = new AbortController()
    listen(context, unloaded.signal).catch(nothing)
    await Promise.all(hooks.map((name) => context[DOMAINS[name] ?? "session"].hook(name, timedNothing)))
    return () => {
      report()
      unloaded.abort()
    }
  },
}
