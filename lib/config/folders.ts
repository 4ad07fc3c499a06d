// The folders that hold config, as each version of OpenCode reads its variables.
import { homedir } from "node:os"
import { join, resolve } from "node:path"
import { globalConfigDirectory, isInside } from "../base/paths.ts"

export type Environment = Record<string, string | undefined>

/** Where OpenCode runs. */
export interface Workplace {
  /** OpenCode's major version. */
  major?: 1 | 2
  /** The root of the project, and the folder in it where OpenCode was started. */
  worktree: string
  directory: string
}

export interface Folder {
  path: string
  ofProject: boolean
}

/** The folders that may hold a plugin's file, the lowest layer first. `own` is the install's config directory. */
export function configFolders(own: string, workplace: Workplace, env: Environment, inProject: boolean): Folder[] {
  const { major, worktree, directory } = workplace
  const ofUser = (path: string): Folder => ({ path, ofProject: false })
  const roots = inProject && readsProjectConfig(workplace, env) ? [worktree, directory] : []
  const project = roots.map((root) => ({ path: join(root, ".opencode"), ofProject: true }))
  if (!env.OPENCODE_CONFIG_DIR) return distinct([ofUser(own), ...project])

  const path = resolve(env.OPENCODE_CONFIG_DIR)
  const chosen = { path, ofProject: path !== own && belongsToProject(path, workplace) }
  const global = globalConfigDirectory()
  if (major !== 2) return distinct([ofUser(global), ofUser(own), ...project, chosen])
  return distinct([chosen, ...(own === global ? [] : [ofUser(own)]), ...project])
}

const distinct = (folders: Folder[]): Folder[] =>
  folders.filter(({ path }, index) => folders.findIndex((other) => other.path === path) === index)

export function readsProjectConfig({ major }: Workplace, env: Environment): boolean {
  const disabled = (major === 2 && env.OPENCODE_CONFIG_PROJECT_DISABLE) || env.OPENCODE_DISABLE_PROJECT_CONFIG
  return !/^(1|true)$/i.test(disabled ?? "")
}

/** A variable may name a folder inside the project, whose files are then still the project's. A home is no project. */
export const belongsToProject = (folder: string, { worktree }: Workplace): boolean =>
  folder !== globalConfigDirectory() && isInside(worktree, folder) && !isInside(worktree, homedir())

export const isWireOn = (): boolean => !/^(0|false|off|no)$/i.test(process.env.OPENCODE_GUARDRAILS_WIRE?.trim() ?? "")
