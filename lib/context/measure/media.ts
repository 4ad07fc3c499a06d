// What an attachment holds, and smaller copies of an image.
import { inflateSync } from "node:zlib"
import type { Attachment } from "../../core/contract.ts"

const DECODABLE = /^image\/(png|jpe?g|gif|webp)$/
const CLAUDE_BEFORE_4_7 = /claude-([a-z]+-)?(3|4(?![.-][7-9]\b))/
/** Audio and video, at about 32 tokens for each second of 16 KB. */
const OTHER_BYTES_PER_TOKEN = 500
const MAX_INFLATED_BYTES = 64 << 20
const LANDMARK = /(?<!\d)(\d{1,10})\s{1,4}\d{1,5}\s{1,4}obj|endobj|(?<!end)stream\r?\n|$/g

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

/**
 * A PDF's pages, or 0 if they cannot be counted, as when it is encrypted. An incremental save leaves old versions of
 * objects in the file, so only the last version of the page tree's root has the true count.
 */
function countPages(bytes: Buffer): number {
  const text = bytes.toString("latin1")
  let objects: Map<number, string>
  try {
    objects = objectsIn(bytes, text)
  } catch {
    return 0
  }
  function entry(dictionary: string | undefined, key: string): string | undefined {
    const [, number, reference] = new RegExp(String.raw`/${key}\s+(\d+)(\s+\d+\s+R)?`).exec(dictionary ?? "") ?? []
    return reference ? objects.get(Number(number)) : number
  }
  // A file that was cut short has lost the trailer that names its root.
  const tree =
    entry(entry(text.match(/\/Root\s+\d+\s+\d+\s+R/g)?.at(-1), "Root"), "Pages") ??
    objects.values().find((object) => /\/Type\s*\/Pages\b/.test(object))
  return Number(entry(tree, "Count")) || 0
}

/** The last version of each object, by its number and without its stream. */
function objectsIn(bytes: Buffer, text: string): Map<number, string> {
  const objects = new Map<number, string>()
  const landmarks = new RegExp(LANDMARK)
  let room = MAX_INFLATED_BYTES
  let number: string | undefined
  while (landmarks.lastIndex < text.length) {
    const start = landmarks.lastIndex
    const landmark = landmarks.exec(text) as RegExpExecArray
    const object = text.slice(start, landmark.index)
    if (number) objects.set(Number(number), object)
    number = landmark[1]
    if (!landmark[0].startsWith("stream")) continue
    // A stream can hold anything, even another PDF, so it is stepped over.
    const data = landmarks.lastIndex
    const end = text.indexOf("endstream", data + Number(/\/Length\s+(\d+)\s*[/>]/.exec(object)?.[1] ?? 0))
    landmarks.lastIndex = end < 0 ? text.length : end
    if (!object.includes("/ObjStm")) continue
    const packed = bytes.subarray(data, landmarks.lastIndex)
    const plain = object.includes("/Filter") ? inflateSync(packed, { maxOutputLength: room }) : packed
    room -= plain.length
    unpack(plain.toString("latin1"), Number(/\/First\s+(\d+)/.exec(object)?.[1] ?? 0), objects)
  }
  return objects
}

/** An object stream begins with each object's number and its offset from `first`. */
function unpack(stream: string, first: number, objects: Map<number, string>): void {
  const index = stream.slice(0, first).match(/\d+/g)?.map(Number) ?? []
  for (let at = 0; at < index.length; at += 2) {
    const [number = 0, start = 0, , end = stream.length] = index.slice(at, at + 4)
    if (end < start) throw new Error("The objects of a stream are out of order")
    objects.set(number, stream.slice(first + start, first + end))
  }
}
