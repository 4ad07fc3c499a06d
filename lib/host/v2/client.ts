// Questions put to 2.x, and what is done through it.
import type { Plugin } from "@opencode/plugin"
import type { Delegation, Model } from "../../core/contract.ts"
import type { Pipeline } from "../../core/pipeline.ts"
import { modalityOf } from "../../core/reader.ts"
import type { HostClient } from "../../core/roster.ts"
import { firstString } from "../../core/tools.ts"
import { recordTitle } from "../common/activity.ts"
import { costBy } from "../common/usage.ts"
import { noticeBoard } from "./notices.ts"

/** An interrupt shows no reason, so a request or a shell command has this long to end with one. */
const GRACE_MS = 1000

interface ModelRef {
  providerID: string
  id: string
}

const nameOf = (model: ModelRef): string => `${model.providerID}/${model.id}`

export type Client = ReturnType<typeof wrapClient>

export function wrapClient(pipeline: Pipeline, context: Plugin.Context) {
  const notices = noticeBoard(pipeline, context)
  const models = new Map<string, Model>()

  const hostClient: HostClient = {
    async parentOf(sessionID) {
      const info = await context.session.get({ sessionID })
      recordTitle(info)
      return info.parentID
    },
    models: async () => (await context.model.list()).data.map(nameOf),
    show: notices.show,
    abort(tracked, reason) {
      const interrupt = async () => {
        if (tracked.interruption !== reason || tracked.life.phase === "ready") return
        notices.show(reason.message, tracked.session.root)
        await context.session.interrupt({ sessionID: tracked.session.id })
      }
      setTimeout(() => pipeline.safely(interrupt), GRACE_MS)
    },
  }

  async function describe(ref: ModelRef): Promise<Model> {
    const name = nameOf(ref)
    const info = (await context.model.list()).data.find((model) => nameOf(model) === name)
    const provider = await context.provider.get({ providerID: ref.providerID }).catch(() => undefined)
    return {
      ...{ name, id: info?.modelID, context: 0, input: 0, output: 0, ...info?.limit },
      baseURL: firstString(info?.settings?.baseURL, provider?.data.settings?.baseURL),
      accepts: (mime) => info?.capabilities.input.includes(modalityOf(mime)) ?? true,
      costOf: (tokens) => costBy(info?.cost ?? [], tokens),
    }
  }

  return {
    ...hostClient,
    notices,

    async model(ref: ModelRef): Promise<Model> {
      const model = models.get(nameOf(ref)) ?? (await describe(ref))
      models.set(model.name, model)
      return model
    },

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
  }
}
