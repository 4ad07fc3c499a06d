// How much a long-lived 1.x server's heap grows with its sessions, by the three guards behind the real adapter.
import { heapStats } from "bun:jsc"
import { definePlugin, loaders } from "../../lib/plugins.ts"
import { logLines } from "../support/media.ts"
import { scratch } from "../support/stage.ts"

const MODEL = { providerID: "local", modelID: "big", id: "big" }
const TOKENS = { input: 5000, output: 10, reasoning: 0, cache: { read: 0, write: 0 } }
const PROMPT = logLines(10_000)

/** One prompt, one read and one step, as the host tells of them. */
async function session(hooks, sessionID) {
  const event = (type, properties) => hooks.event({ event: { type, properties } })
  const partUpdated = (part) => event("message.part.updated", { part: { sessionID, ...part } })
  const message = { id: `msg_${sessionID}`, sessionID, role: "user", model: MODEL, time: { created: 0 } }
  const parts = [{ id: "prt_1", type: "text", text: Buffer.from(sessionID + PROMPT).toString() }]
  await hooks["chat.message"]({ sessionID }, { message, parts })
  await event("session.status", { sessionID, status: { type: "busy" } })
  await hooks["experimental.chat.messages.transform"]({}, { messages: [{ info: message, parts }] })
  await hooks["chat.params"]({ sessionID, agent: "build", model: MODEL, provider: {}, message }, { options: {} })
  await hooks["tool.execute.before"]({ tool: "read", sessionID, callID: "call" }, { args: { filePath: "/" } })
  await partUpdated({ type: "tool", tool: "read", callID: "call", state: { status: "completed", output: "" } })
  await partUpdated({ type: "step-finish", cost: 0.01, tokens: TOKENS })
  await event("session.status", { sessionID, status: { type: "idle" } })
}

/** The megabytes that stay reachable for `count` sessions, after a tenth as many to warm up. */
export async function growthFor(count) {
  const data = (value) => async () => ({ data: value })
  const client = { session: { get: data({}) }, config: { providers: data({ providers: [] }), get: data({}) } }
  const directory = scratch()
  const hooks = await definePlugin("bench", loaders, { configDirectory: directory }).server({
    client,
    directory,
    worktree: directory,
  })
  async function heapAfter(name, sessions) {
    for (let index = 0; index < sessions; index++) await session(hooks, `ses_${name}${index}`)
    await Bun.sleep(100)
    Bun.gc(true)
    return heapStats().heapSize / 1e6
  }
  const before = await heapAfter("warm", count / 10)
  return (await heapAfter("timed", count)) - before
}
