// 2.x has no toasts for plugins. A synthetic message is shown instead, and taken out of every request.
import type { Plugin } from "@opencode/plugin"
import { remember } from "../../base/records.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { Tracked } from "../../core/sessions.ts"
import type { Message } from "./messages.ts"

const MARKER = "[A notice for the user, from opencode-guardrails. Ignore it.]"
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
    if (description) await context.session.synthetic({ sessionID: root, text: MARKER, description, resume: false })
  }

  return {
    add,
    post,

    show(text: string, root?: string): void {
      console.warn(text)
      add(text, root)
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
  return last && last !== kept.at(-1) && kept.at(-1)?.role === "assistant" ? [...kept, last] : kept
}
