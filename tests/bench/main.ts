// `bun run bench [part…]` prints the tables of docs/performance.md.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { cpus, tmpdir } from "node:os"
import { join } from "node:path"
import { install } from "../support/install.ts"
import { table, timed } from "./figures.ts"

const PARTS = ["hosts", "outcomes", "fitting", "estimate", "wire", "budget", "slots", "team", "state"]
const chosen = process.argv.length > 2 ? process.argv.slice(2) : PARTS
const unknown = chosen.find((part) => !PARTS.includes(part))
if (unknown) {
  console.error(`There is no part "${unknown}". The parts are ${PARTS.join(", ")}.`)
  process.exit(2)
}

install()
const scratch = mkdtempSync(join(tmpdir(), "guardrails-bench-"))
const targets = join(scratch, "targets.jsonl")
writeFileSync(targets, "")
const env = {
  ...process.env,
  GUARDRAILS_SCRATCH: scratch,
  GUARDRAILS_TARGETS: targets,
  XDG_STATE_HOME: scratch,
  XDG_DATA_HOME: scratch,
}

/** Each part has a process of its own, so that none inherits another's heap. */
function run(part) {
  const command = [process.execPath, join(import.meta.dir, `${part}.ts`)]
  if (Bun.spawnSync(command, { env, stdout: "inherit", stderr: "inherit" }).success) return
  console.error(`The part "${part}" failed.`)
  process.exitCode = 1
}

console.log(`${cpus().length} cores of ${cpus()[0].model}, ${process.platform}, Bun ${Bun.version}`)
for (const part of chosen) {
  console.log(`\n## ${part}\n`)
  console.log(`It took ${((await timed(() => run(part))) / 1000).toFixed(0)} s.`)
}
const rows = Bun.JSONL.parse(readFileSync(targets, "utf8"))
if (rows.length) {
  console.log("\n## Targets\n")
  table(["Measure", "Result", "Target", "Verdict", "Floor"], rows)
}
rmSync(scratch, { recursive: true })
