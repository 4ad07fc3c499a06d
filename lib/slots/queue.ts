// Who gets a slot next, and what the others wait for.
import { remember, sum } from "../base/records.ts"
import type { SlotView } from "../core/contract.ts"
import type { Lease, Limit, Mark } from "../store/leases.ts"
import { widthOf } from "./backoff.ts"

/** A configured limit, or one that the provider has set by refusing. */
type Rule = Omit<Limit, "measure"> & { measure: Limit["measure"] | "pause" | "width" }

export interface Obstacle extends Rule {
  /** Those that hold a slot under the rule, and the number that wait before this one. */
  holders: Lease[]
  ahead: number
  /** The time that a pause has left. */
  pauseMs?: number
}

export const inOrder = <T extends Lease>(leases: T[]): T[] =>
  leases.toSorted((a, b) => a.ticket - b.ticket || a.since - b.since || a.pid - b.pid)

export const isUnder = (name: string, { provider, model }: Lease | Mark): boolean => name === provider || name === model

/** The provider or model that a pause or a width binds. */
export const nameOf = ({ provider, model }: Mark): string => model ?? provider

export function rulesOf(lease: Lease, marks: Mark[]): Rule[] {
  const { counts, limits } = lease
  if (counts === "subagents") return limits
  const imposed = marks.flatMap((mark): Rule[] =>
    mark.kind === "sent" || !isUnder(nameOf(mark), lease)
      ? []
      : [{ name: nameOf(mark), measure: mark.kind, max: Math.floor(widthOf(mark)) }],
  )
  // A pause has a max of 0, so it comes first and is the obstacle that the user hears of.
  return [...imposed.sort((a, b) => a.max - b.max), ...limits]
}

export const countsMinute = ({ limits }: Lease): boolean => limits.some(({ measure }) => /Minute$/.test(measure))

export const sentMark = (id: string, { provider, model, tokens = 0 }: Lease, ttlMs: number): Mark => ({
  id,
  kind: "sent",
  provider,
  model,
  amount: tokens,
  ttlMs,
})

function leavesRoom({ name, measure, max }: Rule, { tokens = 0 }: Lease, holders: Lease[], marks: Mark[]): boolean {
  if (measure !== "perMinute" && measure !== "tokensPerMinute") return holders.length < max
  const sent = marks.filter((mark) => mark.kind === "sent" && isUnder(name, mark))
  if (measure === "perMinute") return sent.length < max
  // No wait would make room for a request that is larger than the whole minute.
  return tokens > max || sum(sent, (mark) => mark.amount) + tokens <= max
}

/**
 * What each waiter waits for. One that is not in the result can start now.
 * A waiter passes an earlier one only if that one waits for another model or provider, so none starves.
 */
export function obstaclesOf(leases: Lease[], published: Mark[]): Map<Lease, Obstacle> {
  const holders = leases.filter(({ held }) => held)
  const marks = [...published]
  const imposed = published.filter(({ kind }) => kind !== "sent")
  /** The obstacle of the latest waiter in each line. */
  const lines = new Map<string, Obstacle>()
  const obstacles = new Map<Lease, Obstacle>()

  function obstacleOf(lease: Lease): Obstacle | undefined {
    const rules = rulesOf(lease, imposed)
    const lineOf = (name: string | null) => `${lease.counts} ${name}`
    const last = rules.length && (lines.get(lineOf(lease.provider)) ?? lines.get(lineOf(lease.model)))
    if (last) return { ...last, ahead: last.ahead + 1 }
    for (const rule of rules) {
      const rivals = holders.filter((holder) => holder.counts === lease.counts && isUnder(rule.name, holder))
      if (leavesRoom(rule, lease, rivals, marks)) continue
      const pauses = imposed.filter((mark) => mark.kind === "pause" && nameOf(mark) === rule.name)
      const pauseMs = rule.measure === "pause" ? Math.max(...pauses.map(({ ttlMs }) => ttlMs)) : undefined
      return { ...rule, holders: rivals, ahead: 0, pauseMs }
    }
    return undefined
  }

  for (const lease of inOrder(leases.filter(({ held }) => !held))) {
    const obstacle = obstacleOf(lease)
    if (obstacle) {
      obstacles.set(lease, obstacle)
      lines.set(`${lease.counts} ${obstacle.name}`, obstacle)
    } else {
      // Later waiters are judged as if this one had started.
      holders.push(lease)
      if (countsMinute(lease)) marks.push(sentMark("", lease, 0))
    }
  }
  return obstacles
}

/** The slots that are held and queued under each limit. A request with no limit shows only while it waits. */
export function slotViews(leases: Lease[]): SlotView[] {
  const views = new Map<string, SlotView>()
  for (const { counts, provider, limits, held } of leases) {
    for (const name of new Set(limits.length || held ? limits.map((limit) => limit.name) : [provider])) {
      remember(views, `${counts} ${name}`, () => ({ name, counts, held: 0, queued: 0 }))[held ? "held" : "queued"]++
    }
  }
  return [...views.values()]
}
