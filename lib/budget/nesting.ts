// An `opencode run` that an agent starts from its shell joins the agent's tree, as a subagent does.
import type { Call, Host, Session } from "../core/contract.ts"
import type { Ledger } from "../store/ledger.ts"

/** Holds the id of the agent's session, then those of its ancestors. */
const VARIABLE = "OPENCODE_GUARDRAILS_PARENT"
/** A run that will be served by 2.x's background service. */
const SERVICE_RUN = /(?<![\w-])opencode(\.exe)?["']?\s+run\s(?![^\n;&|]*--(standalone|server)\b)/g
/** How long such a run may take to send its prompt. */
const STARTING_MS = 60_000

export function nesting(host: Host, ledger: Ledger) {
  const runsIn = ({ effect, args }: Call): number =>
    host.major === 2 && effect === "command" ? (String(args.command).match(SERVICE_RUN)?.length ?? 0) : 0

  function chainOf(id: string, ancestors: string[]): string[] {
    return [id, ...ledger.read({ id, ancestors }).ancestors]
  }

  /** The service sees no variable of its clients, so a new session there takes up a run that a command has announced. */
  function announced(session: Session): string[] | undefined {
    const launcher = ledger.read(session).own.started ? undefined : ledger.launcher(Date.now() - STARTING_MS)
    if (launcher) ledger.save(launcher, ({ own }) => own.launching && own.launching.runs--)
    return launcher && chainOf(launcher.id, launcher.ancestors)
  }

  return {
    variablesFor: ({ id, ancestors }: Session) => ({ [VARIABLE]: chainOf(id, ancestors).join() }),

    commandStarting(call: Call): void {
      const { ancestors } = call.session
      const [runs, at] = [runsIn(call), Date.now()]
      if (runs) ledger.save(call.session, ({ own }) => Object.assign(own, { launching: { runs, at, ancestors } }))
    },

    commandEnded(call: Call): void {
      if (runsIn(call)) ledger.save(call.session, ({ own }) => Object.assign(own, { launching: undefined }))
    },

    /** Puts a root session in the tree of whoever sent its prompt: an agent's, or its own if that was the user. */
    place(session: Session): void {
      const chain = host.isService ? announced(session) : process.env[VARIABLE]?.split(",").filter(Boolean)
      const launchedBy = chain?.length && !chain.includes(session.id) ? chain : undefined
      ledger.add(session, ({ own }) => Object.assign(own, { launchedBy }))
    },
  }
}
