// Installs, updates and removes this checkout as a git clone. A file that the user changed is never written or removed.
import * as fs from "node:fs"
import { basename, dirname, isAbsolute, join, relative, sep } from "node:path"
import {
  checkout,
  globalConfigDirectory,
  hostConfigDirectory,
  NESTED_CHECKOUT,
  stateDirectory,
  toolOutputDirectory,
} from "../base/paths.ts"
import { VERSION } from "../base/process.ts"
import { RESTART } from "../base/text.ts"
import type { Report } from "./report.ts"
import { setUiListed, UI_CONFIG } from "./ui-entry.ts"

const CONCURRENCY_FILE = "opencode.concurrency.json"

/** Follows the symbolic links in as much of the path as exists. */
const real = (path: string): string =>
  fs.existsSync(path)
    ? fs.realpathSync(path)
    : dirname(path) === path
      ? path
      : join(real(dirname(path)), basename(path))

/** On Windows, letter case makes no difference. */
const isSame = (path: string, other: string): boolean => !relative(path, other)

const isCloneOf = (directory: string): boolean =>
  isSame(checkout, directory) || isSame(checkout, join(directory, NESTED_CHECKOUT))

/** OPENCODE_CONFIG_DIR counts, unless the clone is in the usual directory. */
const configDirectory: string = [real(globalConfigDirectory())].find(isCloneOf) ?? real(hostConfigDirectory())
const isNested: boolean = isSame(checkout, join(configDirectory, NESTED_CHECKOUT))

/** Returns the output's lines. */
function git(...args: string[]): string[] {
  // Without this, git would act on a repository further up, such as the user's dotfiles.
  if (!fs.existsSync(join(checkout, ".git"))) {
    throw new Error(`${checkout} is not a git clone. A package is updated and removed through OpenCode.`)
  }
  const { success, stdout, stderr } = Bun.spawnSync(["git", "-c", "core.quotePath=false", ...args], { cwd: checkout })
  if (!success) throw new Error(`git ${args[0]} failed:\n${stderr.toString().trim().replaceAll("\t", "  ")}`)
  return stdout.toString().split("\n").filter(Boolean)
}

/** Keeps `install` and `uninstall` away from any other checkout, such as one that somebody develops in. */
function requireConfigClone(): void {
  if (isCloneOf(configDirectory)) return
  const nested = join(configDirectory, NESTED_CHECKOUT)
  throw new Error(`This is for a clone at ${configDirectory} or ${nested}, and this copy is at ${checkout}.`)
}

const hasOwnCommits = (): boolean =>
  git("rev-list", "-1", "--exclude=refs/tags/*", "--all", "--not", "--remotes").length > 0

/** Goes by content, as `git diff` misses an edit that it was told to ignore. CRLF line ends are no edit. */
function shippedFiles(): { intact: string[]; edited: string[] } {
  const ids = new Map(git("ls-tree", "-r", "HEAD").map((line) => [line.replace(/.*\t/, ""), line.split(/\s/)[2]]))
  const present = [...ids.keys()].filter((file) =>
    fs.lstatSync(join(checkout, file), { throwIfNoEntry: false })?.isFile(),
  )
  const onDisk = git("-c", "core.autocrlf=input", "hash-object", "--", ...present)
  const intact = present.filter((file, index) => onDisk[index] === ids.get(file))
  return { intact, edited: [...ids.keys()].filter((file) => !intact.includes(file)) }
}

/** A file that `install` writes outside a nested clone. */
interface OwnFile {
  path: string
  text: string
}

/** The one-line files through which OpenCode finds those in a nested clone's plugins/. */
const shims = (): OwnFile[] =>
  git("ls-files", "plugins").map((file) => {
    const path = join(configDirectory, file)
    // An import starts from where the file really is, and plugins/ may be a symbolic link.
    const route = relative(real(dirname(path)), join(checkout, file)).replaceAll(sep, "/")
    const specifier = route.startsWith("../") || isAbsolute(route) ? route : `./${route}`
    return { path, text: `export { default } from ${JSON.stringify(specifier)}\n` }
  })

/** The shipped concurrency file, as it is copied out of a nested clone. */
function concurrencyCopy(): OwnFile {
  const shipped = `${git("show", `HEAD:${CONCURRENCY_FILE}`).join("\n")}\n`
  const text = shipped.replace("./schemas/", `./${NESTED_CHECKOUT}/schemas/`)
  return { path: join(configDirectory, CONCURRENCY_FILE), text }
}

const isAsWritten = ({ path, text }: OwnFile): boolean =>
  Boolean(fs.statSync(path, { throwIfNoEntry: false })?.isFile()) && fs.readFileSync(path, "utf8") === text

/** A symbolic link that leads nowhere is the user's too. */
const isTaken = (path: string): boolean =>
  fs.existsSync(dirname(path)) && !!fs.lstatSync(path, { throwIfNoEntry: false })

