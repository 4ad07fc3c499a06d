// The hooks of OpenCode 2.x, in the order in which they run. Each costs the host time, so only one plugin has them.
import type { Plugin } from "@opencode/plugin"
import type { SessionHooks, SessionRequest } from "@opencode/plugin/promise/session"
import type { ShellCreateBefore } from "@opencode/plugin/promise/shell"
import type { ToolEditor } from "@opencode/plugin/promise/tool"
import { compactsByItself } from "../../config/opencode.ts"
import type { RequestKind } from "../../core/contract.ts"
import { type Pipeline, pipelineFor } from "../../core/pipeline.ts"
import { TrackedRequest, type TrackedSession } from "../../core/session.ts"
import { audienceOf, RPC } from "../../core/snapshot.ts"
import { agentIn, callOf, effectOf, firstString, modelIn } from "../../core/tools.ts"
import { type HostInfo, loadGuards, type PluginEntry } from "../load.ts"
import { lastCounted } from "../usage.ts"
import { type Client, nameOf, wrapClient } from "./client.ts"
import { catchUp, listen, notesOn, settled } from "./events.ts"
import { type Message, outputLimit, readMessages } from "./messages.ts"
import { DENIAL, wireHooks } from "./wire.ts"

const PRINTING_MS = 400
const SUMMARY_INSTRUCTION_CHARS = 5000
const KINDS: Record<string, RequestKind> = { primary: "step", compaction: "compaction" }

type ToolEvent = { tool: string; sessionID: string; id: string; input: unknown }

export async function connect(entry: PluginEntry, context: Plugin.Context): Promise<() => Promise<void>> {
  const { directory, project } = context.location
  const pipeline = pipelineFor(directory)
  const client = wrapClient(pipeline, context)
  const info: HostInfo = {
    ...{ major: 2, version: context.app.version, directory, worktree: project.directory },
    ...{ options: context.options, isService: process.argv.includes("--service") },
  }
  const guards = await loadGuards(pipeline, entry, info)
  const unloaded = new AbortController()
  const leave = await pipeline.guards.join({
    ...{ id: entry.id, client, guards },
    async connect() {
      void pipeline.guards.contain(() => listen(pipeline, client, context, unloaded.signal))
      await pipeline.guards.contain(() => serveScreens(pipeline, context, unloaded.signal))
      await register(pipeline, client, context, info)
    },
  })

  for (const { name, description } of guards.flatMap(({ guard }) => guard.command ?? [])) {
    const execute = async ({ sessionID, prompt }: { sessionID: string; prompt: { text: string } }) =>
      client.post(sessionID, pipeline.command(await pipeline.claim(sessionID), name, prompt.text))
    await context.command.transform((commands) => commands.add({ name, description, execute }))
  }
  return () => leave().finally(() => unloaded.abort())
}

async function serveScreens(pipeline: Pipeline, context: Plugin.Context, unloaded: AbortSignal): Promise<void> {
  const { answer, stop } = audienceOf(pipeline, async () => registration.events.emit("changed", {}))
  unloaded.addEventListener("abort", stop)
  const registration = await context.rpc.register(RPC, {
    // The host refuses a result in which a field is undefined.
    snapshot: async (input) => JSON.parse(JSON.stringify(await answer((input as { sessionID: string }).sessionID))),
  })
}

