// Finds the cuts that make a request fit, the least missed first. It reads the entries and changes none.
import { setImmediate } from "node:timers/promises"
import { sum } from "../base/records.ts"
import type { Entry, Piece } from "../core/contract.ts"
import { hasCuts, noPlan, type Plan } from "../store/fits.ts"
import { type Dimension, type Floor, Item, NOTE, sizeOf } from "./item.ts"
import { countLimitOf, everyLimit, type Limits, type Room } from "./limits.ts"
import { type Form, type Meter, OVERCOUNT, type Weights } from "./measure/meter.ts"

/** The host's other work gets a turn after this long. */
const SLICE_MS = 20
/** A pass over this many entries can take that long. */
export const MANY_ENTRIES = 2000
/** What a cut string will take up is known only to within this factor before it is cut. */
const FORECAST_ERROR = 1.1

export interface Job {
  entries: Entry[]
  /** The cuts of the session's last step, and whether this request starts from them. */
  earlier: Plan
  keepsCuts: boolean
  meter: Meter
  limits: Limits
  rooms: Record<Dimension, Room>
  /** How many of the entries the provider has accepted, and whether under these same limits. */
  accepted: number
  settled: boolean
  weights: Weights
  /** How far strings are cut, and how far when nothing else is enough. */
  floors: { usual: Floor; last: Floor }
  /** The provider refuses signed thinking after any change before it. */
  bindsThinking: boolean
  /** Whether a request whose estimate is over the window is sent without new cuts for its tokens. */
  mayGoOver(size: Size): boolean
}

export interface Size extends Record<Dimension, number> {
  /** The fewest tokens that the provider might count. */
  leastTokens: number
  /** The same for history's text without reasoning, which every provider counts. */
  leastText: number
  /** The uncorrected estimate of history's tokens. */
  history: number
}

export interface Fit {
  plan: Plan
  /** The pieces that are sent as attachments, or not as they are stored. */
  items: Item[]
  /** Before this request's own cuts, and after. */
  before: Size
  after: Size
  /** History itself has outgrown the window, so a summary would lose less than further cuts. */
  crowded?: boolean
  /** The dimension in which no cut made it fit. */
  over?: Dimension
  /** It goes over the window on purpose: see `mayGoOver`. */
  sentOver?: boolean
}

export async function fit(job: Job): Promise<Fit> {
  const size = sizeIfOrdinary(job)
  if (size) return { plan: noPlan(), items: [], before: size, after: size }
  const fitting = new Fitting(job)
  await fitting.start()
  const before = fitting.size()
  const sentOver = before.tokens > job.rooms.tokens.ceiling && job.mayGoOver(before)
  await obeyMediaLimits(fitting.items, job.limits)
  // Tokens come first, because an old turn left out for them may make cuts for bytes needless.
  const dimensions: Dimension[] = sentOver ? ["bytes"] : ["tokens", "bytes"]
  for (const dimension of dimensions) await fitting.fit(dimension)
  const plan: Plan = { amounts: {}, omitted: [...fitting.omitted] }
  for (const { piece, amount } of fitting.items) if (amount !== undefined) plan.amounts[piece.key] = amount
  const stale = job.bindsThinking ? staleThinking(job.entries, job.earlier, plan) : new Set<string>()
  if (stale.size) plan.withoutThinking = [...stale]
  fitting.items = fitting.items.filter(({ entry, piece }) => !(isReasoning(piece) && stale.has(entry.id)))
  const after = fitting.size()
  const over = dimensions.find((dimension) => after[dimension] > job.rooms[dimension].ceiling)
  const items = fitting.items.filter(({ form }) => form.media || form.replacement !== undefined)
  return { plan, items, before, after, crowded: fitting.crowded, over, sentOver }
}

