import { existsSync, lstatSync, realpathSync } from "node:fs"
import { homedir } from "node:os"
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path"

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
