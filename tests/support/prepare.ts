// Runs before any test, so that `bun test` works on a fresh clone.
import { afterAll, afterEach, beforeEach } from "bun:test"
import { mkdtempSync, rmSync } from "node:fs"
import { availableParallelism, tmpdir } from "node:os"
import { join } from "node:path"
import { install } from "./install.ts"

install()

// No test may touch the real state, data or config of whoever runs it.
const scratch = mkdtempSync(join(tmpdir(), "guardrails-unit-"))
process.env.GUARDRAILS_SCRATCH = scratch
process.env.USERPROFILE = scratch
for (const name of ["STATE", "DATA", "CONFIG"]) process.env[`XDG_${name}_HOME`] = join(scratch, name)
for (const name of Object.keys(process.env)) if (name.startsWith("OPENCODE_")) delete process.env[name]
afterAll(() => rmSync(scratch, { recursive: true, force: true }), 60_000)

// A host keeps a core busy, and bunfig.toml cannot lower Bun's 20 tests at once. One more test fills the others' waits.
let freeTurns = Math.min(availableParallelism(), 4) + 1
const waiting = []
beforeEach(() => (freeTurns-- > 0 ? undefined : new Promise((resolve) => waiting.push(resolve))), 1_200_000)
afterEach(() => {
  freeTurns++
  waiting.shift()?.()
})