/** Most requests are text that fits and has never been cut, and one sum shows it. A long history takes the slow way. */
function sizeIfOrdinary(job: Job): Size | undefined {
  const { entries, meter, accepted, rooms, earlier } = job
  if (hasCuts(earlier) || entries.length > MANY_ENTRIES) return undefined
  const size = fixedSize(job)
  for (const [index, { pieces }] of entries.entries()) {
    for (const piece of pieces) {
      const form = piece.kind === "text" && meter.text(piece)
      if (!form || form.replacement !== undefined) return undefined
      addPiece(size, piece, form, index >= accepted, job.weights)
    }
  }
  return size.tokens <= rooms.tokens.ceiling && size.bytes <= rooms.bytes.ceiling ? size : undefined
}

function fixedSize({ rooms: { tokens, bytes }, weights }: Job): Size {
  const leastTokens = weights.counted ? tokens.fixed : tokens.fixed / OVERCOUNT.ascii
  return { tokens: tokens.fixed, bytes: bytes.fixed, leastTokens, leastText: 0, history: 0 }
}

function addPiece(size: Size, piece: Piece, form: Form, fresh: boolean, weights: Weights): void {
  const estimate = sizeOf(piece, form, "tokens")
  const tokens = estimate * (fresh ? weights.fresh : weights.accepted)
  size.tokens += tokens
  size.bytes += sizeOf(piece, form, "bytes")
  size.leastTokens += weights.counted && !fresh ? tokens : form.leastTokens
  size.history += estimate
  if (piece.kind === "text" && !piece.reasoning) size.leastText += form.leastTokens
}

const isReasoning = (piece: Piece): boolean => piece.kind === "text" && Boolean(piece.reasoning)

class Fitting {
  items: Item[] = []
  omitted = new Set<string>()
  crowded = false
  #sliceStart = performance.now()

  constructor(readonly job: Job) {}

  /** Measures the request with the earlier cuts, if it keeps them. */
  async start(): Promise<void> {
    const { entries, earlier, keepsCuts, meter, accepted, weights } = this.job
    const plan = keepsCuts ? earlier : noPlan()
    this.omitted = new Set(plan.omitted)
    for (const [index, entry] of entries.entries()) {
      if (index % 256 === 255) await this.#yieldIfLong()
      if (this.omitted.has(entry.id)) continue
      const fresh = index >= accepted
      for (const piece of entry.pieces) {
        const item = new Item(piece, entry, fresh, fresh ? weights.fresh : weights.accepted, meter)
        item.amount = plan.amounts[piece.key]
        item.form = piece.kind === "text" ? meter.text(piece, item.amount) : await meter.media(piece, item.amount)
        this.items.push(item)
      }
    }
  }

  /** Lets the event loop run if this slice of work has been long. */
  async #yieldIfLong(): Promise<void> {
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

  size(): Size {
    const size = fixedSize(this.job)
    for (const { piece, form, fresh } of this.items) addPiece(size, piece, form, fresh, this.job.weights)
    return { ...size, tokens: this.total("tokens"), bytes: this.total("bytes") }
  }

