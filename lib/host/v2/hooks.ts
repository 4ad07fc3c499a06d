// The hooks of OpenCode 2.x. Each costs the host time, so only the plugin that leads registers them.
import type { Plugin } from "@opencode/plugin"
import type { SessionHooks } from "@opencode/plugin/promise/session"
import { compactsByItself } from "../../config/opencode.ts"
import { Attempt } from "../../core/attempt.ts"
import type { RequestKind } from "../../core/contract.ts"
import { type Pipeline, pipelineFor } from "../../core/pipeline.ts"
import { sizeOf } from "../../core/requests.ts"
import type { Tracked } from "../../core/sessions.ts"
import type { Publisher } from "../../core/snapshot.ts"
import { type HostInfo, loadGuards, type PluginEntry } from "../common/load.ts"
import { type Client, wrapClient } from "./client.ts"
import { catchUp, handleEvent, settled, subscribe } from "./events.ts"
import { notesOn } from "./notes.ts"
import { publish } from "./publish.ts"
import { shaper } from "./shape.ts"
import { toolHooks } from "./tools.ts"
import { wireHooks } from "./wire.ts"

const PRINTING_MS = 400
const KINDS: Record<string, RequestKind> = { primary: "step", compaction: "compaction" }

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
  const attach = async () => {
    listen(pipeline, client, context, unloaded.signal)
    const screen = await pipeline.safely(() => publish(context, pipeline))
    unloaded.signal.addEventListener("abort", () => screen?.stop())
    await register(pipeline, client, context, info, screen)
  }
  const leave = await pipeline.roster.join({ id: entry.id, client, guards, attach })

  for (const { name, description } of guards.flatMap(({ guard }) => guard.command ?? [])) {
    const execute = async ({ sessionID, prompt }: { sessionID: string; prompt: { text: string } }) => {
      client.notices.add(pipeline.command(await pipeline.sessions.claim(sessionID), name, prompt.text) ?? "", sessionID)
      await client.notices.post(sessionID)
    }
    await context.command.transform((commands) => commands.add({ name, description, execute }))
  }

  return async () => {
    pipeline.closing(guards)
    await leave()
    unloaded.abort()
  }
}

function listen(pipeline: Pipeline, client: Client, context: Plugin.Context, unloaded: AbortSignal): void {
  void pipeline.safely(async () => {
    try {
      for await (const event of subscribe(context, unloaded)) {
        void pipeline.hook("event", async () => {
          const tracked = handleEvent(pipeline, event)
          if (tracked?.life.phase === "idle") await client.notices.post(tracked.session.root)
        })
      }
    } catch (error) {
      if (!unloaded.aborted) throw error
    }
  })
}

