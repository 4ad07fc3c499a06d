// The size of a piece as it would be sent, whole or reduced. Pieces recur in every request, so results are kept.

import { estimateTokens } from "../../base/estimate.ts"
import type { Attachment, Media, Piece, Text } from "../../core/contract.ts"
import { type Facts, inspect, mediaTokens, scale } from "./media.ts"
import { cutText, mediaNote } from "./placeholders.ts"

/** What a provider's format adds around each piece. */
const ENVELOPE = { tokens: 5, bytes: 128 }

export interface Form {
  tokens: number
  bytes: number
  /** Sent in place of the piece. */
  replacement?: string | Attachment
  /** Present if it is sent as an attachment: its length as base64, and what it holds. */
  media?: Facts & { length: number; isImage: boolean }
}

export interface MeterSettings {
  model: string
  charsPerToken?: number
  /** Counting escapes costs as much as all the rest, and matters only near a limit on bytes. */
  exactBytes: boolean
  /** Names the file that a piece is saved in when it is cut. */
  fileFor?(piece: Piece): string
}

interface Known {
  content: string
  whole?: Form
  reduced: Map<number, Form>
}

export class Meter {
  readonly settings: MeterSettings
  readonly #known = new Map<string, Known>()

  constructor(settings: MeterSettings) {
    this.settings = settings
  }

  measure(text: string, quoted: boolean = false): Form {
    const { charsPerToken, exactBytes } = this.settings
    const sent = quoted ? JSON.stringify(text) : text
    const tokens = charsPerToken ? text.length / charsPerToken : estimateTokens(sent)
    const bytes = Buffer.byteLength(exactBytes ? JSON.stringify(sent) : sent)
    return { tokens: tokens + ENVELOPE.tokens, bytes: bytes + ENVELOPE.bytes }
  }

  /** With `keep`, cut to that many characters. */
  text(piece: Text, keep: number = Infinity): Form {
    const { text, quoted, sealed } = piece
    const known = this.#recall(piece.key, text)
    if (sealed || keep >= text.length) {
      known.whole ??=
        sealed || text.isWellFormed() ? this.measure(text, quoted) : this.#standIn(text.toWellFormed(), quoted)
      return known.whole
    }
    const form = known.reduced.get(keep) ?? this.#standIn(cutText(piece, keep, this.settings.fileFor?.(piece)), quoted)
    // Only the last is kept, because the search for a cut tries several large ones.
    known.reduced = new Map([[keep, form]])
    return form
  }

  /** With `side`, scaled to that many pixels, or left out if it is 0. */
  async media(piece: Media, side?: number): Promise<Form> {
    const known = this.#recall(piece.key, piece.base64)
    known.whole ??= await this.#attachment(piece, piece)
    if (side === undefined || !known.whole.media) return known.whole
    let form = known.reduced.get(side)
    if (!form) {
      const smaller = side ? await scale(piece, side) : undefined
      form = smaller
        ? await this.#attachment(piece, smaller)
        : this.#standIn(mediaNote(piece, false, this.settings.fileFor?.(piece)))
      known.reduced.set(side, form)
    }
    return form
  }

  #recall(key: string, content: string): Known {
    let known = this.#known.get(key)
    if (known?.content !== content) {
      known = { content, reduced: new Map() }
      this.#known.set(key, known)
    }
    // The host reloads its history for each request, and the older copy should not be kept alive.
    known.content = content
    return known
  }

  #standIn(replacement: string, quoted?: boolean): Form {
    return { ...this.measure(replacement, quoted), replacement }
  }

  async #attachment(piece: Media, file: Attachment): Promise<Form> {
    const facts = await inspect(file)
    if (facts.broken) return this.#standIn(mediaNote(piece, true))
    const { base64, mime } = file
    // Providers refuse an image whose label is not its real type.
    const changed = file !== piece || (facts.mime ?? mime) !== mime
    return {
      tokens: mediaTokens(this.settings.model, facts, base64.length * 0.75) + ENVELOPE.tokens,
      bytes: base64.length + ENVELOPE.bytes,
      replacement: changed ? { mime: facts.mime ?? mime, base64 } : undefined,
      media: { ...facts, length: base64.length, isImage: mime.startsWith("image/") },
    }
  }
}
