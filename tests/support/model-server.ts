// A model on loopback, in four formats. It counts true tokens and refuses what real providers refuse.
import { createServer } from "node:http"
import { WebSocketServer } from "ws"
import { anthropic } from "./model/anthropic.ts"
import { chat } from "./model/chat.ts"
import { gemini } from "./model/gemini.ts"
import { play } from "./model/play.ts"
import { describe, malformed } from "./model/request.ts"
import { responses } from "./model/responses.ts"
import { overHttp, overSocket } from "./model/transports.ts"

export { OUTPUT_TOKENS } from "./model/play.ts"
export { textOf } from "./model/request.ts"

const FORMATS = [chat, responses, anthropic, gemini]
const SUMMARY = "## Objective\n- Go on with the work."

/** An error in the format's own envelope. */
export const refusal = (status, message, headers = {}, code) => ({ refusal: { status, message, headers, code } })

/** An error whose body, a text or an object, is sent as it is. */
export const rawRefusal = (status, body, headers = {}) => ({
  refusal: { status, body, headers, message: typeof body === "string" ? body : JSON.stringify(body) },
})

/** Puts off a script's refusals. Even bare, 2.x's `run` can exit 0 if an error comes while it prints a tool's result. */
export const afterPrinting = (reply) => async (request) => {
  const answered = await reply(request)
  if (answered?.refusal) await Bun.sleep(500)
  return answered
}

function tooLong({ format, tokens, maxOutput = 0 }, window) {
  const wanted = tokens + maxOutput
  if (wanted <= window) return undefined
  const messages = {
    chat: `This model's maximum context length is ${window} tokens. You requested ${wanted} tokens.`,
    responses: "Your input exceeds the context window of this model. Please adjust your input and try again.",
    anthropic: `prompt is too long: ${wanted} tokens > ${window} maximum`,
    gemini: `The input token count (${wanted}) exceeds the maximum number of tokens allowed (${window}).`,
  }
  return refusal(400, messages[format], {}, format === "responses" ? "context_length_exceeded" : undefined)
}

async function answer(request, { window = Infinity, reply, aside, refuse }) {
  const fault = malformed(request)
  if (fault) return refusal(400, fault)
  const refused = refuse?.(request) || tooLong(request, window)
  if (refused) return refused
  if (request.kind === "agent") return (await reply?.(request)) ?? {}
  return { text: request.kind === "title" ? "A title" : SUMMARY, ...(await aside?.(request)) }
}

const viewsOf = (requests) => ({
  requests,
  agent: () => requests.filter((request) => request.kind === "agent"),
  children: () => requests.filter((request) => request.child),
  refused: () => requests.filter((request) => request.refused).map((request) => request.refused),
})

/**
 * `reply(request)` scripts the agent, and `aside(request)` titles and summaries. Both may wait. They return a refusal,
 * `{ drop: true }` for no answer at all, or any of:
 * - `text`, `reasoning`, `signature` and `calls: [[tool, input]]`, or `stream` in their place (see model/play.ts);
 * - `usage`: false for none, or any of `{ input, output, cached, cacheWrite, reasoning, cost }`, where `input` and
 *   `output` are totals, and for Chat and Anthropic more `fields` to send as they are;
 * - `trailer`, an event that follows the last one;
 * - `finish: "length"`, and the response's `headers`.
 *
 * `refuse(request)` adds a provider's own rule, for every kind of request.
 * `routes` maps the path of a GET to its JSON, or to a function that returns it.
 */
export function modelServer({ routes = {}, ...script } = {}) {
  const requests = []
  const cases = new Map()

  async function handle(arrival, line) {
    const request = describe(arrival, requests)
    const own = cases.get(request.session) ?? cases.get(request.parent)
    if (own) cases.set(request.session, own)
    requests.push(request)
    own?.requests.push(request)
    line.onLeave(() => {
      if (!request.ended) Object.assign(request, { ended: performance.now(), left: true })
    })
    function drop() {
      request.ended = performance.now()
      line.drop()
    }

    const answered = await answer(request, { ...script, ...own?.script })
    if (answered.refusal) request.refused = answered.refusal.message
    if (request.left) return
    if (answered.drop) return drop()
    if (answered.refusal) {
      request.ended = performance.now()
      return line.refuse(answered.refusal)
    }
    line.accept(answered.headers)
    await play(arrival.format, request, answered, { ...line, drop })
  }

  const server = createServer({ requestTimeout: 0, keepAliveTimeout: 0 }, async (incoming, response) => {
    const [path] = incoming.url.split("?")
    const format = incoming.method === "POST" && FORMATS.find((format) => format.path.test(path))
    if (format) return overHttp(format, incoming, response, handle)
    const route = incoming.method === "GET" ? routes[path] : undefined
    const json = typeof route === "function" ? await route() : route
    if (json === undefined) response.writeHead(404).end("Not found")
    else response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(json))
  })
  const sockets = new WebSocketServer({ server })
  sockets.on("connection", (socket, incoming) => overSocket(socket, incoming, handle))
  server.listen(0, "127.0.0.1")

  function stop() {
    for (const socket of sockets.clients) socket.terminate()
    server.closeAllConnections()
    server.close()
  }

  return {
    url: `http://127.0.0.1:${server.address().port}/v1`,
    ...viewsOf(requests),
    /** Gives a session and its subagents a script of their own, and returns the views of their requests alone. */
    script(session, script) {
      const own = { script, requests: [] }
      cases.set(session, own)
      return viewsOf(own.requests)
    },
    stop,
    [Symbol.dispose]: stop,
  }
}

/** The most requests that were open at one moment. */
export function peak(requests) {
  const openAt = (time) => requests.filter((other) => other.started <= time && time < (other.ended ?? Infinity))
  return Math.max(0, ...requests.map((request) => openAt(request.started).length))
}
