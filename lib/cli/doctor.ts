// Says what is wrong, and then what differs from the defaults.
import { existsSync } from "node:fs"
import { isLocal } from "../base/paths.ts"
import { isRecord, valueAt } from "../base/records.ts"
import { grouped, messageOf, providerOf } from "../base/text.ts"
import { type ConfigOrigin, loadConfig } from "../config/layers.ts"
import { hostConfigs, isWireOn } from "../config/opencode.ts"
import { askServer, HOW_TO_RAISE } from "../context/server.ts"
import { PLUGINS } from "../options.ts"
import { spec as concurrency } from "../slots/config.ts"
import { busyCounts, recentLoads, recentSights, runningProcesses, type Sight } from "../store/diagnostics.ts"
import { allLearned, type Learned } from "../store/fits.ts"
import { DAY_MS } from "../store/schema.ts"
import { checkHealth, inspectState, State, statePath } from "../store/state.ts"
import { type Inspected, inspectPlugin, oldCodeNotes, originFor, readTeams, separateEntries } from "./plugins.ts"
import { type Report, sections, timeOf } from "./report.ts"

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
    oldCodeNotes(processes),
    busyNotes(busyCounts(state, Date.now() - WEEK_MS), limited),
    ...[...plugins, wire, servers].map(({ notes }) => notes),
  )
  const settings = plugins.flatMap((plugin) => settingRows(plugin, all))
  const checks = [
    ...(all ? [`State file: ${file.path} is ${file.health}`] : []),
    ...wire.rows,
    ...servers.rows,
    ...teams.map(({ server, problem }) => `Redis: ${server} ${problem ? "cannot be used" : "answers"}`),
  ]
  const parts = Object.entries({
    Problems: problems,
    Notes: notes,
    [`Settings in ${directory}${all ? "" : " that differ from the defaults"}`]: settings,
    "Learned limits": learned.map(learnedRow),
    Plugins: plugins.map((plugin) => pluginRow(plugin, all)),
    Checks: checks,
  }).filter(([, rows]) => rows.length)
  const lines = sections(parts.map(([heading, rows]) => [heading, all ? rows : shortened(rows)]))
  const checked = { wire: wire.data, servers: servers.data, teams }
  return {
    data: { directory, plugins, state: file, learned, problems, notes, processes, ...checked },
    lines: problems.length ? lines : ["No problems found.", "", ...lines],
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
  const origin = all ? ` from ${load?.checkout}` : ""
  return `${name.padEnd(20)}  ${state}${load ? `, loaded ${timeOf(load.at)} in OpenCode ${load.host}${origin}` : ""}`
}

/** `rows` say what was found, and `notes` what the user may want to act on. */
type Check = { data: object; rows: string[]; notes: string[] }

const ASK_TIMEOUT_MS = 1500
/** With this many refusals, a provider is worth a limit. */
const MANY_REFUSALS = 10
const NEED_CONTENT =
  "errors inside streams, the stall and repeated-sentence checks, the spend of titles and cut streams"
const NEED_WIRE = `answering a refusal in the same turn on 1.x, ${NEED_CONTENT}, and exact request pacing`

/** The wire is the plugins' view of the HTTP requests to providers. The records of what it saw come latest first. */
function checkWire(sights: { provider: string; sight: Sight }[]): Check {
  const having = (wanted: Sight) => sights.filter(({ sight }) => sight === wanted).map(({ provider }) => provider)
  const [seen, missed, unreadable] = [having("seen"), having("missed"), having("unreadable")]
  const on = isWireOn() && sights[0]?.sight !== "off"
  const data = { on, seen, missed, unreadable }
  const offNote = `OPENCODE_GUARDRAILS_WIRE=0 turns the wire off. Missing: ${NEED_WIRE}.`
  if (!on) return { data, rows: ["Wire: off"], notes: [offNote] }
  const notes: string[] = []
  if (missed.length) notes.push(`The wire cannot see requests to ${missed.join(", ")}. Missing there: ${NEED_WIRE}.`)
  if (unreadable.length)
    notes.push(`The wire cannot read the format of ${unreadable.join(", ")}. Missing there: ${NEED_CONTENT}.`)
  return { data, rows: [`Wire: on, and ${seen.length ? `sees ${seen.join(", ")}` : "has read no request yet"}`], notes }
}

