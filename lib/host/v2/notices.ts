// 2.x has no toasts for plugins. A synthetic message is shown instead, whose words never reach the model.
import type { Plugin } from "@opencode/plugin"
import { remember } from "../../base/records.ts"
import { isClaude } from "../../base/text.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import type { Message } from "./messages.ts"
import { notesOn } from "./notes.ts"
import { printInRun, withoutPrintedNotices } from "./run-output.ts"

/** The host would send such a message's text. This one is taken out of every request. */
const MARKER = "[A notice for the user, from opencode-guardrails. Ignore it.]"
/** This one is sent. Claude's signed thinking would be void once the plugins were gone and a marker reappeared. */
const SENT_MARKER = "[The user was shown a notice here.]"
const ANY_SESSION = ""

export function noticeBoard(pipeline: Pipeline, context: Plugin.Context) {
  const unshown = pipeline.keep("notices", () => new Map<string, string[]>())

  function add(text: string, root: string = ANY_SESSION): void {
    remember(unshown, root, () => []).push(text)
  }

  async function post(root: string): Promise<void> {
    const tracked = pipeline.sessions.owned(root)
    // In a working session it would force one more step, unless a call is open, which is followed by one anyway.
    if (!unshown.size || (tracked && tracked.life.phase !== "idle" && !tracked.calls.size)) return
    const description = [ANY_SESSION, root].flatMap((key) => unshown.get(key) ?? []).join("\n")
    for (const key of [ANY_SESSION, root]) unshown.delete(key)
    const text = isClaude(tracked?.work?.request.model) ? SENT_MARKER : MARKER
    if (description) await context.session.synthetic({ sessionID: root, text, description, resume: false })
  }

  return {
    add,
    post,

    show(text: string, root?: string): void {
      console.warn(text)
      add(text, root)
      if (!printInRun(text)) {
        const roots = pipeline.sessions.list().filter(({ session }) => session.id === (root ?? session.root))
        for (const tracked of roots) notesOn(tracked).unprinted = [...(notesOn(tracked).unprinted ?? []), text]
      }
      if (root) setTimeout(() => pipeline.safely(() => post(root)))
    },

    /** Call at a prompt or a tool call, where a step follows anyway. */
    async postAll({ session, forModel }: Tracked): Promise<void> {
      await post(session.root)
      const text = forModel.splice(0).join("\n")
      if (text) await context.session.synthetic({ sessionID: session.id, text, resume: false })
    },
  }
}

/** Keeps a final notice if the request would otherwise end with the assistant, which some servers refuse. */
export function withoutNotices(messages: Message[]): Message[] {
  const kept = messages.filter(({ content: [part] }) => part?.type !== "text" || part.text !== MARKER)
  const last = messages.at(-1)
  if (last && last !== kept.at(-1) && kept.at(-1)?.role === "assistant") kept.push(last)
  return kept.map(withoutPrintedNotices)
}
