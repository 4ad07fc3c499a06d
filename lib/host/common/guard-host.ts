// Gives a guard its host. A long-lived OpenCode is seldom restarted, so the guard is made anew when its config changes.
import { existsSync, statSync } from "node:fs"
import { type ConfigOrigin, loadConfig } from "../../config/layers.ts"
import type { CreateGuard, Host } from "../../core/contract.ts"
import { signed } from "../../core/guards.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { LoadedGuard } from "../../core/roster.ts"
import type { State } from "../../store/state.ts"

interface Surroundings {
  pipeline: Pipeline
  origin: ConfigOrigin
  state: State
  major: Host["major"]
  isService: boolean
}

const stampOf = (files: string[]): string => files.map((file) => existsSync(file) && statSync(file).ctimeMs).join()

const inherited = (variable: string): string =>
  `${variable} was set when OpenCode's background service started, and applies to all its sessions until it restarts.`

export function startGuard(loaded: LoadedGuard, create: CreateGuard, surroundings: Surroundings): void {
  const { name } = loaded
  const { pipeline, origin, state, major, isService } = surroundings
  const { notices, sessions } = pipeline
  const host: Host = {
    ...origin,
    state,
    major,
    isService,
    configure(spec) {
      const read = loadConfig(spec, origin)
      const stamp = stampOf(read.files)
      loaded.notices = [...read.problems, ...read.advice, ...(isService ? read.variables.map(inherited) : [])]
      loaded.refresh = () => {
        if (stampOf(read.files) !== stamp) loaded.guard = create(host)
      }
      return read
    },
    refresh: () => loaded.refresh?.(),
    notify: (text, session) => notices.send(name, text, session),
    notifyOnce: (text, session) => notices.sendOnce(name, text, session),
    tellModel: ({ id }, text) => void sessions.owned(id)?.forModel.push(text),
    interrupt({ id }, reason) {
      const tracked = sessions.owned(id)
      if (tracked) pipeline.interrupt(tracked, signed(loaded, reason))
    },
    changed: ({ root }) => pipeline.changed(root),
    models: async () => (await pipeline.roster.client?.models()) ?? [],
    keep: (key, make) => pipeline.keep(`${name} ${key}`, make),
  }
  loaded.guard = create(host)
}
