// Runs before any test, so that `bun test` works on a fresh clone.
import { afterAll, setDefaultTimeout } from "bun:test"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { install } from "./install.ts"

install()
setDefaultTimeout(180_000)

// No test may touch the real state, data or config of whoever runs it.
const scratch = mkdtempSync(join(tmpdir(), "guardrails-unit-"))
for (const name of ["STATE", "DATA", "CONFIG"]) process.env[`XDG_${name}_HOME`] = join(scratch, name)
for (const name of Object.keys(process.env)) if (name.startsWith("OPENCODE_")) delete process.env[name]
afterAll(() => rmSync(scratch, { recursive: true, force: true }))
