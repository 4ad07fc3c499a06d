// All that a guard knows of OpenCode. The adapters for 1.x and 2.x translate to and from these shapes.
import type { ConfigOrigin, ConfigSpec, Loaded } from "../config/layers.ts"
import type { State } from "../store/state.ts"
import type { Draft, Shaping } from "./draft.ts"
import type { Failure, Means, Next } from "./failure.ts"
import type { Deny, Flight, Format, LastStep, Request, Session, Usage, Watcher } from "./request.ts"
import type { Snapshot } from "./snapshot.ts"

export type * from "./draft.ts"
export type * from "./failure.ts"
export * from "./request.ts"
export type * from "./snapshot.ts"

export type PluginName = "context-guard" | "tripwire" | "provider-concurrency"

type MayWait<T> = Promise<T> | T

/** Every method is optional. Whatever a guard throws is a fault: it is reported, and stops nothing. */
export interface Guard {
  /** Set if `shape` makes every request fit, so that the host need not summarise an oversized first prompt. */
  fitsRequests?: boolean
  /** Set if it may call `host.interrupt`, for which 2.x has to wrap its shell tool. */
  interrupts?: boolean
  /** The user has sent a prompt to a root session. A subagent's result or the host's own "continue" is none. */
  prompted?(session: Session): void
  /** Any session has a new prompt, for `chosen`. Returns the model to use in its place. Both are `provider/model#variant`. */
  route?(session: Session, chosen: string): MayWait<string | undefined>
  shape?(draft: Draft): MayWait<Shaping | undefined>
  /** May wait, until the request's signal aborts. The host's timeouts do not run meanwhile. */
  admit?(request: Request): MayWait<Deny | LastStep | undefined>
  /** Returns the JSON to send in place of `body`, which over a WebSocket may hold only the newest messages. */
  rewrite?(request: Request, body: string, format: Format): string | undefined
  /** The request is about to leave, and the wire sees it. */
  watch?(flight: Flight): Watcher | undefined
  /** A step or summary has failed. The guard says what it knows, and changes nothing. A title is left to the host. */
  assess?(request: Request, failure: Failure): MayWait<Means | undefined>
  /**
   * What follows that failure. At `stop`, tripwire returns the denial. At `smaller`, a step is shaped again, while for a
   * summary, which the hosts cannot shape twice, context-guard returns the body to send.
   */
  failed?(request: Request, failure: Failure, next: Next): MayWait<Deny | { body: string } | undefined>
  /** The host's own account of a step or summary, which comes after the step's tools. It gives none for a title. */
  requestEnded?(request: Request, usage: Usage): void
  compacted?(session: Session): void
  /** May wait, until the call's signal aborts. */
  toolStarting?(call: Call): MayWait<Deny | undefined>
  childStarted?(call: Call, child: string): void
  toolEnded?(call: Call, outcome: Outcome): void
  /** The session has begun or ceased to wait for the user to answer a permission or a question. */
  waitingForUser?(session: Session, waiting: boolean): void
  /** Variables for a command that the session runs in a shell. */
  shellVariables?(session: Session): Record<string, string> | undefined
  /**
   * The session stopped working, for now. A guard keeps nothing of it in memory after this. `providerError` has the
   * provider's words, if its error ended the work in mid-task.
   */
  sessionEnded?(session: Session, aborted?: boolean, providerError?: string): void
  sessionDeleted?(id: string): void
  /** The host is closing this directory, and may be about to exit. */
  closing?(): void
  snapshot?(session: Session): Snapshot
  command?: { name: string; description: string; run(session: Session, args: string): string }
}

export type CreateGuard = (host: Host) => Guard

/** What a guard can ask of the host. */
export interface Host extends Omit<ConfigOrigin, "major"> {
  state: State
  /** It is 2.x's background service, whose variables are those of whichever client started it. */
  isService: boolean
  /** The flags with which `opencode run` goes on as this step does: with its agent and model, in the same kind of process. */
  runFlags(step: Request): string[]
  /** Loads a plugin's config. The user is told what is wrong with it, and the guard is made anew when it changes. */
  configure<T extends { enabled: boolean }>(spec: ConfigSpec<T>): Loaded<T>
  /** Makes the guard anew now if its config has changed, which otherwise happens at the user's next prompt. */
  refresh(): void
  /** Shows the user a message, which never reaches the model. */
  notify(text: string, session?: Session): void
  /** The same, unless this text was already shown in this directory. */
  notifyOnce(text: string, session?: Session): void
  /** Tells this session, later ones and `doctor` that the config names a provider or model that the host lacks. */
  notifyUnknown(name: string, text: string, session: Session): void
  /**
   * Stores a message for the model in the session's history, in a block of its own. Only a call from `prompted` or
   * `toolStarting` is sure to reach the next step. A later one waits for the next of those, so it never causes a step.
   */
  tellModel(session: Session, text: string): void
  /** Stops the session now, though a tool or stream hangs. It fails with the reason, as if a request were denied. */
  interrupt(session: Session, reason: Deny): void
  /** Says that the session's snapshot has changed, other than by a request, a call or a command. */
  changed(session: Session): void
  /** Every `provider/model` that the host knows. */
  models(): Promise<string[]>
  /** A value that outlives a change of config and a reload of the plugin. */
  keep<T>(name: string, create: () => T): T
}

export interface Call {
  id: string
  session: Session
  tool: string
  effect: "edit" | "read" | "command" | "delegate" | "compress" | "other"
  /** The input without its label, which models reword from one try to the next. */
  args: Record<string, unknown>
  /** The absolute path that a read names, and the part of it. */
  reads?: { file: string; range: unknown[] }
  /** The absolute paths that an edit names. */
  writes?: string[]
  delegation?: Delegation
  /** Aborts once the call is over, also if it never ran. */
  signal: AbortSignal
}

export interface Delegation {
  agent: string
  /** A `provider/model` in the call that the host obeys. */
  requested?: string
  /** The child session that the call continues. */
  resumes?: string
  background: boolean
  /** The call itself may wait for a slot. Otherwise its subagent waits, at its first request. */
  mayWait: boolean
  /** The model that the host gives the agent. */
  model(): Promise<string | undefined>
}

export interface Outcome {
  result: string
  durationMs: number
  /** The tool reported an error, a command exited with one, or the call never ran. */
  failed: boolean
  /** The call returned while its subagent runs on. */
  background: boolean
  /** Why a guard kept it from running. */
  denied?: Deny
}
