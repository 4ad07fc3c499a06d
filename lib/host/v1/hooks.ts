// The hooks of OpenCode 1.x.
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import { sum } from "../../base/records.ts"
import { isWireOn } from "../../config/opencode.ts"
import { Attempt } from "../../core/attempt.ts"
import type { RequestKind } from "../../core/contract.ts"
import { type Pipeline, pipelineFor } from "../../core/pipeline.ts"
import { sizeOf } from "../../core/requests.ts"
import { agentIn, callOf, firstString, modelIn } from "../../core/tools.ts"
import { loadGuards, type PluginEntry } from "../common/load.ts"
import { type Client, wrapClient } from "./client.ts"
import { unretriable } from "./errors.ts"
import { type Event, handleEvent, isOfInterest } from "./events.ts"
import { notesOn } from "./notes.ts"
import { limitOutput } from "./output.ts"
import type { EventPublisher } from "./publish.ts"
import { isSummarising, shape, toolsOf } from "./shape.ts"
import { wrapFetch } from "./wire.ts"

const TITLE = { instructionTokens: 700, charsPerToken: 3 }
const LAST_STEP = "This is the last step."

export async function connect(
  entry: PluginEntry,
  input: PluginInput,
  options?: Record<string, unknown>,
): Promise<Hooks> {
  const { directory, worktree } = input
  const pipeline = pipelineFor(directory)
  const client = wrapClient(input)
  const version = process.execArgv.join(" ").match(/--user-agent=opencode\/(\S+)/)?.[1] ?? "1.x"
  const guards = await loadGuards(pipeline, entry, {
    major: 1,
    version,
    directory,
    worktree,
    options,
    isService: false,
  })
  const leave = await pipeline.roster.join({ id: entry.id, client, guards })
  if (isWireOn()) wrapFetch()
  let screen: EventPublisher | undefined

  const hooks = Object.entries(handlersFor(pipeline, client, directory)).map(([name, handler]) => [
    name,
    async (...args: unknown[]) => {
      if (!pipeline.roster.leads(client)) return
      const reason = await pipeline.hook(name, () => (handler as (...args: unknown[]) => unknown)(...args))
      if (typeof reason === "string") throw new Error(reason)
    },
  ])

  return {
    ...Object.fromEntries(hooks),
    async event({ event }) {
      if (!pipeline.roster.leads(client)) return
      if (isOfInterest(event)) await pipeline.hook("event", () => handleEvent(pipeline, event as Event))
      if (event.type !== "tui.command.execute") return
      // A terminal UI asks for a snapshot by this event.
      await pipeline.safely(async () => {
        const { publish } = await import("./publish.ts")
        screen ??= publish(input.client, pipeline)
        await screen.heard(event)
      })
    },
    async dispose() {
      // The host has aborted the directory's sessions, and sends no events about that.
      for (const tracked of pipeline.sessions.list()) if (tracked.life.phase !== "idle") pipeline.stopped(tracked)
      pipeline.closing(guards)
      screen?.stop()
      await leave()
    },
  }
}

