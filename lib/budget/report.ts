// What a stop says: why, where the work stands, and how to go on. It is made from the tallies, with no request.
import { isAbsolute, join, relative } from "node:path"
import { checkout } from "../base/paths.ts"
import { digest, grouped, plural, waitText } from "../base/text.ts"
import type { Account, Change } from "../store/ledger.ts"
import type { Run, Tally } from "../store/tally.ts"
import { BUDGETS } from "./budgets.ts"
import { type Rules, spec, variableFor } from "./config.ts"
import { STALLED_COMPACTIONS, type Stop } from "./gate.ts"
import { type Gauge, holderOf, isPeriodic, periodEnd } from "./gauges.ts"
import { commandsFor, dollars, explained, grantsFor, hardLimitOf, limitOf, userCanLift } from "./wording.ts"

const LISTED_FILES = 10
const STALL_CAUSE =
  "Most likely the instructions and tool definitions alone nearly fill the model's window: " +
  "use a model with a larger one, or fewer MCP servers and shorter instruction files."

/** The program of `onStop` reads this as JSON. */
export interface Report {
  /** The root session, which is the one to resume. */
  sessionID: string
  /** Set if only this subagent is stopped. */
  subagentID?: string
  directory: string
  code: Stop["code"]
  budget: string
  reason: string
  /** Of the whole tree. */
  cost: number
  tokens: number
  /** Some of that is an estimate. */
  estimated: boolean
  files: string[]
  /** The arguments of `/budget` that lift it, and the shell command that resumes after them. */
  grants: string[]
  resume: string
  text: string
}

function reasonFor({ code, gauges, alone, wait }: Stop, own: Tally): string {
  const subject = alone ? "This subagent is stopped" : "Stopped"
  if (code === "stalled-compaction") {
    return `${subject}: the history was compacted ${STALLED_COMPACTIONS} times in a row with no progress. ${STALL_CAUSE}`
  }
  if (wait) {
    const limit = gauges.map((gauge) => explained(gauge, own))
    return `${subject}: the provider asks to wait ${waitText(wait.ms)}, past the hard limit of ${limit}. It said: "${wait.words}"`
  }
  const stalled = own.compactionsWithoutProgress > 1 && gauges.some(({ name }) => name === "compactions")
  return `${subject} at ${hardLimitOf(gauges, own)}.${stalled ? ` ${STALL_CAUSE}` : ""}`
}

function filesText(files: string[], directory: string): string {
  if (!files.length) return "No file was edited."
  const shown = files.slice(-LISTED_FILES).map((file) => {
    const inside = relative(directory, file)
    return inside.startsWith("..") || isAbsolute(inside) ? file : inside
  })
  const more = files.length > LISTED_FILES ? ` and ${files.length - LISTED_FILES} more` : ""
  return `Changed ${plural(files.length, "file")}: ${shown.join(", ")}${more}.`
}

function howToRaise(gauges: Gauge[], rules: Rules, { isService }: Run): string {
  const wouldCountPerSession =
    !rules.activityPer && gauges.some(({ name }) => BUDGETS[name].activity && rules.perPrompt.includes(name))
  if (!wouldCountPerSession) {
    const variables = gauges.map(({ name }) => variableFor(name)).join(" and ")
    return `raise the limit in ${spec.file}${isService ? "" : ` or by ${variables}`}`
  }
  const limits = gauges.map((gauge) => `"${gauge.name}": { "hard": ${Math.ceil(limitOf(gauge) * 1.5)} }`)
  const lines = `"budgets": { ${limits.join(", ")} }, "activityPer": "prompt"`
  const moved = rules.setByUser.filter((name) => BUDGETS[name].activity).join(", ")
  return `put ${lines} in ${spec.file} to raise the limit for each prompt${moved && ` (${moved} will count per prompt too)`}`
}

function howToGoOn({ code, gauges }: Stop, grants: string[], rules: Rules, run: Run): string {
  if (code === "long-wait") return "To go on, you can send a prompt after that time, or choose another model."
  const raise = howToRaise(gauges, rules, run)
  if (!grants.length) return `To go on, you can wait for the day to end, or ${raise}.`
  return `To go on, you can type ${commandsFor(grants)}${gauges.length ? `, or ${raise}` : ""}.`
}

