// The two ways in which a request comes and its answer goes. Each hands `handle` what came, and a line to answer on.
import { buffer } from "node:stream/consumers"
import { responses } from "./responses.ts"

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value))

export async function overHttp(format, incoming, response, handle) {
  const { url, headers } = incoming
  const bytes = await buffer(incoming)
  const raw = (headers["content-encoding"] === "zstd" ? Bun.zstdDecompressSync(bytes) : bytes).toString()
  const gap = (format.lineEnd ?? "\n").repeat(2)
  const framed = (event) => `${format.namesEvents ? `event: ${event.type}\n` : ""}data: ${asText(event)}${gap}`
  await handle(
    { format, transport: "http", url, headers, raw, body: JSON.parse(raw) },
    {
      onLeave: (listener) => response.once("close", listener),
      refuse(refusal) {
        const body = refusal.body ?? format.errorBody(refusal)
        response.writeHead(refusal.status, { "content-type": "application/json", ...refusal.headers }).end(asText(body))
      },
      accept: (extra) => response.writeHead(200, { "content-type": "text/event-stream", ...extra }).flushHeaders(),
      send: (events) => events.length && response.write(events.map(framed).join("")),
      comment: (text) => response.write(`: ${text}${gap}`),
      raw: (text) => response.write(text),
      end: () => response.end(),
      drop: () => incoming.socket.end(),
    },
  )
}

export function overSocket(socket, { url, headers }, handle) {
  // As at OpenAI, a connection remembers only its latest response.
  let previous: { id: string; items: unknown[] } | undefined
  let leave = () => {}
  const refuse = ({ body, headers, ...refusal }) => {
    const { error } = body === undefined ? responses.errorBody(refusal) : asObject(body)
    socket.send(JSON.stringify({ type: "error", status: refusal.status, error, headers }))
  }
  socket.on("close", () => leave())
  socket.on("message", (data) => {
    const raw = data.toString()
    const body = JSON.parse(raw)
    const continued = body.previous_response_id
    if (continued && continued !== previous?.id) {
      const message = `Previous response with id '${continued}' not found.`
      return refuse({ status: 400, code: "previous_response_not_found", message })
    }
    const input = [...(continued ? previous.items : []), ...body.input]
    previous = undefined
    function send(event) {
      if (event.type === "response.completed")
        previous = { id: event.response.id, items: [...input, ...event.response.output] }
      socket.send(asText(event))
    }
    let open = true
    handle(
      { format: responses, transport: "websocket", url, headers, raw, body, whole: { ...body, input } },
      {
        onLeave: (listener) => {
          leave = listener
        },
        refuse,
        accept: () => {},
        send(events) {
          // The first error ends a response here, so the `response.failed` that follows it over HTTP is not sent.
          for (const event of events) {
            if (open) send(event)
            open &&= !/^(error|response\.(completed|incomplete|failed))$/.test(event.type)
          }
        },
        comment: (text) => socket.ping(text),
        raw: (text) => socket.send(text),
        end: () => open && socket.close(),
        drop: () => socket.terminate(),
      },
    )
  })
}

/** A frame has no room for a body that is not an error object, so such a body becomes the message. */
const asObject = (body) => (body.error ? body : { error: { message: asText(body) } })
