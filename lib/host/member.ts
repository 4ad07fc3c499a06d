// Gives a guard its host. A long-lived OpenCode is seldom restarted, so the guard is made anew when its config changes.
import { existsSync, statSync } from "node:fs"
import { loadConfig, type Place } from "../config/layers.ts"
import type { State } from "../state/state.ts"
import type { Member } from "./hub.ts"
import type { Site } from "./plugin.ts"
import type { CreateGuard, Host } from "./types.ts"

const stampOf = (files: string[]): string => files.map((file) => existsSync(file) && statSync(file).ctimeMs).join()

const inherited = (variable: string): string =>
  `${variable} was set when OpenCode's background service started, and applies to all its sessions until it restarts.`

export function startGuard(member: Member, create: CreateGuard, place: Place, site: Site, state: State): void {
  const { name } = member
  const { hub, retriesInTurn, isService } = site
  const host: Host = {
    ...place,
    state,
    retriesInTurn,
    configure(spec) {
      const loaded = loadConfig(spec, place)
      const stamp = stampOf(loaded.files)
      member.notices = [...loaded.problems, ...(isService ? loaded.variables.map(inherited) : [])]
      member.refresh = () => {
        if (stampOf(loaded.files) !== stamp) member.guard = create(host)
      }
      return loaded
    },
    notify: (text, session) => hub.notify(name, text, session),
    notifyOnce: (text, session) => hub.notifyOnce(name, text, session),
    models: () => hub.models(),
    keep: (key, make) => hub.keep(`${name} ${key}`, make),
  }
  member.guard = create(host)
}
