// Finds the cuts that make a request fit, the least missed first. It reads the entries and changes none.

import { setImmediate } from "node:timers/promises"
import { sum } from "../../base/records.ts"
import type { Entry } from "../../core/contract.ts"
import type { Plan } from "../../store/fits.ts"
import type { Room } from "../limits/limits.ts"
import type { Limits } from "../limits/names.ts"
import type { Weights } from "../measure/calibration.ts"
import type { Meter } from "../measure/meter.ts"
import { obeyMediaLimits } from "./attachments.ts"
import { type Dimension, type Floor, Item, NOTE } from "./item.ts"
import { expendable } from "./turns.ts"

/** The host's other work gets a turn after this long. */
const SLICE_MS = 20
/** What a cut string will take up is known only to within this factor before it is cut. */
const FORECAST_ERROR = 1.1

export interface Job {
  entries: Entry[]
  plan: Plan
  meter: Meter
  limits: Limits
  rooms: Record<Dimension, Room>
  /** How many of the entries the provider has accepted, and whether under these same limits. */
  accepted: number
  settled: boolean
  weights: Weights
  /** How far strings are cut, and how far when nothing else is enough. */
  floors: { usual: Floor; last: Floor }
  /** Whether a request that is over the window by our estimate goes without new cuts for that. */
  waive(items: Item[]): boolean
}

export interface Fit {
  plan: Plan
  /** The pieces that are sent. */
  items: Item[]
  /** Before this request's own cuts, and after. */
  before: Record<Dimension, number>
  after: Record<Dimension, number>
  /** History itself has outgrown the window, so a summary would lose less than further cuts. */
  crowded: boolean
  /** The dimension in which it is still too large. */
  over?: Dimension
  waived: boolean
}

export async function fit(job: Job): Promise<Fit> {
  const fitting = new Fitting(job)
  await fitting.start()
  const before = fitting.totals()
  const media = fitting.items.filter(({ form }) => form.media)
  const waived = before.tokens > job.rooms.tokens.ceiling && job.waive(fitting.items)
  await obeyMediaLimits(media, job.limits)
  // Tokens come first, because an old turn left out for them may make cuts for bytes needless.
  const dimensions: Dimension[] = waived ? ["bytes"] : ["tokens", "bytes"]
  const mayChange = media.length > 0 || dimensions.some((dimension) => before[dimension] > job.rooms[dimension].ceiling)
  if (mayChange) for (const dimension of dimensions) await fitting.fit(dimension)
  const { items, omitted, crowded } = fitting
  const after = mayChange ? fitting.totals() : before
  const amounts: Plan["amounts"] = {}
  for (const { piece, amount } of items) if (amount !== undefined) amounts[piece.key] = amount
  const over = dimensions.find((dimension) => after[dimension] > job.rooms[dimension].ceiling)
  return { plan: { amounts, omitted: [...omitted] }, items, crowded, before, after, over, waived }
}

class Fitting {
  items: Item[] = []
  omitted: Set<string>
  crowded = false
  #sliceStart = performance.now()

  constructor(readonly job: Job) {
    this.omitted = new Set(job.plan.omitted)
  }

  /** Measures the request with the cuts of the job's plan. */
  async start(): Promise<void> {
    const { entries, plan, meter, accepted, weights } = this.job
    const cut = Object.keys(plan.amounts).length > 0
    for (const [index, entry] of entries.entries()) {
      if (index % 256 === 255) await this.#breathe()
      if (this.omitted.has(entry.id)) continue
      const fresh = index >= accepted
      for (const piece of entry.pieces) {
        const item = new Item(piece, entry, fresh, fresh ? weights.fresh : weights.accepted, meter)
        if (cut) item.amount = plan.amounts[piece.key]
        item.form = piece.kind === "text" ? meter.text(piece, item.amount) : await meter.media(piece, item.amount)
        this.items.push(item)
      }
    }
  }

  /** Lets the event loop run if this slice of work has been long. */
  async #breathe(): Promise<void> {
    if (performance.now() - this.#sliceStart < SLICE_MS) return
    await setImmediate()
    this.#sliceStart = performance.now()
  }

  total(dimension: Dimension, items: Item[] = this.items): number {
    const note = this.omitted.size ? NOTE[dimension] : 0
    let total = this.job.rooms[dimension].fixed + note
    for (const item of items) total += item.size(dimension)
    return total
  }

  totals(): Record<Dimension, number> {
    return { tokens: this.total("tokens"), bytes: this.total("bytes") }
  }

