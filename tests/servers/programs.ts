// Finds the real servers' programs, or installs them from conda-forge into a cache outside the repository.
import { existsSync, writeFileSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"

/** The builds for a GPU are several times larger, and macOS has none. */
const CPU_BUILD = process.platform === "linux" ? "=cpu*" : ""
const PACKAGES = {
  ollama: `ollama=0.24.0${CPU_BUILD}`,
  "llama-server": `llama.cpp=9222${CPU_BUILD}`,
  "valkey-server": "valkey-server=9.1.0",
  node: "nodejs=24",
}

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "opencode-guardrails", "servers")

/** The path of a program. An install blocks, so that it counts against no test's time. */
export function program(name, isUsable = (_path) => true) {
  const found = Bun.which(name)
  if (found && isUsable(found)) return found
  const prefix = join(cache, PACKAGES[name].replace(/[^\w.]+/g, "-").replace(/-$/, ""))
  // An install that was interrupted can leave the program without its libraries.
  const complete = join(prefix, "complete")
  if (!existsSync(complete)) {
    if (!Bun.which("micromamba")) throw new Error(`${name} is not on the PATH, nor is micromamba, which installs it`)
    console.error(`Installing ${PACKAGES[name]} from conda-forge into ${prefix}`)
    const where = ["--root-prefix", join(cache, "mamba"), "--prefix", prefix]
    const what = ["--override-channels", "--channel", "conda-forge", PACKAGES[name]]
    const { success, stdout, stderr } = Bun.spawnSync(["micromamba", "create", "--yes", "--quiet", ...where, ...what])
    if (!success) throw new Error(`Installing ${name} failed:\n${stdout}${stderr}`)
    writeFileSync(complete, "")
  }
  return join(prefix, "bin", name)
}
