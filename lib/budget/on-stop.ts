// Runs the user's `onStop` program. The host may exit right after a stop, so this file also runs as a process of its
// own, which outlives the host, holds the program to its time limit and records a failure.
import { expandPath } from "../base/paths.ts"
import { programOf, withoutKeys } from "../base/secrets.ts"
import { messageOf } from "../base/text.ts"
import { recordSession } from "../store/diagnostics.ts"
import { ledgerOf, type SessionKey } from "../store/ledger.ts"
import { sharedState } from "../store/state.ts"

const TIME_LIMIT_MS = 30_000
const QUOTED_CHARS = 300
/** What the program left running may keep its stderr open. */
const STDERR_WAIT_MS = 100
/** Starts the runner and exits, as on Windows 2.x kills all that it can trace to itself, even what is detached. */
const STARTER = `Bun.spawn([process.execPath, process.argv[1]], {
  stdio: ["inherit", "inherit", "ignore"], detached: true, windowsHide: true }).unref()`

interface Job {
  command: string[]
  report: { directory: string; code?: string }
  session: SessionKey
  timeLimitMs?: number
}

/** Resolves to the failure in words, if there is one. `cwd` must not be a project, whose files could then be run. */
export async function runOnStop(job: Job, cwd: string): Promise<string | undefined> {
  try {
    const runner = Bun.spawn([process.execPath, "-e", STARTER, import.meta.path], {
      cwd,
      env: { ...process.env, BUN_BE_BUN: "1" },
      stdio: [Buffer.from(JSON.stringify(job)), "pipe", "ignore"],
      detached: true,
      windowsHide: true,
    })
    runner.unref()
    return (await runner.stdout.text()) || undefined
  } catch (error) {
    return `onStop could not start (${messageOf(error)}).`
  }
}

async function failureOf({ command: [program = "", ...args], report, timeLimitMs = TIME_LIMIT_MS }: Job) {
  const child = Bun.spawn([program.startsWith("~") ? expandPath(program, ".") : program, ...args], {
    env: { ...process.env, BUN_BE_BUN: undefined },
    stdio: [Buffer.from(JSON.stringify(report)), "ignore", "pipe"],
    timeout: timeLimitMs,
    killSignal: "SIGKILL",
    windowsHide: true,
  })
  const stderr = child.stderr.text()
  if (!(await child.exited)) return undefined
  if (child.signalCode === "SIGKILL") return `it was killed, and may take ${timeLimitMs / 1000} s at most`
  // A key is masked before the text is cut, which could leave a part that no longer looks like one.
  const said = withoutKeys((await Promise.race([stderr, Bun.sleep(STDERR_WAIT_MS)])) ?? "")
    .trim()
    .slice(-QUOTED_CHARS)
  return `${child.signalCode ?? `exit code ${child.exitCode}`}${said ? `: ${said}` : ""}`
}

if (import.meta.main) {
  const job: Job = await Bun.stdin.json()
  const failure = await failureOf(job).catch(messageOf)
  if (failure) {
    const [program = ""] = job.command
    const text = `The onStop program ${program} failed (${failure}).`
    const onStopFailure = text.replaceAll(program, () => String(programOf(program)))
    const ledger = ledgerOf(sharedState())
    // A provider's error leaves no stop to hold it. The host may record the same notice, which is then kept once.
    const notice = `tripwire: ${onStopFailure}`
    if (job.report.code === "provider-error") recordSession(sharedState(), job.session.id, { notice })
    ledger.change(job.session, job.report.directory, ({ own }) => Object.assign(own.stop ?? {}, { onStopFailure }))
    ledger.commit()
    await Bun.write(Bun.stdout, onStopFailure)
  }
  process.exit()
}
