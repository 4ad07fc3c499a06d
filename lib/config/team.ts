// Where a team's server is. tripwire and provider-concurrency each have this key, and the variables set it for both.
import { v } from "../base/valibot.ts"
import { name, option, unset } from "./fields.ts"

export interface TeamConfig {
  redisUrl?: string
  prefix: string
  machine?: string
}

const REDIS_URL = "a redis:// or rediss:// URL, with any special character of its password percent-encoded"

const redisUrl = v.pipe(
  v.string(REDIS_URL),
  v.url(REDIS_URL),
  v.regex(/^rediss?:\/\/([^/?#\s]*@)?[^/?#\s@]+(\/\d*)?$/, REDIS_URL),
)

export const teamOption = option<TeamConfig>(
  v.object({
    redisUrl: unset(redisUrl, "The team's Redis or Valkey server."),
    prefix: option(name("a name"), "guardrails", "The start of every key, which keeps teams on one server apart."),
    machine: unset(name("a name"), "How the team sees this machine. The default is its host name."),
  }),
  {},
  "A server that shares limits between machines. A project cannot set it.",
)

const VARIABLES = {
  OPENCODE_GUARDRAILS_REDIS_URL: "redisUrl",
  OPENCODE_GUARDRAILS_REDIS_PREFIX: "prefix",
  OPENCODE_GUARDRAILS_MACHINE: "machine",
}

export const teamVariables = (env: Record<string, string | undefined>) =>
  Object.entries(VARIABLES).flatMap(([source, key]) => {
    const value = env[source]?.trim()
    return value ? { source, path: ["team", key], value } : []
  })
