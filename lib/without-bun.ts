// What the entry files load under Node, where OpenCode Desktop 1.x runs plugins. It may import nothing that needs Bun.
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import { keep } from "./base/process.ts"

const NOTICE =
  "The guards are OFF and this session is not protected: opencode-guardrails needs Bun, and this OpenCode runs " +
  "plugins under Node. Use OpenCode in a terminal, or OpenCode Desktop 2.x."

export const pluginNamed = (id: string) => ({ id, server, setup: async () => undefined })

async function server({ client }: PluginInput): Promise<Hooks> {
  if (isFirst("load")) console.warn(NOTICE)
  return {
    async "chat.message"({ sessionID }, { message, parts }) {
      if (!isFirst(sessionID)) return
      // Desktop draws no toast, and only the first text of a prompt, but it does draw each comment on a file.
      parts.push({
        // Parts are sorted by id, and the user's own must stay first.
        id: `${parts.at(-1)?.id ?? message.id.replace("msg", "prt")}off`,
        sessionID,
        messageID: message.id,
        type: "text",
        text: NOTICE,
        synthetic: true,
        ignored: true,
        metadata: { opencodeComment: { path: "guardrails", comment: NOTICE } },
      })
      // This is for a terminal UI that is attached to Desktop's server.
      client.tui.showToast({ body: { message: NOTICE, variant: "warning" } }).catch(() => undefined)
    },
  }
}

/** All three plugins load this file, and one notice is enough. */
function isFirst(occasion: string): boolean {
  const told = keep("told of Node", () => new Set<string>())
  return !told.has(occasion) && Boolean(told.add(occasion))
}
