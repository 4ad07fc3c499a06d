// Starts real servers on loopback. Declare each with `await using`, which stops it and removes its files.
import { mkdtempSync, openSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { until } from "../support/home.ts"
import { program } from "./programs.ts"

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
    log: () => readFileSync(logFile, "utf8"),
    async start(...settings) {
      const { args, env } = launch(port, ...settings)
      const log = openSync(logFile, "w")
      const variables = { PATH: process.env.PATH, HOME: directory, ...env }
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
