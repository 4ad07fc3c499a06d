// What an attachment holds, and smaller copies of an image.
import { inflateSync } from "node:zlib"
import type { Attachment } from "../../core/contract.ts"
import { isClaude } from "../limits/published.ts"

const DECODABLE = /^image\/(png|jpe?g|gif|webp)$/
const PDF_PAGE_TOKENS = { gemini: 560, others: 2000 }
/** Audio and video, at about 32 tokens for each second of 16 KB. */
const OTHER_BYTES_PER_TOKEN = 500
const MAX_INFLATED_BYTES = 16 << 20

export interface Facts {
  broken?: boolean
  /** The real type of an image that can be scaled. */
  mime?: string
  width?: number
  height?: number
  pages?: number
}

export async function inspect({ mime, base64 }: Attachment): Promise<Facts> {
  const bytes = Buffer.from(base64, "base64")
  if (!bytes.length) return { broken: true }
  if (mime === "application/pdf")
    return bytes.subarray(0, 1024).includes("%PDF-") ? { pages: pagesOf(bytes) } : { broken: true }
  if (!DECODABLE.test(mime)) return {}
  const found = await new Bun.Image(bytes, { maxPixels: 2 ** 31 }).metadata().catch(() => undefined)
  // A header is all that `metadata` reads, and a PNG that was cut short still has one.
  if (!found || (found.format === "png" && bytes.lastIndexOf("IEND") < 0)) return { broken: true }
  return { mime: `image/${found.format}`, width: found.width, height: found.height }
}

/** Page objects stand in the file itself, or inside its compressed object streams. */
function pagesOf(bytes: Buffer): number {
  const count = (text: string): number => text.match(/\/Type\s*\/Page(?![A-Za-z])/g)?.length ?? 0
  const text = bytes.toString("latin1")
  let pages = count(text)
  for (const { index, 0: header } of text.matchAll(/\/ObjStm[\s\S]{0,400}?stream\r?\n/g)) {
    try {
      pages += count(
        inflateSync(bytes.subarray(index + header.length), { maxOutputLength: MAX_INFLATED_BYTES }).toString("latin1"),
      )
    } catch {
      // Encrypted, or packed another way. A refusal will teach the limit.
    }
  }
  return Math.max(1, pages)
}

export function mediaTokens(model: string, { width = 0, height = 0, pages }: Facts, bytes: number): number {
  const gemini = /gemini/i.test(model)
  const tiles = (side: number): number => Math.ceil(width / side) * Math.ceil(height / side)
  if (pages) return pages * PDF_PAGE_TOKENS[gemini ? "gemini" : "others"]
  if (!width) return Math.ceil(bytes / OTHER_BYTES_PER_TOKEN)
  if (gemini) return 258 * tiles(768)
  return isClaude(model) ? Math.min(tiles(28), 4784) : Math.min(Math.max(tiles(32), 255), 2500)
}

/** A copy whose longer side is at most `side`. Undefined if the image cannot be decoded. */
export async function scale({ mime, base64 }: Attachment, side: number): Promise<Attachment | undefined> {
  const resized = () =>
    new Bun.Image(Buffer.from(base64, "base64")).resize(side, side, { fit: "inside", withoutEnlargement: true })
  try {
    const jpeg = await resized().jpeg({ quality: 80 }).toBase64()
    // Diagrams and screenshots keep their transparency and sharp edges, where that costs little.
    const png = mime === "image/jpeg" ? undefined : await resized().png().toBase64()
    return png && png.length <= 2 * jpeg.length
      ? { mime: "image/png", base64: png }
      : { mime: "image/jpeg", base64: jpeg }
  } catch {
    return undefined
  }
}
