// Makes the guard from its config, refuses prompts while that has a mistake, and tells of a project
// that loosens the user's limits.
import { digest } from "../base/text.ts"
import type { CreateGuard, Guard } from "../core/contract.ts"
import { deny } from "../core/decision.ts"
import { checkNames } from "../core/names.ts"
import { loosenings, rulesOf, spec } from "./config.ts"
import { budgetGuard } from "./guard.ts"
import { saveAndForget } from "./memory.ts"

const description = "Show the budget, or raise it: +5, steps +50, reset, off"

export const tripwire: CreateGuard = (host) => {
  const loaded = host.configure(spec)
  const { config, user, mistakes, isLastGood } = loaded
  if (!config.enabled) saveAndForget(host)
  const off = () =>
    `tripwire is off. To turn it on, set "enabled" in ${spec.file}, and unset OPENCODE_TRIPWIRE_DISABLED.`
  const { runBudget, ...hooks } = config.enabled ? budgetGuard(host, rulesOf(loaded)) : { runBudget: off }
  const guard: Guard = hooks
  const loosened = loosenings(config, user).join("; ")
  const checkPrices = checkNames(host, spec.file, config.enabled ? Object.keys(config.prices) : [])
  /** The sessions whose last prompt met a mistake. Work that was under way goes on with the last good config. */
  const refused = host.keep("refused", () => new Set<string>())
  const why = `a mistake in the config could hide a limit. Mend it and try again.\n${mistakes.join("\n")}`
  return {
    ...guard,
    command: { name: "budget", description, run: mistakes.length ? () => `Nothing changed, as ${why}` : runBudget },
    prompted(session) {
      if (mistakes.length) return void refused.add(session.id)
      refused.delete(session.id)
      guard.prompted?.(session)
    },
    admit(request) {
      const { session } = request
      const isRefused = mistakes.length && (!isLastGood || refused.has(session.id))
      if (isRefused) return deny("bad-config", `Nothing was sent, as ${why}`)
      // The user is told at a request and not at start-up, when there may be nobody to read it.
      if (loosened && host.state.recordOnce(`loosened ${session.root} ${digest(loosened)}`)) {
        host.notify(`This project's config loosens your limits: ${loosened}.`, session)
      }
      // A host that cannot list its models must not keep the request from being judged.
      checkPrices(session).catch(() => undefined)
      return guard.admit?.(request)
    },
  }
}
