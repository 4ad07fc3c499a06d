// The bare hosts understand the tests' model in each format, so that what other tests find is the guards' doing.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { sharedHost } from "../support/cases.ts"
import { occurrences } from "../support/expect.ts"
import { until } from "../support/home.ts"
import { formats } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { png } from "../support/media.ts"
import { rawRefusal } from "../support/model-server.ts"

setDefaultTimeout(180_000)

describe.concurrent.each(hosts)("the model server and a bare OpenCode $version", (host) => {
  const start = sharedHost(host, {
    install: "bare",
    providers: Object.fromEntries(formats.map((name) => [name, name])),
  })

  test.each(formats)("%s carries reasoning, calls, images, usage, an error and an abort", async (name) => {
    const first = { reasoning: "Hm.", calls: [host.read("shot.png")], usage: { input: 900, cached: 300 } }
    const stream = ["Hel", { comment: "alive" }, { pause: 10 }, "lo"]
    const reply = ({ step, last }) => {
      if (last.endsWith("stall")) return { stream: ["Wait", { pause: Infinity }] }
      return [first, { stream }][step] ?? rawRefusal(400, { error: { code: "400", status: "BAD", message: "Nope" } })
    }
    const { home, api, id, requests, prompt, transcript } = await start({ model: `${name}/big`, reply })
    home.write("project/shot.png", png(8, 8))

    await prompt("go")
    const isSocket = name === "websocket" && host.major === 2
    const reasoning = name === "chat" ? [] : [{ text: "Hm.", bound: true }]
    expect(requests).toMatchObject([
      { format: name.replace("websocket", "responses"), transport: isSocket ? "websocket" : "http", last: "go" },
      { prompt: "go", images: [expect.stringContaining("data:image/png")], reasoning, chunks: 2 },
    ])
    expect("previous_response_id" in requests[1].body).toBe(isSocket)
    expect(await transcript()).toMatch(/"input":600,"output":10,.*"read":300.*"Hello"/)

    await prompt("again")
    expect(await transcript()).toContain("Nope")

    const texts = async () => occurrences(await transcript(), '"type":"text"')
    const before = await texts()
    const stalled = prompt("stall")
    // 2.x leaves the connection open if it is aborted before it has begun to read the answer.
    await until(async () => requests.at(-1).chunks && (await texts()) > before)
    expect(requests.at(-1).ended).toBeUndefined()
    await api.abort(id)
    await stalled
    await until(() => requests.at(-1).left)
  })

  test("a case has its own project, where a permission is asked and answered", async () => {
    const reply = ({ step }) => (step < 2 ? { calls: [host.shell(`touch ${step}`)] } : {})
    const { api, id, project, prompt } = await start({
      files: { "opencode.json": { permission: { bash: "ask" } } },
      reply,
    })
    const prompted = prompt("go")
    await api.answer(await api.asked(id), "once")
    await until(() => existsSync(join(project, "0")))
    await api.answer(await api.asked(id), "reject")
    await prompted
    expect(existsSync(join(project, "1"))).toBe(false)
  })
})