/** Connects a clone to its config directory. */
export async function install(): Promise<Report> {
  requireConfigClone()
  const wanted = isNested ? shims() : []
  const missing = wanted.filter((shim) => !isAsWritten(shim))
  const inTheWay = missing.flatMap(({ path }) => [path, path.replace(/ts$/, "js")]).filter(isTaken)
  if (inTheWay.length) return refuse(inTheWay, missing.length === wanted.length)

  const files = [...missing, ...(isNested ? [concurrencyCopy()] : [])].filter(({ path }) => !isTaken(path))
  for (const { path, text } of files) await Bun.write(path, text)
  const { written: listed, problems } = setUiListed(join(configDirectory, UI_CONFIG), true)
  const written = [...files.map(({ path }) => path), ...listed]
  // Importing this fetches valibot, and throws if it cannot: without it no guard runs.
  const { separateEntries } = await import("./plugins.ts")
  problems.push(...separateEntries({ worktree: process.cwd(), directory: process.cwd() }))
  const outcome = written.length ? `Installed. ${RESTART}` : "It is installed, and nothing had to be written."
  return { data: { written, problems }, lines: [...written.map((path) => `Wrote ${path}`), ...problems, outcome] }
}

function refuse(inTheWay: string[], firstTry: boolean): Report {
  // A clone left behind would fail the next `git clone`. One that holds anything of the user's has to stay.
  const cloneRemoved = firstTry && !git("status", "--porcelain", "--ignored").length && !hasOwnCommits()
  if (cloneRemoved) fs.rmSync(checkout, { recursive: true })
  const lines = [
    "Nothing was installed. Move these out of plugins/:",
    ...inTheWay.map((path) => `  ${path}`),
    cloneRemoved ? "The new clone is removed, so the same command can be run again." : "Then run install again.",
  ]
  return { data: { inTheWay, cloneRemoved }, lines, failed: true }
}

/** Shipped files that the user, or OpenCode, is expected to change. */
const EDITABLE = [CONCURRENCY_FILE, UI_CONFIG, "package.json", ".gitignore"]

/** Only fast-forwards, and moves no file of the user's, so a failure at any point cannot lose one. */
export function update(): Report {
  const [from] = git("rev-parse", "--short", "HEAD")
  git("fetch", "--quiet")
  const copyIsUnedited = isNested && isAsWritten(concurrencyCopy())
  const isTurnedOff = (file: string): boolean => file.startsWith("plugins/") && !fs.existsSync(join(checkout, file))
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
  if (copyIsUnedited) fs.writeFileSync(concurrencyCopy().path, concurrencyCopy().text)

  const [to] = git("rev-parse", "--short", "HEAD")
  const { version: toVersion } = JSON.parse(git("show", "HEAD:package.json").join("\n"))
  const changes = `What changed is in ${join(checkout, "CHANGELOG.md")}`
  const updated = [`Updated from ${VERSION} (${from}) to ${toVersion} (${to}). ${RESTART}`, changes]
  const outcome = from === to ? [`Already up to date, at ${VERSION} (${to}).`] : updated
  const lines = [...kept.map((file) => `Kept your change to ${file}`), ...outcome]
  return { data: { from, to, fromVersion: VERSION, toVersion, kept }, lines }
}

/** Removes what was shipped or written by `install`, as long as nobody has changed it since. */
export function uninstall(): Report {
  requireConfigClone()
  // The .gitignore on disk may be the user's edit of an older one, which does not name the files shipped since.
  const ignored = git("show", "HEAD:.gitignore").map((pattern) => `--exclude=${pattern}`)
  const tracksOwnFiles = [...git("ls-files", "-ci", ...ignored), ...git("ls-files", "opencode.json*")].length
  if (tracksOwnFiles || hasOwnCommits()) {
    throw new Error(
      `Nothing was removed: the git repository in ${checkout} holds commits, stashes or files of your own.`,
    )
  }

  const { intact, edited } = shippedFiles()
  // Under a changed package.json, OpenCode manages node_modules, and other plugins may rely on what is in it.
  const fetched = edited.includes("package.json") ? [] : ["node_modules/valibot"]
  const inside = [...intact, ...fetched, "tests/node_modules", ".git"].map((file) => join(checkout, file))
  const outside = isNested ? [...shims(), concurrencyCopy()] : []
  const removed = [...outside.filter(isAsWritten).map(({ path }) => path), ...inside].filter(fs.existsSync)
  for (const path of removed) {
    fs.rmSync(path, { recursive: true })
    removeIfEmpty(dirname(path))
  }
  const unlisted = setUiListed(join(configDirectory, UI_CONFIG), false).problems

  const candidates = isNested
    ? [...outside.map(({ path }) => path), checkout]
    : edited.map((file) => join(checkout, file))
  const kept = candidates.filter(fs.existsSync)
  const copies = [join(toolOutputDirectory(), "guardrails")].filter(fs.existsSync)
  const lines = [
    ...unlisted,
    ...kept.map((path) => `Kept ${path}, which is not as it was shipped`),
    `Uninstalled. ${RESTART} Spending and learned limits stay in ${stateDirectory()}, which can be deleted.`,
    ...copies.map((folder) => `Copies of texts that were cut stay in ${folder}, which can be deleted too.`),
  ]
  return { data: { removed, kept, copies }, lines }
}

function removeIfEmpty(folder: string): void {
  if (isSame(folder, configDirectory) || !fs.lstatSync(folder).isDirectory() || fs.readdirSync(folder).length) return
  fs.rmdirSync(folder)
  removeIfEmpty(dirname(folder))
}

/** A clone is updated between releases, so its commit is named too. */
export function version(): Report {
  const [commit = null] = fs.existsSync(join(checkout, ".git")) ? git("rev-parse", "--short", "HEAD") : []
  const line = `opencode-guardrails ${VERSION}${commit ? ` (${commit})` : ""}`
  return { data: { version: VERSION, commit }, lines: [line] }
}
