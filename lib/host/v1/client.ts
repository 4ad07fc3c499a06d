// Questions put to 1.x, and what is shown through it. Awaiting its client while plugins load would hang.
import { readFileSync } from "node:fs"
import { join } from "node:path"
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import { globalConfigDirectory } from "../../base/paths.ts"
import { ownValue } from "../../base/records.ts"
import { modelOf, variantOf } from "../../base/text.ts"
import type { Model } from "../../core/contract.ts"
import { modalityOf } from "../../core/draft.ts"
import type { HostClient } from "../../core/guards.ts"
import type { TrackedRequest, TrackedSession } from "../../core/session.ts"
import { firstString } from "../../core/tools.ts"
import { type Prices, pricing } from "../usage.ts"

export type UserMessage = Parameters<NonNullable<Hooks["chat.message"]>>[1]["message"]

type CompactionPart = { id: string; messageID: string; sessionID: string; auto: boolean; overflow?: boolean }

const TOAST_MS = 15_000
const TOASTS_REPEATED = 3

export const nameOf = (model: { providerID: string; modelID: string }): string => `${model.providerID}/${model.modelID}`

/** The host ignores a variant that the model lacks. */
export function refOf(choice: string) {
  const [providerID = "", ...id] = modelOf(choice).split("/")
  return { providerID, modelID: id.join("/"), variant: variantOf(choice)?.replace(/^default$/, "") || undefined }
}

export const variantIn = ({ model }: Settings): string | undefined => model?.variant

interface Notes {
  /** The system prompt of the last step. */
  system?: string
  /** The newest prompt, whose agent and other settings the session runs with. */
  prompt?: UserMessage
  /** The latest steps in a row that spent all their output on reasoning. */
  onlyReasoned?: TrackedRequest[]
  /** What asked for the newest summary, the model that writes it, and whether that is the compaction agent's own. */
  summary?: { part?: CompactionPart; model?: string; isAgents: boolean }
  /** The models whose summaries were taken back since the last prompt or summary. */
  droppedSummaries?: string[]
}

export const notesOn = ({ notes }: TrackedSession): Notes => notes

/** Of a prompt, or of a session, which has only the first two. */
interface Settings {
  agent?: string
  model?: { providerID: string; modelID?: string; id?: string; variant?: string }
  system?: string
  tools?: Record<string, boolean>
  format?: unknown
}

type Cost = Prices & { tiers?: Prices[]; experimentalOver200K?: Prices }
type WrittenCost = { context_over_200k?: Prices & { cache_read?: number; cache_write?: number } }

/** `written` is the cost in opencode.json, whose `context_over_200k` the host accepts and then drops. */
function priceList(cost: Cost = {}, { context_over_200k: own }: WrittenCost = {}): Prices[] {
  const over = own ? { ...own, cache: { read: own.cache_read, write: own.cache_write } } : cost.experimentalOver200K
  const large = over ? [{ ...over, tier: { size: 200_000 } }] : []
  return [cost, ...(cost.tiers?.length ? cost.tiers : large)]
}

function once<T>(ask: () => Promise<T>): () => Promise<T> {
  let answer: T | undefined
  return async () => (answer ??= await ask())
}

export type Client = ReturnType<typeof wrapClient>

