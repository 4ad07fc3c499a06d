// Questions put to 1.x, and what is shown through it. Awaiting its client while plugins load would hang.
import { readFileSync } from "node:fs"
import { join } from "node:path"
import type { PluginInput } from "@opencode-ai/plugin"
import { globalConfigDirectory } from "../../base/paths.ts"
import { ownValue } from "../../base/records.ts"
import type { Model } from "../../core/contract.ts"
import type { Port } from "../hub.ts"
import { modalityOf } from "../../core/reader.ts"

const TOAST_MS = 15_000
const TOASTS_REPEATED = 3

export const nameOf = (model: { providerID: string; modelID: string }): string => `${model.providerID}/${model.modelID}`

function once<T>(ask: () => Promise<T>): () => Promise<T> {
  let answer: T | undefined
  return async () => (answer ??= await ask())
}

export function wrapClient({ client, directory, worktree }: PluginInput) {
  const providers = once(async () => (await client.config.providers()).data?.providers)
  const agents = once(async () => (await client.app.agents()).data)
  const unshown: string[] = []
  let shown: { text: string; until: number }[] = []
  let watched = false

  /** A toast is lost if the terminal UI has not started yet. It replaces the one before, so it repeats what that said. */
  function toast(): void {
    if (!watched || !unshown.length) return
    const earlier = shown.filter(({ until }) => until > Date.now()).slice(0, TOASTS_REPEATED)
    shown = [...earlier, ...unshown.splice(0).map((text) => ({ text, until: Date.now() + TOAST_MS }))]
    const message = shown.map(({ text }) => text).join("\n\n")
    client.tui.showToast({ body: { message, variant: "warning", duration: TOAST_MS } }).catch(() => undefined)
  }

  const port: Port = {
    parentOf: async (id) => (await client.session.get({ path: { id } })).data?.parentID,
    models: async () =>
      ((await providers()) ?? []).flatMap(({ id, models }) => Object.keys(models).map((model) => `${id}/${model}`)),
    show(text) {
      // `run` and `serve` show no toasts. The terminal UI, which stderr would garble, runs plugins in a worker.
      if (Bun.isMainThread) process.stderr.write(`${text}\n`)
      unshown.push(text)
      setTimeout(toast, 20).unref()
    },
  }

  return {
    port,

    userIsWatching(): void {
      watched = true
      toast()
    },

    async model(name: string): Promise<Model> {
      const [providerID, ...id] = name.split("/")
      const info = ownValue(
        (await providers())?.find((provider) => provider.id === providerID)?.models ?? {},
        id.join("/"),
      )
      const accepted: Record<string, boolean> = info?.capabilities.input ?? {}
      const limit: { context?: number; input?: number; output?: number } = info?.limit ?? {}
      const { context = 0, input = 0, output = 0 } = limit
      return { name, context, input, output, costOf: () => 0, accepts: (mime) => accepted[modalityOf(mime)] !== false }
    },

    async agentModel(name: string): Promise<string | undefined> {
      const model = (await agents())?.find((agent) => agent.name === name)?.model
      return model && nameOf(model)
    },

    /** The instruction files that the host will add to a system prompt it has not shown yet. */
    instructions: (): string[] =>
      [...new Set([globalConfigDirectory(), worktree, directory])].map((folder) => {
        try {
          return readFileSync(join(folder, "AGENTS.md"), "utf8")
        } catch {
          return ""
        }
      }),

    /** Shown in the session and never sent. Posted while the session works, it would cause a model call. */
    async postNote(id: string, text: string): Promise<void> {
      // A note without the session's agent and model would reset them.
      const session = (await client.session.get({ path: { id } })).data
      const { agent, model } = session as { agent?: string; model?: { providerID: string; id: string } }
      const parts = [{ type: "text" as const, text, ignored: true }]
      const body = { noReply: true, agent, model: model && { providerID: model.providerID, modelID: model.id }, parts }
      await client.session.prompt({ path: { id }, body })
    },

    /** The session's loop takes this up after the step under way. The answer comes only when the session is idle. */
    compactNext(id: string, model: { providerID: string; id: string }): void {
      const body = { providerID: model.providerID, modelID: model.id, auto: true }
      client.session.summarize({ path: { id }, body }).catch(() => undefined)
    },

    /** A manual compaction that was refused stays pending, and would swallow the next prompt. */
    async dropManualCompaction(id: string, messageID: string): Promise<void> {
      const { data } = await client.session.message({ path: { id, messageID } })
      const part = data?.parts.find((candidate) => candidate.type === "compaction" && !candidate.auto)
      // The client that plugins get has no method for this route.
      const { _client } = client as unknown as { _client: { delete(options: { url: string }): Promise<unknown> } }
      if (part) await _client.delete({ url: `/session/${id}/message/${messageID}/part/${part.id}` })
    },
  }
}
