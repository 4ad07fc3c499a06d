// A throwaway home with a project, a model server and, unless bare, a copy of this checkout as its config directory.
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs"
import { homedir, tmpdir } from "node:os"
import { dirname, join } from "node:path"
import { hostConfig } from "./host-config.ts"
import { modelServer } from "./model-server.ts"

export const repo = join(import.meta.dir, "..", "..")
const RUN_TIMEOUT_MS = 90_000
const OFFLINE = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "FREE_MODELS"]
const INHERITED = /^(PATH|SSL_|NODE_EXTRA_CA_CERTS|npm_config_registry|https?_proxy|no_proxy)/i

/** A test's host is mostly starting up, where optimising code and collecting garbage early cost more than they save. */
const SHORT_LIVED = {
  BUN_JSC_useFTLJIT: "0",
  BUN_JSC_useConcurrentJIT: "0",
  BUN_JSC_thresholdForJITAfterWarmUp: "2500",
  BUN_JSC_thresholdForOptimizeAfterWarmUp: "100000",
  BUN_JSC_thresholdForOptimizeAfterLongWarmUp: "100000",
  BUN_JSC_thresholdForOptimizeSoon: "100000",
  BUN_JSC_gcMaxHeapSize: String(2 ** 28),
  BUN_GC_TIMER_DISABLE: "1",
  BUN_JSC_numberOfGCMarkers: "1",
  BUN_RUNTIME_TRANSPILER_CACHE_PATH: join(repo, "tests", "node_modules", ".cache", "transpiled"),
}

export function writeFile(path, content) {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content))
}

/** What a clone holds, uncommitted edits included. */
export function copyCheckout(target) {
  const listed = Bun.spawnSync(["git", "ls-files", "-zco", "--exclude-standard"], { cwd: repo }).stdout.toString()
  for (const file of listed.split("\0")) {
    if (file && !file.startsWith("tests/") && existsSync(join(repo, file))) cpSync(join(repo, file), join(target, file))
  }
}

/** Leaves a config directory as after its first start, so that neither a host nor the guards fetch anything. */
export function markInstalled(directory) {
  cpSync(join(repo, "node_modules", "valibot"), join(directory, "node_modules", "valibot"), { recursive: true })
  const dependencies = { "@opencode-ai/plugin": "*", valibot: "*" }
  writeFile(join(directory, "package-lock.json"), { packages: { "": { dependencies } } })
}

export async function until(condition, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${condition}`)
    await Bun.sleep(25)
  }
}

/**
 * `install`: "started" (default; a clone after its first start), "fresh" (a clone with no node_modules), "bare"
 * (no clone, after the host's first start) or "none".
 * `guard`, `tripwire`, `concurrency`: the config files. host-config.ts has the options for the host's own.
 * `stock`: keep the host's catalogue of public models and its engine's settings, which slow a short run.
 * A fresh clone does.
 * `server`: another home's model server. Without it the options also go to a new one.
 * Declare the home with `using`, which removes it.
 */
export function makeHome(host, options = {}) {
  const { install = "started", stock = install === "fresh" } = options
  const home = realpathSync(mkdtempSync(join(tmpdir(), "guardrails-")))
  const config = join(home, ".config", "opencode")
  const project = join(home, "project")
  const server = options.server ?? modelServer({ window: options.context || Infinity, ...options })
  const opencode = hostConfig(server.url, options)
  const children = []

  mkdirSync(project)
  Bun.spawnSync(["git", "init", "-q"], { cwd: project })
  if (existsSync(join(homedir(), ".npmrc"))) cpSync(join(homedir(), ".npmrc"), join(home, ".npmrc"))
  if (install === "started" || install === "fresh") copyCheckout(config)
  if (install === "started" || install === "bare") markInstalled(config)
  writeFile(join(config, "opencode.json"), opencode)
  writeFile(join(home, "no-models.json"), {})
  if (options.guard) writeFile(join(config, "opencode-context-guard.jsonc"), options.guard)
  if (options.tripwire) writeFile(join(config, "opencode-tripwire.jsonc"), options.tripwire)
  if (options.concurrency) writeFile(join(config, "opencode.concurrency.json"), options.concurrency)

  const env = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED.test(name))),
    ...Object.fromEntries(OFFLINE.map((name) => [`OPENCODE_DISABLE_${name}`, "1"])),
    OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS: "true",
    ...(!stock && { OPENCODE_MODELS_PATH: join(home, "no-models.json"), ...SHORT_LIVED }),
    HOME: home,
    USERPROFILE: home,
    PWD: project,
    ...options.env,
  }

  function spawn(command, { stdin, cwd = project, env: extra, timeout = RUN_TIMEOUT_MS } = {}) {
    const child = Bun.spawn(command, {
      cwd,
      env: { ...env, PWD: cwd, ...extra },
      stdin: stdin === undefined ? "ignore" : Buffer.from(stdin),
      stdout: "pipe",
      stderr: "pipe",
      timeout,
      killSignal: "SIGKILL",
    })
    children.push(child)
    return child
  }

  async function exec(command, settings) {
    const child = spawn(command, settings)
    const [stdout, stderr, code] = await Promise.all([child.stdout.text(), child.stderr.text(), child.exited])
    return { code, stdout, output: Bun.stripANSI(stdout + stderr) }
  }

  /** `opencode run`. `flags` such as `-c`; `on` picks another host for the same home; `untitled` has it ask for a title. */
  function run(prompt, { flags = [], on = host, untitled = false, ...settings } = {}) {
    const command = [on.binary, "run", "--auto", ...(untitled ? [] : ["--title", "t"]), ...on.flags, ...flags]
    return exec(command, { stdin: prompt, ...settings })
  }

  return {
    host,
    home,
    config,
    project,
    server,
    model: opencode.model,
    env,
    spawn,
    exec,
    run,
    next: (prompt, { flags = [], ...settings } = {}) => run(prompt, { flags: ["-c", ...flags], ...settings }),
    read: (path) => readFileSync(join(home, path), "utf8"),
    write: (path, content) => writeFile(join(home, path), content),
    [Symbol.dispose]() {
      for (const child of children) child.kill("SIGKILL")
      if (!options.server) server.stop()
      rmSync(home, { recursive: true, force: true, maxRetries: 5 })
    },
  }
}
