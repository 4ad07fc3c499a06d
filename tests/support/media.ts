import { crc32, deflateSync } from "node:zlib"

/** A seeded source of integers below `limit`. */
export function seeded(seed) {
  let state = seed * 2654435761 || 1
  return (limit) => {
    state ^= state << 13
    state ^= state >>> 17
    state ^= state << 5
    return (state >>> 0) % limit
  }
}

/** With `noisy` it does not compress, and takes about three bytes a pixel. */
export function png(width, height, { seed = 1, noisy = false } = {}) {
  const chunk = (type, data) => {
    const framed = Buffer.concat([Buffer.alloc(4), Buffer.from(type), data, Buffer.alloc(4)])
    framed.writeUInt32BE(data.length)
    framed.writeUInt32BE(crc32(framed.subarray(4, -4)), framed.length - 4)
    return framed
  }
  const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, 8, 2, 0, 0, 0])
  header.writeUInt32BE(width)
  header.writeUInt32BE(height, 4)
  const random = seeded(seed)
  const row = width * 3 + 1
  const pixels = Buffer.alloc(row * height, seed)
  if (noisy) for (let index = 0; index < pixels.length; index++) pixels[index] = random(256)
  for (let line = 0; line < height; line++) pixels[line * row] = 0
  const signature = Buffer.from("89504e470d0a1a0a", "hex")
  return Buffer.concat([
    signature,
    chunk("IHDR", header),
    chunk("IDAT", deflateSync(pixels)),
    chunk("IEND", Buffer.alloc(0)),
  ])
}

/** One save of a PDF, less its table of offsets. With `packed`, its objects stand in a compressed stream. */
export function pdfSave(objects, { packed = false, root = 1 } = {}) {
  const entries = Object.entries(objects)
  const trailer = `trailer\n<< /Root ${root} 0 R >>\n%%EOF\n`
  if (!packed) return Buffer.from(entries.map(([id, body]) => `${id} 0 obj\n${body}\nendobj\n`).join("") + trailer)
  let [index, bodies] = ["", ""]
  for (const [id, body] of entries) [index, bodies] = [`${index}${id} ${bodies.length} `, `${bodies}${body}\n`]
  const data = deflateSync(index + bodies)
  const head = `/Type /ObjStm /N ${entries.length} /First ${index.length} /Filter /FlateDecode /Length ${data.length}`
  return Buffer.concat([
    Buffer.from(`9999 0 obj\n<< ${head} >>\nstream\n`),
    data,
    Buffer.from(`\nendstream\nendobj\n${trailer}`),
  ])
}

/** Object 1 is its catalog, 2 its page tree, and the rest its pages. */
export function pdf(pages, { packed = false } = {}) {
  const ids = Array.from({ length: pages }, (_, page) => page + 3)
  const objects = {
    1: "<< /Type /Catalog /Pages 2 0 R >>",
    2: `<< /Type /Pages /Kids [${ids.map((id) => `${id} 0 R`).join(" ")}] /Count ${pages} >>`,
    ...Object.fromEntries(ids.map((id) => [id, "<< /Type /Page /Parent 2 0 R >>"])),
  }
  return Buffer.concat([Buffer.from("%PDF-1.5\n"), pdfSave(objects, { packed })])
}

export function logLines(chars, seed = 1) {
  const random = seeded(seed)
  const lines = []
  for (let length = 0; length < chars; length += lines.at(-1).length + 1) {
    lines.push(
      `2026-03-${10 + random(18)}T0${random(10)}:${10 + random(50)} INFO line=${lines.length} worker-${random(99)} took ${random(9000)}ms`,
    )
  }
  return lines.join("\n")
}
