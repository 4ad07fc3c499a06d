// Files that hold what was cut. They sit among the host's own saved tool output, which a model may read unasked.
import { existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { toolOutputDirectory } from "../base/paths.ts"
import { sum } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Entry, Piece } from "../core/contract.ts"
import { DAY_MS } from "../store/schema.ts"

const KEEP_DAYS = 7
const MAX_BYTES = { file: 32_000_000, all: 256_000_000 }
/** The hosts' read tool shows only the first 2,000 characters of a line. */
const LONG_LINE = /^.{2000,}/gm
const FOLD = /(?=.{1900})(?:.{1000,1899}[\s,;>]|.{1900})/gu

const root = (): string => join(toolOutputDirectory(), "guardrails")
const folderOf = (session: string): string => join(root(), session.replace(/[^\w-]/g, "_"))

export function fileFor(session: string, piece: Piece): string {
  const [content, extension] =
    piece.kind === "text" ? [piece.text, "txt"] : [piece.base64, piece.mime.replace(/.*\/|\W/g, "")]
  return join(folderOf(session), `${digest(content)}.${extension}`)
}

export const historyFile = (session: string, omitted: string[]): string =>
  join(folderOf(session), `history-${digest(omitted.join())}.txt`)

const folded = (text: string): string => text.replace(LONG_LINE, (line) => line.replace(FOLD, "$&\n"))

export function savePiece(session: string, piece: Piece): void {
  save(fileFor(session, piece), () =>
    piece.kind === "text" ? folded(piece.text) : Buffer.from(piece.base64, "base64"),
  )
}

/** Saves those of `entries` that are left out. */
export function saveHistory(file: string, entries: Entry[]): void {
  const textOf = (piece: Piece): string => (piece.kind === "text" ? piece.text : `[${piece.name}]`)
  const sectionOf = ({ role, pieces }: Entry): string => `## ${role}\n${pieces.map(textOf).join("\n")}\n\n`
  save(file, () => folded(entries.flatMap((entry) => (entry.omitted ? sectionOf(entry) : [])).join("")))
}

function save(file: string, content: () => string | Buffer): void {
  if (existsSync(file)) return
  const bytes = Buffer.from(content()).subarray(0, MAX_BYTES.file)
  sweep(bytes.length)
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 })
  writeFileSync(file, bytes, { mode: 0o600 })
}

/** Deletes copies that are too old, then the oldest until there is room for `needed` bytes more. */
export function sweep(needed: number = 0): void {
  if (!existsSync(root())) return
  const files = readdirSync(root(), { recursive: true, withFileTypes: true })
    .map((file) => join(file.parentPath, file.name))
    .flatMap((path) => [statSync(path, { throwIfNoEntry: false })].flatMap((stats) => (stats ? { path, stats } : [])))
    .sort((a, b) => a.stats.mtimeMs - b.stats.mtimeMs)
  let total = needed + sum(files, ({ stats }) => stats.size)
  for (const { path, stats } of files) {
    const expired = stats.mtimeMs < Date.now() - KEEP_DAYS * DAY_MS
    if (!expired && (total <= MAX_BYTES.all || stats.isDirectory())) continue
    rmSync(path, { recursive: true, force: true })
    total -= stats.size
  }
}

export const deleteCopies = (session: string): void => rmSync(folderOf(session), { recursive: true, force: true })
