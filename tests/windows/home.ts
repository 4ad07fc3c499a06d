// A throwaway home as in the other tests, whose programs are the Windows builds. The model server stays on Linux.
import { cpSync, existsSync, mkdirSync } from "node:fs"
import { join, relative, win32 } from "node:path"
import { makeHome } from "../support/home.ts"
import { builds, debian, folderOf } from "./setup.ts"

const DRIVE = join(debian, "wine", "drive_c")
const TIMEOUT_MS = 150_000

export const toWindows = (path) => win32.join("C:\\", relative(DRIVE, path))
export const toLinux = (path) => join(DRIVE, path.slice(3).replaceAll("\\", "/"))
export const bun = win32.join("Z:", folderOf(builds.bun), "bin", "bun.exe")

export function windowsHome(host, options) {
  const home = makeHome(host, options)
  const binary = win32.join("Z:", folderOf(builds[host.major]), "bin", "opencode.exe")
  const profile = toWindows(home.home)
  const launcher = join(home.home, "launch.ts")
  cpSync(join(import.meta.dir, "launch.ts"), launcher)
  mkdirSync(join(home.home, "Temp"))

  // HOME is left unset, as it is on Windows.
  const variables = {
    ...Object.fromEntries(Object.entries(home.env).filter(([name]) => name.startsWith("OPENCODE_"))),
    OPENCODE_MODELS_PATH: `${profile}\\no-models.json`,
    USERPROFILE: profile,
    APPDATA: `${profile}\\AppData\\Roaming`,
    LOCALAPPDATA: `${profile}\\AppData\\Local`,
    TEMP: `${profile}\\Temp`,
    TMP: `${profile}\\Temp`,
  }

  let jobs = 0
  async function exec(command, { stdin, env } = {}) {
    const job = `job-${++jobs}`
    home.write(job, { command, stdin, cwd: toWindows(home.project), env: { ...variables, ...env } })
    const wine = ["chroot", debian, "env", "-i", "PATH=/usr/bin:/bin", ...process.env.WINE_VARIABLES.split(" "), "wine"]
    const args = [bun, toWindows(launcher), `${profile}\\${job}`]
    const child = home.spawn([...wine, ...args], { timeout: TIMEOUT_MS })
    await child.exited
    if (existsSync(join(home.home, `${job}.result`))) return JSON.parse(home.read(`${job}.result`))
    const said = await Promise.race([child.stderr.text(), Bun.sleep(1000)])
    throw new Error(`${command.join(" ")} did not finish under Wine. ${said ?? ""}`)
  }

  const run = (prompt, { flags = [], env } = {}) =>
    exec([binary, "run", "--auto", "--title", "t", ...host.flags, ...flags], { stdin: prompt, env })

  /** As the README's PowerShell function does it, with the Bun inside the host. */
  function guardrails(args, { at = toWindows(home.config), env } = {}) {
    const script = ["--no-env-file", `--config=${at}/bunfig.toml`, `${at}/bin/guardrails.ts`]
    return exec([binary, ...script, ...args], { env: { BUN_BE_BUN: "1", ...env } })
  }

  return { ...home, profile, binary, exec, run, guardrails }
}
