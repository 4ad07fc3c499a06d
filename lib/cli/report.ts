import { localDay } from "../store/ledger.ts"

/** Local time, to the minute. */
export const timeOf = (at: number): string => `${localDay(new Date(at))} ${new Date(at).toTimeString().slice(0, 5)}`

/** Each heading with its rows indented, and an empty line between two. */
export const sections = (parts: [heading: string, rows: string[]][]): string[] =>
  parts
    .flatMap(([heading, rows]) => [
      "",
      heading,
      ...(rows.length ? rows : ["none"]).flatMap((row) => row.split("\n")).map((line) => `  ${line}`),
    ])
    .slice(1)

/** What a command of `guardrails` has to say. */
export interface Report {
  /** What `--json` prints. */
  data: object
  lines: string[]
  failed?: boolean
}
