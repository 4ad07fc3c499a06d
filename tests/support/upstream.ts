// A local git repository that stands in for the public one, and the means to run the command against a home.
import { existsSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join, relative } from "node:path"
import { copyCheckout, repo, writeFile } from "./home.ts"

export const BUN_FLAGS = ["--no-env-file", "--config=/dev/null"]

export const scratchFolder = () => realpathSync(mkdtempSync(join(tmpdir(), "guardrails-cli-")))

export function git(cwd, ...args) {
  const author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"]
  const { success, stdout, stderr } = Bun.spawnSync(["git", ...author, ...args], { cwd })
  if (!success) throw new Error(`git ${args.join(" ")} failed: ${stderr}`)
  return stdout.toString().trim()
}

/** The working tree, committed in `folder`. */
export function makeUpstream(folder) {
  copyCheckout(folder)
  return upstreamOf(folder)
}

/** Commits whatever is in `folder`. */
export function upstreamOf(folder) {
  git(folder, "init", "-q")
  git(folder, "add", "-A")
  git(folder, "commit", "-qm", "First release")
  return {
    folder,
    url: `file://${folder}`,
    releaseWorkingTree() {
      git(folder, "rm", "-rq", ".")
      copyCheckout(folder)
      git(folder, "add", "-A")
      git(folder, "commit", "-qm", "The working tree")
    },
    /** `changes` maps a file to a function of its text. */
    release(changes) {
      for (const [file, change] of Object.entries(changes)) {
        const path = join(folder, file)
        writeFile(path, change(existsSync(path) ? readFileSync(path, "utf8") : ""))
        git(folder, "add", "-f", file)
      }
      git(folder, "commit", "-qm", "Next release")
    },
  }
}

/** Every file under `folder` with its bytes, one character each. */
export function filesIn(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
  const paths = files.map((entry) => join(entry.parentPath, entry.name))
  return Object.fromEntries(paths.map((path) => [relative(folder, path), readFileSync(path, "latin1")]))
}

/** A home with no host in it. Declare it with `using`. */
export function commandHome() {
  const home = scratchFolder()

  function guardrails(args, { from = repo, cwd = home, env, flags = BUN_FLAGS } = {}) {
    const { exitCode, stdout, stderr } = Bun.spawnSync(
      [process.execPath, ...flags, join(from, "bin", "guardrails.ts"), ...args],
      {
        cwd,
        env: { PATH: process.env.PATH, HOME: home, USERPROFILE: home, ...env },
      },
    )
    return { code: exitCode, stdout: stdout.toString(), stderr: stderr.toString() }
  }

  return {
    home,
    config: join(home, ".config", "opencode"),
    statePath: join(home, ".local", "state", "opencode-guardrails", "state.db"),
    guardrails,
    json: (args, settings) => JSON.parse(guardrails([...args, "--json"], settings).stdout),
    [Symbol.dispose]: () => rmSync(home, { recursive: true, force: true }),
  }
}
