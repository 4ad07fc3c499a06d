// `bun run bench [part…]` prints the tables of docs/performance.md.
import { mkdtempSync, rmSync } from "node:fs"
import { cpus, tmpdir } from "node:os"
import { join } from "node:path"
import { install } from "../support/install.ts"

const PARTS = ["estimate", "fitting", "wire", "budget", "slots", "outcomes", "hosts"]
const chosen = process.argv.length > 2 ? process.argv.slice(2) : PARTS
const unknown = chosen.find((part) => !PARTS.includes(part))
if (unknown) throw new Error(`There is no part "${unknown}". The parts are ${PARTS.join(", ")}.`)

install()
const scratch = mkdtempSync(join(tmpdir(), "guardrails-bench-"))
const env = { ...process.env, GUARDRAILS_SCRATCH: scratch, XDG_STATE_HOME: scratch, XDG_DATA_HOME: scratch }
console.log(`${cpus().length} cores of ${cpus()[0].model}, ${process.platform}, Bun ${Bun.version}`)
for (const part of chosen) {
  console.log(`\n## ${part}\n`)
  const { success } = Bun.spawnSync([process.execPath, join(import.meta.dir, `${part}.ts`)], {
    env,
    stdout: "inherit",
    stderr: "inherit",
  })
  if (!success) process.exitCode = 1
}
rmSync(scratch, { recursive: true })
