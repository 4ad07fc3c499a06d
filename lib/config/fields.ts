// The kinds of value that a config holds, and the check of one layer against them.
// Each schema's message completes "expected …", and its description is what editors show.
import type { GenericSchema } from "valibot"
import { isRecord, ownValue } from "../base/records.ts"
import { withoutPasswords } from "../base/secrets.ts"
import { closest } from "../base/text.ts"
import { v } from "../base/valibot.ts"

export const flag: GenericSchema<boolean> = v.boolean("true or false")

export const name = (expected: string): GenericSchema<string> => v.pipe(v.string(expected), v.nonEmpty(expected))

const MODEL_NAME = '"provider/model"'
export const modelName: GenericSchema<string> = v.pipe(v.string(MODEL_NAME), v.regex(/^[^/]+\/.+$/, MODEL_NAME))

export function number(min: number, max: number = Number.MAX_SAFE_INTEGER): GenericSchema<number> {
  const expected = max === Number.MAX_SAFE_INTEGER ? `a number, ${min} or more` : `a number from ${min} to ${max}`
  return v.pipe(v.number(expected), v.minValue(min, expected), v.maxValue(max, expected))
}

export function whole(min: number, expected: string = `a whole number, ${min} or more`): GenericSchema<number> {
  return v.pipe(v.number(expected), v.integer(expected), v.minValue(min, expected))
}

export const wholeOrNull = (min: number): GenericSchema<number | null> =>
  v.nullable(whole(min, `a whole number, ${min} or more, or null`))

export const oneOf = <const T extends string>(...choices: T[]): GenericSchema<T> =>
  v.picklist(choices, `one of ${choices.map((choice) => `"${choice}"`).join(", ")}`)

/** A key with a default. For an object, `{}` takes the defaults of its keys. */
export const option = <T>(schema: GenericSchema<unknown, T>, fallback: Partial<NoInfer<T>>, description: string) =>
  v.optional(v.pipe(schema, v.description(description)), fallback) as GenericSchema<unknown, T>

/** A key that may stay unset. */
export const unset = <T>(schema: GenericSchema<T>, description: string): GenericSchema<T | undefined> =>
  v.optional(v.pipe(schema, v.description(description)))

export type TeamConfig = { redisUrl?: string; prefix: string; machine?: string }

const REDIS_URL = "a redis:// or rediss:// URL, with any special character of its password percent-encoded"

