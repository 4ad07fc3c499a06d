// The hooks of OpenCode 2.x.

import type { Plugin } from "@opencode/plugin"
import type { SessionCompaction, SessionHooks, SessionRequest } from "@opencode/plugin/promise/session"
import { compactsByItself } from "../../config/opencode-json.ts"
import type { Delegation, Draft, Model, RequestKind, Session } from "../../core/contract.ts"
import { agentIn, callOf, firstString, modelIn } from "../../core/tools.ts"
import type { Hub, Port } from "../hub.ts"
import type { Load } from "../plugin.ts"
import { modalityOf } from "../../core/reader.ts"
import { lastCounted } from "../usage.ts"
import { catchUp, handleEvent, progressOf, subscribe } from "./events.ts"
import { type Message, readMessages } from "./messages.ts"
import { noticeBoard, withoutNotices } from "./notices.ts"

const SUMMARY_INSTRUCTION_CHARS = 5000
const USUAL_OUTPUT_TOKENS = 32_000
const PRINTING_MS = 400
const KINDS: Record<string, RequestKind> = { primary: "step", compaction: "compaction" }

const nameOf = (model: { providerID: string; id: string }): string => `${model.providerID}/${model.id}`

export async function connect(hub: Hub, context: Plugin.Context, load: Load): Promise<() => Promise<void>> {
  const { directory, project } = context.location
  const notices = noticeBoard(hub, context)
  const models = hub.keep("models", () => new Map<string, Model>())
  models.clear()
  const port: Port = {
    parentOf: async (sessionID) => (await context.session.get({ sessionID })).parentID,
    models: async () => (await context.model.list()).data.map(nameOf),
    show(text, root) {
      console.warn(text)
      notices.add(text, root)
      if (root) setTimeout(() => hub.safely(() => notices.post(root)))
    },
  }
  const site = { hub, directory, worktree: project.directory, version: context.app.version }
  const isService = process.argv.includes("--service")
  const members = await load({ ...site, options: context.options, retriesInTurn: true, isService })

  async function modelNamed(name: string): Promise<Model> {
    const info = models.has(name)
      ? undefined
      : (await context.model.list()).data.find((model) => nameOf(model) === name)
    const accepts = (mime: string) => info?.capabilities.input.includes(modalityOf(mime)) ?? true
    const model = models.get(name) ?? {
      name,
      context: 0,
      input: 0,
      output: 0,
      ...info?.limit,
      accepts,
      costOf: () => 0,
    }
    models.set(name, model)
    return model
  }

  /** Cost is known only from events, so a request waits for those of the one before. */
  async function settled(id: string): Promise<Session> {
    const session = await hub.session(id)
    const progress = progressOf(hub, id)
    if (!(await catchUp(hub, () => !progress.open))) hub.expect("event", ["requestEnded"], session)
    Object.assign(progress, { open: false, busy: true })
    return session
  }

  async function shape(event: SessionRequest & { tools?: object }, kind: RequestKind): Promise<void> {
    const session = kind === "title" ? await hub.session(event.sessionID) : await settled(event.sessionID)
    const model = await modelNamed(nameOf(event.model))
    const { entries, commit } = readMessages(withoutNotices(event.messages as unknown as Message[]), model)
    const texts = [...event.system.map((part) => part.text), JSON.stringify(event.tools ?? {})]
    const unseenChars = kind === "compaction" ? SUMMARY_INSTRUCTION_CHARS : 0
    const draft: Draft = {
      session,
      kind,
      model,
      entries,
      extendsLast: kind !== "title",
      reshapeable: kind === "step",
      fixed: () => ({ texts, unseenChars }),
      async counted() {
        const stored = await context.session.context({ sessionID: session.id })
        return lastCounted(stored.filter((message) => message.type === "assistant"))
      },
    }
    const shaping = await hub.shape(draft)
    const { cut, messages } = commit()
    if (kind === "step") progressOf(hub, session.id).wantsSummary = shaping.wantsSummary
    event.messages = messages as unknown as typeof event.messages
    const asked = event.options.maxTokens
    if (!asked || !shaping.outputRoom) return
    // The host allowed for output after the uncut request, which leaves almost none.
    const usual = cut && kind === "step" ? Math.min(model.output || asked, USUAL_OUTPUT_TOKENS) : 0
    event.options.maxTokens = Math.min(Math.max(asked, usual), shaping.outputRoom)
  }

  /** The host would summarise an oversized first prompt away. Handing the messages back lets it be cut instead. */
  async function compact(event: SessionCompaction): Promise<void> {
    const unanswered = event.messages.length && event.messages.every((message) => message.role !== "assistant")
    if (!unanswered || !hub.guards.some((guard) => guard.fitsRequests)) return shape(event, "compaction")
    await settled(event.sessionID)
    const messages = JSON.parse(JSON.stringify(event.messages))
    event.result = { summary: "The first prompt is too large to send whole.", native: { messages } }
    progressOf(hub, event.sessionID).replaying = true
  }

  async function admit({ sessionID, agent, model, kind: hostKind }: SessionHooks["model.request"]) {
    const kind = KINDS[hostKind] ?? "title"
    const session = await hub.session(sessionID)
    const progress = progressOf(hub, sessionID)
    const request = { session, kind, agent, model: await modelNamed(nameOf(model)), retry: progress.retrying === true }
    if (kind === "title") return hub.admit({ ...request, retry: false })
    if (kind === "compaction" && progress.replaying) return undefined
    Object.assign(progress, { busy: true, started: Date.now(), retrying: false, refusal: undefined })
    if (!hub.requests.has(sessionID)) await linked(session)
    // It ended meanwhile, and nothing would free what it took now.
    if (!progress.busy) return undefined
    const reason = await hub.admit(request)
    progress.open = !reason
    if (!reason && progress.wantsSummary && compactsByItself(site)) {
      void hub.safely(() => context.session.compact({ sessionID, delivery: "steer" }))
    }
    progress.wantsSummary = false
    return reason
  }

  /** Only an event says which call started a child. */
  function linked({ id, ancestors: [parent] }: Session): Promise<boolean> {
    return catchUp(hub, () => {
      const calls = hub.callsOf(parent ?? "").filter(({ call, running }) => call.delegation && running)
      return calls.some(({ child }) => child === id) || calls.every(({ child }) => child)
    })
  }

  async function inspectResponse(event: SessionHooks["http.response"]): Promise<void> {
    const { status } = event.response
    if (status < 400 || !KINDS[event.kind]) return
    const progress = progressOf(hub, event.sessionID)
    // A retried summary is sent as it was, so those are left to the host.
    const smaller =
      hub.refused(event.sessionID, { status, text: await event.response.clone().text() }) && event.kind === "primary"
    Object.assign(progress, { open: false, refusal: smaller ? "smaller" : "final" })
    // The host answers an overflow that it recognises with a summary, not a retry.
    if (smaller)
      event.response = Response.json({ error: { message: "context-guard will cut the request" } }, { status: 400 })
  }

  function retry(event: SessionHooks["retry"]): void {
    const progress = progressOf(hub, event.sessionID)
    const { status, message } = event.error as { status?: number; message: string }
    const smaller = progress.refusal
      ? progress.refusal === "smaller"
      : hub.refused(event.sessionID, { status, text: message })
    if (smaller && hub.requests.get(event.sessionID)?.kind === "step") event.decision = { retry: true, delay: 0 }
    Object.assign(progress, { open: false, retrying: true, refusal: undefined })
  }

  async function childModel(
    parent: string,
    { agent, resumes }: Omit<Delegation, "model">,
  ): Promise<string | undefined> {
    const child = resumes ? await context.session.get({ sessionID: resumes }).catch(() => undefined) : undefined
    const model =
      (child?.agent === agent ? child.model : undefined) ??
      (await context.agent.get({ agentID: agent }).catch(() => undefined))?.data.model ??
      (await context.session.get({ sessionID: parent })).model ??
      (await context.model.default()).data
    return model ? nameOf(model) : undefined
  }

  async function startTool(event: { tool: string; sessionID: string; id: string; input: unknown }) {
    const { tool, sessionID } = event
    const call = callOf(await hub.session(sessionID), event.id, tool, event.input, directory)
    const { args: input } = call
    if (call.effect === "delegate") {
      const asked = {
        agent: agentIn(input),
        requested: modelIn(input),
        resumes: firstString(input.sessionID),
        background: input.background === true,
      }
      call.delegation = { ...asked, model: () => childModel(sessionID, asked) }
    }
    const reason = await hub.toolStarting(call)
    await hub.safely(() => notices.post(call.session.root))
    return reason
  }

  /** A handler refuses by returning the reason. */
  const led =
    <Event>(name: string, handler: (event: Event) => unknown) =>
    async (event: Event): Promise<void> => {
      const reason = hub.leads(port) ? await hub.hook(name, () => handler(event)) : undefined
      if (typeof reason !== "string") return
      // `run` ends when the session does, and exits 0 if it is still busy printing when the error comes.
      if (name !== "execute.before") await Bun.sleep(PRINTING_MS)
      throw new Error(reason)
    }
  const on = <Name extends keyof SessionHooks>(name: Name, handler: (event: SessionHooks[Name]) => unknown) =>
    hub.safely(() => context.session.hook(name, led(name, handler)))

  await Promise.all([
    on("prompt", async ({ sessionID }) => notices.post((await hub.prompted(sessionID)).root)),
    on("context", (event) => shape(event, "step")),
    on("title", (event) => shape(event, "title")),
    on("compaction", compact),
    on("model.request", admit),
    on("http.response", inspectResponse),
    on("retry", retry),
    // `run` prints failures and nothing else, so this one comes once the work is done.
    on("experimental.idle", async ({ sessionID }) => {
      const { root } = await settled(sessionID)
      const progress = progressOf(hub, sessionID)
      if (root !== sessionID || progress.warned) return undefined
      progress.warned = true
      return hub.off
    }),
    context.tool.hook("execute.before", led("execute.before", startTool)),
    context.tool.hook("execute.after", async ({ tool, sessionID }) => {
      if (hub.leads(port))
        await hub.safely(async () => hub.toolRan("execute.before", tool, await hub.session(sessionID)))
    }),
    ...members.flatMap(({ guard: { command } }) => (command ? [addCommand(command.name, command.description)] : [])),
  ])

  function addCommand(name: string, description: string): Promise<unknown> {
    const execute = async ({ sessionID, prompt }: { sessionID: string; prompt: { text: string } }) => {
      notices.add((await hub.command(name, sessionID, prompt.text)) ?? "", sessionID)
      await notices.post(sessionID)
    }
    return context.command.transform((commands) => commands.add({ name, description, execute }))
  }

  const leave = hub.join(port, members)
  const unloaded = new AbortController()
  void hub.safely(async () => {
    try {
      for await (const event of subscribe(context, unloaded.signal)) {
        void hub.hook("event", async () => {
          const idle = handleEvent(hub, event)
          if (idle) await notices.post(idle.root)
        })
      }
    } catch (error) {
      if (!unloaded.signal.aborted) throw error
    }
  })

  return async () => {
    leave()
    unloaded.abort()
  }
}
