// What is kept in memory of each session and request. Only the latest idle sessions are kept, so a host does not grow.
import { estimateTokens } from "../base/estimate.ts"
import { keep } from "../base/process.ts"
import { sum } from "../base/records.ts"
import { withoutKeys } from "../base/secrets.ts"
import type { End } from "../store/diagnostics.ts"
import type { Call, Draft, FailedTry, Failure, Flight, Model, Remedy, Shaping } from "./contract.ts"
import type { Deny, Request, RequestKind, Session } from "./request.ts"

const IDLE_SESSIONS_KEPT = 100
const UNSEEN_CHARS_PER_TOKEN = 4
const ATTACHMENT_TOKENS = 1500

/** All the state of one request, from its draft to its outcome. The guards see the fields of `Request`. */
export class TrackedRequest implements Request {
  outcome: Request["outcome"] = "unsent"
  /** These four are known once the host asks to send it. */
  agent = ""
  model!: Model
  variant?: string
  outputTokens = 0
  /** Its content, and what the guards asked for with it. */
  shaped?: Shaping & { draft: Draft }
  /** For a title whose content the host does not show. */
  inputTokens = 0
  /** The guards have been asked whether it may leave. */
  judged = false
  /** A guard allowed it as the session's last step. */
  lastStep = false
  /** Why a guard refused it, cut it or allowed no other try. */
  denial?: Deny
  /** Its answer made a call, so it is not the end of the work. */
  called = false
  /** The body to send in place of the host's. */
  body?: string
  /** Whether the wire has seen it leave, and its flight until that ends. */
  seen = false
  flight?: Flight
  /** The provider's word for why its answer ended, if the wire read one. */
  finish?: string
  /** The host has said what it cost. */
  reported = false
  /** How it failed, and what is done about that, which is decided once. */
  failure?: Omit<Failure, "canRetry">
  decision?: Promise<Remedy | undefined>
  /** The tries that have failed in a row. This one joins them once it is decided what follows it. */
  tries: FailedTry[] = []
  /** How many of the host's retries it has used. */
  hostRetries = 0
  readonly retry: boolean
  readonly notBefore?: number
  readonly #over = new AbortController()
  readonly signal: AbortSignal = this.#over.signal

  constructor(
    readonly session: Session,
    readonly kind: RequestKind,
    repeated?: TrackedRequest,
  ) {
    this.retry = Boolean(repeated)
    if (!repeated) return
    const { shaped, inputTokens, outputTokens, lastStep, body, tries, hostRetries } = repeated
    Object.assign(this, { shaped, inputTokens, outputTokens, lastStep, body, tries, hostRetries: hostRetries + 1 })
    const { next, at = 0 } = tries.at(-1) ?? {}
    if (next?.action === "wait") this.notBefore = at + next.ms
  }

  /** It has left, and the host has yet to say what it cost. */
  get isUnreported(): boolean {
    return !this.reported && (this.outcome === "sent" || this.outcome === "answered")
  }

  /** The model that takes it over, if it has failed and another is to. */
  get standIn(): string | undefined {
    return this.decision && this.tries.at(-1)?.next.model
  }

  readonly size: Request["size"] = () => ({
    inputTokens: this.shaped ? inputTokensOf(this.shaped.draft) : this.inputTokens,
    outputTokens: this.outputTokens,
  })

  /** Makes the guards release whatever they hold for it. */
  close(): void {
    // Without a reason, each abort makes an error and its stack.
    this.#over.abort("over")
  }
}

export function inputTokensOf({ entries, fixed }: Draft): number {
  const { texts, unseenChars } = fixed()
  const pieces = entries.flatMap((entry) => (entry.omitted ? [] : entry.pieces))
  const history = sum(pieces, (piece) => {
    const sent = piece.replacement ?? (piece.kind === "text" ? piece.text : piece)
    return typeof sent === "string" ? estimateTokens(sent) : ATTACHMENT_TOKENS
  })
  return Math.ceil(history + sum(texts, estimateTokens) + unseenChars / UNSEEN_CHARS_PER_TOKEN)
}

