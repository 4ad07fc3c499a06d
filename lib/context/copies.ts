// Files that hold what was cut. They sit among the host's own saved tool output, which a model may read unasked.
import { existsSync, rmSync, statSync } from "node:fs"
import { mkdir, readdir, rename, rm, stat, writeFile } from "node:fs/promises"
import { dirname, join } from "node:path"
import { toolOutputDirectory } from "../base/paths.ts"
import { sum } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Draft, Piece } from "../core/contract.ts"
import type { Plan } from "../store/fits.ts"
import { DAY_MS } from "../store/schema.ts"
import type { Fit } from "./fit.ts"

const KEEP_DAYS = 7
const MAX_BYTES = 256_000_000
/** Looking at every copy is slow, so it waits until this much more has been saved. */
const SWEEP_AFTER_BYTES = 8_000_000

let unsweptBytes = 0

const root = (): string => join(toolOutputDirectory(), "guardrails")
const folderOf = (session: string): string => join(root(), session.replace(/[^\w-]/g, "_"))

export function fileFor(session: string, piece: Piece): string {
  const [content, extension] =
    piece.kind === "text" ? [piece.text, "txt"] : [piece.base64, piece.mime.replace(/.*\/|\W/g, "")]
  return join(folderOf(session), `${digest(content)}.${extension}`)
}

export const historyFile = (session: string, { omitted }: Plan): string | undefined =>
  omitted.length ? join(folderOf(session), `history-${digest(omitted.join())}.txt`) : undefined

/** Saves what a request cuts, except for what the plan `saved` has cut in the same way. */
export async function saveCopies({ session, entries }: Draft, { items, plan }: Fit, saved?: Plan): Promise<void> {
  for (const { piece, amount, form, meter } of items) {
    if (amount === undefined || form.media || saved?.amounts[piece.key] === amount) continue
    const file = meter.fileOf(piece) as string
    await (piece.kind === "text" ? save(file, piece.text) : save(file, piece.base64, "base64"))
  }
  const history = !Bun.deepEquals(saved?.omitted, plan.omitted) && historyFile(session.id, plan)
  if (!history) return
  const ids = new Set(plan.omitted)
  const omitted = entries.filter(({ id }) => ids.has(id))
  const textOf = (piece: Piece): string => (piece.kind === "text" ? piece.text : `[${piece.name}]`)
  await save(history, omitted.map(({ role, pieces }) => `## ${role}\n${pieces.map(textOf).join("\n")}\n\n`).join(""))
}

/** The file has its name only once it is whole. */
async function save(file: string, content: string, encoding: BufferEncoding = "utf8"): Promise<void> {
  const size = Buffer.byteLength(content, encoding)
  if (statSync(file, { throwIfNoEntry: false })?.size === size) return
  await mkdir(dirname(file), { recursive: true, mode: 0o700 })
  const partial = `${file}.${crypto.randomUUID()}`
  try {
    await writeFile(partial, content, { encoding, mode: 0o600 })
    await rename(partial, file)
  } finally {
    await rm(partial, { force: true })
  }
  unsweptBytes += size
}

export const sweepIsDue = (): boolean => unsweptBytes > SWEEP_AFTER_BYTES

/** Deletes copies that are too old, then the oldest until the rest are few enough or only the newest is left. */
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
  files.sort((a, b) => a.stats.mtimeMs - b.stats.mtimeMs)
  const newest = files.findLast(({ stats }) => stats.isFile())?.path
  for (const { path, stats } of files) {
    const expired = stats.mtimeMs < Date.now() - KEEP_DAYS * DAY_MS
    if (!expired && (total <= MAX_BYTES || stats.isDirectory() || path === newest)) continue
    await rm(path, { recursive: true, force: true })
    total -= stats.size
  }
}

export const deleteCopies = (session: string): void => rmSync(folderOf(session), { recursive: true, force: true })
