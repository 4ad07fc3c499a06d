// Makes the guard from its config, and tells of a project that loosens the user's limits.
import { digest } from "../base/text.ts"
import type { CreateGuard, Guard } from "../core/contract.ts"
import { loosenings, rulesOf, spec } from "./config.ts"
import { enforce } from "./guard.ts"
import { putAway } from "./memory.ts"

const description = "Show the budget, or raise it: +5, steps +50, reset, off"

export const tripwire: CreateGuard = (host) => {
  const loaded = host.configure(spec)
  const { config, user } = loaded
  if (!config.enabled) putAway(host)
  const off = () =>
    `tripwire is off. To turn it on, set "enabled" in ${spec.file}, and unset OPENCODE_TRIPWIRE_DISABLED.`
  const { answer, ...hooks } = config.enabled ? enforce(host, rulesOf(loaded)) : { answer: off }
  const guard: Guard = { ...hooks, command: { name: "budget", description, run: answer } }
  const loosened = loosenings(config, user).join("; ")
  if (!loosened) return guard
  return {
    ...guard,
    // The user is told at a request and not at start-up, when there may be nobody to read it.
    admit(request) {
      if (host.state.recordOnce(`loosened ${request.session.root} ${digest(loosened)}`)) {
        host.notify(`This project's config loosens your limits: ${loosened}.`, request.session)
      }
      return guard.admit?.(request)
    },
  }
}