const redisUrl = v.pipe(
  v.string(REDIS_URL),
  v.url(REDIS_URL),
  v.regex(/^rediss?:\/\/([^/?#\s]*@)?[^/?#\s@]+(\/\d*)?$/, REDIS_URL),
)

/** tripwire and provider-concurrency each have this key, and the variables set it for both. */
export const teamOption = option<TeamConfig>(
  v.object({
    redisUrl: unset(redisUrl, "The team's Redis or Valkey server."),
    prefix: option(name("a name"), "guardrails", "The start of every key, which keeps teams on one server apart."),
    machine: unset(name("a name"), "How the team sees this machine. The default is its host name."),
  }),
  {},
  "A server that shares limits between machines. A project cannot set it.",
)

const TEAM_VARIABLES = {
  OPENCODE_GUARDRAILS_REDIS_URL: "redisUrl",
  OPENCODE_GUARDRAILS_REDIS_PREFIX: "prefix",
  OPENCODE_GUARDRAILS_MACHINE: "machine",
}

export const teamVariables = (env: Record<string, string | undefined>) =>
  Object.entries(TEAM_VARIABLES).flatMap(([source, key]) => {
    const value = env[source]?.trim()
    return value ? { source, path: ["team", key], value } : []
  })

/** One key of a layer, and the value that the schema takes. */
export interface Setting {
  path: string[]
  value: unknown
}

/** A key that is ignored, or with an empty path a whole layer. */
export interface Rejection {
  path: string[]
  reason: string
  /** Set if the key is given twice, or if a project may not set it. */
  kind?: "repeated" | "forbidden"
}

/** What the walk needs to know of valibot's schemas: optional, object and record. */
interface SchemaNode extends GenericSchema {
  wrapped?: SchemaNode
  entries?: Record<string, SchemaNode>
  key?: SchemaNode & { message?: string }
  value?: SchemaNode
}

/** A value as an error quotes it. */
export const shown = (value: unknown): string => {
  const text = typeof value === "number" ? String(value) : withoutPasswords(JSON.stringify(value))
  return text.length > 60 ? `${text.slice(0, 60)}…` : text
}

function unknownKey(key: string, value: unknown, known: string[]): string {
  const meant = closest(key, known)
  const hint = meant ? `did you mean "${meant}"?` : `expected one of ${known.join(", ")}`
  // Nothing tells what an unknown key is for, so any text in it may be a key or a password.
  const mayBeSecret = typeof value !== "number" && typeof value !== "boolean"
  return `unknown key${mayBeSecret ? "" : ` (set to ${shown(value)})`}; ${hint}`
}

/** Goes key by key, so that a bad key costs only itself. */
export function checkLayer(schema: SchemaNode, value: unknown, path: string[] = []): (Setting | Rejection)[] {
  if (value === undefined) return []
  if (schema.type === "optional" && schema.wrapped) return checkLayer(schema.wrapped, value, path)
  const { entries, key: keySchema, value: valueSchema } = schema
  if (!entries && !keySchema) return [checkValue(schema, value, path)]
  if (!isRecord(value)) {
    const keys = entries ? `its keys are ${Object.keys(entries).join(", ")}` : `each key is ${keySchema?.message}`
    return [{ path, reason: `expected an object, got ${shown(value)}; ${keys}` }]
  }

  const seen = new Set<string>()
  const children = Object.entries(value).flatMap(([written, child]): (Setting | Rejection)[] => {
    if (written.toLowerCase() === "$schema" && !path.length) return []
    const key = Object.keys(entries ?? {}).find((known) => known.toLowerCase() === written.toLowerCase()) ?? written
    const at = [...path, key]
    if (seen.has(key)) return [{ path: at, reason: `given again as "${written}"; merge the two`, kind: "repeated" }]
    seen.add(key)
    const badKey = keySchema && v.safeParse(keySchema, key).issues?.[0]
    if (badKey) return [{ path: at, reason: `expected the key to be ${badKey.message}` }]
    const childSchema = entries ? ownValue(entries, key) : valueSchema
    if (childSchema) return checkLayer(childSchema, child, at)
    return [{ path: at, reason: unknownKey(key, child, Object.keys(entries ?? {})) }]
  })
  // A map that is given replaces the default one, even when it is empty.
  return keySchema ? [{ path, value: {} }, ...children] : children
}

function checkValue(schema: SchemaNode, value: unknown, path: string[]): Setting | Rejection {
  const { issues } = v.safeParse(schema, value)
  if (!issues) return { path, value }
  const meant = typeof value === "string" ? plainReadingOf(value, path) : value
  if (v.is(schema, meant)) return { path, value: meant }
  // A secret cannot be found in a URL or a command that is malformed, so none of it is quoted.
  const got = /Url$|^onStop$/.test(path.at(-1) ?? "") ? "" : `, got ${shown(value)}`
  return { path, reason: `expected ${issues[0].message}${got}` }
}

/** People write "$5", "1,000", "true" and "Abort" for 5, 1000, true and "abort", and "80%" for a quota of 80. */
function plainReadingOf(text: string, path: string[]): unknown {
  const word = (path.includes("quota") ? text.replace(/%$/, "") : text).trim().toLowerCase()
  if (/^(\$ ?|-)?([1-9]\d{0,2}(,\d{3})+(\.\d+)?|\d*\.?\d+(e\d+)?)$/.test(word)) return Number(word.replace(/[$,]/g, ""))
  return /^(true|false|null)$/.test(word) ? JSON.parse(word) : word
}

/** The settings as one object. Later ones win. */
export function toObject(settings: Setting[]): object {
  const tree = Object.create(null)
  for (const { path, value } of settings) {
    let node = tree
    for (const key of isRecord(value) ? path : path.slice(0, -1)) {
      node[key] ??= Object.create(null)
      node = node[key]
    }
    if (!isRecord(value)) node[path.at(-1) as string] = value
  }
  return tree
}
