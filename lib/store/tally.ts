// What a session has used, and its form in the state file. Earlier releases read and write the same JSON beside this
// one and keep the fields that they do not know, so a stored field is never renamed and never changes its meaning.

/** Amounts by the name of their budget. */
export type Amounts = Record<string, number | undefined>

export interface RecentSteps {
  /** The hashes of the last steps' calls, the newest step first. */
  hashes: string[][]
  /** How many steps in a row have brought nothing new. */
  repeats: number
  /** The last step in words, for when it is a repeat. */
  what?: string
}

/** How a session was last run, which a grant from a shell goes by and the command that resumes it repeats. */
export interface Run {
  binary: string
  directory: string
  flags: string[]
  /** The `OPENCODE_TRIPWIRE_` variables that applied. */
  variables: Record<string, string | undefined>
  /** It runs in a service, which a command's variables do not reach. */
  isService?: boolean
}

export interface Tally {
  steps: number
  cost: number
  tokensIn: number
  tokensOut: number
  cacheRead: number
  cacheWrite: number
  /** How many of its requests were counted by estimate. */
  estimates: number
  edits: number
  tools: number
  compactions: number
  /** Of the request under way. */
  retries: number
  /** The most that any range read in the last step has been read. */
  reads: number
  /** Reads since the last progress or compaction, by hash, the least recent first. */
  readCounts: Record<string, number>
  recentSteps: RecentSteps
  compactionsWithoutProgress: number
  /** Its last call was of a `compress` tool. */
  justCompressed?: boolean
  /** The steps that were let through since a hard limit was reached. */
  stepsPast: number
  /** Whether a request of it has been let through. */
  started: boolean
  /** Budgets that refused one more at their limit. */
  denied: string[]
  /** The files that its edits changed, the least recent first. */
  files: string[]
  /** The tiers that its model was told of, such as `steps warn`. */
  nudgesSent: string[]
  /** The number of the user's prompt that it works on. */
  prompt: number
  /** The totals when that prompt came, and at the last `/budget reset`. */
  atPrompt: Amounts
  readCountsAtPrompt: Record<string, number>
  atReset: Amounts
  /** Budgets whose stop a grant has lifted. The prompt that resumes the work does not start their count again. */
  resuming: string[]
  /** It has had the last step that `handoff` allows. */
  handedOff?: boolean
  /** Why its last request was refused. */
  stop?: string
  /** The facts of that stop. An earlier release may have written `stop` since, so they hold only with the same text. */
  stopFacts?: { id: string; textHash: string; grants: string[]; gauges: { name: string }[] }
  /** How the user's program failed at that stop. */
  onStopFailure?: string
  /** For a session that an agent started from its shell: the agent's session, then that one's ancestors. */
  launchedBy?: string[]
  /** A command of its own is starting this many such runs, since this time. */
  launching?: { runs: number; at: number; ancestors: string[] }
  /** The rest is kept for the whole tree, in its root's tally. */
  tree: { cost: number; tokens: number; subagents: number; estimates?: number; stepsPast?: number }
  run?: Run
  minutes: number
  grants: Amounts
  /** The dollars up to which grants allow it to spend, whatever limit it meets. */
  ceilings?: Amounts
  /** The day of a dailyCost grant in `grants`, where earlier releases kept it. */
  grantDay?: string
  /** `/budget off` is in force. */
  off?: boolean
  /** What the user was told of, such as `steps warn`. */
  noticesSent: string[]
}

export function parseTally(json: string = "{}"): Tally {
  const { stalled = 0, base = {}, told = [], ...others } = JSON.parse(json)
  return {
    ...{ steps: 0, cost: 0, tokensIn: 0, tokensOut: 0, cacheRead: 0, cacheWrite: 0, estimates: 0, minutes: 0 },
    ...{ edits: 0, tools: 0, compactions: 0, retries: 0, reads: 0, readCounts: {}, stepsPast: 0 },
    ...{ started: false, denied: [], files: [], nudgesSent: [], tree: { cost: 0, tokens: 0, subagents: 0 } },
    ...{ prompt: 0, atPrompt: {}, readCountsAtPrompt: {}, resuming: [], grants: {} },
    recentSteps: { hashes: [], repeats: 0 },
    ...others,
    ...{ compactionsWithoutProgress: stalled, atReset: base, noticesSent: told },
  }
}

export function serializeTally(tally: Tally): string {
  const { compactionsWithoutProgress: stalled, atReset: base, noticesSent: told, ...others } = tally
  return JSON.stringify({ ...others, stalled, base, told })
}
