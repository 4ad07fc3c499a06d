// Start here. subagents.ts and requests.ts decide what needs a slot. Each asks pool.ts, which shares one queue with
// other processes through a store. queue.ts says who is next, and waits.ts shows the user what is waiting.
// fallback.ts knows which model stands in for which.
import { keep } from "../base/process.ts"
import { digest } from "../base/text.ts"
import type { TeamConfig } from "../config/fields.ts"
import type { CreateGuard, Guard, Host, Session } from "../core/contract.ts"
import { checkNames } from "../core/names.ts"
import { type LeaseStore, sqliteLeases } from "../store/leases.ts"
import { State } from "../store/state.ts"
import { type Config, namesIn, spec } from "./config.ts"
import { fallBack } from "./fallback.ts"
import { Pool } from "./pool.ts"
import { slotViews } from "./queue.ts"
import { paceRequests } from "./requests.ts"
import { limitSubagents } from "./subagents.ts"
import { showWaits } from "./waits.ts"

export const providerConcurrency: CreateGuard = (host) => {
  const { config } = host.configure(spec)
  const team = config.scope === "team" && config.team.redisUrl ? config.team : undefined
  const sharers = team ? digest(JSON.stringify(team)) : config.scope === "process" ? "process" : "machine"
  const pool = keep(`slots of ${sharers} ${host.state.path}`, () => {
    const local = sqliteLeases(sharers === "process" ? new State() : host.state)
    return new Pool(team ? onTeamServer(team, host.state, local) : local)
  })
  pool.report = config.debug ? (text) => console.warn(`provider-concurrency: ${text}`) : undefined
  return guardOn(pool, host, config)
}

/** Only a team loads the Redis code. A guard must be made at once, so the store waits for the import. */
function onTeamServer(team: TeamConfig, state: State, local: LeaseStore): LeaseStore {
  const store = import("../store/redis/leases.ts").then(({ teamLeases }) => teamLeases(team, state, local))
  return { update: async (decide) => (await store).update(decide) }
}

export function guardOn(pool: Pool, host: Host, config: Config): Guard {
  const waits = showWaits(host, config)
  const subagents = limitSubagents(host, config, pool, waits)
  const requests = paceRequests(host, config, pool, waits)
  const fallback = Object.keys(config.fallback).length ? fallBack(host, config) : undefined
  const checkLimitNames = checkNames(host, spec.file, namesIn(config))
  const { childStarted, toolEnded } = subagents
  function sessionEnded(session: Session, aborted?: boolean): void {
    subagents.sessionEnded(session, aborted)
    waits.forget(session.id)
  }
  // Work that began before the plugin was turned off is still followed to its end.
  if (!config.enabled) return { childStarted, toolEnded, sessionEnded }

  return {
    ...subagents,
    ...requests,
    sessionEnded,
    async admit(request) {
      if (!request.session.ancestors.length) await checkLimitNames(request.session)
      // A request never waits for a subagent's slot while it holds its own, so the two cannot deadlock.
      return (await subagents.admit(request)) ?? requests.admit(request)
    },
    route: fallback?.route,
    requestEnded: fallback?.requestEnded,
    assess: async (request) => ({ ...requests.assess(), ...(await fallback?.assess(request)) }),
    failed: (...failure) => fallback?.failed(...failure) ?? requests.failed(...failure),
    snapshot: (session) => ({
      slots: slotViews(pool.leases),
      waiting: waits.describe(session.id),
      ...fallback?.snapshot(session),
    }),
  }
}
