// 2.x has no toasts for plugins. A synthetic message is shown instead, and taken out of every request.
import type { Plugin } from "@opencode/plugin"
import { remember } from "../../base/records.ts"
import type { Hub } from "../hub.ts"
import { progressOf } from "./events.ts"
import type { Message } from "./messages.ts"

const MARKER = "[A notice for the user, from opencode-guardrails. Ignore it.]"
const ANY_SESSION = ""

export function noticeBoard(hub: Hub, context: Plugin.Context) {
  const unshown = hub.keep("notices", () => new Map<string, string[]>())
  return {
    add(text: string, root: string = ANY_SESSION): void {
      remember(unshown, root, () => []).push(text)
    },
    async post(root: string): Promise<void> {
      // In a working session it would force one more step, unless a call is open, which is followed by one anyway.
      if (progressOf(hub, root).busy && !hub.callsOf(root).length) return
      const description = [ANY_SESSION, root].flatMap((key) => unshown.get(key)?.splice(0) ?? []).join("\n")
      if (description) await context.session.synthetic({ sessionID: root, text: MARKER, description, resume: false })
    },
  }
}

/** Keeps a final notice if the request would otherwise end with the assistant, which some servers refuse. */
export function withoutNotices(messages: Message[]): Message[] {
  const kept = messages.filter(({ content: [part] }) => part?.type !== "text" || part.text !== MARKER)
  const last = messages.at(-1)
  return last && last !== kept.at(-1) && kept.at(-1)?.role === "assistant" ? [...kept, last] : kept
}
