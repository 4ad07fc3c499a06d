// Connects a clone to its config directory, and overwrites nothing.
import { existsSync, lstatSync, rmSync } from "node:fs"
import { dirname } from "node:path"
import { checkout } from "../../base/paths.ts"
import { RESTART } from "../../base/text.ts"
import type { Report } from "../layout.ts"
import * as clone from "./clone.ts"
import { listUi } from "./ui.ts"

/** A symbolic link that leads nowhere is the user's too. */
const isTaken = (path: string): boolean => existsSync(dirname(path)) && !!lstatSync(path, { throwIfNoEntry: false })

export async function install(): Promise<Report> {
  clone.requireConfigClone()
  const shims = clone.isNested ? clone.shims() : []
  const missing = shims.filter((shim) => !clone.isAsWritten(shim))
  const inTheWay = missing.flatMap(({ path }) => [path, path.replace(/ts$/, "js")]).filter(isTaken)
  if (inTheWay.length) return refuse(inTheWay, missing.length === shims.length)

  const files = [...missing, ...(clone.isNested ? [clone.concurrencyCopy()] : [])].filter(({ path }) => !isTaken(path))
  for (const file of files) clone.writeNew(file)
  const { written: listed, problems } = listUi()
  const written = [...files.map(({ path }) => path), ...listed]
  // Importing this fetches valibot, and throws if it cannot: without it no guard runs.
  const { separateEntries } = await import("../plugins.ts")
  problems.push(...separateEntries({ worktree: process.cwd(), directory: process.cwd() }))
  const outcome = written.length ? `Installed. ${RESTART}` : "It is installed, and nothing had to be written."
  return { data: { written, problems }, lines: [...written.map((path) => `Wrote ${path}`), ...problems, outcome] }
}

function refuse(inTheWay: string[], firstTry: boolean): Report {
  // A clone left behind would fail the next `git clone`. One that holds anything of the user's has to stay.
  const cloneRemoved = firstTry && !clone.git("status", "--porcelain", "--ignored").length && !clone.hasOwnCommits()
  if (cloneRemoved) rmSync(checkout, { recursive: true })
  const lines = [
    "Nothing was installed. Move these out of plugins/:",
    ...inTheWay.map((path) => `  ${path}`),
    cloneRemoved ? "The new clone is removed, so the same command can be run again." : "Then run install again.",
  ]
  return { data: { inTheWay, cloneRemoved }, lines, failed: true }
}
