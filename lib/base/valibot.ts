// A fresh clone has no node_modules, and both hosts silently skip a plugin whose import is missing. So the one runtime
// dependency is fetched here, once, by the Bun inside the host.
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { checkout } from "./paths.ts"
import { keep } from "./process.ts"
import { RESTART } from "./text.ts"

const VERSION = "1.6.0"
const INSTALL_TIMEOUT_MS = 30_000
const modules = join(checkout, "node_modules")

function installed(from: string = checkout): string | undefined {
  const folder = join(from, "node_modules", "valibot")
  const manifest = join(folder, "package.json")
  if (existsSync(manifest) && JSON.parse(readFileSync(manifest, "utf8")).version === VERSION) return folder
  return dirname(from) === from ? undefined : installed(dirname(from))
}

/** Installs in a folder of its own: 1.x rewrites the checkout's package.json, and hosts may start side by side. */
async function install(): Promise<string> {
  mkdirSync(modules, { recursive: true })
  const staging = mkdtempSync(join(modules, ".guardrails-"))
  try {
    await Bun.write(join(staging, "package.json"), JSON.stringify({ dependencies: { valibot: VERSION } }))
    if (existsSync(join(checkout, "bun.lock"))) copyFileSync(join(checkout, "bun.lock"), join(staging, "bun.lock"))
    const child = Bun.spawn([process.execPath, "install", "--ignore-scripts", "--linker=hoisted"], {
      cwd: staging,
      env: { ...process.env, BUN_BE_BUN: "1" },
      stdio: ["ignore", "ignore", "pipe"],
      timeout: INSTALL_TIMEOUT_MS,
    })
    const errors = await new Response(child.stderr).text()
    if (await child.exited) throw new Error(errors.match(/error: (.*)/)?.[1] ?? "the download did not finish")
    const target = join(modules, "valibot")
    if (installed()) return target
    rmSync(target, { recursive: true, force: true })
    renameSync(join(staging, "node_modules", "valibot"), target)
    return target
  } finally {
    rmSync(staging, { recursive: true, force: true })
  }
}

function explain(error: Error): string {
  // Another host may have got there first.
  const folder = installed()
  if (folder) return folder
  const remedy = `To mend it, run the command below. ${RESTART}\n${commandToRun(import.meta.path)}`
  throw new Error(`valibot could not be installed (${error.message}). ${remedy}`)
}

/** Runs a script with the host's Bun, in PowerShell or a POSIX shell, without the folder's .env and bunfig.toml. */
function commandToRun(script: string): string {
  const quoted = (escaped: string, config: string): string =>
    [process.execPath, "--no-env-file", `--config=${config}`, script]
      .map((word) => `'${word.replaceAll("'", escaped)}'`)
      .join(" ")
  return process.platform === "win32"
    ? `$env:BUN_BE_BUN = '1'; & ${quoted("''", join(checkout, "bunfig.toml"))}; Remove-Item Env:BUN_BE_BUN`
    : `BUN_BE_BUN=1 ${quoted("'\\''", "/dev/null")}`
}

// One attempt serves the process, though 2.x may evaluate this module again.
const folder = installed() ?? (await keep(`install ${checkout}`, () => install().catch(explain)))

// By absolute path, because the resolver remembers that the bare name was missing.
export const v: typeof import("valibot") = await import(join(folder, "dist", "index.mjs"))
