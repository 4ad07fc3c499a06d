// The hooks of OpenCode 1.x.
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import type { Draft, RequestKind } from "../../core/contract.ts"
import { agentIn, callOf, firstString, modelIn } from "../../core/tools.ts"
import type { Hub } from "../hub.ts"
import type { Load } from "../plugin.ts"
import { lastCounted } from "../usage.ts"
import { nameOf, wrapClient } from "./client.ts"
import { endSession, handleEvent, progressOf } from "./events.ts"
import { type Message, readMessages } from "./messages.ts"

/** Sizes of what the host does not show in time: its own system prompt, a tool's schema, a summary's instructions. */
const UNSEEN_CHARS = { system: 9600, schema: 400, summary: 10_000 }
const LEAST_THINKING_TOKENS = 1024
const WORD_JOINER = "\u2060"

/** The host retries an error whose text holds 429, 500, 502, 503, 504 or 524. An invisible character breaks them up. */
export const unretriable = (text: string): string => text.replace(/4(?=29)|5(?=0[0234]|24)/g, `$&${WORD_JOINER}`)

export async function connect(hub: Hub, input: PluginInput, options: Record<string, unknown> | undefined, load: Load) {
  const { directory, worktree } = input
  const client = wrapClient(input)
  const { port } = client
  const version = process.execArgv.join(" ").match(/--user-agent=opencode\/(\S+)/)?.[1] ?? "1.x"
  const members = await load({ hub, version, directory, worktree, options, retriesInTurn: false, isService: false })
  const leave = hub.join(port, members)
  const tools = hub.keep("tools", () => new Map<string, string>())
  let compacts = true

  function fixed(id: string): ReturnType<Draft["fixed"]> {
    const { system } = progressOf(hub, id)
    const texts = [...tools.values(), ...(system ? [system] : client.instructions())]
    return { texts, unseenChars: tools.size * UNSEEN_CHARS.schema + (system ? 0 : UNSEEN_CHARS.system) }
  }

  async function shape(messages: Message[]): Promise<void> {
    const users = messages.flatMap(({ info }) => (info.role === "user" ? [info] : []))
    // After a compaction, the newest message is not always the last.
    const newest = users.sort((a, b) => a.time.created - b.time.created).at(-1)
    if (!newest) return
    const session = await hub.session(newest.sessionID)
    const progress = progressOf(hub, session.id)
    const summarising = progress.summarising === true
    progress.shaped = true
    // A summary leaves out the newest turns, and with them any change of model.
    const summariser = summarising && ((await client.agentModel("compaction")) ?? progress.chosenModel)
    const model = await client.model(summariser || nameOf(newest.model))
    const { entries, commit } = readMessages(messages, model, summarising)
    const counted = lastCounted(
      messages.flatMap(({ info }) => (info.role === "assistant" && !info.summary ? info : [])),
    )
    const draft: Draft = {
      session,
      kind: summarising ? "compaction" : "step",
      model,
      entries,
      extendsLast: !summarising,
      reshapeable: false,
      counted: async () => counted,
      fixed: () => (summarising ? { texts: [], unseenChars: UNSEEN_CHARS.summary } : fixed(session.id)),
    }
    progress.draft = await hub.shape(draft)
    commit()
  }

  const admit: Handler<"chat.params"> = async ({ sessionID, agent, model, message }, output) => {
    const session = await hub.session(sessionID)
    const progress = progressOf(hub, sessionID)
    const aside = agent === "title" || !(progress.busy || progress.shaped)
    const kind: RequestKind = aside ? "title" : agent === "compaction" ? "compaction" : "step"
    const retry = !aside && progress.open === true && !progress.shaped
    if (!aside) {
      limitOutput(output, progress.draft?.outputRoom)
      Object.assign(progress, { summarising: false, shaped: false, open: true })
    }
    const reason = await hub.admit({
      session,
      kind,
      agent,
      model: await client.model(`${model.providerID}/${model.id}`),
      retry,
    })
    if (!reason && !aside && !retry && progress.draft?.wantsSummary && compacts) client.compactNext(sessionID, model)
    if (reason && kind === "compaction") await hub.safely(() => client.dropManualCompaction(sessionID, message.id))
    return reason
  }

  const startTool: Handler<"tool.execute.before"> = async ({ tool, sessionID, callID }, output) => {
    // A throw would wedge a slash command's subtask. Its child is judged at its first request instead.
    if (callID.startsWith("prt_")) return undefined
    const call = callOf(await hub.session(sessionID), callID, tool, output.args, directory)
    const { args } = call
    if (call.effect !== "delegate") return hub.toolStarting(call)
    const agent = agentIn(args)
    // The host ignores a model in the arguments, so it comes last.
    const model = async () =>
      (await client.agentModel(agent)) ?? hub.requests.get(sessionID)?.model.name ?? modelIn(args)
    const delegation = { agent, model, resumes: firstString(args.task_id), background: args.background === true }
    return hub.toolStarting({ ...call, delegation })
  }

  const runCommand: Handler<"command.execute.before"> = async ({ command, sessionID, arguments: args }) => {
    const answer = await hub.command(command, sessionID, args.replaceAll(WORD_JOINER, ""))
    if (!answer) return undefined
    client.userIsWatching()
    const { busy } = progressOf(hub, sessionID)
    if (busy || Bun.isMainThread) port.show(answer)
    if (!busy) await hub.safely(() => client.postNote(sessionID, answer))
    // Only a throw keeps the command from reaching the model.
    return answer
  }

  const handlers: { [Name in HookName]?: Handler<Name> } = {
    event: ({ event }) => handleEvent(hub, event),
    config(config) {
      compacts = (config as { compaction?: { auto?: boolean } }).compaction?.auto !== false
      for (const { command } of hub.guards) {
        if (!command) continue
        config.command = {
          ...config.command,
          [command.name]: { template: "$ARGUMENTS", description: command.description },
        }
      }
    },
    async "chat.message"({ sessionID }, { message }) {
      await hub.prompted(sessionID)
      progressOf(hub, sessionID).chosenModel = nameOf(message.model)
      client.userIsWatching()
    },
    "tool.definition"({ toolID }, { description }) {
      tools.set(toolID, description)
    },
    "experimental.session.compacting"({ sessionID }) {
      Object.assign(progressOf(hub, sessionID), { summarising: true, shaped: true })
    },
    "experimental.chat.messages.transform": (_, { messages }) => shape(messages),
    "experimental.chat.system.transform"({ sessionID }, { system }) {
      const progress = sessionID ? progressOf(hub, sessionID) : {}
      const text = system.join("\n")
      // This fires for titles too, and only the text tells.
      if (progress.shaped && !progress.summarising && !/title generator/.test(text.slice(0, 200)))
        progress.system = text
    },
    "chat.params": admit,
    "tool.execute.before": startTool,
    "command.execute.before": runCommand,
  }

  const hooks = Object.entries(handlers).map(([name, handler]) => [
    name,
    async (...args: unknown[]) => {
      if (!hub.leads(port)) return
      const reason = await hub.hook(name, () => (handler as (...args: unknown[]) => unknown)(...args))
      if (typeof reason === "string") throw new Error(name === "chat.params" ? unretriable(reason) : reason)
    },
  ])

  return {
    ...Object.fromEntries(hooks),
    async dispose() {
      for (const { session } of hub.requests.values()) if (hub.owned(session.id)) endSession(hub, session)
      leave()
    },
  } as Hooks
}

/** The SDK adds a thinking budget to the output limit, so the two share the room. */
export function limitOutput(
  params: { maxOutputTokens?: number; options: Record<string, unknown> },
  room: number = Infinity,
) {
  const { maxOutputTokens: wanted, options } = params
  if (!wanted) return
  const key = options.thinking ? "thinking" : "reasoningConfig"
  const thinking = options[key] as { budgetTokens?: number } | undefined
  const asked = thinking?.budgetTokens ?? 0
  const budget = Math.min(asked, Math.max(Math.floor(room / 2), LEAST_THINKING_TOKENS))
  if (budget < asked) params.options = { ...options, [key]: { ...thinking, budgetTokens: budget } }
  params.maxOutputTokens = Math.min(wanted, Math.max(room - budget, Math.floor(room / 2)))
}

type HookName = {
  [Name in keyof Hooks]-?: NonNullable<Hooks[Name]> extends CallableFunction ? Name : never
}[keyof Hooks]

/** A hook that refuses by returning the reason. */
type Handler<Name extends HookName> = (...args: Parameters<NonNullable<Hooks[Name]>>) => unknown
