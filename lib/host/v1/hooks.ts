// The hooks of OpenCode 1.x, in the order in which they run.
import type { Hooks, PluginInput } from "@opencode-ai/plugin"
import { sum } from "../../base/records.ts"
import { choiceOf } from "../../base/text.ts"
import { isWireOn } from "../../config/opencode.ts"
import type { Draft, RequestKind } from "../../core/contract.ts"
import { type Pipeline, pipelineFor } from "../../core/pipeline.ts"
import { TrackedRequest, type TrackedSession } from "../../core/session.ts"
import { asEvent, audienceOf, type Message, messageIn, type Snapshot } from "../../core/snapshot.ts"
import { agentIn, callOf, firstString, modelIn } from "../../core/tools.ts"
import { loadGuards, type PluginEntry } from "../load.ts"
import { lastCounted } from "../usage.ts"
import { type Client, nameOf, notesOn, refOf, variantIn, wrapClient } from "./client.ts"
import { unretriable } from "./errors.ts"
import { type Event, handleEvent, isOfInterest } from "./events.ts"
import { limitOutput, readMessages, type Message as Stored } from "./messages.ts"
import { wrapFetch } from "./wire.ts"

const TITLE = { instructionTokens: 700, charsPerToken: 3 }
const LAST_STEP = "This is the last step."
/** Sizes of what the host does not show in time: its own system prompt, a tool's schema, a summary's instructions. */
const UNSEEN_CHARS = { system: 9600, schema: 400, summary: 10_000 }

type HookName = {
  [Name in keyof Hooks]-?: NonNullable<Hooks[Name]> extends CallableFunction ? Name : never
}[keyof Hooks]

/** A hook that refuses by returning the reason. */
type Handlers = { [Name in HookName]?: (...args: Parameters<NonNullable<Hooks[Name]>>) => unknown }

/** The kind of request whose content the host is putting together, if it is. */
const beingShaped = ({ request }: TrackedSession): RequestKind | undefined =>
  request?.judged ? undefined : request?.kind

export async function connect(
  entry: PluginEntry,
  input: PluginInput,
  options?: Record<string, unknown>,
): Promise<Hooks> {
  const { directory, worktree } = input
  const pipeline = pipelineFor(directory)
  const client = wrapClient(input)
  const version = process.execArgv.join(" ").match(/--user-agent=opencode\/(\S+)/)?.[1] ?? "1.x"
  const info = { major: 1, version, directory, worktree, options, isService: false } as const
  const plugin = { id: entry.id, client, guards: await loadGuards(pipeline, entry, info) }
  const leave = await pipeline.guards.join(plugin)
  const isConnected = (): boolean => pipeline.guards.connected === plugin
  if (!isConnected()) return { dispose: leave }
  if (isWireOn()) wrapFetch()

  // A terminal UI asks for a snapshot by an event. Session metadata would be copied by a fork, and outlive its truth.
  const send = (message: Message<Snapshot>) => input.client.tui.publish({ body: asEvent(message) })
  let audience: ReturnType<typeof audienceOf> | undefined
  async function answerScreen(event: { type: string }): Promise<void> {
    const message = messageIn(event)
    if (message?.kind !== "ask") return
    audience ??= audienceOf(pipeline, () => send({ kind: "changed" }))
    await send({ kind: "answer", id: message.id, snapshot: await audience.answer(message.sessionID) })
  }

  const hooks = Object.entries(handlersFor(pipeline, client)).map(([name, handler]) => [
    name,
    async (...args: unknown[]) => {
      const reason = isConnected() && (await pipeline.hook(name, () => Reflect.apply(handler, undefined, args)))
      if (typeof reason === "string") throw new Error(reason)
    },
  ])
  return {
    ...Object.fromEntries(hooks),
    async event({ event }) {
      if (!isConnected()) return
      if (isOfInterest(event)) await pipeline.hook("event", () => handleEvent(pipeline, event as Event))
      if (event.type === "tui.command.execute") await pipeline.hook("event", () => answerScreen(event))
    },
    async dispose() {
      // The host has aborted the directory's sessions, and sends no events about that.
      for (const tracked of pipeline.sessions()) if (tracked.working) pipeline.stopped(tracked)
      audience?.stop()
      await leave()
    },
  }
}

