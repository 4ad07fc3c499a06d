// The limits on attachments, and a request's size under every limit.
import { countLimitOf, LIMIT_NAMES, type Limits } from "../limits/names.ts"
import type { Dimension, Item } from "./item.ts"

const noSizes = (): Limits => Object.fromEntries(LIMIT_NAMES.map((name) => [name, 0])) as Limits

function add(sizes: Limits, item: Item): void {
  if (!item.form.media) return
  const { mime, length, pages = 0 } = item.form.media
  const count = countLimitOf(mime)
  sizes[count]++
  sizes.maxPdfPages += pages
  sizes.maxImagePixels = Math.max(sizes.maxImagePixels, item.side)
  if (count === "maxImages") sizes.maxImageBytes = Math.max(sizes.maxImageBytes, length)
  if (count === "maxDocuments") sizes.maxDocumentBytes = Math.max(sizes.maxDocumentBytes, length)
}

export function sizesOf(items: Item[], { tokens, bytes }: Record<Dimension, number>): Limits {
  const sizes = { ...noSizes(), contextLimit: Math.ceil(tokens), maxBodyBytes: Math.ceil(bytes) }
  for (const item of items) if (item.form.media) add(sizes, item)
  return sizes
}

/** The newest attachments stay. An image that is too large is scaled, and any other is left out. */
export async function obeyMediaLimits(attachments: Item[], limits: Limits): Promise<void> {
  const kept = noSizes()
  for (const item of attachments.toReversed()) {
    const { mime = "", length = 0, pages = 0 } = item.form.media ?? {}
    const count = countLimitOf(mime)
    const tooLong = kept.maxPdfPages + pages > limits.maxPdfPages || length > limits.maxDocumentBytes
    if (kept[count] >= limits[count] || (count === "maxDocuments" && tooLong)) await item.set(0)
    else if (count === "maxImages" && (length > limits.maxImageBytes || item.side > limits.maxImagePixels)) {
      await item.scale(limits.maxImagePixels, (form) => (form.media?.length ?? 0) <= limits.maxImageBytes)
    }
    add(kept, item)
  }
}
