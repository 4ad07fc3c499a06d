// Reads the arguments, runs one command and prints its report.
import { parseArgs } from "node:util"
import { ownValue } from "../base/records.ts"
import type { Report } from "../base/report.ts"
import { closest, messageOf, printable } from "../base/text.ts"

export type { Report }

const EXIT = { fine: 0, wrong: 1, usage: 2 }

const HELP = `Usage: guardrails <command> [--json]

  doctor           Check that the plugins load, and show each setting with its source
  status           Show spending, budgets, stops, cuts and slots
  forget [model]   Forget the limits learned from refusals, for all models or one provider/model
  install          Connect a clone in guardrails/ to the config directory around it
  update           Update this clone, and keep your edits to its config
  uninstall        Remove this clone, and keep your own files

  --json           Print JSON, errors included
  -h, --help       Show this text

Exit codes: 0 fine, 1 something is wrong, 2 wrong usage.`

// Imported late: only doctor and status need valibot, which may have to be fetched.
const COMMANDS: Record<string, (model?: string) => Promise<Report>> = {
  doctor: async () => (await import("./doctor.ts")).doctor(),
  status: async () => (await import("./status.ts")).status(),
  forget: async (model) => (await import("./forget.ts")).forget(model),
  install: async () => (await import("./clone/install.ts")).install(),
  update: async () => (await import("./clone/update.ts")).update(),
  uninstall: async () => (await import("./clone/uninstall.ts")).uninstall(),
}

/** Returns the exit code. */
export async function main(args: string[]): Promise<number> {
  const json = args.includes("--json")
  const show = (data: object, text: string) => printable(json ? JSON.stringify(data, null, 2) : text)
  let run: (() => Promise<Report>) | undefined
  try {
    run = commandIn(args)
    const { data, lines, failed } = await run()
    console.log(show({ ok: !failed, ...data }, lines.join("\n")))
    return failed ? EXIT.wrong : EXIT.fine
  } catch (thrown) {
    const error = messageOf(thrown)
    console[json ? "log" : "error"](show({ ok: false, error }, `guardrails: ${error}${run ? "" : `\n\n${HELP}`}`))
    return run ? EXIT.wrong : EXIT.usage
  }
}

function commandIn(args: string[]): () => Promise<Report> {
  const options = { json: { type: "boolean" }, help: { type: "boolean", short: "h" } } as const
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true })
  if (values.help) return async () => ({ data: { help: HELP }, lines: [HELP] })
  const [name, ...rest] = positionals
  if (!name) throw new Error("A command is needed.")
  const command = ownValue(COMMANDS, name)
  const meant = closest(name, Object.keys(COMMANDS))
  if (!command) throw new Error(`There is no command "${name}".${meant ? ` Did you mean "${meant}"?` : ""}`)
  const extra = rest[name === "forget" ? 1 : 0]
  if (extra !== undefined) throw new Error(`"${extra}" is one argument too many for ${name}.`)
  return () => command(rest[0])
}
