// Questions put to 2.x, and what is shown through it. It has no toasts for plugins, so a notice is a synthetic message
// whose words never reach the model.
import { appendFileSync, constants, readFileSync, statSync } from "node:fs"
import type { Plugin } from "@opencode/plugin"
import { keep } from "../../base/process.ts"
import { remember } from "../../base/records.ts"
import { choiceOf, isClaude, modelOf, variantOf } from "../../base/text.ts"
import type { Delegation, Deny, Model } from "../../core/contract.ts"
import { modalityOf } from "../../core/draft.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import type { TrackedSession } from "../../core/session.ts"
import { firstString } from "../../core/tools.ts"
import { recordSession } from "../../store/diagnostics.ts"
import { pricing } from "../usage.ts"
import { MARKER } from "./messages.ts"

/** An interrupt shows no reason, so a request or a shell command has this long to end with one. */
const GRACE_MS = 1000
/** This marker is sent. Claude's signed thinking would be void once the plugins were gone and a marker reappeared. */
const SENT_MARKER = "[The user was shown a notice here.]"
const ANY_SESSION = ""

interface ModelRef {
  providerID: string
  id: string
  variant?: string
}

export const nameOf = (model: ModelRef): string => `${model.providerID}/${model.id}`

export type Client = ReturnType<typeof wrapClient>