async function register(
  pipeline: Pipeline,
  client: Client,
  context: Plugin.Context,
  info: HostInfo,
  screen?: Publisher,
): Promise<void> {
  const { sessions, requests } = pipeline
  const { shape, compact } = shaper(pipeline, client, context)
  const tools = toolHooks(pipeline, client, context, screen)
  let interrupts = false
  let shapesLast: Promise<void> | undefined

  async function prompted({ sessionID }: { sessionID: string }): Promise<void> {
    const tracked = await sessions.claim(sessionID)
    pipeline.prompted(tracked)
    shapesLast ??= shapeLast()
    await shapesLast
    await client.notices.postAll(tracked)
    if (interrupts || !pipeline.guards.any("interrupts")) return
    interrupts = true
    await context.tool.transform(tools.makeInterruptible)
  }

  /** `/goal` and `/compact` start a session with no `prompt` hook, so only its newest message tells of them. */
  async function noteCommand(sessionID: string): Promise<void> {
    const tracked = await sessions.claim(sessionID)
    const newest = tracked.life.phase === "idle" ? (await context.session.context({ sessionID })).at(-1) : undefined
    notesOn(tracked).userCompacts = newest?.type === "compaction" && newest.reason === "manual"
    if (newest?.type === "synthetic" && newest.metadata?.source === "goal") await prompted({ sessionID })
  }

  /** Hooks run in the order that they were added. By now every plugin has loaded, and any that prunes goes first. */
  async function shapeLast(): Promise<void> {
    await context.session.hook("context", shapeStep)
    await (await shapesEarly).dispose()
  }

  async function admit({ sessionID, agent, model: ref, kind: hostKind }: SessionHooks["model.request"]) {
    const kind = KINDS[hostKind] ?? "title"
    const tracked = await sessions.claim(sessionID)
    const notes = notesOn(tracked)
    if (kind === "compaction" && notes.replaying) return undefined
    if (kind !== "title") {
      Object.assign(notes, { requestedAt: Date.now(), tries: tracked.life.retry ? notes.tries : 1 })
      tracked.advance({ type: "started" })
      if (!tracked.work) await linked(tracked)
      // The session went idle while we waited, so a slot taken now would leak.
      if (tracked.life.phase === "idle") return undefined
    }
    const model = await client.model(ref)
    const size = sizeOf(tracked, kind, kind === "title" ? 0 : notes.outputTokens)
    const attempt = await requests.admit(tracked, { kind, agent, model, size })
    if (!(attempt instanceof Attempt)) {
      if (kind === "compaction" && notes.userCompacts) {
        // The host would show a throw here with its stack.
        client.show(attempt.message, tracked.session.root)
        await context.session.interrupt({ sessionID })
      }
      return attempt.message
    }
    if (kind === "step" && tracked.shaped?.wantsSummary && compactsByItself(info)) {
      void pipeline.safely(() => context.session.compact({ sessionID, delivery: "steer" }))
    }
    return undefined
  }

  /** Only an event says which call started a child. */
  function linked({ session: { id, ancestors } }: Tracked): Promise<boolean> {
    return catchUp(pipeline, () => {
      const open = [...(sessions.owned(ancestors[0] ?? "")?.calls.values() ?? [])]
      const running = open.filter(({ call, since }) => call.delegation && since !== undefined)
      return running.some(({ child }) => child === id) || running.every(({ child }) => child)
    })
  }

  /** `run` prints failures and little else, so these come once the work is done. */
  async function finishing({ sessionID }: SessionHooks["experimental.idle"]): Promise<string | undefined> {
    const tracked = await settled(pipeline, sessionID)
    const notes = notesOn(tracked)
    if (tracked.interruption) return tracked.interruption.message
    if (tracked.lastStep && tracked.work) {
      const next = await requests.admit(tracked, tracked.work.request)
      if (!(next instanceof Attempt)) return next.message
    }
    if (tracked.session.ancestors.length || notes.toldOff) return undefined
    notes.toldOff = true
    return pipeline.roster.serving.find(({ off }) => off)?.off
  }

  /** A handler refuses by returning the reason. */
  const guarded =
    <Event>(name: string, handler: (event: Event) => unknown) =>
    async (event: Event): Promise<void> => {
      const reason = pipeline.roster.leads(client) ? await pipeline.hook(name, () => handler(event)) : undefined
      if (typeof reason !== "string") return
      // `run` ends when the session does, and exits 0 if it is still busy printing when the error comes.
      if (name !== "execute.before") await Bun.sleep(PRINTING_MS)
      throw new Error(reason)
    }

  const shapeStep = guarded("context", async (event: SessionHooks["context"]) => {
    await noteCommand(event.sessionID)
    await shape(event, "step")
  })
  // A session can go on after a restart with no prompt.
  const shapesEarly = context.session.hook("context", shapeStep)
  const handlers: { [Name in keyof SessionHooks]?: (event: SessionHooks[Name]) => unknown } = {
    prompt: prompted,
    title: (event) => shape(event, "title"),
    compaction: (event) => noteCommand(event.sessionID).then(() => compact(event)),
    "model.request": admit,
    "experimental.idle": finishing,
    ...wireHooks(pipeline),
  }
  const registrations = [
    ...Object.entries(handlers).map(
      ([name, handler]) =>
        () =>
          context.session.hook(name as keyof SessionHooks, guarded(name, handler as (event: unknown) => unknown)),
    ),
    () => context.tool.hook("execute.before", guarded("execute.before", tools.before)),
    () => context.tool.hook("execute.after", guarded("execute.after", tools.after)),
    () => context.shell.hook("create.before", guarded("create.before", tools.shell)),
  ]
  // An older host lacks some hooks. Those that a guard needs are missed aloud, when they are not called.
  await Promise.allSettled([shapesEarly, ...registrations.map(async (register) => register())])
}
