// What requests cost. The wire reports that when an answer ends, and the host may do so again after the tools. Until
// then a request counts by estimate, which can delay the next one but never refuses it.
import { estimateTokens } from "../base/estimate.ts"
import { isLocal } from "../base/paths.ts"
import { keep } from "../base/process.ts"
import { ownValue, remember, sum } from "../base/records.ts"
import { providerOf } from "../base/text.ts"
import type { Ending, Host, Model, Request, Session, Tokens, Usage } from "../core/contract.ts"
import { inputOf, tokensOf } from "../core/contract.ts"
import { ledgerOf } from "../store/ledger.ts"
import { BUDGETS } from "./budgets.ts"
import { type Rules, spec } from "./config.ts"
import { EPSILON, type Standing } from "./gate.ts"

const NO_TOKENS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 }
const NOTHING: Charge = { ...NO_TOKENS, cost: 0, equivalent: 0, estimates: 0 }
const SOME_TOKENS = { input: 1000, output: 1000, cacheRead: 1000, cacheWrite: 1000 }
const UNCACHED = { ...SOME_TOKENS, cacheRead: 0, cacheWrite: 0 }
const MANY_CACHED = 10_000

/** `cost` is one that the provider stated. `estimates` is 1 if the usage is a guess. */
type Report = Tokens & { cost?: number; estimates: number }
/** `equivalent` is what a model with no cost would cost at its list price. */
type Charge = Required<Omit<Report, "cacheWriteHour">> & { equivalent: number }
type Reports = { wire?: Report; host?: Usage }
type Estimate = Record<"dollars" | "tokens", number>

/** What the wire saw of a request's usage, made whole by estimate. `sample` is the start of the answer's content. */
export function wireReport({ size }: Request, ending: Ending, sample: string): Report | undefined {
  const { how, status = Infinity, usage, contentChars } = ending
  const stated = usage && (usage.cost || tokensOf(usage)) ? usage : undefined
  // No request is without input, though some gateways say so.
  const lacksInput = !stated || (!stated.cost && !inputOf(stated))
  const known = () => ({
    ...(stated ?? NO_TOKENS),
    ...(lacksInput && { input: size().inputTokens }),
    estimates: +lacksInput,
  })
  if (stated && how === "complete") return known()
  // A provider bills only for a request that it has begun to answer.
  if (!stated && !contentChars && (status >= 300 || how === "refused")) return undefined
  const output = sample ? Math.ceil((estimateTokens(sample) * contentChars) / sample.length) : 0
  // Some providers state the input at the start, and the output only at the end.
  if (stated && (ending.finish || stated.output >= output)) return known()
  return { ...known(), output, estimates: 1 }
}

