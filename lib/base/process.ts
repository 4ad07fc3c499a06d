// The one object that a process keeps. 2.x may evaluate a module again for each directory and at a reload, and there
// may be two installs, so whatever must be shared is kept here and not in a module. This file also loads under Node.
import { remember } from "./records.ts"

interface Kept {
  version: string
  /** Tells one install from another. */
  url: string
  values: Map<string, unknown>
}

/** Not read from package.json, which OpenCode 1.x rewrites and `update` then leaves alone. */
export const VERSION = "0.2.0"

const own: Kept = { version: VERSION, url: import.meta.url.replace(/\?.*/, ""), values: new Map() }
const scope = globalThis as unknown as Record<symbol, Kept | undefined>
const KEY = Symbol.for("opencode-guardrails")
scope[KEY] ??= own
const first = scope[KEY]

/** Set if another install, of another version, was loaded first. Its objects may have other shapes, so none is shared. */
export const otherVersion: string | undefined =
  first.version === VERSION || first.url === own.url ? undefined : first.version

/** One value for the whole process, by its name. */
export const keep = <T>(name: string, create: () => T): T =>
  remember((otherVersion ? own : first).values, name, create) as T
