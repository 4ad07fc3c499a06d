// This checkout as a git clone, and the files that connect it to a config directory around it.
import { existsSync, lstatSync, mkdirSync, readFileSync, realpathSync, statSync, writeFileSync } from "node:fs"
import { basename, dirname, isAbsolute, join, relative, sep } from "node:path"
import { checkout, globalConfigDirectory, hostConfigDirectory, NESTED_CHECKOUT } from "../../base/paths.ts"

export const CONCURRENCY_FILE = "opencode.concurrency.json"

/** Follows the symbolic links in as much of the path as exists. */
const real = (path: string): string =>
  existsSync(path) ? realpathSync(path) : dirname(path) === path ? path : join(real(dirname(path)), basename(path))

const isAround = (directory: string): boolean => [directory, join(directory, NESTED_CHECKOUT)].includes(checkout)

/** OPENCODE_CONFIG_DIR counts, unless the clone is in the usual directory. */
export const configDirectory: string = [real(globalConfigDirectory())].find(isAround) ?? real(hostConfigDirectory())
export const isNested: boolean = checkout === join(configDirectory, NESTED_CHECKOUT)

/** Returns the output's lines. */
export function git(...args: string[]): string[] {
  // Without this, git would act on a repository further up, such as the user's dotfiles.
  if (!existsSync(join(checkout, ".git"))) {
    throw new Error(`${checkout} is not a git clone. A package is updated and removed through OpenCode.`)
  }
  const { success, stdout, stderr } = Bun.spawnSync(["git", "-c", "core.quotePath=false", ...args], { cwd: checkout })
  if (!success) throw new Error(`git ${args[0]} failed:\n${stderr.toString().trim().replaceAll("\t", "  ")}`)
  return stdout.toString().split("\n").filter(Boolean)
}

/** Keeps `install` and `uninstall` away from any other checkout, such as one that somebody develops in. */
export function requireConfigClone(): void {
  if (isAround(configDirectory)) return
  const nested = join(configDirectory, NESTED_CHECKOUT)
  throw new Error(`This is for a clone at ${configDirectory} or ${nested}, and this copy is at ${checkout}.`)
}

export const hasOwnCommits = (): boolean =>
  git("rev-list", "-1", "--exclude=refs/tags/*", "--all", "--not", "--remotes").length > 0

/** Goes by content, as `git diff` misses an edit that it was told to ignore. CRLF line ends are no edit. */
export function shippedFiles(): { intact: string[]; edited: string[] } {
  const ids = new Map(git("ls-tree", "-r", "HEAD").map((line) => [line.replace(/.*\t/, ""), line.split(/\s/)[2]]))
  const present = [...ids.keys()].filter((file) => lstatSync(join(checkout, file), { throwIfNoEntry: false })?.isFile())
  const onDisk = git("-c", "core.autocrlf=input", "hash-object", "--", ...present)
  const intact = present.filter((file, index) => onDisk[index] === ids.get(file))
  return { intact, edited: [...ids.keys()].filter((file) => !intact.includes(file)) }
}

export interface OwnFile {
  path: string
  text: string
}

/** The one-line file through which OpenCode finds a file in a nested clone's plugins/. */
export function shimFor(file: string): OwnFile {
  const path = join(configDirectory, file)
  // An import starts from where the file really is, and plugins/ may be a symbolic link.
  const route = relative(real(dirname(path)), join(checkout, file)).replaceAll(sep, "/")
  const specifier = route.startsWith("../") || isAbsolute(route) ? route : `./${route}`
  return { path, text: `export { default } from ${JSON.stringify(specifier)}\n` }
}

export const shims = (): OwnFile[] => git("ls-files", "plugins").map(shimFor)

export function writeNew({ path, text }: OwnFile): void {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, text, { flag: "wx" })
}

/** The shipped concurrency file, as it is copied out of a nested clone. */
export const concurrencyCopy = (): OwnFile => ({
  path: join(configDirectory, CONCURRENCY_FILE),
  text: `${git("show", `HEAD:${CONCURRENCY_FILE}`).join("\n")}\n`.replace(
    "./schemas/",
    `./${NESTED_CHECKOUT}/schemas/`,
  ),
})

export const isAsWritten = ({ path, text }: OwnFile): boolean =>
  Boolean(statSync(path, { throwIfNoEntry: false })?.isFile()) && readFileSync(path, "utf8") === text
