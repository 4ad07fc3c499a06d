// The hooks of 2.x round a tool call.
import type { Plugin } from "@opencode/plugin"
import type { ShellCreateBefore } from "@opencode/plugin/promise/shell"
import type { Result, ToolEditor } from "@opencode/plugin/promise/tool"
import { isClaude } from "../../base/text.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Publisher } from "../../core/snapshot.ts"
import { agentIn, callOf, firstString, modelIn } from "../../core/tools.ts"
import type { Client } from "./client.ts"
import { notesOn } from "./notes.ts"
import { PRINTED_TOOLS, withNotices } from "./run-output.ts"

interface ToolEvent {
  tool: string
  sessionID: string
  id: string
  input: unknown
}

export function toolHooks(pipeline: Pipeline, client: Client, context: Plugin.Context, screen?: Publisher) {
  const { sessions, calls } = pipeline

  /** Returns why the call must not run. */
  async function before({ tool, sessionID, id, input }: ToolEvent): Promise<string | undefined> {
    const tracked = await sessions.claim(sessionID)
    const call = callOf(tracked.session, id, tool, input, context.location.directory)
    const { args } = call
    if (call.effect === "delegate") {
      const asked = {
        agent: agentIn(args),
        requested: modelIn(args),
        resumes: firstString(args.sessionID),
        background: args.background === true,
        // The host reports no call as dead while a sibling is held in its hook, so that one's slot might never be freed.
        mayWait: false,
      }
      call.delegation = { ...asked, model: () => client.childModel(sessionID, asked) }
    }
    const denial = await calls.start(tracked, call)
    await pipeline.safely(() => client.notices.postAll(tracked))
    return denial?.message
  }

  async function after(event: ToolEvent & { result?: Result }): Promise<void> {
    const { tool, sessionID, result } = event
    const tracked = await sessions.claim(sessionID)
    calls.ran(tracked, tool, "execute.before")
    const notes = notesOn(tracked)
    if (!PRINTED_TOOLS.has(tool) || !notes.unprinted || screen?.watched(sessionID)) return
    // A result that changed once the plugins were gone would void Claude's signed thinking.
    const isBound = isClaude(tracked.work?.request.model)
    const content = isBound ? undefined : withNotices(result?.content, notes.unprinted)
    if (!content) return
    event.result = { ...result, content }
    notes.unprinted = undefined
  }

  /** This hook names no session, so the command is looked for among the open calls. */
  function shell({ command, env }: ShellCreateBefore): void {
    const runs = sessions.list().findLast((one) => one.calls.values().some(({ call }) => call.args.command === command))
    if (runs) Object.assign(env, pipeline.shellVariables(runs))
  }

  /** The host's own interrupt shows no reason. A command that fails is followed by a request, whose denial does. */
  function makeInterruptible(tools: ToolEditor): void {
    if (!pipeline.guards.any("interrupts")) return
    tools.update("shell", (tool) => {
      const { execute } = tool
      tool.execute = async (input, call) => {
        const tracked = sessions.owned(call.sessionID)
        const ours = tracked?.calls.get(call.id)?.call.signal
        try {
          return await execute(input, { ...call, signal: ours ? AbortSignal.any([call.signal, ours]) : call.signal })
        } catch (error) {
          throw tracked?.interruption ? new Error("The command was interrupted.") : error
        }
      }
    })
  }

  return { before, after, shell, makeInterruptible }
}
