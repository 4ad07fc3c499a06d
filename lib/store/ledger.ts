// What sessions have used, in the state file. A change is made in memory, where this process sees it at once, and joins
// the next write. Other processes count in the same trees and days, so a write adds differences to what is stored.
import type { Database } from "bun:sqlite"
import { keep } from "../base/process.ts"
import { remember, sum } from "../base/records.ts"
import { DAY_MS } from "./schema.ts"
import type { State } from "./state.ts"

/** Amounts by the name of their budget. */
export type Amounts = Record<string, number | undefined>

/** What `/budget` allows beyond a limit: an amount on top of it, or dollars up to a ceiling whatever the limit is. */
export type Grant = { added: number; ceiling: number }

/** The fullest window of a subscription, as an answer told it. */
export interface Quota {
  percent: number
  /** Such as `5h` or `month`. */
  window: string
  /** By `Date.now()`, if the provider said. */
  resetAt?: number
  /** The plan is used up, and further use is billed. */
  overage: boolean
}

/** A plan's newest figure. What is granted on top of the limit lasts `until` the reset of the window that it was for. */
export type Plan = { quota: Quota; grant?: Grant & { until?: number; overage: boolean } }

/** `hashes` has the last steps' calls, newest first. `repeats` steps in a row brought nothing new, but `what` again. */
export type RecentSteps = { hashes: string[][]; repeats: number; what?: string }

/** How a session was last run, which a grant from a shell goes by and the command that resumes it repeats. */
export interface Run {
  binary: string
  directory: string
  flags: string[]
  variables: Record<string, string | undefined>
  /** The hard limits that its whole tree shares, and what happens at them. */
  limits?: { hard: Amounts; onHard: string }
  /** It runs in a service, which a command's variables do not reach. */
  isService?: boolean
}

/** What the user was told at a stop, with the limits as they were then. The counts decide whether it still holds. */
export interface StopReport {
  /** The number of the last prompt that it refused. */
  prompt?: number
  id: string
  /** Unset in a stop that an earlier version stored. */
  code?: string
  report: string
  summary: string
  grants: string[]
  gauges: { name: string }[]
  /** The model's last answer, if it was asked to wrap up. */
  handoff?: string
  onStopFailure?: string
}

/** The counts that only grow. `estimates` is the number of requests whose usage was estimated. */
const SUMS = {
  ...{ steps: 0, edits: 0, tools: 0, compactions: 0, minutes: 0 },
  ...{ cost: 0, tokensIn: 0, tokensOut: 0, cacheRead: 0, cacheWrite: 0, estimates: 0 },
  /** Those of `tools` that can change no file without our knowing which. */
  tracedTools: 0,
  /** In a root's tally: the list price of what its tree asked of models with no cost. */
  equivalent: 0,
}

export const newTally = () => ({
  ...SUMS,
  /** Of the request under way. */
  retries: 0,
  /** The highest count among the ranges that the last step read. */
  reads: 0,
  /** Reads since the last progress or compaction, by hash, the least recent first. */
  readCounts: {} as Record<string, number>,
  recentSteps: { hashes: [], repeats: 0 } as RecentSteps,
  compactionsWithoutProgress: 0,
  lastCallCompressed: false,
  /** The steps that were let through since a hard limit was reached. */
  stepsPast: 0,
  /** A request of it has been let through. */
  started: false,
  /** It has had the last step that `handoff` allows. */
  handedOff: false,
  /** Budgets that refused one more at their limit. */
  denied: [] as string[],
  /** The files that its edits changed, the least recent first. */
  files: [] as string[],
  /** The tiers that its model was told of, such as `steps warn`. */
  nudgesSent: [] as string[],
  /** The number of the user's prompt that it works on, and the totals when that came and at the last reset. */
  prompt: 0,
  atPrompt: {} as Amounts,
  atReset: {} as Amounts,
  /** Budgets whose stop a grant has lifted. The prompt that resumes the work does not start their count again. */
  resuming: [] as string[],
  stop: null as StopReport | null,
  /** For a session that an agent started from its shell: the agent's session, then that one's ancestors. */
  launchedBy: [] as string[],
  /** The provider of its newest request. */
  provider: "",
  // The rest is kept for the whole tree, in its root's tally.
  tree: { cost: 0, tokens: 0, subagents: 0, estimates: 0, stepsPast: 0 },
  run: null as Run | null,
  grants: {} as Record<string, Grant | undefined>,
  /** By provider, from the tree's own answers. */
  plans: {} as Record<string, Plan | undefined>,
  /** `/budget off` is in force. */
  off: false,
  /** The tiers that the user was told of. */
  noticesSent: [] as string[],
})

