// Takes a tool call past the guards, from its start to its end.
import type { Call, Outcome } from "./contract.ts"
import type { Deny } from "./decision.ts"
import type { Guards } from "./guards.ts"
import type { OpenCall, Tracked } from "./sessions.ts"
import { effectOf } from "./tools.ts"

export class Calls {
  constructor(
    readonly guards: Guards,
    readonly changed: (tracked: Tracked) => void,
  ) {}

  /** Returns why the call must not run. */
  async start(tracked: Tracked, asked: Omit<Call, "signal">): Promise<Deny | undefined> {
    // Where the wire cannot see the answer end, its first call is the best sign of that.
    if (tracked.work?.stage === "admitted") tracked.advance({ type: "answered" })
    tracked.midTask = true
    const over = new AbortController()
    const first = tracked.calls.get(asked.id)
    // Some models repeat an id, and calls inside 2.x's `execute` carry its own. Only the first can be followed to its
    // end, so the subagent of another is judged at its first request.
    const call = first
      ? { ...asked, delegation: undefined, signal: first.call.signal }
      : { ...asked, signal: over.signal }
    const open: OpenCall = { call, over }
    if (!first) tracked.calls.set(call.id, open)
    const [denial] = await this.guards.ask(tracked.session, (guard) => guard.toolStarting?.(call))
    open.denied = denial ?? tracked.interruption
    if (!open.denied) open.since = performance.now()
    this.changed(tracked)
    return open.denied
  }

  childStarted(tracked: Tracked, id: string, child: string): void {
    const open = tracked.calls.get(id)
    if (!open?.call.delegation || open.child) return
    open.child = child
    tracked.owner.claimChild(tracked.session, child)
    this.guards.tell(tracked.session, (guard) => guard.childStarted?.(open.call, child))
  }

  end(tracked: Tracked, id: string, ending: Pick<Outcome, "result" | "failed" | "background">): void {
    const open = tracked.calls.get(id)
    if (!open) return
    tracked.calls.delete(id)
    const { call, since, denied } = open
    const outcome = { ...ending, denied, durationMs: since === undefined ? 0 : performance.now() - since }
    this.guards.tell(tracked.session, (guard) => guard.toolEnded?.(call, outcome))
    open.over.abort("over")
    this.changed(tracked)
  }

  /** An abort may end a session's calls late, or never. */
  endAll(tracked: Tracked): void {
    for (const id of [...tracked.calls.keys()]) this.end(tracked, id, { result: "", failed: true, background: false })
  }

  /** Tools that a provider runs itself pass no hook, so only the host's own prove one missing. */
  ran(tracked: Tracked, tool: string, hook: string): void {
    if (effectOf(tool) !== "other") this.guards.notices.expectHook(hook, "toolStarting", tracked.session)
  }
}
