// Writes the GGUF format, version 3, as far as the tiny model needs it.

const ALIGNMENT = 32
const TYPE = { uint32: 4, int32: 5, float32: 6, bool: 7, string: 8, array: 9 }
const FLOAT32_TENSOR = 0

/** `metadata` holds strings, booleans, numbers, and arrays of strings or of integers. A tensor is `{shape, values}`. */
export function gguf(metadata, tensors) {
  const chunks = []
  let length = 0
  function put(view) {
    chunks.push(new Uint8Array(view.buffer, view.byteOffset, view.byteLength))
    length += view.byteLength
  }
  const word = (number) => put(new Uint32Array([number]))
  const size = (number) => put(new BigUint64Array([BigInt(number)]))
  const aligned = (bytes) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT
  const align = () => put(new Uint8Array(aligned(length) - length))
  const write = {
    uint32: word,
    int32: word,
    float32: (number) => put(new Float32Array([number])),
    bool: (flag) => put(new Uint8Array([Number(flag)])),
    string(text) {
      size(Buffer.byteLength(text))
      put(Buffer.from(text))
    },
    array(items) {
      const type = typeof items[0] === "string" ? "string" : "int32"
      word(TYPE[type])
      size(items.length)
      for (const item of items) write[type](item)
    },
  }

  put(Buffer.from("GGUF"))
  word(3)
  size(Object.keys(tensors).length)
  size(Object.keys(metadata).length)
  for (const [key, value] of Object.entries(metadata)) {
    const number = Number.isInteger(value) ? "uint32" : "float32"
    const type = { string: "string", boolean: "bool", object: "array", number }[typeof value]
    write.string(key)
    word(TYPE[type])
    write[type](value)
  }
  let start = 0
  for (const [name, { shape, values }] of Object.entries(tensors)) {
    write.string(name)
    word(shape.length)
    shape.forEach(size)
    word(FLOAT32_TENSOR)
    size(start)
    start += aligned(values.byteLength)
  }
  for (const { values } of Object.values(tensors)) {
    align()
    put(values)
  }
  align()
  return Buffer.concat(chunks)
}
