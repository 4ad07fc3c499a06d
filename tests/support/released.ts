// The released versions, taken from this repository's history, and work done under them.
import { cpSync } from "node:fs"
import { join } from "node:path"
import { copyCheckout, makeHome, markInstalled, repo } from "./home.ts"
import { serve } from "./serve.ts"
import { scratch } from "./stage.ts"
import { git } from "./upstream.ts"

export const RELEASES = ["8c8c1f8", "0e24645"]
export const LONG_PROMPT = `Keep going. ${"Many more words. ".repeat(20_000)}`

/** False in a shallow clone. */
export const hasReleases = RELEASES.every(
  (commit) => Bun.spawnSync(["git", "-C", repo, "cat-file", "-e", commit]).success,
)

/** Writes its files into `folder`, with the dependency that its first start would fetch. */
export async function extractRelease(folder, commit = RELEASES[0]) {
  await Bun.$`git -C ${repo} archive ${commit} | tar -x -C ${folder}`.quiet()
  cpSync(join(repo, "node_modules", "valibot"), join(folder, "node_modules", "valibot"), { recursive: true })
  return folder
}

function commitAll(folder) {
  git(folder, "add", "-A")
  git(folder, "commit", "-qm", "Release")
}

/** A home with a clone of that release. Its model never finishes, and has a smaller window than the host believes. */
export async function homeOfRelease(host, commit, tripwire) {
  const upstream = await extractRelease(scratch(), commit)
  git(upstream, "init", "-q")
  commitAll(upstream)
  const reply = ({ step }) => ({ calls: [host.shell(`echo ${step}`)] })
  const home = makeHome(host, { install: "none", context: 200_000, window: 64_000, tripwire, reply })
  const clone = join(scratch(), "clone")
  git(upstream, "clone", "-q", upstream, clone)
  cpSync(clone, home.config, { recursive: true })
  markInstalled(home.config)
  const guardrails = (...args) => home.exec([process.execPath, join(home.config, "bin", "guardrails.ts"), ...args])

  function update() {
    git(upstream, "rm", "-qr", ".")
    copyCheckout(upstream)
    commitAll(upstream)
    return guardrails("update")
  }

  /** Works on a prompt that must be cut until it is stopped, and again after a grant of one step. */
  async function workUntilStopped() {
    const api = await serve(home)
    const id = await api.create()
    await api.prompt(id, LONG_PROMPT)
    await api.command(id, "budget", "steps +1")
    await api.prompt(id, "Go on")
    return { api, id }
  }

  return Object.assign(home, { guardrails, update, workUntilStopped })
}