function handlersFor(pipeline: Pipeline, client: Client, directory: string): { [Name in HookName]?: Handler<Name> } {
  const { sessions, requests, calls } = pipeline
  let compacts = true

  const prompted: Handler<"chat.message"> = async ({ sessionID }, { message, parts }) => {
    const tracked = await sessions.claim(sessionID)
    notesOn(tracked).prompt = message
    client.userIsWatching()
    // A background task's result and our own notes come this way too.
    if (parts.every((part) => part.type === "text" && (part.synthetic || part.ignored))) return
    const chars = sum(parts, (part) => (part.type === "text" ? part.text.length : 0))
    tracked.titleTokens = TITLE.instructionTokens + Math.ceil(chars / TITLE.charsPerToken)
    pipeline.prompted(tracked)
    for (const text of tracked.forModel.splice(0)) {
      parts.push({ id: `${parts.at(-1)?.id}n`, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    }
  }

  const admit: Handler<"chat.params"> = async ({ sessionID, agent, model: chosen, message }, output) => {
    const tracked = await sessions.claim(sessionID)
    const isAside = agent === "title" || tracked.life.phase === "idle"
    const kind: RequestKind = isAside ? "title" : agent === "compaction" ? "compaction" : "step"
    const shaped = isAside ? undefined : tracked.shaped
    const wantsSummary = shaped?.wantsSummary && tracked.life.phase === "shaped" && compacts
    limitOutput(output, shaped?.outputRoom)
    const notes = Object.assign(notesOn(tracked), { pipeline })
    if (!isAside) notes.sent = tracked.life.phase === "shaped" ? 1 : (notes.sent ?? 0) + 1

    const model = await client.model(`${chosen.providerID}/${chosen.id}`)
    const size = sizeOf(tracked, kind, output.maxOutputTokens)
    const attempt = await requests.admit(tracked, { kind, agent, model, size })
    if (!(attempt instanceof Attempt)) {
      if (kind === "compaction") await pipeline.safely(() => client.dropManualCompaction(sessionID, message.id))
      const thrown = unretriable(attempt.message)
      // A script may look for the session's id as it is.
      if (attempt.message.includes(sessionID) && !thrown.includes(sessionID)) client.show(attempt.message)
      return thrown
    }
    if (wantsSummary) client.compactNext(sessionID, chosen)
    // A note in mid-step makes the host ask once more, which the guard can then deny.
    if (kind === "step" && tracked.lastStep && !attempt.request.retry) {
      await client.post(sessionID, { text: LAST_STEP, ignored: true }, message)
    }
    return undefined
  }

  const startTool: Handler<"tool.execute.before"> = async ({ tool, sessionID, callID }, output) => {
    // A throw would wedge a slash command's subtask. Its child is judged at its first request instead.
    if (callID.startsWith("prt_")) return undefined
    const tracked = await sessions.claim(sessionID)
    const call = callOf(tracked.session, callID, tool, output.args, directory)
    const { args } = call
    if (call.effect === "delegate") {
      const agent = agentIn(args)
      // The host ignores a model in the arguments, so it comes last.
      const model = async () => (await client.agentModel(agent)) ?? tracked.work?.request.model.name ?? modelIn(args)
      const background = args.background === true
      call.delegation = { agent, model, resumes: firstString(args.task_id), background, mayWait: !background }
    }
    const denial = await calls.start(tracked, call)
    // A step follows every call, so a message stored now causes none.
    const text = tracked.forModel.splice(0).join("\n")
    if (text) await pipeline.safely(() => client.post(sessionID, { text, synthetic: true }, notesOn(tracked).prompt))
    return denial?.message
  }

  const runCommand: Handler<"command.execute.before"> = async ({ command, sessionID, arguments: args }) => {
    const answer = pipeline.command(await sessions.claim(sessionID), command, args)
    if (!answer) return undefined
    client.userIsWatching()
    // A note in the session would be a user's message, which `/undo` would take back in place of the last prompt.
    client.show(answer)
    // Only a throw keeps the command from reaching the model.
    return answer
  }

  return {
    config(config) {
      compacts = (config as { compaction?: { auto?: boolean } }).compaction?.auto !== false
      for (const { name, description } of pipeline.guards.tell(undefined, (guard) => guard.command)) {
        config.command = { ...config.command, [name]: { template: "$ARGUMENTS", description } }
      }
    },
    "chat.message": prompted,
    "tool.definition": ({ toolID }, { description }) => void toolsOf(pipeline).set(toolID, description),
    "experimental.session.compacting": async ({ sessionID }) =>
      (await sessions.claim(sessionID)).advance({ type: "shaped", kind: "compaction" }),
    "experimental.chat.messages.transform": (_, { messages }) => shape(pipeline, client, messages),
    "experimental.chat.system.transform"({ sessionID = "" }, { system }) {
      const tracked = sessions.owned(sessionID)
      if (tracked?.life.phase !== "shaped" || isSummarising(tracked)) return
      const text = system.join("\n")
      // This fires for titles too, and only the text tells.
      if (!/title generator/.test(text.slice(0, 200))) notesOn(tracked).system = text
    },
    "chat.params": admit,
    "tool.execute.before": startTool,
    "shell.env"({ sessionID = "" }, { env }) {
      const tracked = sessions.owned(sessionID)
      if (tracked) Object.assign(env, pipeline.shellVariables(tracked))
    },
    "command.execute.before": runCommand,
  }
}

type HookName = {
  [Name in keyof Hooks]-?: NonNullable<Hooks[Name]> extends CallableFunction ? Name : never
}[keyof Hooks]

/** A hook that refuses by returning the reason. */
type Handler<Name extends HookName> = (...args: Parameters<NonNullable<Hooks[Name]>>) => unknown
