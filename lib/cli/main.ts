// Reads the arguments, runs one command and prints its report.
import { parseArgs } from "node:util"
import { ownValue } from "../base/records.ts"
import { closest, messageOf, printable } from "../base/text.ts"
import { failedWith } from "../store/file.ts"
import { statePath } from "../store/state.ts"
import { install, uninstall, update, version } from "./clone.ts"
import type { Report } from "./report.ts"

const EXIT = { fine: 0, wrong: 1, usage: 2 }

const HELP = `Usage: guardrails <command> [--json]

  doctor [--all]       Say what is wrong and what differs from the defaults; with --all, show every setting
  status [session]     Show spending, how sessions ended, cuts and slots, or one session
  grant <session> +5   Do what /budget does in that session: +5 (dollars), steps +50, reset or off
  forget [model]       Forget learned limits and used-up quotas, for all models or one provider/model
  install              Connect a clone in guardrails/ to the config directory around it
  update               Update this clone, and keep your edits to its config
  uninstall            Remove this clone, and keep your own files

  --json               Print JSON, errors included
  --version            Show the version
  -h, --help           Show this text

Exit codes: 0 fine, 1 something is wrong, 2 wrong usage.`

const OPTIONS = {
  json: { type: "boolean" },
  all: { type: "boolean" },
  version: { type: "boolean" },
  help: { type: "boolean", short: "h" },
} as const

// Those that need valibot are imported late, since it may have to be fetched.
const COMMANDS: Record<string, (args: string[], all: boolean) => Report | Promise<Report>> = {
  doctor: async (_, all) => (await import("./doctor.ts")).doctor(all),
  status: async ([session]) => (await import("./state.ts")).status(session),
  grant: async ([session = "", ...words]) => (await import("./state.ts")).grant(session, words),
  forget: async ([model]) => (await import("./state.ts")).forget(model),
  install,
  update,
  uninstall,
}

const MOST_ARGUMENTS: Record<string, number> = { status: 1, grant: 3, forget: 1 }

/** Returns the exit code. */
export async function main(args: string[]): Promise<number> {
  const json = args.includes("--json")
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`
  const show = (data: object, text: string) =>
    json ? printable(JSON.stringify(data, null, 2), escaped) : printable(text)
  let run: ReturnType<typeof commandIn> | undefined
  try {
    run = commandIn(args)
    const { data, lines, failed } = await run()
    console.log(show({ ok: !failed, ...data }, lines.join("\n")))
    return failed ? EXIT.wrong : EXIT.fine
  } catch (thrown) {
    // The parser's advice is for arguments that start with a dash, and no command takes one.
    const cause = messageOf(thrown).replace(/ To specify a positional argument .*/s, "")
    const error = failedWith(thrown, /^SQLITE/) ? `The state file ${statePath()} cannot be used (${cause}).` : cause
    console[json ? "log" : "error"](show({ ok: false, error }, `guardrails: ${error}${run ? "" : `\n\n${HELP}`}`))
    return run ? EXIT.wrong : EXIT.usage
  }
}

/** Throws on wrong usage. */
function commandIn(args: string[]): () => Report | Promise<Report> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true })
  if (values.help) return () => ({ data: { help: HELP }, lines: [HELP] })
  if (values.version) return version
  const [name, ...rest] = positionals
  if (!name) throw new Error("A command is needed.")
  const command = ownValue(COMMANDS, name)
  const meant = closest(name, Object.keys(COMMANDS))
  if (!command) throw new Error(`There is no command "${name}".${meant ? ` Did you mean "${meant}"?` : ""}`)
  const extra = rest[MOST_ARGUMENTS[name] ?? 0]
  if (extra !== undefined) throw new Error(`"${extra}" is one argument too many for ${name}.`)
  if (values.all && name !== "doctor") throw new Error("Only doctor takes --all.")
  if (name === "grant" && rest.length < 2) throw new Error("grant needs a session, and what to grant it.")
  return () => command(rest, Boolean(values.all))
}
