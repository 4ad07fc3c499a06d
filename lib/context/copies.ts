// Files that hold what was cut. They sit among the host's own saved tool output, which a model may read unasked.
import { existsSync, rmSync } from "node:fs"
import { mkdir, open, readdir, rm, stat } from "node:fs/promises"
import { dirname, join } from "node:path"
import { toolOutputDirectory } from "../base/paths.ts"
import { sum } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Entry, Piece } from "../core/contract.ts"
import { DAY_MS } from "../store/schema.ts"

const KEEP_DAYS = 7
const MAX_BYTES = { file: 128_000_000, all: 256_000_000 }
/** Looking at every copy is slow, so it waits until this much more has been saved. */
const SWEEP_AFTER_BYTES = 8_000_000
/** A text is folded and written in parts of about this length, so that the host stays responsive. */
const CHUNK_CHARS = 500_000
/** The hosts' read tool shows only the first 2,000 characters of a line. */
const LONG_LINE = /^.{2000,}/gm
const FOLD = /(?=.{1900})(?:.{1000,1899}[\s,;>]|.{1900})/gu

let unsweptBytes = 0

const root = (): string => join(toolOutputDirectory(), "guardrails")
const folderOf = (session: string): string => join(root(), session.replace(/[^\w-]/g, "_"))

export function fileFor(session: string, piece: Piece): string {
  const [content, extension] =
    piece.kind === "text" ? [piece.text, "txt"] : [piece.base64, piece.mime.replace(/.*\/|\W/g, "")]
  return join(folderOf(session), `${digest(content)}.${extension}`)
}

export const historyFile = (session: string, omitted: string[]): string =>
  join(folderOf(session), `history-${digest(omitted.join())}.txt`)

/** Joins `texts` and folds their long lines. */
function* folded(texts: Iterable<string>): Generator<Buffer> {
  const fold = (text: string): string => text.replace(LONG_LINE, (line) => line.replace(FOLD, "$&\n"))
  let rest = ""
  for (const text of texts) {
    for (let start = 0; start < text.length; start += CHUNK_CHARS) {
      rest += text.slice(start, start + CHUNK_CHARS)
      if (rest.length < CHUNK_CHARS) continue
      const done = fold(rest)
      // The last line may go on in the next part.
      const end = done.lastIndexOf("\n") + 1
      yield Buffer.from(done.slice(0, end))
      rest = done.slice(end)
    }
  }
  yield Buffer.from(fold(rest))
}

export const savePiece = (file: string, piece: Piece): Promise<void> =>
  save(file, () => (piece.kind === "text" ? folded([piece.text]) : [Buffer.from(piece.base64, "base64")]))

/** Saves those of `entries` that are left out. */
export function saveHistory(file: string, entries: Entry[]): Promise<void> {
  const textOf = (piece: Piece): string => (piece.kind === "text" ? piece.text : `[${piece.name}]`)
  const sectionOf = ({ role, pieces }: Entry): string => `## ${role}\n${pieces.map(textOf).join("\n")}\n\n`
  return save(file, () =>
    folded(
      entries
        .values()
        .filter((entry) => entry.omitted)
        .map(sectionOf),
    ),
  )
}

async function save(file: string, content: () => Iterable<Buffer>): Promise<void> {
  if (existsSync(file)) return
  await mkdir(dirname(file), { recursive: true, mode: 0o700 })
  await using handle = await open(file, "w", 0o600)
  let size = 0
  for (const bytes of content()) {
    await handle.writeFile(bytes.subarray(0, MAX_BYTES.file - size))
    size = Math.min(size + bytes.length, MAX_BYTES.file)
    if (size === MAX_BYTES.file) break
  }
  unsweptBytes += size
}

export const sweepIsDue = (): boolean => unsweptBytes > SWEEP_AFTER_BYTES

/** Deletes copies that are too old, then the oldest until the rest are few enough. */
export async function sweep(): Promise<void> {
  unsweptBytes = 0
  if (!existsSync(root())) return
  const files = []
  for (const name of await readdir(root(), { recursive: true })) {
    // Another process may have deleted it meanwhile.
    const stats = await stat(join(root(), name)).catch(() => undefined)
    if (stats) files.push({ path: join(root(), name), stats })
  }
  let total = sum(files, ({ stats }) => stats.size)
  for (const { path, stats } of files.sort((a, b) => a.stats.mtimeMs - b.stats.mtimeMs)) {
    const expired = stats.mtimeMs < Date.now() - KEEP_DAYS * DAY_MS
    if (!expired && (total <= MAX_BYTES.all || stats.isDirectory())) continue
    await rm(path, { recursive: true, force: true })
    total -= stats.size
  }
}

export const deleteCopies = (session: string): void => rmSync(folderOf(session), { recursive: true, force: true })
