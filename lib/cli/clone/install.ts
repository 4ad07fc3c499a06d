// Connects a nested clone to the config directory around it, and overwrites nothing.
import { existsSync, lstatSync, mkdirSync, rmSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { checkout } from "../../base/paths.ts"
import type { Report } from "../main.ts"
import * as clone from "./clone.ts"

/** A symbolic link that leads nowhere is the user's too. */
const isTaken = (path: string): boolean => existsSync(dirname(path)) && !!lstatSync(path, { throwIfNoEntry: false })

export function install(): Report {
  clone.requireConfigClone()
  if (!clone.isNested)
    return { data: { written: [] }, lines: ["This clone is the config directory, and needs no install."] }
  const shims = clone.shims()
  const missing = shims.filter((shim) => !clone.isAsWritten(shim))
  const inTheWay = missing.flatMap(({ path }) => [path, path.replace(/ts$/, "js")]).filter(isTaken)
  if (inTheWay.length) return refuse(inTheWay, missing.length === shims.length)

  const files = [...missing, clone.concurrencyCopy()].filter(({ path }) => !isTaken(path))
  mkdirSync(join(clone.configDirectory, "plugins"), { recursive: true })
  for (const { path, text } of files) writeFileSync(path, text, { flag: "wx" })
  const written = files.map(({ path }) => path)
  return { data: { written }, lines: [...written.map((path) => `Wrote ${path}`), "Installed. Restart OpenCode."] }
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
