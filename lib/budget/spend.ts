// What requests cost. The wire reports that when an answer ends, and the host may do so again after the tools. Until
// then a request counts by estimate, which can delay the next one but never refuses it.
import { estimateTokens } from "../base/estimate.ts"
import { isLocal } from "../base/paths.ts"
import { keep } from "../base/process.ts"
import { ownValue, remember, sum } from "../base/records.ts"
import type { Ending, Host, Model, Request, Tokens, Usage } from "../core/contract.ts"
import { ledgerOf } from "../store/ledger.ts"
import { BUDGETS } from "./budgets.ts"
import { type Rules, spec } from "./config.ts"
import { EPSILON, type Standing } from "./gate.ts"

const KINDS = ["input", "output", "cacheRead", "cacheWrite"] as const
const NOTHING: Charge = { cost: 0, input: 0, output: 0, cacheRead: 0, cacheWrite: 0, estimates: 0 }
const SOME_TOKENS = { input: 1000, output: 1000, cacheRead: 1000, cacheWrite: 1000 }

/** `estimates` is 1 if the usage is a guess. */
type Charge = Usage & { estimates: number }
type Reports = { wire?: Charge; host?: Usage }
type Estimate = Record<"dollars" | "tokens", number>

const tokensOf = (usage: Tokens): number => usage.input + usage.output + usage.cacheRead + usage.cacheWrite

/** What the wire saw of a request's usage, made whole by estimate. `sample` is the start of the answer's content. */
export function wireReport({ model, size }: Request, ending: Ending, sample: string): Charge | undefined {
  const { how, status = Infinity, usage, contentChars } = ending
  const stated =
    usage && (usage.cost || tokensOf(usage)) ? { ...usage, cost: usage.cost || model.costOf(usage) } : undefined
  if (stated && how === "complete") return { ...stated, estimates: 0 }
  // A provider bills only for a request that it has begun to answer.
  if (!stated && !contentChars && (status >= 300 || how === "refused")) return undefined
  const output = sample ? Math.ceil((estimateTokens(sample) * contentChars) / sample.length) : 0
  // Some providers state the input at the start, and the output only at the end.
  if (stated && (ending.finish || stated.output >= output)) return { ...stated, estimates: 0 }
  const tokens = { ...(stated ?? { ...NOTHING, input: size().inputTokens }), output }
  return { ...tokens, cost: Math.max(stated?.cost ?? 0, model.costOf(tokens)), estimates: 1 }
}

const FALL = 0.9

const newTraffic = () => ({
  /** By session, as each sends one request at a time. */
  inFlight: new Map<string, { request: Request; rootId: string; bySize?: Estimate }>(),
  lastOfModel: new Map<string, Estimate>(),
  waiters: [] as (() => void)[],
  charged: new WeakMap<Request, Reports & { total: Charge }>(),
})

