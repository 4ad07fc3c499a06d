// Connects the limits on subagents and on requests to the host.
import { processWide } from "../base/records.ts"
import type { CreateGuard, Guard, Host } from "../core/contract.ts"
import { checkNames } from "../core/names.ts"
import { sqliteLeases } from "../store/leases-sqlite.ts"
import { State } from "../store/state.ts"
import { type Config, spec } from "./config.ts"
import { Pool } from "./pool.ts"
import { slotViews } from "./queue.ts"
import { paceRequests } from "./requests.ts"
import { limitSubagents } from "./subagents.ts"
import { limitedNames } from "./target.ts"
import { Waits } from "./waits.ts"

export const providerConcurrency: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  const store = () => sqliteLeases(config.scope === "process" ? new State() : host.state)
  const pool = processWide(`slots of ${config.scope}`, () => new Pool(store()))
  pool.report = config.debug ? (text) => console.warn(`provider-concurrency: ${text}`) : undefined
  return guardOn(pool, host, config)
}

export function guardOn(pool: Pool, host: Host, config: Config): Guard {
  const waits = host.keep("waits", () => new Waits())
  const subagents = limitSubagents(host, config, pool, waits)
  const requests = paceRequests(host, config, pool, waits)
  const checkLimitNames = checkNames(host, spec.file, limitedNames(config))

  // Work that began before the plugin was turned off is still followed to its end.
  const following: Guard = {
    childStarted: subagents.childStarted,
    toolEnded: subagents.toolEnded,
    sessionEnded(session, aborted) {
      subagents.sessionEnded(session, aborted)
      requests.sessionEnded(session)
      waits.forget(session.id)
    },
  }
  if (!config.enabled) return following

  return {
    ...following,
    prompted: subagents.prompted,
    toolStarting: subagents.toolStarting,
    async admit(request) {
      if (!request.session.ancestors.length) await checkLimitNames(request.session)
      // A request never waits for a subagent's slot while it holds its own, so the two cannot deadlock.
      return (await subagents.admit(request)) ?? requests.admit(request)
    },
    watch: requests.watch,
    refused: requests.refused,
    snapshot: ({ id }) => ({ slots: slotViews(pool.leases()), waiting: waits.describe(id) }),
  }
}
