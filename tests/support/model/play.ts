// Sends a scripted reply as a format's events.
import { setImmediate, setTimeout } from "node:timers/promises"
import { sign } from "./request.ts"

export const OUTPUT_TOKENS = 10

let lastId = 0

function piecesOf({ stream, reasoning, text, calls = [] }) {
  if (stream) return typeof stream === "function" ? stream() : stream
  const said = text ?? (calls.length ? undefined : "Done.")
  return [reasoning && { reasoning }, said, ...calls.map((call) => ({ call }))].filter(Boolean)
}

function usageOf({ tokens }, { usage, cachedTokens = 0 }) {
  if (usage === false) return undefined
  return { input: tokens, output: OUTPUT_TOKENS, cached: cachedTokens, cacheWrite: 0, reasoning: 0, ...usage }
}

/**
 * A piece of `reply.stream` is a text, or one of `{ reasoning }`, `{ call: [tool, input] }`, `{ comment }`,
 * `{ pause: ms }`, `{ event }` and `{ raw }`. Three end the answer with no finish reason: `{ error }`, which is a message
 * or `{ message, status, code }`; `{ drop: true }`, which breaks the connection; and `{ end: true }`.
 * `line` is the transport. It has `send(events)`, `comment(text)`, `raw(text)`, `end()` and `drop()`.
 */
export async function play(format, request, reply, line) {
  const writer = format.writer({ id: `reply_${++lastId}`, request, usage: usageOf(request, reply) })
  const blocks = []

  function close() {
    const block = blocks.at(-1)
    if (block?.kind === "reasoning") block.signature = reply.signature ?? sign(block.text, request)
    return block ? writer.close(block) : []
  }
  function write(kind, text, name) {
    if (kind === "call" || kind !== blocks.at(-1)?.kind) {
      line.send(close())
      blocks.push({ kind, name, index: blocks.length, id: reply.callId ?? `call_${++lastId}`, text: "" })
      line.send(writer.open(blocks.at(-1)))
    }
    blocks.at(-1).text += text
    line.send(writer.delta(blocks.at(-1), text))
    request.chunks++
  }
  function end(events) {
    request.ended = performance.now()
    line.send(events)
    line.end()
  }

  line.send(writer.start())
  for await (const piece of piecesOf(reply)) {
    // An endless script must let the server notice that the client has left.
    if (reply.stream) await setImmediate()
    if (request.left) return
    if (typeof piece === "string") write("text", piece)
    else if (piece.text) write("text", piece.text)
    else if (piece.reasoning) write("reasoning", piece.reasoning)
    else if (piece.call) write("call", JSON.stringify(piece.call[1]), piece.call[0])
    else if (piece.comment) line.comment(piece.comment)
    else if (piece.event) line.send([piece.event])
    else if (piece.raw) line.raw(piece.raw)
    else if ("pause" in piece) await setTimeout(Math.min(piece.pause, 2 ** 31 - 1), undefined, { ref: false })
    else if (piece.end) return end([])
    else if (piece.drop) return line.drop()
    else if (piece.error) {
      const error = typeof piece.error === "string" ? { message: piece.error } : piece.error
      request.refused = error.message
      return end(writer.error(error))
    } else throw new Error(`A scripted stream has no such piece: ${JSON.stringify(piece)}`)
  }
  if (request.left) return
  const reason = reply.finish ?? (blocks.some(({ kind }) => kind === "call") ? "calls" : "stop")
  end([...close(), ...writer.finish(reason), ...[reply.trailer ?? []].flat()])
}
