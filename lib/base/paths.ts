// Where things are, on this disk and on this network.
import { appendFileSync, existsSync, lstatSync, mkdirSync, realpathSync } from "node:fs"
import { homedir } from "node:os"
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path"
import { messageOf } from "./text.ts"

/** The folder that holds `plugins/` and `lib/`. */
export const checkout: string = dirname(dirname(import.meta.dir))

/** Where a clone lives inside a config directory that was already in use. */
export const NESTED_CHECKOUT = "guardrails"

const xdg = (variable: string, ...fallback: string[]): string => process.env[variable] || join(homedir(), ...fallback)

export const globalConfigDirectory = (): string => join(xdg("XDG_CONFIG_HOME", ".config"), "opencode")

/** A config directory that both versions of OpenCode read. */
export const hostConfigDirectory = (): string => resolve(process.env.OPENCODE_CONFIG_DIR || globalConfigDirectory())

export const stateDirectory = (): string => join(xdg("XDG_STATE_HOME", ".local", "state"), "opencode-guardrails")

export const toolOutputDirectory = (): string =>
  join(xdg("XDG_DATA_HOME", ".local", "share"), "opencode", "tool-output")

/** The folder above the `plugins/` through which OpenCode finds this clone. */
export function cloneConfigDirectory(): string {
  const nested = basename(checkout) === NESTED_CHECKOUT && existsSync(join(dirname(checkout), "plugins"))
  return nested ? dirname(checkout) : checkout
}

/** A path from a config file: `~` is the home directory, and a relative path starts at `directory`. */
export const expandPath = (path: string, directory: string): string =>
  resolve(
    directory,
    path.replace(/^~(?=$|[\\/])/, () => homedir()),
  )

/** The folder and all above it, the innermost first. */
export const foldersUpFrom = (folder: string): string[] =>
  dirname(folder) === folder ? [folder] : [folder, ...foldersUpFrom(dirname(folder))]

/** The root of the git repository that holds the folder, if one does. */
export const repositoryOf = (folder: string): string | undefined =>
  foldersUpFrom(folder).find((above) => existsSync(join(above, ".git")))

/** Follows symbolic links, which a repo can hold. A link that leads nowhere yet could lead anywhere. */
export function isInside(root: string, path: string): boolean {
  try {
    if (!existsSync(path)) return !lstatSync(path, { throwIfNoEntry: false }) && isInside(root, dirname(path))
    const route = relative(realpathSync(root), realpathSync(path))
    return route.split(sep)[0] !== ".." && !isAbsolute(route)
  } catch {
    return false
  }
}

/** Loopback, the private ranges, and the shared range that VPNs such as Tailscale use. */
const PRIVATE_IPV4 = /^(0|10|127|192\.168|172\.(1[6-9]|2\d|3[01])|100\.(6[4-9]|[7-9]\d|1[01]\d|12[0-7]))(\.\d+)+$/
const PRIVATE_IPV6 = /^\[(::1?|f[cd]\w\w:.*)\]$/
/** A name with no dot, or with an ending that is kept for private networks. */
const PRIVATE_NAME = /^[\w-]+$|\.(localhost|local|lan|internal|home\.arpa|ts\.net)$/

/** Whether a URL points at this machine or its private network. It goes by the address alone and looks nothing up. */
export function isLocal(url: string | undefined): boolean {
  const host = URL.parse(url ?? "")?.hostname ?? ""
  return [PRIVATE_IPV4, PRIVATE_IPV6, PRIVATE_NAME].some((pattern) => pattern.test(host))
}

/** Appends timestamped JSON Lines. A failure goes to `complain` and disturbs nothing else. */
export function jsonLines(path: string, complain: (text: string) => void): (fields: object) => void {
  return (fields) => {
    try {
      mkdirSync(dirname(path), { recursive: true })
      appendFileSync(path, `${JSON.stringify({ ts: new Date().toISOString(), ...fields })}\n`)
    } catch (error) {
      complain(`The log ${path} cannot be written (${messageOf(error)}). Everything else goes on.`)
    }
  }
}