export type Tally = ReturnType<typeof newTally>

/** `ancestors` has the parent first and the root last. */
export type SessionKey = { id: string; ancestors: string[] }

/** One session's place in its tree. For a root, `own` and `root` are the same object. */
export type Account = SessionKey & { rootId: string; own: Tally; root: Tally; above: Tally[] }

export type StoredSession = { id: string; root: string; directory: string; updated: number }

/** A tally with changes that are not written yet. `stored` is the JSON that they were made to. */
type Changed = { tally: Tally; stored?: string; rootId: string; directory: string }

const parseTally = (json: string = "{}"): Tally => Object.assign(newTally(), JSON.parse(json))

export const localDay = (now: Date = new Date()): string =>
  new Date(now.getTime() - now.getTimezoneOffset() * 60_000).toISOString().slice(0, 10)

const storedTally = (db: Database, id: string): string | undefined =>
  db.query<{ tally: string }, [string]>("SELECT tally FROM tallies WHERE id = ?").get(id)?.tally

/** Takes in what another process has stored meanwhile. Sums add up, and any other field changed here stays. */
function catchUp(changed: Changed, stored: string | undefined): Tally {
  if (!stored || stored === changed.stored) return changed.tally
  const [ours, before, theirs] = [changed.tally, parseTally(changed.stored), parseTally(stored)]
  for (const key of Object.keys(ours) as (keyof Tally)[]) {
    if (key in SUMS) ours[key as "cost"] += theirs[key as "cost"] - before[key as "cost"]
    else if (key !== "tree" && Bun.deepEquals(ours[key], before[key])) Object.assign(ours, { [key]: theirs[key] })
  }
  for (const key of Object.keys(ours.tree) as "cost"[]) ours.tree[key] += theirs.tree[key] - before.tree[key]
  changed.stored = stored
  return ours
}

/** All directories of a process share one ledger, so that each sees what the others have not written yet. */
export const ledgerOf = (state: State): Ledger =>
  remember(keep("ledgers", () => new WeakMap()) as Map<State, Ledger>, state, () => new Ledger(state))

export class Ledger {
  readonly #state: State
  // These four hold only what is not written yet.
  readonly #tallies = new Map<string, Changed>()
  readonly #spendByDay = new Map<string, number>()
  readonly #grants = new Map<string, Grant>()
  readonly #lines = new Set<[session: string, piece: string, line: string]>()
  #isQueued = false

  constructor(state: State) {
    this.#state = state
  }

  read(session: SessionKey): Account {
    return accountOf(session, (id) => {
      const [changed, stored] = [this.#tallies.get(id), this.#state.read((db) => storedTally(db, id))]
      return changed ? catchUp(changed, stored) : parseTally(stored)
    })
  }

  /** `change` runs once, now, and must do nothing but change the session's and its root's tallies. */
  change(session: SessionKey, directory: string, change: (account: Account) => void): void {
    const load = (id: string): Changed =>
      remember(this.#tallies, id, () => {
        const stored = this.#state.read((db) => storedTally(db, id))
        return { tally: parseTally(stored), stored, rootId: id, directory }
      })
    change(accountOf(session, (id) => load(id).tally))
    // The change may have moved the session into another tree.
    const { rootId, ancestors } = accountOf(session, (id) => load(id).tally)
    for (const id of [session.id, ...ancestors]) load(id).rootId = rootId
    this.#queue()
  }

  /** Writes now, for what other processes must see or a crash must not lose. */
  commit(): void {
    if (this.#isQueued) this.#state.write(() => undefined)
  }

  #queue(): void {
    if (this.#isQueued) return
    this.#isQueued = true
    this.#state.later(
      (db) => this.#write(db),
      () => {
        for (const written of [this.#tallies, this.#spendByDay, this.#grants]) written.clear()
        this.#isQueued = false
      },
    )
  }

  #write(db: Database): void {
    for (const [id, changed] of this.#tallies) {
      db.query(
        "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET root = ?2, tally = ?4, updated = ?5",
      ).run(id, changed.rootId, changed.directory, JSON.stringify(catchUp(changed, storedTally(db, id))), Date.now())
    }
    for (const spent of this.#spendByDay) {
      db.query("INSERT INTO days VALUES (?1, max(0, ?2)) ON CONFLICT DO UPDATE SET cost = max(0, cost + ?2)").run(
        ...spent,
      )
    }
    for (const [key, { added, ceiling }] of this.#grants) {
      db.query("INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?)").run(key, added, ceiling, Date.now())
    }
  }

  #rows<Row>(sql: string, ...values: (string | number)[]): Row[] {
    return this.#state.read((db) => db.query(sql).all(...values) as Row[])
  }

