// What an attachment holds, and smaller copies of an image.
import type { Attachment } from "../../core/contract.ts"
import { countPages } from "./pdf.ts"

const DECODABLE = /^image\/(png|jpe?g|gif|webp)$/
const CLAUDE_BEFORE_4_7 = /claude-([a-z]+-)?(3|4(?![.-][7-9]\b))/
/** Audio and video, at about 32 tokens for each second of 16 KB. */
const OTHER_BYTES_PER_TOKEN = 500

export interface Facts {
  broken?: boolean
  /** The real type of an image that can be scaled. */
  mime?: string
  width?: number
  height?: number
  /** Of a PDF, and 0 if they cannot be counted. */
  pages?: number
}

export async function inspect({ mime, base64 }: Attachment): Promise<Facts> {
  const bytes = Buffer.from(base64, "base64")
  if (!bytes.length) return { broken: true }
  if (mime === "application/pdf")
    return bytes.subarray(0, 1024).includes("%PDF-") ? { pages: countPages(bytes) } : { broken: true }
  if (!DECODABLE.test(mime)) return {}
  const found = await new Bun.Image(bytes, { maxPixels: 2 ** 31 }).metadata().catch(() => undefined)
  // A header is all that `metadata` reads, and a PNG that was cut short still has one.
  if (!found || (found.format === "png" && bytes.lastIndexOf("IEND") < 0)) return { broken: true }
  return { mime: `image/${found.format}`, width: found.width, height: found.height }
}

/** A PDF whose pages are unknown is priced as one page, so that the provider is the one to judge it. */
export function mediaTokens(model: string, { width = 0, height = 0, pages }: Facts, bytes: number): number {
  const is = (pattern: RegExp): boolean => pattern.test(model.toLowerCase())
  // Bedrock reads only a page's text, unless citations are asked for.
  if (pages !== undefined) return Math.max(pages, 1) * (is(/^[^/]*bedrock/) ? 333 : is(/gemini/) ? 560 : 2000)
  if (!width) return Math.ceil(bytes / OTHER_BYTES_PER_TOKEN)

  /** The squares that cover the image, once it is scaled to at most `longest` pixels and `most` squares. */
  function squares(size: number, longest: number = Infinity, most: number = Infinity): number {
    const side = Math.max(width, height)
    for (let scaled = Math.min(side, longest); ; scaled--) {
      const count = Math.ceil((width * scaled) / side / size) * Math.ceil((height * scaled) / side / size)
      if (count <= most) return count
    }
  }
  if (is(/gemini-[12]\b/)) return 258 * squares(768)
  if (is(/gemini/)) return 1120
  if (is(CLAUDE_BEFORE_4_7)) return squares(28, 1568, 1568)
  if (is(/claude/)) return squares(28, 2576, 4784)
  if (is(/gpt-(5\.[5-9]|[6-9])/)) return squares(32, 6000, 10_000)
  return Math.max(squares(32, 2048, 2500), 255)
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