function handlersFor(pipeline: Pipeline, client: Client): Handlers {
  const { guards } = pipeline
  /** Each tool's description, by its name. */
  const tools = new Map<string, string>()
  let compacts = true

  function fixedIn(tracked: TrackedSession, summarising: boolean): ReturnType<Draft["fixed"]> {
    if (summarising) return { texts: [], unseenChars: UNSEEN_CHARS.summary }
    const { system } = notesOn(tracked)
    const texts = [...tools.values(), ...(system ? [system] : client.instructions())]
    return { texts, unseenChars: tools.size * UNSEEN_CHARS.schema + (system ? 0 : UNSEEN_CHARS.system) }
  }

  return {
    config(config) {
      compacts = (config as { compaction?: { auto?: boolean } }).compaction?.auto !== false
      for (const { name, description } of guards.tell(undefined, (guard) => guard.command)) {
        config.command = { ...config.command, [name]: { template: "$ARGUMENTS", description } }
      }
    },

    async "command.execute.before"({ command, sessionID, arguments: args }) {
      const answer = pipeline.command(await pipeline.claim(sessionID), command, args)
      if (!answer) return undefined
      client.userIsWatching()
      // A note in the session would be a user's message, which `/undo` would take back in place of the last prompt.
      client.show(answer)
      // Only a throw keeps the command from reaching the model.
      return answer
    },

    async "chat.message"({ sessionID }, { message, parts }) {
      const tracked = await pipeline.claim(sessionID)
      notesOn(tracked).prompt = message
      client.userIsWatching()
      // A background task's result and our own notes come this way too.
      if (parts.every((part) => part.type === "text" && (part.synthetic || part.ignored))) return
      const chars = sum(parts, (part) => (part.type === "text" ? part.text.length : 0))
      tracked.titleTokens = TITLE.instructionTokens + Math.ceil(chars / TITLE.charsPerToken)
      notesOn(tracked).droppedSummaries = []
      pipeline.prompted(tracked)
      const choice = await pipeline.route(tracked, choiceOf(nameOf(message.model), variantIn(message)))
      if (choice) message.model = refOf(choice)
      if (choice) await guards.contain(() => client.keepModel(sessionID, choice))
      for (const text of tracked.forModel.splice(0)) {
        parts.push({
          id: `${parts.at(-1)?.id}n`,
          sessionID,
          messageID: message.id,
          type: "text",
          text,
          synthetic: true,
        })
      }
    },

    "tool.definition": ({ toolID }, { description }) => void tools.set(toolID, description),

    async "experimental.session.compacting"({ sessionID }) {
      const tracked = await pipeline.claim(sessionID)
      pipeline.setWorking(tracked, true)
      tracked.prepare("compaction", true)
      const summary = await client.summaryAsked(sessionID)
      notesOn(tracked).summary = summary
      if (summary.part?.auto === false) tracked.midTask = false
    },

    async "experimental.chat.messages.transform"(_, { messages }) {
      const infos = messages.map(({ info }) => info)
      // After a compaction the newest prompt is not always the last, and a summary's messages may hold none.
      const prompts = infos.filter((info) => info.role === "user").sort((a, b) => a.time.created - b.time.created)
      const newest = prompts.at(-1) ?? infos.at(-1)
      if (!newest) return
      const tracked = await pipeline.claim(newest.sessionID)
      const summarising = beingShaped(tracked) === "compaction"
      // A summary leaves out the newest turns, and with them any change of model.
      const summariser = summarising && notesOn(tracked).summary?.model
      const model = await client.model(summariser || nameOf(newest.role === "user" ? newest.model : newest))
      // A stream that failed may have left half an answer, which a model would be asked to finish, or would refuse.
      // After a change of model, our own message with no parts stands behind it.
      const isHalf = (last?: Stored) =>
        last?.info.role === "assistant" ? last.parts.every(({ type }) => type !== "tool") : last?.parts.length === 0
      while (tracked.request?.outcome === "failed" && isHalf(messages.at(-1))) messages.pop()
      const { entries, commit } = readMessages(messages, model, summarising)
      await pipeline.shape(tracked, {
        session: tracked.session,
        kind: summarising ? "compaction" : "step",
        model,
        entries,
        extendsLast: !summarising,
        reshapeable: !summarising && pipeline.isSeen(model),
        counted: async () =>
          lastCounted(infos.flatMap((info) => (info.role === "assistant" && !info.summary ? info : []))),
        fixed: () => fixedIn(tracked, summarising),
      })
      commit()
      // The host shapes only a new step, which has all its retries.
      if (tracked.request) tracked.request.hostRetries = 0
    },

    "experimental.chat.system.transform"({ sessionID = "" }, { system }) {
      const tracked = pipeline.owned(sessionID)
      if (!tracked || beingShaped(tracked) !== "step") return
      const text = system.join("\n")
      // This fires for titles too, and only the text tells.
      if (!/title generator/.test(text.slice(0, 200))) notesOn(tracked).system = text
    },

    async "chat.params"({ sessionID, agent, model: chosen, message }, output) {
      const tracked = await pipeline.claim(sessionID)
      const model = await client.model(`${chosen.providerID}/${chosen.id}`)
      const kind: RequestKind =
        agent === "title" || !tracked.working ? "title" : agent === "compaction" ? "compaction" : "step"
      const wantsSummary = beingShaped(tracked) === kind && tracked.request?.shaped?.wantsSummary
      // A retry names its step's prompt, though a newer one may be queued.
      const isNewest = message.time.created >= (notesOn(tracked).prompt?.time.created ?? 0)
      if (kind === "step" && isNewest) notesOn(tracked).prompt = message
      if (kind !== "title") {
        const next = tracked.prepare(kind, false)
        limitOutput(output, next.shaped?.outputRoom)
        next.outputTokens = output.maxOutputTokens ?? 0
      }
      const request = await pipeline.admit(tracked, { kind, agent, model, variant: variantIn(message) })
      if (!(request instanceof TrackedRequest)) {
        // A `/compact` that is refused would stay pending, and swallow the next prompt.
        if (kind === "compaction" && notesOn(tracked).summary?.part?.auto === false)
          await guards.contain(() => client.dropSummary(tracked))
        const thrown = unretriable(request.message)
        // A script may look for the session's id as it is.
        if (request.message.includes(sessionID) && !thrown.includes(sessionID)) client.show(request.message)
        return thrown
      }
      if (wantsSummary && compacts) client.compactNext(sessionID, chosen)
      // A note in mid-step makes the host ask once more, which the guard can then deny.
      if (kind === "step" && request.lastStep && !request.retry) {
        await client.post(tracked, { text: LAST_STEP, ignored: true })
      }
      return undefined
    },

    async "experimental.compaction.autocontinue"({ sessionID, message }) {
      const tracked = pipeline.owned(sessionID)
      const choice = tracked?.request?.standIn
      if (!choice) return
      // The host may have written the part again, and copies this model to its message that continues the work.
      await client.dropSummary(tracked)
      message.model = refOf(choice)
    },

    async "tool.execute.before"({ tool, sessionID, callID }, output) {
      // A throw would wedge a slash command's subtask. Its child is judged at its first request instead.
      if (callID.startsWith("prt_")) return undefined
      const tracked = await pipeline.claim(sessionID)
      const call = callOf(tracked.session, callID, tool, output.args, pipeline.directory)
      const { args } = call
      if (call.effect === "delegate") {
        const agent = agentIn(args)
        // The host ignores a model in the arguments, so it comes last.
        const model = async () => (await client.agentModel(agent)) ?? tracked.request?.model?.name ?? modelIn(args)
        const background = args.background === true
        call.delegation = { agent, model, resumes: firstString(args.task_id), background, mayWait: !background }
      }
      const denial = await pipeline.startCall(tracked, call)
      // A step follows every call, so a message stored now causes none.
      const text = tracked.forModel.splice(0).join("\n")
      if (text) await guards.contain(() => client.post(tracked, { text, synthetic: true }))
      return denial?.message
    },

    "shell.env"({ sessionID = "" }, { env }) {
      const tracked = pipeline.owned(sessionID)
      if (tracked) Object.assign(env, pipeline.shellVariables(tracked))
    },
  }
}
