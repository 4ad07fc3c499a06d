// Stands between a real host and a plugin, and logs all that the host hands over, in its order.
import { appendFileSync } from "node:fs"
import { isOfInterest } from "../../../lib/host/v1/events.ts"

export function recorder(plugin, path) {
  const log = (line) => appendFileSync(path, `${JSON.stringify(line)}\n`)
  let flights = 0

  /** Logs a response, and each piece of it as the host reads it. */
  function reading(flight, response) {
    const source = response.body.getReader()
    async function pull(host) {
      const { value, done } = await source.read()
      log({ flight, read: done ? null : Buffer.from(value).toString() })
      if (done) host.close()
      else host.enqueue(value)
    }
    function cancel() {
      log({ flight, cancel: true })
      return source.cancel()
    }
    return response.ok ? new Response(new ReadableStream({ pull, cancel }, { highWaterMark: 0 }), response) : response
  }
  const headOf = async (response) => ({
    status: response.status,
    error: response.ok ? undefined : await response.clone().text(),
  })
  const isTitle = (body) => body.includes("Generate a title for this conversation")

  function heard(event) {
    const { info } = event.properties
    if (event.type === "session.created" && info.parentID) log({ child: info.id, parent: info.parentID })
    if (event.type !== "session.updated" && isOfInterest(event)) log({ event })
  }

  async function server(input) {
    const hooks = await plugin.server(input)
    const inner = globalThis.fetch
    globalThis.fetch = async (url, init) => {
      const session = new Headers(init?.headers).get("x-session-affinity")
      if (!session) return inner(url, init)
      const flight = ++flights
      log({ flight, session, title: isTitle(init.body) })
      init.signal?.addEventListener("abort", () => log({ flight, abort: true }))
      const response = await inner(url, init)
      log({ flight, ...(await headOf(response)) })
      return reading(flight, response)
    }
    const logged = Object.entries(hooks).map(([hook, handler]) => [
      hook,
      (...args) => {
        if (hook === "event") heard(args[0].event)
        else if (hook !== "config" && hook !== "tool.definition") log({ hook, args })
        return handler(...args)
      },
    ])
    return Object.fromEntries(logged)
  }

  function setup(context) {
    if (!context.session) return undefined
    const logging = (owner) => ({
      ...owner,
      hook: (hook, handler) =>
        owner.hook(hook, async (event) => {
          const { request, response, ...plain } = event
          const flight = response && ++flights
          log({ hook, args: [plain], flight, ...(response && (await headOf(response))) })
          await handler(event)
          if (response) event.response = reading(flight, event.response)
        }),
    })
    async function* subscribe(options) {
      for await (const event of context.event.subscribe(options)) {
        log({ event })
        yield event
      }
    }
    async function get(which) {
      const info = await context.session.get(which)
      if (info.parentID) log({ child: info.id, parent: info.parentID })
      return info
    }
    const session = { ...logging(context.session), get }
    return plugin.setup({ ...context, session, tool: logging(context.tool), event: { subscribe } })
  }

  return { id: plugin.id, server, setup }
}