/** `limited` are the keys of `requestLimits`. */
const isLimited = (provider: string, limited: string[]): boolean =>
  limited.some((name) => providerOf(name) === provider)

export const busyNotes = (counts: { provider: string; refusals: number }[], limited: string[]): string[] =>
  counts
    .filter(({ provider, refusals }) => refusals >= MANY_REFUSALS && !isLimited(provider, limited))
    .map(
      ({ provider, refusals }) =>
        `${provider} was too busy for ${grouped(refusals)} requests in the last week. To pace them, put its limits ` +
        `in opencode.concurrency.json, such as "requestLimits": {"${provider}": {"inFlight": 2}}`,
    )

async function checkServers(origin: ConfigOrigin, limited: string[]): Promise<Check> {
  const servers = await Promise.all(localProviders(origin).map(inspectServer))
  const rows = servers.map(({ provider, address, answers, models }) => {
    const served = models.map(({ name, server, window }) => `, ${server} serves ${name} with ${grouped(window)} tokens`)
    return `Server: ${provider} at ${address} ${answers ? "answers" : "does not answer"}${served.join("")}`
  })
  const narrow = servers
    .flatMap(({ models }) => models)
    .filter(({ window, listed }) => window < listed)
    .map(({ name, server, window, listed }) => {
      const gap = `${name} is listed with ${grouped(listed)} tokens, but ${server} serves ${grouped(window)}`
      return `${gap}. For more, ${HOW_TO_RAISE[server]}.`
    })
  const unlimited = servers.filter(({ provider }) => !isLimited(provider, limited))
  const limits = unlimited.map(({ provider, models }) => `"${provider}": {"inFlight": ${models[0]?.slots ?? 1}}`)
  const suggestion = `To pace every request to a local server, put in opencode.concurrency.json: "requestLimits": {${limits.join(", ")}}`
  return { data: servers, rows, notes: limits.length ? [...narrow, suggestion] : narrow }
}

interface Provider {
  baseURL: string
  models: Record<string, unknown>
}

/** Each version has its own spelling, and 2.x reads both. */
const PROVIDER_KEYS = ["provider", "providers"]

function localProviders(origin: ConfigOrigin): [string, Provider][] {
  const found = new Map<string, Provider>()
  const tables = hostConfigs(origin).flatMap(({ value }) => PROVIDER_KEYS.map((key) => valueAt(value, [key])))
  for (const [provider, entry] of tables.filter(isRecord).flatMap((table) => Object.entries(table))) {
    const below = found.get(provider)
    const baseURL = valueAt(entry, ["options", "baseURL"]) ?? valueAt(entry, ["settings", "baseURL"]) ?? below?.baseURL
    const models = { ...below?.models, ...(valueAt(entry, ["models"]) as object) }
    found.set(provider, { baseURL: String(baseURL ?? ""), models })
  }
  return [...found].filter(([, { baseURL }]) => isLocal(baseURL))
}

async function inspectServer([provider, { baseURL, models }]: [string, Provider]) {
  const request = fetch(baseURL, { redirect: "manual", signal: AbortSignal.timeout(ASK_TIMEOUT_MS) })
  const answers = await request.then(Boolean, () => false)
  const asked = Object.entries(answers ? models : {}).map(async ([key, model]) => {
    const name = `${provider}/${key}`
    const id = String(valueAt(model, ["id"]) ?? valueAt(model, ["modelID"]) ?? key)
    const served = await askServer({ name, id, baseURL })
    return served ? { name, ...served, listed: Number(valueAt(model, ["limit", "context"]) ?? 0) } : []
  })
  return { provider, address: new URL(baseURL).host, answers, models: (await Promise.all(asked)).flat() }
}
