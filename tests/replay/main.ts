// Passes a folder of recordings through the wire, the error reader and tripwire, and lists what they get wrong.
import { existsSync, readFileSync, statSync } from "node:fs"
import { join, resolve } from "node:path"
import { EXCEPTIONS } from "./exceptions.ts"
import { replayRun, summaryOfRuns } from "./runs.ts"
import { replayError, replayStream } from "./wire.ts"

/** Each kind of recording: the fields that a row needs, and what returns its faults. */
const KINDS = {
  streams: { fields: ["id", "url", "body", "truth"], replay: replayStream },
  errors: { fields: ["id", "status", "body", "means"], replay: replayError },
  runs: { fields: ["id", "prompts"], replay: replayRun },
}

function fail(message) {
  console.error(`replay: ${message}`)
  process.exit(2)
}

function rowsIn(file, fields) {
  if (!existsSync(file)) return []
  let where = file
  try {
    const lines = Bun.zstdDecompressSync(readFileSync(file)).toString().split("\n")
    return lines.flatMap((line, index) => {
      if (!line.trim()) return []
      where = `line ${index + 1} of ${file}`
      const row = JSON.parse(line)
      const missing = fields.find((field) => row?.[field] === undefined)
      if (missing) throw new Error(`it has no "${missing}"`)
      return [row]
    })
  } catch (error) {
    fail(`cannot read ${where} as JSON Lines compressed with zstd: ${error.message}`)
  }
}

if (process.argv.length !== 3) fail("give one folder, as in: bun run replay <folder>")
const folder = resolve(process.argv[2])
if (!existsSync(folder) || !statSync(folder).isDirectory()) fail(`${folder} is not a folder`)
const sets = Object.entries(KINDS).map(([kind, { fields, replay }]) => ({
  kind,
  replay,
  rows: rowsIn(join(folder, `${kind}.jsonl.zst`), fields),
}))
if (sets.every(({ rows }) => !rows.length))
  fail(`${folder} has no recording in streams.jsonl.zst, errors.jsonl.zst or runs.jsonl.zst`)

let [mismatches, excepted] = [0, 0]
const print = (line) => console.log(line.replace(/\p{Cc}/gu, " "))
for (const { kind, rows, replay } of sets) {
  for (const row of rows) {
    const faults = (await replay(row).catch((error) => [`could not be replayed: ${error.message}`])).join("; ")
    if (!faults) continue
    const exception = EXCEPTIONS.get(row.id)
    const isExcepted = exception?.fault === faults
    if (isExcepted) excepted++
    else mismatches++
    print(isExcepted ? `excepted ${row.id}: ${faults}. ${exception.reason}` : `MISMATCH ${row.id}: ${faults} (${kind})`)
  }
}
const { lines, faults } = summaryOfRuns()
for (const line of [...lines, ...faults.map((fault) => `MISMATCH ${fault}`)]) print(line)
mismatches += faults.length
const counts = sets.map(({ kind, rows }) => `${rows.length} ${kind}`).join(", ")
print(`${mismatches} mismatches in ${counts}; ${excepted} listed exceptions`)
process.exitCode = mismatches ? 1 : 0
