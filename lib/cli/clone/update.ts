// Moves the clone forward. The user's files are never moved or written, so a failure at any point cannot lose them.
import { existsSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { checkout } from "../../base/paths.ts"
import { RESTART } from "../../base/text.ts"
import type { Report } from "../layout.ts"
import { CONCURRENCY_FILE, concurrencyCopy, git, isAsWritten, isNested, shippedFiles } from "./clone.ts"
import { UI_CONFIG } from "./ui.ts"

/** Shipped files that the user, or OpenCode, is expected to change. */
const EDITABLE = [CONCURRENCY_FILE, UI_CONFIG, "package.json", ".gitignore"]

export function update(): Report {
  const [from] = git("rev-parse", "--short", "HEAD")
  git("fetch", "--quiet")
  const copyIsUnedited = isNested && isAsWritten(concurrencyCopy())
  const isTurnedOff = (file: string): boolean => file.startsWith("plugins/") && !existsSync(join(checkout, file))
  const kept = shippedFiles().edited.filter((file) => EDITABLE.includes(file) || isTurnedOff(file))

  // A merge leaves a file alone when the index already holds its new version.
  const stage = (commit: string) => kept.length && git("reset", "--quiet", commit, "--", ...kept)
  try {
    stage("@{upstream}")
    // Every file of the user's is an ignored one here, which git would otherwise feel free to replace.
    git("merge", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--quiet", "@{upstream}")
  } finally {
    stage("HEAD")
  }
  if (copyIsUnedited) writeFileSync(concurrencyCopy().path, concurrencyCopy().text)

  const [to] = git("rev-parse", "--short", "HEAD")
  const outcome = from === to ? `Already up to date, at ${to}.` : `Updated from ${from} to ${to}. ${RESTART}`
  return { data: { from, to, kept }, lines: [...kept.map((file) => `Kept your change to ${file}`), outcome] }
}
