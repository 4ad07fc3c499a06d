// The package has one set of options in opencode.json, and three plugins to share it among.

import { isRecord, ownValue } from "./base/records.ts"
import { closest } from "./base/text.ts"
import { spec as tripwire } from "./budget/config.ts"
import { shown, type TeamConfig } from "./config/fields.ts"
import type { ConfigOrigin, ConfigSpec } from "./config/layers.ts"
import { hostConfigs, type Options, type Workplace, whoseOptions } from "./config/opencode.ts"
import { spec as guard } from "./context/config.ts"
import type { PluginName } from "./core/contract.ts"
import { spec as concurrency } from "./slots/config.ts"

export const SPECS: Record<PluginName, ConfigSpec<{ enabled: boolean; team?: TeamConfig }>> = {
  "context-guard": guard,
  tripwire,
  "provider-concurrency": concurrency,
}

export const PLUGINS = Object.keys(SPECS) as PluginName[]
/** A key outside any section goes to the first of these that has it, so a flat `enabled` is context-guard's. */
const TAKE_FLAT_KEYS: PluginName[] = ["context-guard", "tripwire"]

export const keysOf = (plugin: PluginName): string[] =>
  Object.keys((SPECS[plugin].schema as { entries?: object }).entries ?? {})
const ownerOf = (key: string): PluginName | undefined => TAKE_FLAT_KEYS.find((plugin) => keysOf(plugin).includes(key))

/** One plugin's share of the options that OpenCode gave, whose they are, and what is wrong with them as a whole. */
export function split(given: Options, plugin: PluginName, workplace?: Workplace): Partial<ConfigOrigin> {
  const { projectOptions, userOptions } = workplace ? whoseOptions(given, workplace) : {}
  const faults = [userOptions ?? {}, given].flatMap(faultsIn)
  const repeats = plugin === "tripwire" && workplace && Object.keys(given).length ? repeatsIn(workplace) : []
  const mistakes = faults.flatMap(({ text, meantFor }) => (plugin === "tripwire" && meantFor === plugin ? text : []))
  return {
    options: shareOf(given, plugin),
    projectOptions,
    userOptions: userOptions && shareOf(userOptions, plugin),
    problems: [...faults.map(({ text }) => text), ...repeats],
    mistakes: [...mistakes, ...repeats],
  }
}

/** OpenCode hands over only the last of a key that is given twice. */
const repeatsIn = (workplace: Workplace): string[] =>
  hostConfigs(workplace)
    .flatMap(({ repeats = [] }) => repeats)
    .filter(({ path }) => /^plugins?\.(options\.)?(tripwire|budgets|onHard|prices)(\.|$)/.test(path.join(".")))
    .map(({ path, reason }) => `plugin options in opencode.json: "${path.slice(1).join(".")}": ${reason}`)

function shareOf(options: Options, plugin: PluginName): unknown {
  const flat = Object.fromEntries(Object.entries(options).filter(([key]) => ownerOf(key) === plugin))
  return merge(isRecord(options[plugin]) ? options[plugin] : {}, flat)
}

const faultsIn = (options: Options): { text: string; meantFor: PluginName }[] =>
  Object.entries(options).flatMap(([key, value]) => {
    if (ownValue(SPECS, key) ? isRecord(value) : ownerOf(key)) return []
    const meant = closest(key, [...PLUGINS, ...PLUGINS.flatMap(keysOf)]) ?? ""
    const owner = PLUGINS.find((plugin) => keysOf(plugin).includes(meant))
    const hint = meant
      ? `did you mean "${meant}"${owner && !ownerOf(meant) ? ` in the section "${owner}"` : ""}?`
      : `expected a key of ${TAKE_FLAT_KEYS.join(" or ")}, or a section: ${PLUGINS.join(", ")}`
    const reason = meant === key && !owner ? `expected an object, got ${shown(value)}` : `unknown key; ${hint}`
    const meantFor = owner ?? ((meant || "tripwire") as PluginName)
    return { text: `plugin options in opencode.json: "${key}": ${reason}`, meantFor }
  })

/** Key by key, as the layers of config are. */
function merge(above: unknown, below: unknown): unknown {
  if (!isRecord(above) || !isRecord(below)) return above === undefined ? below : above
  const keys = Object.keys({ ...below, ...above })
  return Object.fromEntries(keys.map((key) => [key, merge(ownValue(above, key), ownValue(below, key))]))
}
