// Gives a guard its host. A long-lived OpenCode is seldom restarted, so the guard is made anew when its config changes.
import { existsSync, statSync } from "node:fs"
import { type ConfigOrigin, loadConfig } from "../config/layers.ts"
import type { CreateGuard, Host } from "../core/contract.ts"
import type { State } from "../store/state.ts"
import type { Member } from "./hub.ts"
import type { Site } from "./plugin.ts"

const stampOf = (files: string[]): string => files.map((file) => existsSync(file) && statSync(file).ctimeMs).join()

const inherited = (variable: string): string =>
  `${variable} was set when OpenCode's background service started, and applies to all its sessions until it restarts.`

export function startGuard(member: Member, create: CreateGuard, place: ConfigOrigin, site: Site, state: State): void {
  const { name } = member
  const { hub, retriesInTurn, isService } = site
  const host: Host = {
    ...place,
    state,
    major: retriesInTurn ? 2 : 1,
    tellModel: () => undefined,
    interrupt: () => undefined,
    changed: () => undefined,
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
