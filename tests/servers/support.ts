// Starts real servers on loopback. Declare each with `await using`, which stops it and removes its files.
import { mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { until } from "../support/home.ts"
import { program } from "./programs.ts"
import { OLLAMA_TEMPLATE, tinyModel } from "./tiny-model.ts"

function freePort() {
  const listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } })
  const { port } = listener
  listener.stop(true)
  return port
}

/** `launch(port, ...settings)` gives the arguments and variables. `start` after `stop` keeps the port and the files. */
async function startServer(name, launch, isReady) {
  const binary = program(name)
  const directory = mkdtempSync(join(tmpdir(), `guardrails-${name}-`))
  const logFile = join(directory, "log")
  const port = freePort()
  let child: Bun.Subprocess
  const server = {
    port,
    directory,
    log: () => readFileSync(logFile, "utf8"),
    async start(...settings) {
      const { args, env } = launch(port, ...settings)
      const log = openSync(logFile, "w")
      const variables = { PATH: process.env.PATH, HOME: directory, USERPROFILE: directory, ...env }
      child = Bun.spawn([binary, ...args.map(String)], { cwd: directory, env: variables, stdout: log, stderr: log })
      await until(() => {
        if (child.exitCode !== null) throw new Error(`${name} exited with ${child.exitCode}:\n${server.log()}`)
        return isReady(server)
      })
    },
    async stop() {
      child.kill()
      await child.exited
    },
    async [Symbol.asyncDispose]() {
      await server.stop()
      rmSync(directory, { recursive: true, force: true })
    },
  }
  await server.start()
  return server
}

/** `flags` go to valkey-server, which keeps nothing on disk unless they say so. */
export async function startValkey(...flags) {
  const server = await startServer(
    "valkey-server",
    (port) => ({ args: ["--bind", "127.0.0.1", "--port", port, "--save", "", ...flags] }),
    ({ log }) => log().includes("Ready to accept connections"),
  )
  return Object.assign(server, { url: `redis://127.0.0.1:${server.port}` })
}

const answers = (path) => (server) =>
  fetch(`http://127.0.0.1:${server.port}${path}`).then(
    ({ ok }) => ok,
    () => false,
  )

/** Adds `url`, the base URL as OpenCode is given it, and `post`, which takes a path from the server's root. */
function asModelServer(server) {
  const root = `http://127.0.0.1:${server.port}`
  const post = (path, body) =>
    fetch(root + path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) })
  return Object.assign(server, { root, url: `${root}/v1`, post })
}

/** It has the model `tiny`, not yet loaded. `start` takes another window. */
export async function startOllama(window) {
  const variables = (port) => ({ OLLAMA_HOST: `127.0.0.1:${port}`, OLLAMA_NO_CLOUD: "1" })
  const server = await startServer(
    "ollama",
    (port, tokens = window) => ({ args: ["serve"], env: { ...variables(port), OLLAMA_CONTEXT_LENGTH: `${tokens}` } }),
    answers("/api/version"),
  )
  const lines = [`FROM ${tinyModel()}`, `TEMPLATE """${OLLAMA_TEMPLATE}"""`, "PARAMETER num_thread 1"]
  writeFileSync(join(server.directory, "Modelfile"), lines.join("\n"))
  const env = { HOME: server.directory, USERPROFILE: server.directory, ...variables(server.port) }
  await Bun.$`${program("ollama")} create tiny`.cwd(server.directory).env(env).quiet()
  return asModelServer(server)
}

/** `flags` go to llama-server, which serves the tiny model under any name. */
export async function startLlamaCpp(...flags) {
  const local = ["--host", "127.0.0.1", "--offline", "--threads", 1]
  const launch = (port) => ({ args: ["--model", tinyModel(), "--port", port, ...local, ...flags] })
  return asModelServer(await startServer("llama-server", launch, answers("/health")))
}
