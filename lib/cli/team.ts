// Asks the server of each team that the user's config names.
import { spec as tripwire } from "../budget/config.ts"
import { type ConfigOrigin, type ConfigSpec, loadConfig } from "../config/layers.ts"
import { hostConfigs, optionsOfUser } from "../config/opencode-json.ts"
import type { TeamConfig } from "../config/team.ts"
import type { PluginName } from "../core/contract.ts"
import { split } from "../options.ts"
import { spec as concurrency } from "../slots/config.ts"
import type { LoadRecord } from "../store/loads.ts"
import type { TeamReport } from "../store/redis/report.ts"
import { originFor } from "./origins.ts"

const SPECS: [PluginName, ConfigSpec<{ enabled: boolean; team: TeamConfig }>][] = [
  ["provider-concurrency", concurrency],
  ["tripwire", tripwire],
]

export function readTeams(directory: string, loads: LoadRecord[]): Promise<TeamReport[]> {
  const teams = SPECS.map(([plugin, spec]) => {
    const origin = originFor(plugin, directory, loads)
    return loadConfig(spec, origin.options ? withPasswords(origin, plugin) : origin).user.team
  })
  const distinct = new Map(teams.map((team) => [`${team.redisUrl} ${team.prefix}`, team]))
  const named = [...distinct.values()].filter(({ redisUrl }) => redisUrl)
  return Promise.all(named.map(async (team) => (await import("../store/redis/report.ts")).readTeam(team)))
}

/** Options are recorded without their passwords, so these are read from the user's opencode.json. */
const withPasswords = (origin: ConfigOrigin, plugin: PluginName): ConfigOrigin => ({
  ...origin,
  ...split(optionsOfUser(hostConfigs(origin)), plugin),
})
