import { localDay } from "../store/ledger.ts"

/** Local time, to the minute. */
export const timeOf = (at: number): string => `${localDay(new Date(at))} ${new Date(at).toTimeString().slice(0, 5)}`

export const section = (heading: string, lines: string[]): string[] => [
  heading,
  ...(lines.length ? lines : ["none"]).map((line) => `  ${line}`),
  "",
]
