import { existsSync } from "node:fs"
import { join } from "node:path"
import { checkout } from "../base/paths.ts"
import { git } from "./clone/clone.ts"
import type { Report } from "./layout.ts"

/** A clone is updated between releases, so its commit is named too. */
export async function version(): Promise<Report> {
  const { version } = await Bun.file(join(checkout, "package.json")).json()
  const [commit = null] = existsSync(join(checkout, ".git")) ? git("rev-parse", "--short", "HEAD") : []
  return { data: { version, commit }, lines: [`opencode-guardrails ${version}${commit ? ` (${commit})` : ""}`] }
}
