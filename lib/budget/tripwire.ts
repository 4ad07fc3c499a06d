// Makes the guard from its config, and tells of a project that loosens the user's limits.
import { digest } from "../base/text.ts"
import type { CreateGuard, Guard } from "../core/contract.ts"
import { loosenings, rulesOf, spec } from "./config.ts"
import { budgetGuard } from "./guard.ts"
import { saveAndForget } from "./memory.ts"

const description = "Show the budget, or raise it: +5, steps +50, reset, off"

export const tripwire: CreateGuard = (host) => {
  const loaded = host.configure(spec)
  const { config, user } = loaded
  if (!config.enabled) saveAndForget(host)
  const off = () =>
    `tripwire is off. To turn it on, set "enabled" in ${spec.file}, and unset OPENCODE_TRIPWIRE_DISABLED.`
  const { runBudget, ...hooks } = config.enabled ? budgetGuard(host, rulesOf(loaded)) : { runBudget: off }
  const guard: Guard = { ...hooks, command: { name: "budget", description, run: runBudget } }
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
