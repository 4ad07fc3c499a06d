// Counts a PDF's pages. An incremental save appends new versions of objects and leaves the old ones in the file, so
// only the last version of the page tree's root has the true count.
import { inflateSync } from "node:zlib"

const MAX_INFLATED_BYTES = 64 << 20
const LANDMARK = /(?<!\d)(\d{1,10})\s{1,4}\d{1,5}\s{1,4}obj|endobj|(?<!end)stream\r?\n|$/g

/** 0 if they cannot be counted, as when the objects are encrypted. */
export function countPages(bytes: Buffer): number {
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
