// What `doctor` checks beyond the plugins themselves: the wire, local model servers and busy providers.
import { isLocal } from "../base/paths.ts"
import { isRecord, valueAt } from "../base/records.ts"
import { grouped, providerOf } from "../base/text.ts"
import { isWireOn } from "../config/folders.ts"
import type { ConfigOrigin } from "../config/layers.ts"
import { hostConfigs } from "../config/opencode-json.ts"
import { askServer, HOW_TO_RAISE } from "../context/limits/server.ts"
import type { Sight } from "../store/reports.ts"

/** `rows` say what was found, and `notes` what the user may want to act on. */
export interface Check {
  data: object
  rows: string[]
  notes: string[]
}

const ASK_TIMEOUT_MS = 1500
/** With this many refusals, a provider is worth a limit. */
const OFTEN = 10
const NEED_CONTENT =
  "errors inside streams, the stall and repeated-sentence checks, the spend of titles and cut streams"
const NEED_WIRE = `answering a refusal in the same turn on 1.x, ${NEED_CONTENT}, and exact request pacing`

/** `sights` are the latest first. */
export function checkWire(sights: { provider: string; sight: Sight }[]): Check {
  const having = (wanted: Sight) => sights.filter(({ sight }) => sight === wanted).map(({ provider }) => provider)
  const [seen, missed, unreadable] = [having("seen"), having("missed"), having("unreadable")]
  const on = isWireOn() && sights[0]?.sight !== "off"
  const data = { on, seen, missed, unreadable }
  if (!on)
    return { data, rows: ["off"], notes: [`OPENCODE_GUARDRAILS_WIRE=0 turns the wire off. Missing: ${NEED_WIRE}.`] }
  const notes = [
    missed.length ? `The wire cannot see requests to ${missed.join(", ")}. Missing there: ${NEED_WIRE}.` : [],
    unreadable.length
      ? `The wire cannot read the format of ${unreadable.join(", ")}. Missing there: ${NEED_CONTENT}.`
      : [],
  ]
  return {
    data,
    rows: [seen.length ? `on, and sees ${seen.join(", ")}` : "on, and has read no request yet"],
    notes: notes.flat(),
  }
}

/** `limited` are the keys of `requestLimits`. */
const isLimited = (provider: string, limited: string[]): boolean =>
  limited.some((name) => providerOf(name) === provider)

export const busyNotes = (counts: { provider: string; refusals: number }[], limited: string[]): string[] =>
  counts
    .filter(({ provider, refusals }) => refusals >= OFTEN && !isLimited(provider, limited))
    .map(
      ({ provider, refusals }) =>
        `${provider} was too busy for ${grouped(refusals)} requests in the last week. To pace them, put its limits ` +
        `in opencode.concurrency.json, such as "requestLimits": {"${provider}": {"inFlight": 2}}`,
    )

export async function checkServers(origin: ConfigOrigin, limited: string[]): Promise<Check> {
  const servers = await Promise.all(localProviders(origin).map(inspectServer))
  const rows = servers.map(({ provider, address, answers, models }) => {
    const served = models.map(({ name, server, window }) => `, ${server} serves ${name} with ${grouped(window)} tokens`)
    return `${provider} at ${address} ${answers ? "answers" : "does not answer"}${served.join("")}`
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
  provider: string
  baseURL: string
  models: Record<string, unknown>
}

/** Each version has its own spelling, and 2.x reads both. */
function localProviders(origin: ConfigOrigin): Provider[] {
  const found = new Map<string, Provider>()
  const tables = hostConfigs(origin).flatMap(({ value }) => [
    valueAt(value, ["provider"]),
    valueAt(value, ["providers"]),
  ])
  for (const [provider, entry] of tables.filter(isRecord).flatMap((table) => Object.entries(table))) {
    const below = found.get(provider)
    const baseURL = valueAt(entry, ["options", "baseURL"]) ?? valueAt(entry, ["settings", "baseURL"]) ?? below?.baseURL
    const models = { ...below?.models, ...(valueAt(entry, ["models"]) as object) }
    found.set(provider, { provider, baseURL: String(baseURL ?? ""), models })
  }
  return [...found.values()].filter(({ baseURL }) => isLocal(baseURL))
}

async function inspectServer({ provider, baseURL, models }: Provider) {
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