const shQuoted = (word: string): string => (/^[\w/.+=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)
const powerShellQuoted = (word: string): string => `"${word.replace(/[`$"“”„]/g, "`$&")}"`

/** The commands that grant and the one that resumes, which need no alias and work from any folder. */
function shellCommands(id: string, grants: string[], { binary, directory, flags, variables, isService }: Run) {
  const isWindows = process.platform === "win32"
  const quoted = isWindows ? powerShellQuoted : shQuoted
  // PowerShell 5.1 has no `&&`, and no variables for one command alone.
  const then = isWindows ? "; " : " && "
  function command(env: Run["variables"], args: string[]): string {
    const settings = Object.entries(env).map(([name, value = ""]) => `${name}=${quoted(value)}`)
    const words = [binary, ...args].map(quoted).join(" ")
    if (!isWindows) return [...settings, words].join(" ")
    const unsets = Object.keys(env).map((name) => `$env:${name}=$null`)
    return [...settings.map((setting) => `$env:${setting}`), `& ${words}`, ...unsets].join(then)
  }
  const config = isWindows ? join(checkout, "bunfig.toml") : "/dev/null"
  const script = ["--no-env-file", `--config=${config}`, join(checkout, "bin", "guardrails.ts")]
  const granting = grants.map((grant) => command({ BUN_BE_BUN: "1" }, [...script, "grant", id, ...grant.split(" ")]))
  const cd = isWindows ? `cd -ErrorAction Stop -LiteralPath ${quoted(directory)}` : `cd ${quoted(directory)}`
  const resume = cd + then + command(isService ? {} : variables, ["run", ...flags, "-s", id, "Go on"])
  return { resume, fromShell: [...granting, resume].join(then) }
}

/** `tree` holds the tallies of the whole tree. */
export function reportOf(stop: Stop, account: Account, rules: Rules, tree: Iterable<Tally>, directory: string): Report {
  const { id, own, root, rootId } = account
  const { code, gauges } = stop
  const { cost, tokens, estimates } = root.tree
  const reason = reasonFor(stop, own)
  const files = [...new Set([...tree].flatMap((tally) => tally.files))]
  const grants = { "hard-limit": grantsFor(gauges), "stalled-compaction": ["reset"], "long-wait": [] }[code]
  const { run = { binary: "opencode", directory, flags: [], variables: {} } } = root
  const { resume, fromShell } = shellCommands(rootId, grants, run)
  const spent = `Spent ${dollars(cost)} and ${grouped(tokens)} tokens${estimates ? ", partly estimated" : ""}.`
  const period = gauges.findLast(({ name }) => isPeriodic(name))
  const ends = period && periodEnd(period.name, rules).toLocaleString("sv").slice(0, 16)
  const forUser = [
    ends ? `${reason} The day ends at ${ends}.` : reason,
    `${spent} ${filesText(files, directory)}`,
    howToGoOn(stop, grants, rules, run),
    `From a shell: ${fromShell}`,
  ]
  return {
    ...{ sessionID: rootId, subagentID: own === root ? undefined : id, directory },
    ...{ code, budget: gauges[0]?.name ?? "compactions", reason, cost, tokens, estimated: !!estimates },
    ...{ files, grants, resume },
    // A subagent's stop is read by its parent's model, which must not be handed a command that lifts it.
    text: own === root ? forUser.join("\n") : reason + userCanLift(grants),
  }
}

/** A session that is stopped already keeps the id of that stop. */
export const recordStop =
  ({ gauges }: Stop, { text, grants }: Report, id: string = crypto.randomUUID()): Change =>
  (tallies) => {
    const { own } = tallies
    own.stopFacts = { id: (own.stop && own.stopFacts?.id) || id, textHash: digest(text), grants, gauges }
    own.stop = text
    for (const { name } of gauges) {
      const { denied } = holderOf(tallies, name)
      if ((name === "subagents" || name === "retries") && !denied.includes(name)) denied.push(name)
    }
  }

export const clearStop: Change = ({ own }) => {
  own.stop = own.stopFacts = own.onStopFailure = undefined
}
