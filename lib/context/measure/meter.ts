// The size of a piece as it would be sent, whole or reduced. Pieces recur in every request, so results are kept.
// Sizes in tokens are estimates, which `calibrate` and `weigh` correct by the usage that the provider reports.
import { estimateTokens } from "../../base/estimate.ts"
import type { Attachment, Media, Piece, Text } from "../../core/contract.ts"
import type { Calibration } from "../../store/fits.ts"
import { type Facts, inspect, mediaTokens, scale } from "./media.ts"
import { cutText, mediaNote } from "./placeholders.ts"

/** What a provider's format adds around each piece. */
const ENVELOPE = { tokens: 5, bytes: 128 }
/** How many times too high the estimate can be, as tokenizers and providers' prices differ. */
export const OVERCOUNT = { records: 1.12, ascii: 1.35, accented: 2, otherScript: 5, media: 3 }
/** The tokens for each character of logs and data, on which tokenizers agree. Prose has fewer, and random text more. */
const RECORDS = { from: 0.4, to: 0.55 }
/** A shorter text is measured faster than it is looked up. */
const REMEMBER_FROM_CHARS = 300
/** Usage this far below the estimate is a placeholder, or counts only what was not cached. */
const LEAST_CREDIBLE = 0.15
const RATIO = { least: 0.2, mostAtFirst: 1.25, most: 4 }
/** The estimate can be a tenth too low, and new content need not be like the old. */
const FRESH = { leastRatio: 0.9, margin: 1.1 }

export interface Form {
  tokens: number
  /** The fewest tokens that a provider might count. */
  leastTokens: number
  bytes: number
  /** Sent in place of the piece. */
  replacement?: string | Attachment
  /** Present if it is sent as an attachment: its length as base64, and what it holds. */
  media?: Facts & { length: number; mime: string }
}

interface MeterSettings {
  model: string
  charsPerToken?: number
  /** Counting escapes costs as much as all the rest, and matters only near a limit on bytes. */
  exactBytes: boolean
  /** Leaves the help on long lines out of the notes. */
  shortNotes?: boolean
  /** Names the file that a piece is saved in when it is cut. */
  fileFor?(piece: Piece): string
}

interface Measured {
  content: string
  whole?: Form
  reduced?: Map<number, Form>
  file?: string
}

function overcountOf(bytesPerChar: number, tokensPerChar: number): number {
  if (bytesPerChar > 1.4) return OVERCOUNT.otherScript
  if (bytesPerChar > 1.005) return OVERCOUNT.accented
  return tokensPerChar > RECORDS.from && tokensPerChar < RECORDS.to ? OVERCOUNT.records : OVERCOUNT.ascii
}

export class Meter {
  readonly #known = new Map<string, Measured>()

  constructor(readonly settings: MeterSettings) {}

  /** With `keep`, cut to that many characters. */
  text(piece: Text, keep: number = Infinity): Form {
    const { text, quoted, sealed } = piece
    const isWhole = sealed || keep >= text.length
    if (isWhole && text.length < REMEMBER_FROM_CHARS) return this.#whole(piece)
    const known = this.#recall(piece)
    if (isWhole) {
      known.whole ??= this.#whole(piece)
      return known.whole
    }
    const form =
      known.reduced?.get(keep) ??
      this.#standIn(cutText(piece, keep, this.fileOf(piece), this.settings.shortNotes), quoted)
    // Only the last is kept, because the search for a cut tries several large ones.
    known.reduced = new Map([[keep, form]])
    return form
  }

  /** With `side`, scaled to that many pixels, or left out if it is 0. */
  async media(piece: Media, side?: number): Promise<Form> {
    const known = this.#recall(piece)
    known.whole ??= await this.#attachment(piece, piece)
    if (side === undefined || !known.whole.media) return known.whole
    known.reduced ??= new Map()
    let form = known.reduced.get(side)
    if (!form) {
      const smaller = side ? await scale(piece, side) : undefined
      form = smaller
        ? await this.#attachment(piece, smaller)
        : this.#standIn(mediaNote(piece, false, this.fileOf(piece)))
      known.reduced.set(side, form)
    }
    return form
  }

