// Puts Wine and the Windows builds of Bun and OpenCode in the user's cache folder, where they stay for the next run.
// Wine 10 is needed, so it gets a Debian 13 of its own.
import { existsSync, mkdirSync, rmSync, statfsSync, writeFileSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"

const NEEDED_BYTES = 3e9
const PROGRAMS = ["debootstrap", "npm", "tar", "unshare", "chroot", "mount"]

export const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "guardrails-windows-tests")
export const debian = join(cache, "debian")

export const builds = {
  bun: "@oven/bun-windows-x64@1.5.0",
  1: "opencode-windows-x64@1.18.32",
  2: "@opencode/cli-windows-x64@2.2.5",
}

/** As seen from inside `debian`. */
export const folderOf = (build) => join("/opt", build.replace(/\W+/g, "-"))

/** What this machine lacks, in words. */
export function unmetNeeds() {
  if (process.platform !== "linux" || process.arch !== "x64") return ["Linux on x64"]
  const needs = PROGRAMS.filter((name) => !Bun.which(name)).map((name) => `${name} on the PATH`)
  if (process.getuid() !== 0) return ["root, for debootstrap and chroot", ...needs]
  if (Bun.which("unshare") && !Bun.spawnSync(["unshare", "--mount", "--pid", "--fork", "true"]).success) {
    needs.push("the right to make namespaces, which a container has only with CAP_SYS_ADMIN")
  }
  mkdirSync(cache, { recursive: true })
  const { bavail, bsize } = statfsSync(cache)
  if (!existsSync(debian) && bavail * bsize < NEEDED_BYTES) needs.push(`3 GB free in ${cache}, or in XDG_CACHE_HOME`)
  return needs
}

function run(command, cwd = cache) {
  const { success, stdout, stderr } = Bun.spawnSync(command, { cwd })
  if (!success) throw new Error(`\`${command.join(" ")}\` failed:\n${`${stdout}${stderr}`.slice(-2000)}`)
  return stdout.toString().trim()
}

/** A step that was interrupted is made again. */
function once(name, step) {
  const marker = join(debian, `${name.replace(/\W+/g, "-")}.done`)
  if (existsSync(marker)) return
  console.log(`Installing ${name} in ${cache}`)
  step()
  writeFileSync(marker, "")
}

export function setUp() {
  once("Debian 13", () => {
    rmSync(debian, { recursive: true, force: true })
    // Its mounts end with the namespace, so the folder is always safe to delete.
    run(["unshare", "--mount", "debootstrap", "--variant=minbase", "trixie", debian])
  })
  once("Wine", () => {
    const install = "apt-get install --yes --no-install-recommends wine wine64 && apt-get clean"
    run(["chroot", debian, "env", "DEBIAN_FRONTEND=noninteractive", "sh", "-c", `apt-get update && ${install}`])
  })
  for (const build of Object.values(builds)) {
    once(build, () => {
      const folder = join(debian, folderOf(build))
      mkdirSync(folder, { recursive: true })
      const tarball = run(["npm", "pack", "--loglevel=error", build], folder)
      run(["tar", "--extract", "--strip-components=1", "--file", tarball], folder)
      rmSync(join(folder, tarball))
    })
  }
}
