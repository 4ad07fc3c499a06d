// What a command has to say, and how it is laid out.
import { localDay } from "../store/ledger.ts"

export interface Report {
  /** What `--json` prints. */
  data: object
  lines: string[]
  failed?: boolean
}

/** Local time, to the minute. */
export const timeOf = (at: number): string => `${localDay(new Date(at))} ${new Date(at).toTimeString().slice(0, 5)}`

/** Each heading with its rows indented, and an empty line between two. */
export const sections = (parts: [heading: string, rows: string[]][]): string[] =>
  parts.flatMap(([heading, rows]) => ["", heading, (rows.join("\n") || "none").replace(/^/gm, "  ")]).slice(1)
