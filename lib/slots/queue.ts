// Who gets a slot next, and what the others wait for.
import { remember, sum } from "../base/records.ts"
import type { SlotView } from "../core/contract.ts"
import type { Lease, Mark, SlotLimit } from "../store/leases.ts"

export const MINUTE_MS = 60_000
/** A provider counts a request when it arrives, which is taken to be within this time. */
export const TRANSIT_MS = 2000

/** A configured limit, or a pause of its queue. */
interface Rule extends Omit<SlotLimit, "measure"> {
  measure: SlotLimit["measure"] | "pause"
  /** The time that a pause has left. */
  pauseMs?: number
}

export interface Obstacle extends Rule {
  /** Those that hold a slot under the rule, and the number that wait before this one. */
  holders: Lease[]
  ahead: number
}

export const inOrder = <T extends Lease>(leases: T[]): T[] =>
  leases.toSorted((a, b) => a.ticket - b.ticket || a.since - b.since || a.pid - b.pid)

const isUnder = (name: string, { provider, model }: Lease | Mark): boolean => name === provider || name === model

/** A pause holds only the requests under the limit that it names. It comes first, so that the user hears of it. */
function rulesOf({ counts, limits }: Lease, pauses: Mark[]): Rule[] {
  const paused = (counts === "requests" ? pauses : []).flatMap(({ provider, model, ttlMs }): Rule[] => {
    const name = model ?? provider
    return limits.some((limit) => limit.name === name) ? [{ name, measure: "pause", max: 0, pauseMs: ttlMs }] : []
  })
  return [...paused, ...limits]
}

export const countsMinute = ({ limits }: Lease): boolean => limits.some(({ measure }) => /Minute$/.test(measure))

/** The record of a request in its provider's minute. */
export function sentMark({ id, provider, model, tokens = 0 }: Lease, ttlMs = MINUTE_MS + TRANSIT_MS): Mark {
  return { id: `${id} sent`, kind: "sent", provider, model, amount: tokens, ttlMs }
}

function leavesRoom({ name, measure, max }: Rule, { tokens = 0 }: Lease, holders: Lease[], marks: Mark[]): boolean {
  if (measure !== "perMinute" && measure !== "tokensPerMinute") return holders.length < max
  const sent = marks.filter((mark) => mark.kind === "sent" && isUnder(name, mark))
  if (measure === "perMinute") return sent.length < max
  // No wait would make room for a request that is larger than the whole minute.
  return tokens > max || sum(sent, (mark) => mark.amount) + tokens <= max
}

/**
 * What each waiter waits for. One that is not in the result can start now.
 * A waiter overtakes an earlier one only if that one waits for another model or provider, so none starves.
 */
export function obstaclesOf(leases: Lease[], stored: Mark[]): Map<Lease, Obstacle> {
  const holders = leases.filter(({ held }) => held)
  const marks = [...stored]
  const pauses = stored.filter(({ kind }) => kind === "pause").sort((a, b) => b.ttlMs - a.ttlMs)
  /** The obstacle of the latest waiter in each line. */
  const lines = new Map<string, Obstacle>()
  const obstacles = new Map<Lease, Obstacle>()

  function obstacleOf(lease: Lease): Obstacle | undefined {
    const rules = rulesOf(lease, pauses)
    const lineOf = (name: string | null) => `${lease.counts} ${name}`
    const last = rules.length && (lines.get(lineOf(lease.provider)) ?? lines.get(lineOf(lease.model)))
    if (last) return { ...last, ahead: last.ahead + 1 }
    for (const rule of rules) {
      const rivals = holders.filter((holder) => holder.counts === lease.counts && isUnder(rule.name, holder))
      if (!leavesRoom(rule, lease, rivals, marks)) return { ...rule, holders: rivals, ahead: 0 }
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
      if (countsMinute(lease)) marks.push(sentMark(lease))
    }
  }
  return obstacles
}

/** The slots that are held and queued under each limit. */
export function slotViews(leases: Lease[]): SlotView[] {
  const views = new Map<string, SlotView>()
  for (const { counts, limits, held } of leases) {
    for (const name of new Set(limits.map((limit) => limit.name))) {
      remember(views, `${counts} ${name}`, () => ({ name, counts, held: 0, queued: 0 }))[held ? "held" : "queued"]++
    }
  }
  return [...views.values()]
}
