// A plugin with the guards' hooks and nothing in them. It shows the least that any such plugin costs a host.
const { hooks, events } = await Bun.file(`${process.env.HOME}/hooks.json`).json()
const DOMAINS = { "execute.before": "tool", "execute.after": "tool", "create.before": "shell" }

const nothing = async () => {}

async function listen(context, signal) {
  for await (const _ of context.event.subscribe({ types: events, signal }));
}

export default {
  id: "empty",
  server: async () => Object.fromEntries([...hooks, "event"].map((name) => [name, nothing])),
  async setup(context) {
    if (!context.session) return undefined
    const unloaded = new AbortController()
    listen(context, unloaded.signal).catch(nothing)
    await Promise.all(hooks.map((name) => context[DOMAINS[name] ?? "session"].hook(name, nothing)))
    return () => unloaded.abort()
  },
}
