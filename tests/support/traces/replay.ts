// Plays a recorded trace to a host's adapter, and returns what a guard was told.
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { setImmediate } from "node:timers/promises"
import { pipelineFor } from "../../../lib/core/pipeline.ts"
import { definePlugin } from "../../../lib/plugins.ts"

const URL = "http://127.0.0.1/v1/chat/completions"
const TITLE = JSON.stringify("Generate a title for this conversation:\n")

let replays = 0

function listener(note) {
  const about = ({ kind, retry }) => (retry ? `${kind} again` : kind)
  return {
    prompted: (session) => note(session, "prompt"),
    // Only 2.x shows a title's content.
    shape: ({ session, kind }) => (kind === "title" ? undefined : note(session, "shape")),
    admit(request) {
      note(request.session, `admit ${about(request)}`)
      request.signal.addEventListener("abort", () => note(request.session, `over ${request.kind}`))
    },
    watch: ({ request }) => ({ ended: ({ how }) => note(request.session, `${request.kind} ${how}`) }),
    assess: ({ session }, { status }) => note(session, `refusal ${status}`),
    requestEnded: ({ session, kind }, { cost }) => note(session, `${kind} cost $${cost}`),
    compacted: (session) => note(session, "compacted"),
    toolStarting: ({ session, effect }) => note(session, `start ${effect}`),
    childStarted: ({ session }) => note(session, "child started"),
    toolEnded: ({ session, effect }, { failed }) => note(session, `${effect} ${failed ? "failed" : "ended"}`),
    waitingForUser: (session, waiting) => note(session, waiting ? "asking" : "answered"),
    sessionEnded: (session) => note(session, "idle"),
  }
}

/** Each takes the plugin, and returns how to hand it a hook, an event and a request. */
const connections = {
  async 1(plugin, { directory, parents }) {
    const data = (value) => async () => ({ data: value })
    const client = {
      session: { get: async ({ path }) => ({ data: { parentID: parents[path.id] } }), messages: data([]) },
      config: { providers: data({ providers: [] }), get: data({}) },
      app: { agents: data([]) },
    }
    const realFetch = globalThis.fetch
    globalThis.fetch = (_, { respond }) => respond
    const hooks = await plugin.server({ client, directory, worktree: directory })
    const wrapped = globalThis.fetch
    globalThis.fetch = realFetch
    globalThis[Symbol.for("opencode-guardrails")].values.delete("fetch")
    return {
      hook: ({ hook, args }) => hooks[hook](...args),
      event: (event) => hooks.event({ event }),
      send({ session, title }, respond) {
        const headers = { "x-session-affinity": session }
        return wrapped(URL, { method: "POST", headers, body: title ? TITLE : "{}", respond })
      },
      close: hooks.dispose,
    }
  },
  async 2(plugin, { directory, parents }) {
    const hooks = {}
    const hook = (name, handler) => Object.assign(hooks, { [name]: handler, dispose() {} })
    const events = new TransformStream()
    const writer = events.writable.getWriter()
    const close = await plugin.setup({
      location: { directory, project: { directory } },
      app: { version: "2" },
      session: {
        hook,
        context: async () => [],
        get: async ({ sessionID }) => ({ id: sessionID, parentID: parents[sessionID] }),
      },
      tool: { hook },
      shell: { hook },
      event: { subscribe: () => events.readable },
      model: { list: async () => ({ data: [] }) },
      provider: { transform() {}, get: async () => undefined },
      rpc: { register: async () => ({}) },
    })
    return {
      async hook({ hook, args: [plain] }, response) {
        const event = { ...plain, request: new Request(URL, { method: "POST", body: "{}" }), response }
        await hooks[hook](event)
        return event.response
      },
      event: (event) => writer.write({ ...event, created: Date.now() }),
      close,
    }
  },
}

/** `change` edits the trace's lines first. Returns each session's facts and phases, the root's first. */
export async function replay(name, major, change = (lines) => lines) {
  const directory = `/replay-${++replays}`
  const text = readFileSync(join(import.meta.dir, "../../unit/host/traces", `${name}.${major}.jsonl`), "utf8")
  const lines = change(Bun.JSONL.parse(text.replaceAll('"ses_', `"ses_${replays}_`)))
  const parents = Object.fromEntries(lines.map(({ child, parent }) => [child, parent]))
  const sessions = new Map()
  const note = ({ id }, fact) => void sessions.set(id, [...(sessions.get(id) ?? []), fact])
  const plugin = definePlugin("replay", { tripwire: async () => () => listener(note) })
  const host = await connections[major](plugin, { directory, parents })
  const pipeline = pipelineFor(directory)
  const notices = []
  pipeline.guards.connected.client.show = (notice) => notices.push(notice)

  const flights = {}
  async function fly(line) {
    flights[line.flight] ??= { head: Promise.withResolvers(), body: new TransformStream() }
    const flight = flights[line.flight]
    flight.provider ??= flight.body.writable.getWriter()
    if (line.session) flight.response = host.send(line, flight.head.promise)
    else if (line.status) {
      const response = new Response(line.error ?? flight.body.readable, { status: line.status })
      flight.head.resolve(response)
      flight.response ??= host.hook(line, response)
    } else if (!flight.cancelled) {
      flight.cancelled = line.cancel || line.abort
      const { body } = await flight.response
      flight.reader ??= body.getReader()
      // A provider ends its stream after the last event, though the host does not read that far.
      if (line.cancel) void flight.provider.close()
      if (flight.cancelled) return flight.reader.cancel()
      void (line.read === null ? flight.provider.close() : flight.provider.write(Buffer.from(line.read)))
      await flight.reader.read()
    }
  }

  // As on a host, a hook that waits does not hold up the events.
  const pending = []
  for (const line of lines) {
    pending.push(line.flight ? fly(line) : line.event ? host.event(line.event) : line.hook && host.hook(line))
    for (let turn = 0; turn < 3; turn++) await setImmediate()
  }
  await Promise.all(pending)
  const phases = pipeline.sessions().map(({ working }) => (working ? "working" : "idle"))
  const facts = [...sessions.values()].map((told) => told.join(", "))
  await host.close()
  return { facts, phases, notices }
}
