// A host that stays up, driven through its HTTP API as the terminal UI drives it.
import { until } from "./home.ts"

const PASSWORD = "test"

async function readUntil(stream, pattern) {
  let text = ""
  for await (const chunk of stream.values({ preventCancel: true })) {
    text += Buffer.from(chunk)
    if (pattern.test(text)) break
  }
  return text
}

const routes = {
  1: ({ call, send, modelOf }) => ({
    create: (title) => call("POST", "/session", { title }),
    prompt: (id, text, model, agent) =>
      call("POST", `/session/${id}/message`, {
        agent,
        parts: [{ type: "text", text }],
        model: model && modelOf(model),
      }),
    command: (id, command, args = "") => call("POST", `/session/${id}/command`, { command, arguments: args }),
    /** What `/budget` shows, which here is a toast. The session needs a project of its own. */
    async budget(id) {
      const events = await send("GET", "/event")
      await call("POST", `/session/${id}/command`, { command: "budget", arguments: "" })
      const shown = await readUntil(events.body, /tui\.toast\.show.*today .*\n/)
      await events.body.cancel()
      return shown
    },
    compact: (id, model) => call("POST", `/session/${id}/summarize`, modelOf(model)),
    shell: (id, command) => call("POST", `/session/${id}/shell`, { agent: "build", command }),
    abort: (id) => call("POST", `/session/${id}/abort`),
    fork: (id) => call("POST", `/session/${id}/fork`, {}),
    messages: (id) => call("GET", `/session/${id}/message`),
    async revertAll(id) {
      const [first] = await call("GET", `/session/${id}/message`)
      await call("POST", `/session/${id}/revert`, { messageID: first.info.id })
    },
    /** As `/undo` does it. Returns what the terminal UI would put in the prompt box. */
    async undo(id) {
      const { info, parts } = (await call("GET", `/session/${id}/message`)).findLast(({ info }) => info.role === "user")
      await call("POST", `/session/${id}/revert`, { messageID: info.id })
      return parts.flatMap((part) => (part.type === "text" && !part.synthetic ? part.text : [])).join("")
    },
    remove: (id) => call("DELETE", `/session/${id}`),
    permissions: () => call("GET", "/permission"),
    answer: ({ id }, reply) => call("POST", `/permission/${id}/reply`, { reply }),
    // The host answers before it has disposed of the instance.
    async reload() {
      const events = await send("GET", "/global/event")
      await call("POST", "/instance/dispose")
      await readUntil(events.body, /server\.instance\.disposed/)
      await events.body.cancel()
    },
  }),
  2: ({ call, directory, modelOf }) => {
    const at = (id, action, body = {}) => call("POST", `/api/session/${id}/${action}`, body)
    const finished = async (id, action, body) => {
      await at(id, action, body)
      await call("POST", `/api/experimental/session/${id}/wait`)
    }
    const messages = async (id) => (await call("GET", `/api/session/${id}/message?order=desc&limit=200`)).reverse()
    return {
      create: (title) => call("POST", "/api/session", { title, location: { directory } }),
      async prompt(id, text, model) {
        const { providerID, modelID } = modelOf(model)
        if (model) await at(id, "model", { model: { providerID, id: modelID } })
        await finished(id, "prompt", { text })
      },
      command: (id, name, text = "") => finished(id, "command", { name, text }),
      async budget(id) {
        await finished(id, "command", { name: "budget", text: "" })
        return JSON.stringify(await call("GET", `/api/session/${id}/inbox`))
      },
      compact: (id) => finished(id, "compact"),
      shell: (id, command) => finished(id, "shell", { command }),
      abort: (id) => at(id, "interrupt"),
      generate: (id, prompt) => at(id, "generate", { prompt }),
      background: (id) => at(id, "background"),
      fork: (id) => at(id, "fork"),
      messages: async (id) => [...(await messages(id)), ...(await call("GET", `/api/session/${id}/inbox`))],
      async revertAll(id) {
        await at(id, "revert/stage", { messageID: (await messages(id)).find(({ type }) => type === "user").id })
        await at(id, "revert/commit")
      },
      remove: (id) => call("DELETE", `/api/session/${id}`),
      permissions: () => call("GET", "/api/permission/request"),
      answer: ({ id, sessionID }, decision) => at(sessionID, `permission/${id}/reply`, { decision }),
      reload: () => call("POST", "/api/location/reload"),
    }
  },
}

/** Returns the API for the home's project. `api.in(directory)` is the same server's API for another. */
export async function serve(home, { on = home.host } = {}) {
  const env = { OPENCODE_SERVER_PASSWORD: PASSWORD }
  const child = home.spawn([on.binary, "serve", "--hostname", "127.0.0.1", "--port", "0"], { env, timeout: 0 })
  const [url] = (await readUntil(child.stdout, /http:\S+\n/)).match(/http:\S+/)

  /** `name` is "provider/model", or a model of the home's default provider. */
  function modelOf(name = home.model) {
    const [modelID, providerID = home.model.split("/")[0]] = name.split("/").reverse()
    return { providerID, modelID }
  }

  function apiFor(directory) {
    function send(method, path, body) {
      const headers = {
        authorization: `Basic ${btoa(`opencode:${PASSWORD}`)}`,
        "content-type": "application/json",
        "x-opencode-directory": directory,
      }
      return fetch(url + path, { method, headers, body: body && JSON.stringify(body) })
    }
    async function call(method, path, body) {
      const response = await send(method, path, body)
      const text = await response.text()
      // 1.x answers a command that makes no model call with an error.
      if (!response.ok && !path.endsWith("/command")) throw new Error(`${method} ${path}: ${response.status} ${text}`)
      const json = text && JSON.parse(text)
      return on.major === 2 ? json?.data : json
    }
    const api = routes[on.major]({ call, send, directory, modelOf })
    return {
      ...api,
      create: async ({ untitled = false } = {}) => (await api.create(untitled ? undefined : "t")).id,
      fork: async (id) => (await api.fork(id)).id,
      /** Waits until the session asks for a permission. Give that to `answer`, with "once", "always" or "reject". */
      async asked(id) {
        const pending = async () => (await api.permissions()).find(({ sessionID }) => sessionID === id)
        await until(pending)
        return pending()
      },
      /** Everything stored in the session, as JSON. */
      transcript: async (id) => JSON.stringify(await api.messages(id)),
    }
  }
  return { ...apiFor(home.project), in: apiFor, child, url }
}
