// The size of a piece as it would be sent, whole or reduced. Pieces recur in every request, so results are kept.
import { estimateTokens } from "../../base/estimate.ts"
import type { Attachment, Media, Piece, Text } from "../../core/contract.ts"
import type { Facts } from "./media.ts"
import { cutText, mediaNote } from "./placeholders.ts"

/** What a provider's format adds around each piece. */
const ENVELOPE = { tokens: 5, bytes: 128 }
/** How many times too high the estimate can be, as tokenizers and providers' prices differ. */
export const OVERCOUNT = { records: 1.12, ascii: 1.35, accented: 2, otherScript: 5, media: 3 }
/** The tokens for each character of logs and data, on which tokenizers agree. Prose has fewer, and random text more. */
const RECORDS = { from: 0.4, to: 0.55 }
/** A shorter text is measured faster than it is looked up. */
const REMEMBER_FROM_CHARS = 300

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

export interface MeterSettings {
  model: string
  charsPerToken?: number
  /** Counting escapes costs as much as all the rest, and matters only near a limit on bytes. */
  exactBytes: boolean
  /** Notes say nothing of long lines. */
  shortNotes?: boolean
  /** Names the file that a piece is saved in when it is cut. */
  fileFor?(piece: Piece): string
}

interface Known {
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
  readonly settings: MeterSettings
  readonly #known = new Map<string, Known>()

  constructor(settings: MeterSettings) {
    this.settings = settings
  }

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
      const smaller = side ? await (await import("./media.ts")).scale(piece, side) : undefined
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

  #recall(piece: Piece): Known {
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
    const { inspect, mediaTokens } = await import("./media.ts")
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
