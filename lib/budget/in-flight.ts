// A request's cost is known only at its end, so those in flight count by estimate. That can delay, but never refuses.
import { keep } from "../base/process.ts"
import { ownValue, remember, sum } from "../base/records.ts"
import type { Host, Model, Request } from "../core/contract.ts"
import type { Account } from "../store/ledger.ts"
import { BUDGETS } from "./budgets.ts"
import type { Rules } from "./config.ts"
import { enforces } from "./gate.ts"
import { EPSILON, gaugesOf } from "./gauges.ts"
import { type Charge, chargeFor, tokensOf } from "./spend.ts"

const SOME_TOKENS = { input: 1000, output: 1000, cacheRead: 1000, cacheWrite: 1000 }

type Estimate = Record<"cost" | "tokens", number>

const newTraffic = () => ({
  /** By session, as each sends one request at a time. */
  flying: new Map<string, { request: Request; rootId: string; estimate(): Estimate }>(),
  lastOfModel: new Map<string, Estimate>(),
  waiters: [] as (() => void)[],
})

export function inFlight({ state }: Host, rules: Rules) {
  // A period's cap spans all the directories that count in one state file.
  const byState = keep("requests in flight", () => new Map<unknown, ReturnType<typeof newTraffic>>())
  const { flying, lastOfModel, waiters } = remember(byState, state, newTraffic)
  const statedKey = ({ name }: Model): string => `cost stated for ${name}`

  function priceOf(model: Model, tokens: typeof SOME_TOKENS): number {
    return chargeFor({ host: { ...tokens, cost: model.costOf(tokens) } }, model, ownValue(rules.prices, model.name))
      .cost
  }

  const isFree = (model: Model): boolean =>
    !priceOf(model, SOME_TOKENS) &&
    !state.read((db) => db.query("SELECT 1 FROM told WHERE key = ?").get(statedKey(model)))

  function bySize({ model, size }: Request): Estimate {
    const { inputTokens: input, outputTokens } = size()
    const tokens = { input, output: outputTokens || model.output, cacheRead: 0, cacheWrite: 0 }
    return { cost: isFree(model) ? 0 : priceOf(model, tokens) || Infinity, tokens: tokensOf(tokens) }
  }

  return {
    /** It has no price, and no provider has stated a cost for it. */
    isFree,

    learn({ model, kind }: Request, charge: Charge): void {
      const { cost, estimates } = charge
      if (cost && !priceOf(model, SOME_TOKENS)) state.recordOnce(statedKey(model))
      const tokens = tokensOf(charge)
      if (kind !== "title" && !estimates && (cost || tokens)) lastOfModel.set(model.name, { cost, tokens })
    },

    add(request: Request, rootId: string): void {
      const { session, model, signal } = request
      let sized: Estimate | undefined
      function estimate(): Estimate {
        sized = lastOfModel.get(model.name) ?? sized ?? bySize(request)
        return sized
      }
      flying.set(session.id, { request, rootId, estimate })
      signal.addEventListener("abort", () => {
        if (flying.get(session.id)?.request === request) flying.delete(session.id)
        for (const wake of waiters.splice(0)) wake()
      })
    },

    /** If those in flight would reach a cap, resolves once one of them has ended, or this request has. */
    waitFor({ session, signal }: Request, account: Account): Promise<void> | undefined {
      const others = [...flying.values()].filter(({ request }) => request.session.id !== session.id)
      if (!others.length || !enforces(rules)) return undefined
      const wouldReach = gaugesOf(account, rules).some(({ name, used, hard, tier }) => {
        const { unit, scope } = BUDGETS[name]
        const measure = name === "tokens" ? name : unit === "dollars" && !account.isFree && "cost"
        if (!measure || !hard || tier === "hard") return false
        const sharing = others.filter(({ rootId }) => scope !== "tree" || rootId === account.rootId)
        return used + sum(sharing, ({ estimate }) => estimate()[measure]) + EPSILON >= hard
      })
      if (!wouldReach) return undefined
      const { promise, resolve } = Promise.withResolvers<void>()
      waiters.push(resolve)
      signal.addEventListener("abort", () => resolve())
      return promise
    },
  }
}