  spend(cost: number): void {
    const day = localDay()
    this.#spendByDay.set(day, (this.#spendByDay.get(day) ?? 0) + cost)
    this.#queue()
  }

  /** The machine's spend from the local day `first` until today. */
  spentSince(first: string): number {
    const today = localDay()
    const rows = this.#rows<{ cost: number }>("SELECT cost FROM days WHERE day BETWEEN ? AND ?", first, today)
    return sum(rows, ({ cost }) => cost) + sum([...this.#spendByDay], ([day, cost]) => (day >= first ? cost : 0))
  }

  /** A grant for all sessions. Its `key` is the budget and the first day of the period, as in `dailyCost 2030-01-31`. */
  grantFor(key: string): Grant | undefined {
    return this.#grants.get(key) ?? this.#rows<Grant>("SELECT added, ceiling FROM grants WHERE key = ?", key)[0]
  }

  setGrant(key: string, grant: Grant): void {
    this.#grants.set(key, grant)
    this.#queue()
  }

  setQuota(provider: string, quota: Quota): void {
    const row = [provider, JSON.stringify(quota), quota.resetAt ?? Date.now() + DAY_MS]
    this.#state.later((db) => db.query("INSERT OR REPLACE INTO quotas VALUES (?, ?, ?)").run(...row))
  }

  /** Each provider's last figure in any session. It is only shown, as the user may have changed account since. */
  quotas(): (Quota & { provider: string })[] {
    const rows = this.#rows<{ provider: string; quota: string }>("SELECT * FROM quotas WHERE expires > ?", Date.now())
    return rows.map(({ provider, quota }) => ({ provider, ...JSON.parse(quota) }))
  }

  /** The account of every session in a tree, the root first. */
  tree(rootId: string): Account[] {
    const stored = this.#rows<{ id: string }>("SELECT id FROM tallies WHERE root = ? ORDER BY updated", rootId)
    const unwritten = [...this.#tallies].flatMap(([id, changed]) => (changed.rootId === rootId ? id : []))
    const ids = new Set([rootId, ...stored.map(({ id }) => id), ...unwritten])
    return [...ids].map((id) => this.read({ id, ancestors: id === rootId ? [] : [rootId] }))
  }

  find(id: string): StoredSession | undefined {
    return this.#rows<StoredSession>("SELECT id, root, directory, updated FROM tallies WHERE id = ?", id)[0]
  }

  /** The `count` latest, and twice as many of those that are stopped, failed, killed or at work, however old. */
  recentRoots(count: number): StoredSession[] {
    const latest = (condition: string, limit: string) => `SELECT * FROM (
      SELECT id, root, directory, tallies.updated FROM tallies LEFT JOIN session_activity ON session = id
      WHERE id = root AND (${condition}) ORDER BY tallies.updated DESC LIMIT ${limit})`
    const isUnfinished = "coalesce(owner, json_extract(ending, '$.code'), json_extract(tally, '$.stop')) NOTNULL"
    return this.#rows(`${latest("true", "?1")} UNION ${latest(isUnfinished, "2 * ?1")} ORDER BY updated DESC`, count)
  }

  /** What each budget line said, by the key of the text that it followed. */
  lines(id: string): Map<string, string> {
    const stored = this.#state.read((db) => db.query("SELECT * FROM lines WHERE session = ?").values(id))
    const rows = [...(stored as [string, string, string][]), ...this.#lines].filter(([session]) => session === id)
    return new Map(rows.map(([, piece, line]) => [piece, line]))
  }

  addLine(...row: [session: string, piece: string, line: string]): void {
    this.#lines.add(row)
    const insert = (db: Database) => db.query("INSERT OR REPLACE INTO lines VALUES (?, ?, ?)").run(...row)
    this.#state.later(insert, () => this.#lines.delete(row))
  }

  forgetLines(id: string): void {
    this.#state.write((db) => db.query("DELETE FROM lines WHERE session = ?").run(id))
  }

  /** What the session spent stays in its root's total and in the day's. */
  forget(id: string): void {
    this.forgetLines(id)
    this.#state.write((db) => db.query("DELETE FROM tallies WHERE id = ?").run(id))
  }
}

function accountOf({ id, ancestors: inHost }: SessionKey, load: (id: string) => Tally): Account {
  const known = new Map<string, Tally>()
  const tallyOf = (id: string): Tally => remember(known, id, () => load(id))
  const ancestors = [...inHost, ...tallyOf(inHost.at(-1) ?? id).launchedBy]
  const rootId = ancestors.at(-1) ?? id
  return { id, ancestors, rootId, own: tallyOf(id), root: tallyOf(rootId), above: ancestors.map(tallyOf) }
}
