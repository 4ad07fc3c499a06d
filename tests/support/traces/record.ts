// Records the traces in tests/unit/host/traces anew, from both real hosts.
import { rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { startCase } from "../cases.ts"
import { makeHome, repo, until } from "../home.ts"
import { hosts } from "../hosts.ts"
import { refusal } from "../model-server.ts"
import { serve } from "../serve.ts"

const LONGEST_TEXT = 40
const KEPT_WHOLE = new Set(["read", "error", "responseBody"])
const UNREAD = new Set("tools path headers responseHeaders durable baseURL url".split(" "))

const inTurn = (...replies) => ({ reply: () => replies.shift() })

const scenarios = {
  async tool(start, host) {
    await (await start(inTurn({ calls: [host.shell("echo hello")] }))).prompt("Go")
  },
  async title(start) {
    await (await start({ untitled: true, reply: () => ({ stream: [{ pause: 500 }, "Done."] }) })).prompt("Go")
  },
  async retry(start) {
    await (await start(inTurn(refusal(503, "Busy")))).prompt("Go")
  },
  async refusal(start) {
    await (await start(inTurn(refusal(400, "A bad temperature")))).prompt("Go")
  },
  async subagent(start, host) {
    await (await start(inTurn({ calls: [host.delegate("job")] }))).prompt("Go")
  },
  async compaction(start) {
    const { prompt, api, id } = await start({})
    await prompt("Go")
    await api.compact(id)
  },
  async abort(start) {
    const { prompt, api, id, requests } = await start(inTurn({ stream: ["Half", { pause: Infinity }] }))
    const prompted = prompt("Go")
    await until(() => requests[0]?.chunks)
    await Bun.sleep(500)
    await api.abort(id)
    await prompted
  },
  async rejection(start, host) {
    const { prompt, api, id } = await start(inTurn({ calls: [host.shell("ask me")] }))
    const prompted = prompt("Go")
    await api.answer(await api.asked(id), "reject")
    await prompted
  },
}

/** Leaves out what no adapter reads, and this machine's paths, and numbers the ids. */
function tidy(text, home) {
  const ids = new Map()
  const numbered = (id, kind) => ids.get(id) ?? ids.set(id, `${kind}_${ids.size + 1}`).get(id)
  const shorten = (key, value) => {
    if (UNREAD.has(key)) return undefined
    if (key === "system") return []
    if (key === "provider" || key === "location" || key === "env") return {}
    if (key === "model" && value?.limit) return { providerID: value.providerID, id: value.id }
    return typeof value === "string" && !KEPT_WHOLE.has(key) ? value.slice(0, LONGEST_TEXT) : value
  }
  const plain = text.replaceAll(home, "/home").replace(/\b(ses|msg|prt|evt|per)_\w{20,}/g, numbered)
  return plain.replace(/.+/g, (line) => JSON.stringify(JSON.parse(line), shorten))
}

for (const host of hosts) {
  using home = makeHome(host, { opencode: { permission: { bash: { "ask *": "ask" } } } })
  rmSync(join(home.config, "plugins"), { recursive: true })
  home.write(
    ".config/opencode/plugins/recorded.ts",
    `const { definePlugin } = await import(import.meta.resolve("../lib/plugins.ts"))
    const { recorder } = await import(import.meta.resolve(${JSON.stringify(join(import.meta.dir, "recorder.ts"))}))
    export default recorder(definePlugin("recorded", {}), ${JSON.stringify(join(home.home, "trace"))})`,
  )
  const served = await serve(home)
  for (const [name, scenario] of Object.entries(scenarios)) {
    home.write("trace", "")
    await scenario((script) => startCase(home, served, script), host)
    // Events trail the answer to the prompt.
    await Bun.sleep(1000)
    writeFileSync(
      join(repo, "tests/unit/host/traces", `${name}.${host.major}.jsonl`),
      tidy(home.read("trace"), home.home),
    )
  }
}