  /** The file for a copy of the piece, if copies are kept. */
  fileOf(piece: Piece): string | undefined {
    if (!this.settings.fileFor) return undefined
    const known = this.#recall(piece)
    known.file ??= this.settings.fileFor(piece)
    return known.file
  }

  #recall(piece: Piece): Measured {
    const content = piece.kind === "text" ? piece.text : piece.base64
    let known = this.#known.get(piece.key)
    if (known?.content !== content) {
      known = { content }
      this.#known.set(piece.key, known)
    }
    // The host reloads its history for each request, and the older copy should not be kept alive.
    known.content = content
    return known
  }

  #whole({ text, quoted, sealed }: Text): Form {
    return sealed || text.isWellFormed() ? this.#measure(text, quoted) : this.#standIn(text.toWellFormed(), quoted)
  }

  #measure(text: string, quoted?: boolean): Form {
    const { charsPerToken, exactBytes } = this.settings
    const sent = quoted ? JSON.stringify(text) : text
    const tokens = charsPerToken ? text.length / charsPerToken : estimateTokens(sent)
    const plainBytes = Buffer.byteLength(sent)
    const bytes = exactBytes ? Buffer.byteLength(JSON.stringify(sent)) : plainBytes
    const leastTokens = tokens / overcountOf(plainBytes / sent.length, tokens / sent.length)
    return { tokens: tokens + ENVELOPE.tokens, leastTokens, bytes: bytes + ENVELOPE.bytes }
  }

  #standIn(replacement: string, quoted?: boolean): Form {
    return { ...this.#measure(replacement, quoted), replacement }
  }

  async #attachment(piece: Media, file: Attachment): Promise<Form> {
    const facts = await inspect(file)
    if (facts.broken) return this.#standIn(mediaNote(piece, true))
    const { base64 } = file
    // Providers refuse an image whose label is not its real type.
    const mime = facts.mime ?? file.mime
    const tokens = mediaTokens(this.settings.model, facts, base64.length * 0.75)
    return {
      tokens: tokens + ENVELOPE.tokens,
      leastTokens: tokens / OVERCOUNT.media,
      bytes: base64.length + ENVELOPE.bytes,
      replacement: file !== piece || mime !== file.mime ? { mime, base64 } : undefined,
      media: { ...facts, length: base64.length, mime },
    }
  }
}

/** `fixed` and `history` are the estimates of a request for which the provider counted `reported`, if it did. */
export function calibrate(earlier: Calibration | undefined, fixed: number, history: number, reported: number) {
  if (reported < (fixed + history) * LEAST_CREDIBLE) return undefined
  // While history is small, an error belongs to the instructions and tools, some of which the host never shows.
  const base = earlier?.base ?? fixed * Math.min(1, reported / (fixed + history))
  const fitted = history < Math.max(base, reported / 2) / 2 ? (earlier?.ratio ?? 1) : (reported - base) / history
  const ratio = Math.min(Math.max(fitted, RATIO.least), earlier ? RATIO.most : RATIO.mostAtFirst)
  return { base: Math.max(0, reported - ratio * history), ratio, fixed }
}

/** True tokens for each estimated one that the provider has accepted or has not seen, and those of the fixed part. */
export interface Weights {
  fixed: number
  accepted: number
  fresh: number
  /** The provider has counted the fixed part and the accepted entries, so those have no margin. */
  counted?: boolean
}

export function weigh(calibration: Calibration | undefined, fixed: number, extendsLast: boolean): Weights {
  const ratio = calibration?.ratio ?? 1
  const fresh = Math.max(ratio, FRESH.leastRatio) * FRESH.margin
  if (!calibration) return { fixed, accepted: fresh, fresh }
  if (!extendsLast) return { fixed: fixed * fresh, accepted: ratio * FRESH.margin, fresh }
  return {
    fixed: calibration.base + Math.max(0, fixed - calibration.fixed) * fresh,
    accepted: ratio,
    fresh,
    counted: true,
  }
}
