// Says what is wrong, and then what differs from the defaults.
import { existsSync } from "node:fs"
import { grouped, messageOf } from "../base/text.ts"
import { loadConfig } from "../config/layers.ts"
import { PLUGINS } from "../options.ts"
import { spec as concurrency } from "../slots/config.ts"
import { allLearned, type Learned } from "../store/fits.ts"
import { checkHealth, inspectState } from "../store/inspect.ts"
import { recentLoads } from "../store/loads.ts"
import { busyCounts, recentSights, runningProcesses } from "../store/reports.ts"
import { DAY_MS } from "../store/schema.ts"
import { State, statePath } from "../store/state.ts"
import { busyNotes, checkServers, checkWire } from "./checks.ts"
import type { Report } from "./layout.ts"
import { sections, timeOf } from "./layout.ts"
import { originFor } from "./origins.ts"
import { type Inspected, inspectPlugin, oldCodeNotes, separateEntries } from "./plugins.ts"
import { readTeams } from "./team.ts"

const WEEK_MS = 7 * DAY_MS
const SHORT_ROWS = 8
const UNSAFE_START =
  "Started this way, the command reads a folder's .env and runs the code that its bunfig.toml names. " +
  "Replace your alias with the one in docs/command.md."

export async function doctor(all: boolean): Promise<Report> {
  const directory = process.cwd()
  const { state, problem } = openState()
  const [loads, learned, processes] = [recentLoads(state), allLearned(state), runningProcesses(state)]
  const plugins = PLUGINS.map((name) => inspectPlugin(name, directory, loads, !problem))
  const origin = originFor("provider-concurrency", directory, loads)
  const limited = Object.keys(loadConfig(concurrency, origin).config.requestLimits)
  const wire = checkWire(recentSights(state, Date.now() - WEEK_MS))
  const [servers, reports] = await Promise.all([checkServers(origin, limited), readTeams(directory, loads)])
  const teams = reports.map(({ server, prefix, machine, problem }) => ({ server, prefix, machine, problem }))
  const file = { path: statePath(), health: problem ? "unusable" : existsSync(statePath()) ? "sound" : "absent" }

  const problems = distinct(
    problem ?? [],
    ...plugins.map((plugin) => plugin.problems),
    separateEntries(origin),
    plugins.every(({ state }) => state === "removed") ? "The files of all three plugins are gone." : [],
    teams.flatMap(({ problem }) => problem ?? []),
  )
  const notes = distinct(
    ["--no-env-file", "--config"].every((flag) => process.execArgv.join().includes(flag)) ? [] : UNSAFE_START,
    oldCodeNotes(processes, loads),
    busyNotes(busyCounts(state, Date.now() - WEEK_MS), limited),
    ...[...plugins, wire, servers].map(({ notes }) => notes),
  )
  const settings = plugins.flatMap((plugin) => settingRows(plugin, all))
  const checks = [
    ...(all ? [`State file: ${file.path} is ${file.health}`] : []),
    ...wire.rows.map((row) => `Wire: ${row}`),
    ...servers.rows.map((row) => `Server: ${row}`),
    ...teams.map(({ server, problem }) => `Redis: ${server} ${problem ? "cannot be used" : "answers"}`),
  ]
  const parts: [string, string[]][] = [
    ["Problems", problems],
    ["Notes", notes],
    [`Settings in ${directory}${all ? "" : " that differ from the defaults"}`, settings],
    ["Learned limits", learned.map(learnedRow)],
    ["Plugins", plugins.map((plugin) => pluginRow(plugin, all))],
    ["Checks", checks],
  ]
  const shown = parts
    .filter(([, rows]) => rows.length)
    .map(([heading, rows]): [string, string[]] => [heading, all ? rows : shortened(rows)])
  return {
    data: {
      directory,
      plugins,
      state: file,
      learned,
      problems,
      notes,
      processes,
      wire: wire.data,
      servers: servers.data,
      teams,
    },
    lines: [...(problems.length ? [] : ["No problems found.", ""]), ...sections(shown)],
    failed: problems.length > 0,
  }
}

/** A file that cannot be used is a problem to report, and the rest is checked without it. */
function openState(): { state: State; problem?: string } {
  try {
    const state = inspectState("readonly")
    checkHealth(state)
    return { state }
  } catch (error) {
    return { state: new State(), problem: messageOf(error) }
  }
}

const distinct = (...texts: (string | string[])[]): string[] => [...new Set(texts.flat())]

const shortened = (rows: string[]): string[] =>
  rows.length > SHORT_ROWS
    ? [...rows.slice(0, SHORT_ROWS - 1), `${rows.length - SHORT_ROWS + 1} more, which --all shows`]
    : rows

const settingRows = ({ name, settings }: Inspected, all: boolean): string[] =>
  settings
    .filter(({ differs }) => all || differs)
    .map(({ key, value, source }) => {
      const setting = `${key} ${JSON.stringify(value) ?? "unset"}`
      return `${name.padEnd(20)}  ${setting.padEnd(32)}  ${source}`
    })

const learnedRow = ({ model, name, value, expires }: Learned): string =>
  `${model}  ${name} ${grouped(value)}, named by the provider, until ${timeOf(expires)}`

function pluginRow({ name, state, lastLoad: load }: Inspected, all: boolean): string {
  const history = load
    ? `, loaded ${timeOf(load.at)} in OpenCode ${load.host}${all ? ` from ${load.checkout}` : ""}`
    : ""
  return `${name.padEnd(20)}  ${state}${history}`
}