const FALL = 0.9
const ESTIMATES_KEPT = 500
/** A tree's own last request says the most, as other sessions on its model may be far smaller. */
const estimateKeys = ({ session, model }: Request): string[] => [`${session.root} ${model.name}`, model.name]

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

  /** A price for cached tokens alone cannot replace a stated cost, unless the list has the rest. */
  const hasUserPrices = (model: Model): boolean =>
    Object.keys(ownValue(rules.userPrices, model.name) ?? {}).some(
      (kind) => !kind.startsWith("cache") || model.costOf(UNCACHED),
    )
  // On 1.x a cost of 0 in opencode.json keeps the catalogue's price for cached tokens.
  const isListed = (model: Model): boolean => !model.costOf(UNCACHED) && model.listCostOf(UNCACHED) > 0

  /** By the user's prices, and the list's for the rest. A project's serve only where nothing else gives a cost. */
  function priceOf(model: Model, tokens: Tokens): number {
    const costOf = rules.listPrices && isListed(model) ? model.listCostOf : model.costOf
    if (hasUserPrices(model) || costOf(SOME_TOKENS)) return costOf(tokens, ownValue(rules.userPrices, model.name))
    const ofProject = ownValue(rules.prices, model.name)
    return ofProject && !state.isRecorded(statedKey(model)) ? costOf(tokens, ofProject) : 0
  }

  /** It has no price, and no cost that a provider has stated for it counts. */
  const isFree = (model: Model): boolean =>
    !priceOf(model, SOME_TOKENS) && (hasUserPrices(model) || !state.isRecorded(statedKey(model)))

  /** The user's prices win, then a stated cost, then the price list. Some gateways state 0 for all that they bill. */
  function bestOf({ wire, host }: Reports, model: Model): Charge & { stated: number } {
    // The wire's count has kinds of tokens that the host's lacks.
    const isWireExact = wire && !wire.estimates && tokensOf(wire)
    const tokens = !isWireExact && host && (inputOf(host) || !wire) ? { ...host, estimates: 0 } : (wire ?? NOTHING)
    // The host's cost is news only if it is more than its list explains.
    const byHost = host && host.cost > model.costOf(host) + EPSILON ? host.cost : 0
    const stated = hasUserPrices(model) ? 0 : wire?.cost || byHost
    const cost = stated && !wire?.estimates ? stated : Math.max(stated, priceOf(model, tokens))
    const isShown = rules.listPrices ? !stated && !hasUserPrices(model) : !cost && !isLocal(model.baseURL)
    return { ...tokens, cost, stated, equivalent: isShown && isListed(model) ? model.listCostOf(tokens) : 0 }
  }

  function add({ session }: Request, change: Charge): void {
    ledger.change(session, host.directory, ({ own, root }) => {
      const { tree } = root
      own.cost += change.cost
      own.tokensIn += change.input
      own.tokensOut += change.output
      own.cacheRead += change.cacheRead
      own.cacheWrite += change.cacheWrite
      own.estimates += change.estimates
      root.equivalent += change.equivalent
      tree.cost += change.cost
      tree.tokens += tokensOf(change)
      tree.estimates += change.estimates
    })
    ledger.spend(change.cost)
    onCost(change.cost)
    ledger.commit()
  }

  function tellOnce(session: Session, key: string, text: string): void {
    if (ledger.read(session).root.noticesSent.includes(key)) return
    ledger.change(session, host.directory, ({ root }) => root.noticesSent.push(key))
    host.notifyOnce(text, session)
  }

  function warnOfNoCost({ session, model }: Request): void {
    const isCapped = rules.inUse.some((name) => BUDGETS[name].unit === "dollars" && rules.budgets[name].hard)
    if (!isCapped || ownValue(rules.userPrices, model.name) || isLocal(model.baseURL)) return
    // A plan shows its use in place of a cost, unless the user counts on list prices.
    if (!rules.listPrices && ledger.read(session).root.plans[providerOf(model.name)]) return
    const advice = `Set ${isListed(model) ? '"listPrices": true' : '"prices" for it'} in ${spec.file}, or a "tokens" budget.`
    tellOnce(session, `free ${model.name}`, `${model.name} reports no cost, so the dollar cap cannot trip. ${advice}`)
  }

  function warnOfFreeCache({ session, model }: Request, tokens: Tokens): void {
    for (const kind of ["cacheRead", "cacheWrite"] as const) {
      if (tokens[kind] < MANY_CACHED || ownValue(rules.userPrices, model.name)?.[kind] !== undefined) continue
      if (priceOf(model, { ...NO_TOKENS, [kind]: tokens[kind] })) continue
      const advice = `If they are billed, set "${kind}" for it under "prices" in ${spec.file}.`
      tellOnce(
        session,
        `${kind} ${model.name}`,
        `${model.name} has no price for cached tokens, so they count as free. ${advice}`,
      )
    }
  }

  function estimateOf(flight: { request: Request; bySize?: Estimate }): Estimate {
    const { model, size } = flight.request
    const [known = flight.bySize] = estimateKeys(flight.request).flatMap((key) => lastOfModel.get(key) ?? [])
    if (known) return known
    const { inputTokens, outputTokens } = size()
    const tokens = { ...NO_TOKENS, input: inputTokens, output: outputTokens || model.output }
    flight.bySize = { dollars: isFree(model) ? 0 : priceOf(model, tokens) || Infinity, tokens: tokensOf(tokens) }
    return flight.bySize
  }

  /** One small request must not make the large ones beside it look cheap, so an estimate falls slowly. */
  function learn(request: Request, { dollars, tokens }: Estimate): void {
    for (const key of estimateKeys(request)) {
      const { dollars: dearer = 0, tokens: larger = 0 } = lastOfModel.get(key) ?? {}
      lastOfModel.delete(key)
      lastOfModel.set(key, { dollars: Math.max(dollars, dearer * FALL), tokens: Math.max(tokens, larger * FALL) })
    }
    for (const key of [...lastOfModel.keys()].slice(0, -ESTIMATES_KEPT)) lastOfModel.delete(key)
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
      for (const key of Object.keys(change) as (keyof Charge)[]) change[key] = total[key] - before[key]
      if (Object.values(change).some((amount) => Math.abs(amount) > EPSILON)) add(request, change)

      const [dollars, tokens] = [total.cost, tokensOf(total)]
      if (total.stated && !model.costOf(SOME_TOKENS)) state.recordOnce(statedKey(model))
      if (dollars && !total.stated) warnOfFreeCache(request, total)
      // An answer that was cut short says nothing of the model, and a title may come from a free one.
      const isTypical = !total.estimates && kind !== "title"
      if (isTypical && (dollars || tokens)) learn(request, { dollars, tokens })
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