export function wrapClient({ client, directory, worktree }: PluginInput) {
  const providers = once(async () => (await client.config.providers()).data?.providers)
  const configured = once(async () => (await client.config.get()).data?.provider ?? {})
  const agents = once(async () => (await client.app.agents()).data)
  // The client that plugins get has no method for some routes.
  const routes = (client as unknown as { _client: Record<"post" | "delete", (options: object) => Promise<unknown>> })
    ._client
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

  /**
   * Stores a message in the session: an `ignored` one is shown and never sent, a `synthetic` one sent and never shown.
   * The host takes the agent, model and other settings from the newest message, so this one repeats those of the last.
   */
  async function post(
    tracked: TrackedSession,
    part?: { text: string; ignored?: true; synthetic?: true },
    changed?: Settings,
  ): Promise<void> {
    const path = { id: tracked.session.id }
    const like = notesOn(tracked).prompt ?? (await client.session.get({ path })).data
    const { agent, model, system, tools, format } = { ...like, ...changed } as Settings
    const { providerID = "", modelID = model?.id ?? "", variant } = model ?? {}
    const settings = { agent, model: model && { providerID, modelID }, variant, system, tools, format }
    const parts = part ? [{ type: "text" as const, ...part }] : []
    await client.session.prompt({ path, body: { ...settings, noReply: true, parts }, throwOnError: true })
  }

  /** Without the part that asked for it, a summary is not pending and replaces no history. */
  async function dropSummary(tracked: TrackedSession): Promise<void> {
    const { sessionID, messageID, id } = notesOn(tracked).summary?.part ?? {}
    if (id) await routes.delete({ url: `/session/${sessionID}/message/${messageID}/part/${id}`, throwOnError: true })
  }

  async function agentModel(name: string): Promise<string | undefined> {
    const model = (await agents())?.find((agent) => agent.name === name)?.model
    return model && nameOf(model)
  }

  const hostClient: HostClient = {
    async switchModel(tracked, choice) {
      const { request } = tracked
      const { prompt, droppedSummaries = [] } = notesOn(tracked)
      // A summary cannot change model, so the next step comes first.
      if (request?.kind === "compaction") {
        notesOn(tracked).droppedSummaries = [...droppedSummaries, request.model.name]
        return dropSummary(tracked)
      }
      // A queued prompt for another model is the user's own choice. The model never sees a message with no parts.
      if (!prompt || nameOf(prompt.model) === request?.model.name)
        await post(tracked, undefined, { model: refOf(choice) })
    },
    parentOf: async (id) => (await client.session.get({ path: { id } })).data?.parentID,
    models: async () =>
      ((await providers()) ?? []).flatMap(({ id, models }) => Object.keys(models).map((model) => `${id}/${model}`)),
    show(text) {
      // `run` and `serve` show no toasts. The terminal UI, which stderr would garble, runs plugins in a worker.
      if (Bun.isMainThread) process.stderr.write(`${text}\n`)
      unshown.push(text)
      setTimeout(toast, 20).unref()
    },
    // The wire ends a request with the reason. A tool, or a stream that it cannot see, needs an abort, which shows none.
    abort({ session, calls, request }, { message }) {
      const isUnseen = request?.outcome === "sent" && !request.seen
      if (!calls.size && !isUnseen) return
      hostClient.show(message)
      client.session.abort({ path: { id: session.id } }).catch(() => undefined)
    },
  }

  return {
    ...hostClient,

    userIsWatching(): void {
      watched = true
      toast()
    },

    async model(name: string): Promise<Model> {
      const { providerID, modelID } = refOf(name)
      const provider = (await providers())?.find((candidate) => candidate.id === providerID)
      const info = ownValue(provider?.models ?? {}, modelID)
      const written = (await configured())[providerID]?.models?.[modelID]
      const accepted: Record<string, boolean> = info?.capabilities.input ?? {}
      const limit: { context?: number; input?: number; output?: number } = info?.limit ?? {}
      const { context = 0, input = 0, output = 0 } = limit
      return {
        ...{ name, id: info?.api.id, context, input, output },
        baseURL: firstString(provider?.options.baseURL, info?.api.url),
        accepts: (mime) => accepted[modalityOf(mime)] !== false,
        ...pricing(priceList(info?.cost, written?.cost), info?.api.id),
      }
    },

    agentModel,

    /** The message that asks for a summary passes no hook. */
    async summaryAsked(id: string): Promise<NonNullable<Notes["summary"]>> {
      const { data = [] } = await client.session.messages({ path: { id }, query: { limit: 2 } })
      const { info, parts } = data.findLast(({ info }) => info.role === "user") ?? {}
      const own = await agentModel("compaction")
      const model = own ?? (info?.role === "user" ? nameOf(info.model) : undefined)
      return { part: parts?.find((part) => part.type === "compaction"), model, isAgents: Boolean(own) }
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

    post,
    dropSummary,

    /** A prompt that names no model gets the session's, which the host has set before any hook could change the prompt. */
    async keepModel(sessionID: string, choice: string): Promise<void> {
      const { providerID, modelID: id, variant } = refOf(choice)
      await routes.post({ url: `/api/session/${sessionID}/model`, body: { model: { providerID, id, variant } } })
    },

    /** The session's loop takes this up after the step under way. The answer comes only when the session is idle. */
    compactNext(id: string, model: { providerID: string; id: string }): void {
      const body = { providerID: model.providerID, modelID: model.id, auto: true }
      client.session.summarize({ path: { id }, body }).catch(() => undefined)
    },
  }
}