export interface OpenCall {
  call: Call
  over: AbortController
  /** When the guards let it through, by `performance.now()`. */
  since?: number
  denied?: Deny
  child?: string
}

export class TrackedSession {
  working = false
  /** The user's newest prompt has had an answer. */
  midTask = false
  /** The newest step or summary of the work under way. */
  request?: TrackedRequest
  /** The one that left before it, whose cost the host may report late. */
  previous?: TrackedRequest
  /** Titles run beside the work, and are no part of it. */
  titles: TrackedRequest[] = []
  titleTokens = 0
  /** Calls that have started and not ended, by id. */
  readonly calls = new Map<string, OpenCall>()
  /** The permissions and questions that the user has yet to answer. */
  readonly questions = new Set<string>()
  /** Why the next request is denied, whatever the guards say. */
  interruption?: Deny
  /** The error that the host has reported since it last asked to send a request. */
  error?: string
  /** Messages that wait for a moment when they can be stored for the model. */
  readonly forModel: string[] = []
  readonly noticesSent = new Set<string>()
  /** What one of the host's hooks shows and another needs. Each adapter has its own type for it. */
  readonly notes: object = {}

  constructor(
    readonly session: Session,
    /** The directory whose hook saw it last. On 2.x every directory gets every session's events. */
    public directory: string,
  ) {}

  /**
   * The step or summary that the host is preparing. A host that retries without shaping again asks while the last
   * request is still unreported, whether or not we saw it fail.
   */
  prepare(kind: RequestKind, isShaping: boolean): TrackedRequest {
    const last = this.request
    const isSameKind = last?.kind === kind
    if (isSameKind && !last.judged) return last
    const repeats = isSameKind && (last.outcome === "failed" || (!isShaping && last.isUnreported))
    const next = new TrackedRequest(this.session, kind, repeats ? last : undefined)
    // A step that follows a summary's change of model goes on along the same chain.
    if (last?.standIn) next.tries = last.tries
    this.retire()
    this.request = next
    return next
  }

  /** How the work has ended, once the session is idle. 1.x reports no abort between two steps or two tries. */
  end(aborted?: boolean): End | undefined {
    const { request, error } = this
    const { code, message } = this.interruption ?? request?.denial ?? {}
    if (code) return { outcome: code === "provider-error" ? "failed" : "stopped", code, reason: message }
    if (error !== undefined) {
      const failures = request?.failure ? [request.tries[0]?.failure ?? request.failure, request.failure] : []
      const words = [...new Set(failures.map(({ words }) => words))].join("\nAt the last try: ")
      const reason = words || withoutKeys(error)
      return { outcome: "failed", code: failures.length ? "provider-error" : "host-error", reason }
    }
    // A command that the user runs in the session sends no request.
    if (!request && !aborted) return undefined
    return { outcome: !aborted && request?.reported && !request.called ? "done" : "aborted" }
  }

  /** Ends the newest request, and lets go of its content. */
  retire(): void {
    const { request } = this
    if (!request) return
    request.close()
    Object.assign(request, { shaped: undefined, body: undefined })
    if (request.outcome !== "unsent") this.previous = request
    this.request = undefined
  }
}

/** The sessions of every directory, the least recently used first. */
export const trackedSessions = keep("sessions", () => new Map<string, TrackedSession>())

export function track(session: Session, directory: string): TrackedSession {
  const tracked = trackedSessions.get(session.id) ?? new TrackedSession(session, directory)
  tracked.directory = directory
  if (!trackedSessions.delete(session.id)) dropOldest()
  trackedSessions.set(session.id, tracked)
  return tracked
}

function dropOldest(): void {
  const idle = [...trackedSessions.values()].filter(
    ({ working, calls, titles }) => !working && !calls.size && titles.every(({ signal }) => signal.aborted),
  )
  for (const { session } of idle.slice(0, -IDLE_SESSIONS_KEPT)) trackedSessions.delete(session.id)
}

export const childOf = (parent: Session, id: string): Session => ({
  id,
  ancestors: [parent.id, ...parent.ancestors],
  root: parent.root,
})