  async fit(dimension: Dimension): Promise<void> {
    const { rooms, floors, settled, entries } = this.job
    const { ceiling, target } = rooms[dimension]
    const fits = (): boolean => this.total(dimension) <= ceiling
    if (fits()) return
    const spared = await this.#newestMedia(dimension)

    // New parts first, which leaves the provider's cache whole. They get half the room left, so there is more next step.
    if (settled) {
      const accepted = this.total(
        dimension,
        this.items.filter((item) => !item.fresh),
      )
      const fresh = this.items.filter((item) => item.fresh)
      await this.#shrink(fresh, dimension, Math.max(target, (accepted + ceiling) / 2), floors.usual, spared)
      this.crowded ||= dimension === "tokens" && (accepted > target || !fits())
      if (fits()) return
    }

    const { old, last } = expendable(entries)
    await this.#breathe()
    // Entries that would go even with every string at its floor go first, which spares the work of cutting them.
    const atFloor = (item: Item): number => (item.form.media ? 0 : item.least(dimension, floors.usual))
    this.#omit(old, dimension, ceiling * FORECAST_ERROR, atFloor)
    await this.#shrink(this.items, dimension, target, floors.usual, spared)
    if (fits()) return
    this.#omit(old, dimension, target)
    await this.#breathe()
    if (fits()) return
    await this.#shrink(this.items, dimension, target, floors.last, new Set())
    // A model that never sees its last step repeats it, so that goes only if the request then fits.
    const lastEntries = last.flat()
    const rest = this.items.filter((item) => !lastEntries.includes(item.entry))
    if (this.total(dimension, rest) + NOTE[dimension] <= ceiling && !fits()) this.#omit(last, dimension, ceiling)
  }

  /** The newest attachments, up to half of the room, outlast old turns. */
  async #newestMedia(dimension: Dimension): Promise<Set<Item>> {
    const { ceiling, fixed } = this.job.rooms[dimension]
    const spared = new Set<Item>()
    let left = (ceiling - fixed) / 2
    for (const item of this.items.filter(({ form }) => form.media).reverse()) {
      await item.findSmallest(dimension)
      const least = item.least(dimension, this.job.floors.usual)
      if (least > left) continue
      left -= least
      spared.add(item)
    }
    return spared
  }

  /** Biggest first: brings `items` down to one level, the highest at which the request reaches `goal`. */
  async #shrink(items: Item[], dimension: Dimension, goal: number, floor: Floor, spared: Set<Item>): Promise<void> {
    await this.#breathe()
    for (const item of items) if (item.form.media) await item.findSmallest(dimension)
    const leastOf = (item: Item): number => item.least(dimension, floor)
    let reducible = items.filter((item) => leastOf(item) < item.size(dimension))
    const allowance = (item: Item, level: number): number => Math.max(level, leastOf(item))
    const savedAt = (level: number): number =>
      sum(reducible, (item) => Math.max(0, item.size(dimension) - allowance(item, level)))
    let excess = this.total(dimension) - goal

    // An attachment that can get no smaller goes before the level falls below it: of the larger ones, the oldest.
    const attachments = items.filter((item) => item.form.media && !spared.has(item))
    while (attachments.length) {
      const largest = Math.max(...attachments.map(leastOf))
      if (savedAt(largest) >= excess) break
      const [item] = attachments.splice(
        attachments.findIndex((other) => leastOf(other) >= largest / 2),
        1,
      ) as [Item]
      excess -= item.size(dimension)
      await item.set(0)
      excess += item.size(dimension)
      reducible = reducible.filter((other) => other !== item)
      if (item.fresh && excess + goal <= this.job.rooms[dimension].ceiling) return
    }
    if (excess <= 0) return

    let [low, high] = [0, reducible.reduce((most, item) => Math.max(most, item.size(dimension)), 0)]
    while (high - low > 0.5) {
      const middle = (low + high) / 2
      if (savedAt(middle) >= excess) low = middle
      else high = middle
    }
    for (const item of reducible) {
      if (item.size(dimension) > allowance(item, low)) await item.reduce(dimension, allowance(item, low), floor)
      await this.#breathe()
    }
  }

  #omit(groups: Entry[][], dimension: Dimension, goal: number, sizeOf = (item: Item) => item.size(dimension)): void {
    const sizes = new Map<Entry, number>()
    let total = this.job.rooms[dimension].fixed + NOTE[dimension]
    for (const item of this.items) {
      const size = sizeOf(item)
      sizes.set(item.entry, (sizes.get(item.entry) ?? 0) + size)
      total += size
    }
    for (const group of groups) {
      if (total <= goal) break
      for (const entry of group) {
        total -= sizes.get(entry) ?? 0
        sizes.delete(entry)
        this.omitted.add(entry.id)
      }
    }
    this.items = this.items.filter((item) => sizes.has(item.entry))
  }
}
