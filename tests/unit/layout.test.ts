// The rules of docs/architecture.md that a change could break unseen.
import { expect, test } from "bun:test"
import { readFileSync } from "node:fs"
import { dirname, join } from "node:path"

const lib = join(import.meta.dir, "..", "..", "lib")
const FEATURES = ["budget", "context", "slots"]
const sources = [...new Bun.Glob("**/*.ts").scanSync(lib)].map((file) => {
  const text = readFileSync(join(lib, file), "utf8")
  const imports = [...text.matchAll(/(?:from |import\()"(\.[^"]+)"/g)].map(([, path]) => join(dirname(file), path))
  return { file, text, imports }
})
const topOf = (file) => file.split("/")[0]

test("no SQL is outside store/", () => {
  const sql = /bun:sqlite|\b(SELECT .+ FROM|INSERT (OR \w+ )?INTO|DELETE FROM|UPDATE \w+ SET|PRAGMA)\b/
  expect(sources.filter(({ file, text }) => topOf(file) !== "store" && sql.test(text)).map(({ file }) => file)).toEqual(
    [],
  )
})

test("no SQL uses the JSON arrows, which the SQLite of macOS 12 lacks", () => {
  expect(sources.filter(({ text }) => /->>? *'/.test(text)).map(({ file }) => file)).toEqual([])
})

test("no feature imports another, the wire or a host", () => {
  const crossings = sources.flatMap(({ file, imports }) =>
    FEATURES.includes(topOf(file))
      ? imports.filter((path) => topOf(path) !== topOf(file) && [...FEATURES, "host", "wire"].includes(topOf(path)))
      : [],
  )
  expect(crossings).toEqual([])
})

test.each([
  ["top-level folders", topOf],
  ["folders at any depth", (path) => (path.includes("/") ? dirname(path) : path)],
  ["files", String],
])("no two %s import each other", (_, unitOf) => {
  const edges = new Set(
    sources.flatMap(({ file, imports }) => imports.map((path) => `${unitOf(file)} ${unitOf(path)}`)),
  )
  const mutual = [...edges].filter((edge) => {
    const [from, to] = edge.split(" ")
    return from < to && edges.has(`${to} ${from}`)
  })
  expect(edges.size).toBeGreaterThan(20)
  expect(mutual).toEqual([])
})
