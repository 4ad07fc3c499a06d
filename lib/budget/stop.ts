// Records a stop, and says why, where the work stands and how to go on. The report needs no request to a model.
import { isAbsolute, join, relative } from "node:path"
import { checkout } from "../base/paths.ts"
import { withoutKeys } from "../base/secrets.ts"
import { grouped, plural, waitText } from "../base/text.ts"
import type { Run, Tally } from "../store/ledger.ts"
import { BUDGETS, holderOf, type Period, UTC_DAY } from "./budgets.ts"
import { type Rules, spec, variableFor } from "./config.ts"
import { type Gauge, isShared, STALLED_COMPACTIONS, type Standing, type Stop } from "./gate.ts"
import { commandsFor, dollars, explained, grantsFor, hardLimitOf, userCanLift } from "./text.ts"

const LISTED_FILES = 10
const STALL_CAUSE =
  "Most likely the instructions and tool definitions alone nearly fill the model's window: " +
  "use a model with a larger one, or fewer MCP servers and shorter instruction files."

/** Returns the report that the `onStop` program reads. A stop that is recorded again keeps its id and handoff. */
export function recordStop(standing: Standing, stop: Stop, lastAnswer?: string) {
  const { id, own, root, ledger, rules, directory } = standing
  const { code, gauges } = stop
  const reason = reasonFor(stop, own, isAlone(standing, stop))
  const grants = { "hard-limit": grantsFor(gauges), "stalled-compaction": ["reset"], "long-wait": [] }[code]
  const { facts, work, fromShell } = workOf(standing, grants)
  const period = lastPeriodOf(gauges, rules)
  const ends = period ? ` The ${period.name} ends at ${period.end().toLocaleString("sv").slice(0, 16)}.` : ""
  const summary = `${reason}${ends}\n${work}`
  const forUser = `${summary}\n${howToGoOn(stop, grants, rules, root.run?.isService)}\n${fromShell}`
  // A subagent's stop is read by its parent's model, which must not be handed a command that lifts it.
  const text = own === root ? forUser : reason + userCanLift(grants)
  const handoff = lastAnswer ? withoutKeys(lastAnswer) : own.stop?.handoff
  ledger.change(standing, directory, (account) => {
    account.own.stop = {
      id: crypto.randomUUID(),
      ...account.own.stop,
      prompt: root.prompt,
      code,
      report: text,
      summary,
      grants,
      gauges,
      handoff,
    }
    for (const { name } of gauges) {
      const { denied } = holderOf(account, BUDGETS[name])
      if (BUDGETS[name].stopsOnRequest && !denied.includes(name)) denied.push(name)
    }
  })
  ledger.commit()
  const subagentID = own === root ? undefined : id
  return { ...facts, subagentID, code, budget: budgetOf(gauges), reason, handoff, text }
}

/** The same report for a provider's error. It is not recorded as a stop, since the next prompt may well be answered. */
export function failureReport(standing: Standing, words: string) {
  const { facts, work, fromShell } = workOf(standing, [])
  const reason = `Failed at an error of the provider: ${words}`
  return { ...facts, code: "provider-error", budget: null, reason, text: `${reason}\n${work}\n${fromShell}` }
}

/** A stop with no gauge is that of a stalled compaction. */
export const budgetOf = (gauges: { name: string }[]): string => gauges[0]?.name ?? "compactions"

/** What the tree has spent and changed and how it is resumed, as data and in words. */
function workOf({ root, rootId, ledger, directory }: Standing, grants: string[]) {
  const { cost, tokens, estimates } = root.tree
  const tallies = ledger.tree(rootId).map(({ own }) => own)
  const files = [...new Set(tallies.flatMap(({ files }) => files))]
  const allFilesKnown = tallies.every(({ tools, tracedTools }) => tools === tracedTools)
  const run = root.run ?? { binary: "opencode", directory, flags: [], variables: {} }
  const { resume, fromShell } = shellCommands(rootId, grants, run)
  const spent = `Spent ${dollars(cost)} and ${grouped(tokens)} tokens${estimates ? ", partly estimated" : ""}.`
  return {
    facts: { sessionID: rootId, directory, cost, tokens, estimated: !!estimates, files, allFilesKnown, grants, resume },
    work: `${spent} ${filesText(files, allFilesKnown, directory)}`,
    fromShell: `From a shell: ${fromShell}`,
  }
}

/** Only this subagent is stopped, and the rest of its tree goes on. */
export function isAlone({ own, root }: Standing, { gauges, inherited, wait }: Stop): boolean {
  const stopsRoot = (gauge: Gauge): boolean => (gauge.quota ? own.provider === root.provider : isShared(gauge))
  return own !== root && !inherited && (!!wait || !gauges.some(stopsRoot))
}

/** Of the periods whose caps are reached, the one that ends last. */
function lastPeriodOf(gauges: Gauge[], { team }: Rules): Period | undefined {
  const budgets = gauges.map(({ name }) => BUDGETS[name])
  const periods = budgets.flatMap(({ scope, period = [] }) => (scope === "team" && team.redisUrl ? UTC_DAY : period))
  return periods.sort((a, b) => +b.end() - +a.end())[0]
}

export function reasonFor({ code, gauges, wait }: Stop, own: Tally, alone: boolean): string {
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

function filesText(files: string[], allKnown: boolean, directory: string): string {
  if (!files.length) return allKnown ? "No file was edited." : "Commands or other tools may have changed files."
  const shown = files.slice(-LISTED_FILES).map((file) => {
    const inside = relative(directory, file)
    return inside.startsWith("..") || isAbsolute(inside) ? file : inside
  })
  const more = files.length > LISTED_FILES ? ` and ${files.length - LISTED_FILES} more` : ""
  return `Changed ${plural(files.length, "file")}: ${shown.join(", ")}${more}.${allKnown ? "" : " Commands or other tools may have changed more."}`
}

function howToRaise(gauges: Gauge[], rules: Rules, isService?: boolean): string {
  const activity = rules.perPrompt.filter((name) => BUDGETS[name].perPrompt === "activity")
  // To set a limit of one's own would make such a budget count per session.
  if (rules.activityPer || !gauges.some(({ name }) => activity.includes(name))) {
    const variables = gauges.map(({ name }) => variableFor(name)).join(" and ")
    return `raise the limit in ${spec.file}${isService ? "" : ` or by ${variables}`}`
  }
  const limits = gauges.map((gauge) => `"${gauge.name}": { "hard": ${Math.ceil((gauge.hard / gauge.scale) * 1.5)} }`)
  const lines = `"budgets": { ${limits.join(", ")} }, "activityPer": "prompt"`
  const moved = rules.setByUser.filter((name) => BUDGETS[name].perPrompt === "activity").join(", ")
  return `put ${lines} in ${spec.file} to raise the limit for each prompt${moved && ` (${moved} will count per prompt too)`}`
}

function howToGoOn({ code, gauges }: Stop, grants: string[], rules: Rules, isService?: boolean): string {
  if (code === "long-wait") return "To go on, you can send a prompt after that time, or choose another model."
  const raise = howToRaise(gauges, rules, isService)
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
