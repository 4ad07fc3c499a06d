// A plugin that only says that it is off. Desktop 1.x loads this under Node, so it may import nothing that needs Bun.
import type { Plugin } from "@opencode/plugin"
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import { keep } from "./base/process.ts"

const NEEDS_BUN =
  "The guards are OFF and this session is not protected: opencode-guardrails needs Bun, and this OpenCode runs " +
  "plugins under Node. Use OpenCode in a terminal, or OpenCode Desktop 2.x."

export const pluginNamed = (id: string) => offPlugin(id, NEEDS_BUN)

export function offPlugin(id: string, notice: string) {
  /** All three plugins load this file, and one notice is enough. */
  function isFirst(occasion: string): boolean {
    const told = keep("told that it is off", () => new Set<string>())
    return !told.has(occasion) && Boolean(told.add(occasion))
  }

  async function server({ client }: PluginInput): Promise<Hooks> {
    if (isFirst("load")) console.warn(notice)
    return {
      async "chat.message"({ sessionID }, { message, parts }) {
        if (!isFirst(sessionID)) return
        // Desktop draws no toast, and only the first text of a prompt, but it does draw each comment on a file.
        parts.push({
          // Parts are sorted by id, and the user's own must stay first.
          id: `${parts.at(-1)?.id ?? message.id.replace("msg", "prt")}off`,
          ...{ sessionID, messageID: message.id, type: "text", text: notice, synthetic: true, ignored: true },
          metadata: { opencodeComment: { path: "guardrails", comment: notice } },
        })
        client.tui.showToast({ body: { message: notice, variant: "warning" } }).catch(() => undefined)
      },
    }
  }

  async function setup({ session }: Plugin.Context): Promise<undefined> {
    await session?.hook("prompt", async ({ sessionID }) => {
      const text = "[The user was shown a notice here.]"
      if (isFirst(sessionID)) await session.synthetic({ sessionID, text, description: notice, resume: false })
    })
  }

  return { id, server, setup }
}