  async fit(dimension: Dimension): Promise<void> {
    const { rooms, floors, settled, entries } = this.job
    const { ceiling, target } = rooms[dimension]
    const fits = (): boolean => this.total(dimension) <= ceiling
    if (fits()) return
    const spared = await this.#newestMedia(dimension)

    // New parts first, which leaves the provider's cache whole. They get half the room left, so there is more next step.
    if (settled) {
      const fresh = this.items.filter((item) => item.fresh)
      const accepted = this.total(dimension) - sum(fresh, (item) => item.size(dimension))
      await this.#shrink(fresh, dimension, Math.max(target, (accepted + ceiling) / 2), floors.usual, spared)
      this.crowded ||= dimension === "tokens" && (accepted > target || !fits())
      if (fits()) return
    }

    const { old, last } = expendable(entries)
    await this.#yieldIfLong()
    // Entries that would go even with every string at its floor go first, which spares the work of cutting them.
    const atFloor = (item: Item): number => (item.form.media ? 0 : item.least(dimension, floors.usual))
    this.#omit(old, dimension, ceiling * FORECAST_ERROR, atFloor)
    await this.#shrink(this.items, dimension, target, floors.usual, spared)
    if (fits()) return
    this.#omit(old, dimension, target)
    await this.#yieldIfLong()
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
    await this.#yieldIfLong()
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
      const oldest = attachments.findIndex((other) => leastOf(other) >= largest / 2)
      const [item] = attachments.splice(oldest, 1) as [Item]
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
      await this.#yieldIfLong()
    }
  }

  #omit(groups: Entry[][], dimension: Dimension, goal: number, measure = (item: Item) => item.size(dimension)): void {
    const sizes = new Map<Entry, number>()
    let total = this.job.rooms[dimension].fixed + NOTE[dimension]
    for (const item of this.items) {
      const size = measure(item)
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

/**
 * The groups of entries that may be left out, the least missed first. The first request and the newest prompt are in
 * none. `last` holds the two that go only when nothing else is enough.
 */
function expendable(entries: Entry[]): { old: Entry[][]; last: Entry[][] } {
  const turns: Entry[][] = []
  for (const entry of entries.filter(({ pinned }) => !pinned)) {
    if (entry.role === "user" || !turns.length) turns.push([])
    turns.at(-1)?.push(entry)
  }
  const stepsOf = (turn: Entry[] = []): Entry[][] =>
    turn.filter(({ role }) => role === "assistant").map((entry) => [entry])
  const newest = stepsOf(turns.pop())
  const first = stepsOf(turns.shift())
  // The first turn keeps its last reply, since some servers require that roles alternate.
  const last = [...first.splice(-1), ...newest.splice(-1)]
  return { old: [...first, ...turns, ...newest], last }
}

function addAttachment(sizes: Limits, item: Item): void {
  if (!item.form.media) return
  const { mime, length, pages = 0 } = item.form.media
  const count = countLimitOf(mime)
  sizes[count]++
  sizes.maxPdfPages += pages
  sizes.maxImagePixels = Math.max(sizes.maxImagePixels, item.side)
  if (count === "maxImages") sizes.maxImageBytes = Math.max(sizes.maxImageBytes, length)
  if (count === "maxDocuments") sizes.maxDocumentBytes = Math.max(sizes.maxDocumentBytes, length)
}

/** What a request measures under each limit. */
export function sizesOf({ items, after: { tokens, bytes } }: Fit): Limits {
  const sizes = { ...everyLimit(0), contextLimit: Math.ceil(tokens), maxBodyBytes: Math.ceil(bytes) }
  for (const item of items) addAttachment(sizes, item)
  return sizes
}

/** The newest attachments stay. An image that is too large is scaled, and any other is left out. */
async function obeyMediaLimits(items: Item[], limits: Limits): Promise<void> {
  const kept = everyLimit(0)
  for (const item of items.filter(({ form }) => form.media).reverse()) {
    const { mime = "", length = 0, pages = 0 } = item.form.media ?? {}
    const count = countLimitOf(mime)
    const tooLong = kept.maxPdfPages + pages > limits.maxPdfPages || length > limits.maxDocumentBytes
    if (kept[count] >= limits[count] || (count === "maxDocuments" && tooLong)) await item.set(0)
    else if (count === "maxImages" && (length > limits.maxImageBytes || item.side > limits.maxImagePixels)) {
      await item.scale(limits.maxImagePixels, (form) => (form.media?.length ?? 0) <= limits.maxImageBytes)
    }
    addAttachment(kept, item)
  }
}

/** Claude signs each thinking block together with everything before it. These entries have a block after a change. */
function staleThinking(entries: Entry[], earlier: Plan, plan: Plan): Set<string> {
  const stale = new Set(earlier.withoutThinking)
  // The note about entries that are left out stands in the first message.
  let changed = !Bun.deepEquals(earlier.omitted, plan.omitted)
  for (const entry of entries) {
    if (changed && entry.signed) stale.add(entry.id)
    for (const piece of entry.pieces) {
      if (changed && entry.signed && isReasoning(piece)) stale.add(entry.id)
      changed ||= earlier.amounts[piece.key] !== plan.amounts[piece.key]
    }
  }
  return new Set(entries.flatMap(({ id }) => (stale.has(id) ? id : [])))
}
