/** What a command of `guardrails` has to say. */
export interface Report {
  /** What `--json` prints. */
  data: object
  lines: string[]
  failed?: boolean
}
