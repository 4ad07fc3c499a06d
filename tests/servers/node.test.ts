// OpenCode Desktop 1.x runs plugins under Node.
import { expect, test } from "bun:test"
import { join } from "node:path"
import { pathToFileURL } from "node:url"
import { copyCheckout } from "../support/home.ts"
import { scratch } from "../support/stage.ts"
import { program } from "./programs.ts"

const stripsTypes = (node) => Bun.spawnSync([node, "-p", "process.features.typescript"]).stdout.includes("strip")
const node = program("node", stripsTypes)

/** Loads the files as 1.x does, and sends a prompt in each session. */
const HOST = `
const toasts = []
const client = { tui: { showToast: async ({ body }) => toasts.push(body.message) } }
const plugins = []
for (const file of process.argv.slice(1)) plugins.push(await (await import(file)).default.server({ client }))
const prompts = []
for (const sessionID of ["ses_a", "ses_a", "ses_b"]) {
  const output = { message: { id: "msg_1" }, parts: [] }
  for (const hooks of plugins) await hooks["chat.message"]({ sessionID }, output)
  prompts.push(output.parts)
}
console.log(JSON.stringify({ toasts, prompts }))`

test.each([
  [["plugins/context-guard.ts", "plugins/tripwire.ts", "plugins/provider-concurrency.ts"]],
  [["plugins/tripwire.ts"]],
  [["index.ts"]],
])("under Node, %j load from a fresh clone and tell each session once that the guards are off", (files) => {
  const clone = scratch()
  copyCheckout(clone)
  const urls = files.map((file) => pathToFileURL(join(clone, file)).href)
  const { stdout, stderr } = Bun.spawnSync([node, "--input-type=module", "-e", HOST, ...urls])
  const off = expect.stringContaining("The guards are OFF")
  expect(stderr.toString().trim().split("\n")).toEqual([off])
  const note = { ignored: true, metadata: { opencodeComment: { comment: off } } }
  expect(JSON.parse(stdout.toString())).toMatchObject({ toasts: [off, off], prompts: [[note], [], [note]] })
})
