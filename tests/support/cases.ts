// Many cases on one running host, as starting a host costs more than most cases do.
import { afterAll } from "bun:test"
import { mkdtempSync } from "node:fs"
import { join } from "node:path"
import { makeHome, markInstalled, writeFile } from "./home.ts"
import { serve } from "./serve.ts"

function makeProject(home, files) {
  const project = mkdtempSync(join(home.home, "project-"))
  Bun.spawnSync(["git", "init", "-q"], { cwd: project })
  for (const [path, content] of Object.entries(files)) writeFile(join(project, path), content)
  markInstalled(join(project, ".opencode"))
  return project
}

/**
 * Opens a session with a script of its own: `reply`, `aside`, `refuse` and `window`, as for the model server.
 * With `files`, as `{ path: content }`, it has a project of its own too, where configs go in ".opencode/".
 * Returns the views of its requests and its subagents', and the API's calls for this session.
 */
export async function startCase(home, served, { files, untitled, model, ...script } = {}) {
  const project = files ? makeProject(home, files) : home.project
  const api = served.in(project)
  const id = await api.create({ untitled })
  return {
    ...home.server.script(id, script),
    home,
    api,
    project,
    id,
    prompt: (text) => api.prompt(id, text, model),
    command: (name, args) => api.command(id, name, args),
    transcript: () => api.transcript(id),
  }
}

/** Call it in a `describe`. It returns `startCase` for one host, which starts with the first test that needs it. */
export function sharedHost(host, options) {
  let home: ReturnType<typeof makeHome> | undefined
  let served: ReturnType<typeof serve> | undefined
  afterAll(() => home?.[Symbol.dispose]())
  return async (script) => {
    home ??= makeHome(host, options)
    served ??= serve(home)
    return startCase(home, await served, script)
  }
}
