// One piece of a request while it is being fitted: its present form, and the ways to make it smaller.
import type { Entry, Piece } from "../core/contract.ts"
import type { Form, Meter } from "./measure/meter.ts"

/** The sizes that an image is scaled to, by its longer side. Below the last, text in it cannot be read. */
const SIDES = [2000, 1568, 1024, 768, 512]
const CUT_ATTEMPTS = 6
/** Allowed for a note about a cut, before it is written. */
export const NOTE = { tokens: 120, bytes: 400 }
/** For each character of a budget line, which is short and always alike. */
const SUFFIX = { tokens: 0.42, bytes: 1.2 }

const UNMEASURED: Form = { tokens: 0, leastTokens: 0, bytes: 0 }

export type Dimension = "tokens" | "bytes"
export const LIMIT_OF = { tokens: "contextLimit", bytes: "maxBodyBytes" } as const

/** Strings shorter than `minString` stay whole, and a cut one keeps `keep` characters or more. */
export interface Floor {
  minString: number
  keep: number
}

/** In bytes, or in tokens as they are estimated. */
export function sizeOf(piece: Piece, form: Form, dimension: Dimension): number {
  return form[dimension] + (piece.kind === "text" ? (piece.suffix?.length ?? 0) * SUFFIX[dimension] : 0)
}

export class Item {
  /** Its amount in the plan. Unset when it is whole. */
  amount?: number
  form: Form = UNMEASURED
  #smallest = Infinity

  constructor(
    readonly piece: Piece,
    readonly entry: Entry,
    /** The provider has not accepted it yet. */
    readonly fresh: boolean,
    /** True tokens for each estimated one. */
    readonly weight: number,
    readonly meter: Meter,
  ) {}

  size(dimension: Dimension, form: Form = this.form): number {
    return sizeOf(this.piece, form, dimension) * (dimension === "tokens" ? this.weight : 1)
  }

  /** The longer side of an image that can be scaled, else 0. */
  get side(): number {
    return Math.max(this.form.media?.width ?? 0, this.form.media?.height ?? 0)
  }

  #at(amount?: number): Form | Promise<Form> {
    return this.piece.kind === "text" ? this.meter.text(this.piece, amount) : this.meter.media(this.piece, amount)
  }

  async set(amount?: number): Promise<void> {
    this.form = await this.#at(amount)
    this.amount = amount
  }

  #sides(most: number = Infinity): number[] {
    const first = Math.min(this.side, most)
    return this.side ? [first, ...SIDES.filter((side) => side < first)] : []
  }

  /** Scales an image to its smallest side, for `least`. Token prices of scaled images differ too much to count on. */
  async findSmallest(dimension: Dimension): Promise<void> {
    const side = dimension === "bytes" ? this.#sides().at(-1) : undefined
    this.#smallest = side ? (await this.#at(side)).bytes : Infinity
  }

  /** About the least that it can take up without being left out. */
  least(dimension: Dimension, floor: Floor): number {
    const { piece } = this
    const size = this.size(dimension)
    if (piece.kind === "media") return Math.min(size, this.#smallest)
    if (piece.sealed || piece.text.length < floor.minString) return size
    return Math.min(size, (size * floor.keep) / (this.amount ?? piece.text.length) + NOTE[dimension])
  }

  /** Takes the largest form within `allowance`, which is no less than `least`. */
  async reduce(dimension: Dimension, allowance: number, floor: Floor): Promise<void> {
    if (this.piece.kind === "media") return this.scale(Infinity, (form) => form.bytes <= allowance)
    const now = this.amount ?? this.piece.text.length
    if (allowance <= this.least(dimension, floor)) return this.set(floor.keep)
    let [best, keep, size] = [floor.keep, now, this.size(dimension)]
    for (let attempt = 0; attempt < CUT_ATTEMPTS && (size > allowance || size < allowance * 0.99); attempt++) {
      keep = Math.max(floor.keep, Math.min(now - 1, Math.floor(((keep * allowance) / size) * 0.995)))
      size = this.size(dimension, await this.#at(keep))
      if (size <= allowance) best = Math.max(best, keep)
    }
    await this.set(best)
  }

  /** Scales an image to at most `most` pixels, and on down until it `fits`. Failing that, it is left out. */
  async scale(most: number, fits: (form: Form) => boolean): Promise<void> {
    for (const side of this.#sides(most)) {
      if (fits(await this.#at(side))) return this.set(side)
    }
    await this.set(0)
  }
}