/** `onCost` hears of every change in what is spent. */
export function spending(host: Host, rules: Rules, onCost: (dollars: number) => void) {
  const { state } = host
  const ledger = ledgerOf(state)
  // A period's cap spans all the directories that count in one state file.
  const byState = keep("requests in flight", () => new Map<unknown, ReturnType<typeof newTraffic>>())
  const { inFlight, lastOfModel, waiters, charged } = remember(byState, state, newTraffic)
  const statedKey = ({ name }: Model): string => `cost stated for ${name}`

  function byUserPrices({ name }: Model, tokens: Tokens): number {
    const prices = ownValue(rules.prices, name)
    return prices ? sum([...KINDS], (kind) => (tokens[kind] * prices[kind]) / 1e6) : 0
  }

  const priceOf = (model: Model, tokens: Tokens): number => model.costOf(tokens) || byUserPrices(model, tokens)

  /** It has no price, and no provider has stated a cost for it. */
  const isFree = (model: Model): boolean => !priceOf(model, SOME_TOKENS) && !state.isRecorded(statedKey(model))

  /** A cost that the provider states wins, then the host's, then the user's prices. */
  function bestOf({ wire, host }: Reports, model: Model): Charge {
    const tokens = host && tokensOf(host) ? { ...host, estimates: 0 } : (wire ?? NOTHING)
    // The wire fills in the list price where no cost is stated, so only one that differs from it is the provider's.
    const stated = wire && !wire.estimates && Math.abs(wire.cost - model.costOf(wire)) > EPSILON ? wire.cost : 0
    return { ...tokens, cost: stated || host?.cost || tokens.cost || byUserPrices(model, tokens) }
  }

  function add({ session }: Request, change: Charge): void {
    ledger.change(session, host.directory, ({ own, root: { tree } }) => {
      own.cost += change.cost
      own.tokensIn += change.input
      own.tokensOut += change.output
      own.cacheRead += change.cacheRead
      own.cacheWrite += change.cacheWrite
      own.estimates += change.estimates
      tree.cost += change.cost
      tree.tokens += tokensOf(change)
      tree.estimates += change.estimates
    })
    ledger.spend(change.cost)
    onCost(change.cost)
    ledger.commit()
  }

  function warnOfNoCost({ session, model }: Request): void {
    const isCapped = rules.inUse.some((name) => BUDGETS[name].unit === "dollars" && rules.budgets[name].hard)
    if (!isCapped || ownValue(rules.prices, model.name) || isLocal(model.baseURL)) return
    const key = `free ${model.name}`
    if (ledger.read(session).root.noticesSent.includes(key)) return
    ledger.change(session, host.directory, ({ root }) => root.noticesSent.push(key))
    const advice = `Set "prices" for it in ${spec.file}, or a "tokens" budget.`
    host.notifyOnce(`${model.name} reports no cost, so the dollar cap cannot trip. ${advice}`, session)
  }

  function estimateOf(flight: { request: Request; bySize?: Estimate }): Estimate {
    const { model, size } = flight.request
    const known = lastOfModel.get(model.name) ?? flight.bySize
    if (known) return known
    const { inputTokens, outputTokens } = size()
    const tokens = { ...NOTHING, input: inputTokens, output: outputTokens || model.output }
    flight.bySize = { dollars: isFree(model) ? 0 : priceOf(model, tokens) || Infinity, tokens: tokensOf(tokens) }
    return flight.bySize
  }

  return {
    isFree,

    /** A request counts once, by the best of its reports. A second report from one source replaces the first. */
    charge(request: Request, report: Reports): void {
      const { model, kind } = request
      const { total: before = NOTHING, ...earlier } = charged.get(request) ?? {}
      const total = bestOf({ ...earlier, ...report }, model)
      charged.set(request, { ...earlier, ...report, total })
      const change = { ...NOTHING }
      for (const key of Object.keys(change) as "cost"[]) change[key] = total[key] - before[key]
      if (Object.values(change).some((amount) => Math.abs(amount) > EPSILON)) add(request, change)

      const [dollars, tokens] = [total.cost, tokensOf(total)]
      if (dollars && !priceOf(model, SOME_TOKENS)) state.recordOnce(statedKey(model))
      // An answer that was cut short says nothing of the model, and a title may come from a free one.
      const isTypical = !total.estimates && kind !== "title"
      // Another session's small request must not make the large ones beside it look cheap, so the estimate falls slowly.
      const { dollars: dearer = 0, tokens: larger = 0 } = lastOfModel.get(model.name) ?? {}
      const estimate = { dollars: Math.max(dollars, dearer * FALL), tokens: Math.max(tokens, larger * FALL) }
      if (isTypical && (dollars || tokens)) lastOfModel.set(model.name, estimate)
      if ((isTypical || report.host) && !dollars && tokens) warnOfNoCost(request)
    },

    sent(request: Request, rootId: string): void {
      const { session, signal } = request
      inFlight.set(session.id, { request, rootId })
      signal.addEventListener("abort", () => {
        if (inFlight.get(session.id)?.request === request) inFlight.delete(session.id)
        for (const wake of waiters.splice(0)) wake()
      })
    },

    /** If those in flight would reach a cap, resolves once one of them has ended, or this request has. */
    waitFor({ session, signal }: Request, standing: Standing): Promise<void> | undefined {
      const others = [...inFlight.values()].filter(({ request }) => request.session.id !== session.id)
      if (!others.length || !rules.enforces) return undefined
      const wouldReach = standing.gauges.some(({ name, used, hard, tier }) => {
        const { unit, scope } = BUDGETS[name]
        if (!hard || tier === "hard" || !unit || unit === "minutes" || (unit === "dollars" && standing.isFree))
          return false
        const sharing = others.filter(({ rootId }) => scope !== "tree" || rootId === standing.rootId)
        return used + sum(sharing, (flight) => estimateOf(flight)[unit]) + EPSILON >= hard
      })
      if (!wouldReach) return undefined
      return new Promise((resolve) => {
        waiters.push(resolve)
        signal.addEventListener("abort", () => resolve())
      })
    },
  }
}