export function wrapClient(pipeline: Pipeline, context: Plugin.Context) {
  const models = new Map<string, Promise<Model>>()
  /** By root session. */
  const unposted = keep(`notices ${pipeline.directory}`, () => new Map<string, string[]>())

  /** The sessions in which a call has returned. Its event, which closes it, can come after the next step has begun. */
  const returned = new Set<string>()
  let posting: Promise<unknown> | undefined

  pipeline.state.sayAtExit = print

  async function describe(ref: ModelRef): Promise<Model> {
    const name = nameOf(ref)
    const info = (await context.model.list()).data.find((model) => nameOf(model) === name)
    const provider = await context.provider.get({ providerID: ref.providerID }).catch(() => undefined)
    return {
      ...{ name, id: info?.modelID, context: 0, input: 0, output: 0, ...info?.limit },
      baseURL: firstString(info?.settings?.baseURL, provider?.data.settings?.baseURL),
      accepts: (mime) => info?.capabilities.input.includes(modalityOf(mime)) ?? true,
      ...pricing(info?.cost ?? [], info?.modelID),
    }
  }

  /** Stores the notices that wait, and `text`, in the session. */
  async function post(root: string, text?: string): Promise<void> {
    if (text) remember(unposted, root, () => []).push(text)
    const tracked = pipeline.owned(root)
    // In a working session it would force one more step, unless a call is open, which is followed by one anyway.
    if (!unposted.size || (tracked?.working && (!tracked.calls.size || returned.has(root)))) return
    const description = [ANY_SESSION, root].flatMap((key) => unposted.get(key) ?? []).join("\n")
    for (const key of [ANY_SESSION, root]) unposted.delete(key)
    const marker = isClaude((tracked?.request ?? tracked?.previous)?.model) ? SENT_MARKER : MARKER
    if (!description) return
    const stored = context.session.synthetic({ sessionID: root, text: marker, description, resume: false })
    posting = Promise.allSettled([posting, stored]).then(() => undefined)
    await stored
  }

  function show(text: string, root?: string): void {
    print(text)
    // A run that cannot print it has it in `guardrails status`.
    if (root) recordSession(pipeline.state, root, { notice: text })
    remember(unposted, root ?? ANY_SESSION, () => []).push(text)
    if (root) setTimeout(() => pipeline.guards.contain(() => post(root)))
  }

  return {
    show,
    post,

    /** Also stores what waits for the model. Call it at a prompt or a tool call, where a step follows anyway. */
    async postAll({ session, forModel }: TrackedSession): Promise<void> {
      if (!session.ancestors.length) returned.delete(session.id)
      await post(session.root)
      const text = forModel.splice(0).join("\n")
      if (text) await context.session.synthetic({ sessionID: session.id, text, resume: false })
    },

    /** A notice that was stored once the next step had begun would force another. */
    async callReturned({ session }: TrackedSession): Promise<void> {
      if (!session.ancestors.length) returned.add(session.id)
      await posting
    },

    async parentOf(sessionID: string): Promise<string | undefined> {
      const info = await context.session.get({ sessionID })
      pipeline.titled(info)
      return info.parentID
    },

    models: async (): Promise<string[]> => (await context.model.list()).data.map(nameOf),

    model: (ref: ModelRef): Promise<Model> =>
      remember(models, nameOf(ref), () =>
        describe(ref).catch((error) => {
          models.delete(nameOf(ref))
          throw error
        }),
      ),

    /** The session's `provider/model#variant`. */
    async chosenModel(sessionID: string): Promise<string | undefined> {
      const { model, agent } = await context.session.get({ sessionID })
      const ofAgent = async () => (agent ? (await context.agent.get({ agentID: agent })).data.model : undefined)
      const ref: ModelRef | null = model ?? (await ofAgent()) ?? (await context.model.default()).data
      return ref ? choiceOf(nameOf(ref), ref.variant) : undefined
    },

    async switchModel({ session }: TrackedSession, choice: string): Promise<void> {
      const info = (await context.model.list()).data.find((model) => nameOf(model) === modelOf(choice))
      if (!info) throw new Error(`OpenCode has no model ${modelOf(choice)}.`)
      const variant = info.variants.find(({ id }) => id === variantOf(choice))?.id
      const model = { providerID: info.providerID, id: info.id, ...(variant && { variant }) }
      await context.session.switchModel({ sessionID: session.id, model })
    },

    /** What the session's model answers to a question about its history. Nothing is stored. */
    ask: async (sessionID: string, prompt: string): Promise<string> =>
      (await context.session.generate({ sessionID, prompt })).text,

    /** The model that the host will give a subagent of `parent`. */
    async childModel(parent: string, { agent, resumes }: Omit<Delegation, "model">): Promise<string | undefined> {
      const child = resumes ? await context.session.get({ sessionID: resumes }).catch(() => undefined) : undefined
      const model =
        (child?.agent === agent ? child.model : undefined) ??
        (await context.agent.get({ agentID: agent }).catch(() => undefined))?.data.model ??
        (await context.session.get({ sessionID: parent })).model ??
        (await context.model.default()).data
      return model ? nameOf(model) : undefined
    },

    abort(tracked: TrackedSession, reason: Deny): void {
      async function interrupt(): Promise<void> {
        const { request, interruption, session } = tracked
        // Between requests, and after a denial, the reason is about to be shown.
        if (interruption !== reason || !request || request.reported || request.outcome === "unsent") return
        show(reason.message, session.root)
        await context.session.interrupt({ sessionID: session.id })
      }
      setTimeout(() => pipeline.guards.contain(interrupt), GRACE_MS)
    },
  }
}

/** `run` prints no notice. On Linux, a standalone server can reach the stderr of the `run` that started it. */
function print(text: string): void {
  console.warn(text)
  if (!process.argv.includes("--stdio") || process.env.OPENCODE_PRINT_LOGS === "1") return
  try {
    const stderr = `/proc/${process.ppid}/fd/2`
    const isRun = readFileSync(`/proc/${process.ppid}/cmdline`, "utf8").split("\0")[1] === "run"
    const flags = readFileSync(`/proc/${process.ppid}/fdinfo/2`, "utf8").match(/flags:\s*(\d+)/)?.[1] ?? "0"
    // In a file that `run` does not append to, the next thing that it prints would overwrite the notice.
    const isSafe = !statSync(stderr).isFile() || Number.parseInt(flags, 8) & constants.O_APPEND
    if (isRun && isSafe) appendFileSync(stderr, `${text}\n`)
  } catch {
    // The notice is still in the transcript, and in `guardrails status`.
  }
}
