// The models that the user has named to stand in for another. When to switch in mid-turn is for core/failure.ts.
import { ownValue } from "../base/records.ts"
import { choiceOf, modelOf, providerOf, variantOf, waitText } from "../base/text.ts"
import type { Guard, Host, Session } from "../core/contract.ts"
import { forgetUsedUp, markUsedUp, recordSwitch, switchOf, usedUpModels } from "../store/fallbacks.ts"
import type { Config } from "./config.ts"

/** How long new prompts pass over a model that is down, or that named no reset. */
const SHORT_WHILE_MS = 300_000

/** The first model, its chain, and then the chains of those. Each keeps the first's variant unless it names its own. */
export function chainOf(fallback: Config["fallback"], first: string): string[] {
  const chain = new Map([[modelOf(first), first]])
  for (const model of chain.keys()) {
    for (const entry of ownValue(fallback, model) ?? ownValue(fallback, providerOf(model)) ?? []) {
      if (!chain.has(modelOf(entry)))
        chain.set(modelOf(entry), choiceOf(modelOf(entry), variantOf(entry) ?? variantOf(first)))
    }
  }
  return [...chain.values()]
}

export function fallBack(host: Host, { fallback }: Config) {
  const { state } = host

  /** What `chosen` stands in for, also where a subagent has it from its parent. Any other model is the user's choice. */
  function firstFor({ id, ancestors }: Session, chosen: string): string {
    const switches = [id, ...ancestors].map((session) => switchOf(state, session))
    return switches.find((made) => made?.current === modelOf(chosen))?.first ?? chosen
  }

  const usedUpUntil = (choice: string): number | undefined =>
    usedUpModels(state).find(({ model }) => model === modelOf(choice))?.until

  /** A model that is marked as used up comes last, and is still asked if no other answers. */
  async function inOrder(first: string): Promise<string[]> {
    const known = await host.models()
    const chain = chainOf(fallback, first).filter((choice) => choice === first || known.includes(modelOf(choice)))
    const usedUp = usedUpModels(state).map(({ model }) => model)
    return chain.toSorted((a, b) => +usedUp.includes(modelOf(a)) - +usedUp.includes(modelOf(b)))
  }

  function record({ id }: Session, first: string, choice: string): void {
    recordSwitch(state, id, choice === first ? undefined : { first, current: modelOf(choice) })
  }

  function goTo(session: Session, first: string, choice: string, why: string): void {
    const current = modelOf(choice)
    const until = usedUpUntil(first)
    record(session, first, choice)
    const back =
      until && `Prompts pass over ${modelOf(first)} for ${waitText(until - Date.now())}, or until "guardrails forget".`
    host.notify(
      choice === first ? `${why}Going back to ${current}.` : `${why}Going on with ${current}. ${back ?? ""}`.trim(),
      session,
    )
  }

  return {
    async route(session, chosen) {
      // A subagent that starts on its parent's stand-in may have that model by its own config, so it is not sent back.
      const first = firstFor({ ...session, ancestors: [] }, chosen)
      const [choice = first] = await inOrder(first)
      const current = choice === first ? undefined : modelOf(choice)
      const isNews = switchOf(state, session.id)?.current !== current
      // A model that the user has chosen meanwhile needs no word.
      if (isNews && choice === chosen && choice === first) recordSwitch(state, session.id)
      else if (isNews) goTo(session, first, choice, "")
      return modelOf(choice) === modelOf(chosen) ? undefined : choice
    },

    async assess({ session, model, variant }) {
      const first = firstFor(session, choiceOf(model.name, variant))
      return { first, fallbacks: await inOrder(first) }
    },

    failed({ session, model, variant }, { kind, words, resetAt = 0 }, { action, model: choice }) {
      if (kind === "quota" || (kind === "busy" && choice))
        markUsedUp(state, { model: model.name, until: resetAt > Date.now() ? resetAt : Date.now() + SHORT_WHILE_MS })
      if (!choice) return undefined
      const first = firstFor(session, choiceOf(model.name, variant))
      // A wait has a notice of its own, which names the model.
      if (action === "wait") record(session, first, choice)
      else goTo(session, first, choice, `${model.name} failed: "${words}" `)
      return undefined
    },

    requestEnded({ model, outcome }) {
      if (outcome === "answered" && usedUpUntil(model.name)) forgetUsedUp(state, model.name)
    },

    snapshot: ({ id }) => ({ model: switchOf(state, id)?.current }),
  } satisfies Guard
}
