// The first release, taken from this repository's history. Its state must open whole, and it may still be running.
import { cpSync } from "node:fs"
import { join } from "node:path"
import { repo } from "./home.ts"

const COMMIT = "8c8c1f8"

/** Writes its files into `folder`, with the dependency that its first start would fetch. */
export async function extractRelease(folder) {
  await Bun.$`git -C ${repo} archive ${COMMIT} | tar -x -C ${folder}`.quiet()
  cpSync(join(repo, "node_modules", "valibot"), join(folder, "node_modules", "valibot"), { recursive: true })
  return folder
}