async function register(pipeline: Pipeline, client: Client, context: Plugin.Context, info: HostInfo): Promise<void> {
  const { guards } = pipeline
  let interrupts = false
  let shapesLast: Promise<void> | undefined
  let tools = { key: "", text: "{}" }

  async function prompted({ sessionID }: { sessionID: string }): Promise<void> {
    const tracked = await pipeline.claim(sessionID)
    pipeline.prompted(tracked)
    const chosen = guards.any("route") && (await client.chosenModel(sessionID))
    const choice = chosen && (await pipeline.route(tracked, chosen))
    if (choice) await client.switchModel(tracked, choice)
    // Hooks run in the order that they were added. By now every plugin has loaded, and any that prunes goes first.
    shapesLast ??= Promise.resolve(context.session.hook("context", shapeStep)).then(async () =>
      (await shapesEarly).dispose(),
    )
    await shapesLast
    await client.postAll(tracked)
    if (interrupts || !guards.any("interrupts")) return
    interrupts = true
    await context.tool.transform(makeInterruptible)
  }

  /** `/goal` and `/compact` start a session with no `prompt` hook, so only its newest message tells of them. */
  async function begin(sessionID: string): Promise<TrackedSession> {
    const tracked = await pipeline.claim(sessionID)
    const newest = tracked.working ? undefined : (await context.session.context({ sessionID })).at(-1)
    notesOn(tracked).userCompacts = newest?.type === "compaction" && newest.reason === "manual"
    if (notesOn(tracked).userCompacts) tracked.midTask = false
    if (newest?.type === "synthetic" && newest.metadata?.source === "goal") await prompted({ sessionID })
    return settled(pipeline, tracked)
  }

  /** The schemas are slow to serialise, and are taken to be the same while the names and descriptions are. */
  function toolsText(given: object = {}): string {
    const key = String(Object.entries(given).map(([name, { description = "" }]) => `${name} ${description.length}`))
    if (key !== tools.key) tools = { key, text: JSON.stringify(given) }
    return tools.text
  }

  async function shape(
    tracked: TrackedSession,
    event: SessionRequest & { tools?: object },
    kind: RequestKind,
    extendsLast = true,
  ) {
    const { sessionID, options } = event
    const model = await client.model(event.model)
    const { entries, commit } = readMessages(event.messages as unknown as Message[], model)
    const texts = [...event.system.map((part) => part.text), toolsText(event.tools)]
    const shaping = await pipeline.shape(tracked, {
      ...{
        session: tracked.session,
        kind,
        model,
        entries,
        extendsLast,
        reshapeable: kind === "step",
      },
      fixed: () => ({ texts, unseenChars: kind === "compaction" ? SUMMARY_INSTRUCTION_CHARS : 0 }),
      counted: async () =>
        lastCounted((await context.session.context({ sessionID })).filter((one) => one.type === "assistant")),
    })
    const { cut, messages } = commit()
    event.messages = messages as unknown as typeof event.messages
    if (options.maxTokens)
      options.maxTokens = outputLimit(options.maxTokens, model, shaping, cut && extendsLast && kind !== "compaction")
    if (kind !== "title" && tracked.request) tracked.request.outputTokens = options.maxTokens ?? 0
  }

  /** The host would summarise an oversized first prompt away. Handing the messages back lets it be cut instead. */
  async function compact(event: SessionHooks["compaction"]): Promise<void> {
    const tracked = await begin(event.sessionID)
    notesOn(tracked).summary = { instructions: new Set() }
    const unanswered = event.messages.length && event.messages.every((message) => message.role !== "assistant")
    if (!unanswered || !guards.any("fitsRequests")) return shape(tracked, event, "compaction")
    const messages = JSON.parse(JSON.stringify(event.messages))
    event.result = { summary: "The first prompt is too large to send whole.", native: { messages } }
    notesOn(tracked).replaying = true
  }

  async function admit({ sessionID, agent, model, headers, kind: hostKind }: SessionHooks["model.request"]) {
    const kind = KINDS[hostKind] ?? "title"
    const tracked = await pipeline.claim(sessionID)
    const notes = notesOn(tracked)
    if (kind === "compaction" && notes.replaying) return undefined
    if (kind !== "title") {
      notes.requestedAt = Date.now()
      pipeline.setWorking(tracked, true)
      if (!tracked.previous) await linked(tracked)
      // The session went idle while we waited, so a slot taken now would leak.
      if (!tracked.working) return undefined
    }
    const request = await pipeline.admit(tracked, {
      kind,
      agent,
      model: await client.model(model),
      variant: model.variant,
    })
    if (request instanceof TrackedRequest) {
      const wantsSummary = kind === "step" && request.shaped?.wantsSummary && compactsByItself(info)
      if (wantsSummary) void guards.contain(async () => context.session.compact({ sessionID, delivery: "steer" }))
      return undefined
    }
    if (kind === "compaction" && notes.userCompacts) {
      // The host would show a throw here with its stack.
      client.show(request.message, tracked.session.root)
      await context.session.interrupt({ sessionID })
    }
    const last = tracked.request ?? tracked.previous
    if (hostKind !== "generate" || !last?.seen || last.model.name !== nameOf(model)) return request.message
    // A throw would reach the user as a bare 500. This model's requests are known to pass the wire, which answers instead.
    headers[DENIAL] = encodeURIComponent(request.message.toWellFormed())
    return undefined
  }

  /** Only an event says which call started a child. */
  function linked({ session: { id, ancestors } }: TrackedSession): Promise<boolean> {
    return catchUp(() => {
      const open = [...(pipeline.owned(ancestors[0] ?? "")?.calls.values() ?? [])]
      const running = open.filter(({ call, since }) => call.delegation && since !== undefined)
      return running.some(({ child }) => child === id) || running.every(({ child }) => child)
    })
  }

  async function startCall({ tool, sessionID, id, input }: ToolEvent): Promise<string | undefined> {
    const tracked = await pipeline.claim(sessionID)
    const call = callOf(tracked.session, id, tool, input, pipeline.directory)
    const { args } = call
    if (call.effect === "delegate") {
      const [agent, requested, resumes] = [agentIn(args), modelIn(args), firstString(args.sessionID)]
      // The host reports no call as dead while a sibling is held in this hook, so that one's slot might never be freed.
      const asked = { agent, requested, resumes, background: args.background === true, mayWait: false }
      call.delegation = { ...asked, model: () => client.childModel(sessionID, asked) }
    }
    const denial = await pipeline.startCall(tracked, call)
    await guards.contain(() => client.postAll(tracked))
    return denial?.message
  }

  /** This hook names no session, so the command is looked for among the open calls. */
  function startShell({ command, env }: ShellCreateBefore): void {
    const runs = pipeline
      .sessions()
      .findLast((one) => one.calls.values().some(({ call }) => call.args.command === command))
    if (runs) Object.assign(env, pipeline.shellVariables(runs))
  }

  /** The host's own interrupt shows no reason. A command that fails is followed by a request, whose denial does. */
  function makeInterruptible(editor: ToolEditor): void {
    if (!guards.any("interrupts")) return
    editor.update("shell", (tool) => {
      const { execute } = tool
      tool.execute = async (input, call) => {
        const tracked = pipeline.owned(call.sessionID)
        const ours = tracked?.calls.get(call.id)?.call.signal
        try {
          return await execute(input, { ...call, signal: ours ? AbortSignal.any([call.signal, ours]) : call.signal })
        } catch (error) {
          throw tracked?.interruption ? new Error("The command was interrupted.") : error
        }
      }
    })
  }

  /** A built-in tool that ran without the hook before it proves that the hook is missing. */
  async function ranCall({ tool, sessionID }: ToolEvent): Promise<undefined> {
    const tracked = pipeline.owned(sessionID)
    if (effectOf(tool) !== "other") guards.expectHook("execute.before", "toolStarting", tracked?.session)
    if (tracked) await client.callReturned(tracked)
  }

  /** `run` prints failures and little else, so these come once the work is done. */
  async function finishing({ sessionID }: SessionHooks["experimental.idle"]): Promise<string | undefined> {
    const tracked = await settled(pipeline, await pipeline.claim(sessionID))
    const notes = notesOn(tracked)
    if (tracked.interruption) return tracked.interruption.message
    const next = tracked.request?.lastStep && (await pipeline.admit(tracked, tracked.request))
    if (next && !(next instanceof TrackedRequest)) return next.message
    if (tracked.session.ancestors.length || notes.toldOff) return undefined
    notes.toldOff = true
    return guards.serving.find(({ off }) => off)?.off
  }

  /** A handler refuses by returning the reason. */
  const guarded =
    <Event>(name: string, handler: (event: Event) => unknown) =>
    async (event: Event): Promise<void> => {
      const reason = guards.connected?.client === client && (await pipeline.hook(name, () => handler(event)))
      if (typeof reason !== "string") return
      // `run` ends when the session does, and exits 0 if it is still busy printing when the error comes.
      if (name !== "execute.before") await Bun.sleep(PRINTING_MS)
      throw new Error(reason)
    }

  const shapeStep = guarded("context", async (event: SessionHooks["context"]) =>
    shape(await begin(event.sessionID), event, "step"),
  )
  // A session can go on after a restart with no prompt.
  const shapesEarly = context.session.hook("context", shapeStep)
  const handlers: { [Name in keyof SessionHooks]?: (event: SessionHooks[Name]) => unknown } = {
    prompt: prompted,
    title: async (event) => shape(await pipeline.claim(event.sessionID), event, "title", false),
    generate: async (event) => shape(await pipeline.claim(event.sessionID), event, "title"),
    compaction: compact,
    "model.request": admit,
    "experimental.idle": finishing,
    ...wireHooks(pipeline, client),
  }
  // An older host lacks some hooks. Those that a guard needs are missed aloud, when they are not called.
  await Promise.allSettled([
    shapesEarly,
    ...Object.entries(handlers).map(async ([name, handler]) =>
      context.session.hook(name as keyof SessionHooks, guarded(name, handler as (event: unknown) => unknown)),
    ),
    Promise.try(() => context.tool.hook("execute.before", guarded("execute.before", startCall))),
    Promise.try(() => context.tool.hook("execute.after", guarded("execute.after", ranCall))),
    Promise.try(() => context.shell.hook("create.before", guarded("create.before", startShell))),
  ])
}
