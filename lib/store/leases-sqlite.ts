// The leases of one machine. Those of subagents are in `leases`, which earlier releases read and write too.
// Those of requests are in `pacing`, as are the marks, which have no owner.
import type { Database } from "bun:sqlite"
import { remember } from "../base/records.ts"
import type { Lease, LeaseStore, LeaseView, Limit, Mark } from "./leases.ts"
import { isAlive, showLife, showsLife } from "./liveness.ts"
import type { State } from "./state.ts"

/** A row that was written further ahead than this is from before the clock was set back, and would last too long. */
const CLOCK_SLACK_MS = 1000
/** While the file is unchanged, a reader learns this late that a process has died or a lease has lapsed. */
const FRESH_MS = 500
const TABLES = { subagents: "leases", requests: "pacing" }

interface Row<T> {
  owner: string | null
  value: T
  written: number
  expires: number | null
}

interface SubagentRow extends Pick<Lease, "provider" | "model" | "ticket" | "pid" | "since"> {
  owner: string
  providerLimit: number | null
  modelLimit: number | null
  held: number
  expires: number | null
}

export function sqliteLeases(state: State): LeaseStore {
  /** Set while this process has leases. Each is new, as another process may be deleting the lock file of the last. */
  let life: { owner: string; end?: () => void } | undefined
  let last: { version: string; view: LeaseView; until: number } | undefined

  function newLife(): typeof life {
    const owner = crypto.randomUUID()
    return { owner, end: state.path ? showLife(state.path, owner) : undefined }
  }

  return {
    async read() {
      const version = state.read(versionOf)
      if (last?.version === version && performance.now() < last.until) return last.view
      const { view } = viewOf(state, state.read(readRows), life?.owner)
      last = { version, view, until: performance.now() + Math.min(FRESH_MS, ...view.marks.map(({ ttlMs }) => ttlMs)) }
      return view
    },

    async publish(leases, marks) {
      const [before, now] = [life, Date.now()]
      const lasts = before && (!state.path || showsLife(state.path, before.owner))
      const after = leases.length ? (lasts ? before : newLife()) : undefined
      const rows = await state.writeShared((db) => {
        writeMarks(db, marks, now)
        const found = readRows(db)
        for (const table of Object.values(TABLES)) {
          if (before) db.query(`DELETE FROM ${table} WHERE owner = ?`).run(before.owner)
        }
        if (after) writeLeases(db, leases, after.owner, now)
        return found
      })
      const { view, lapsed } = viewOf(state, rows ?? [], before?.owner)
      const removed =
        (lapsed.length && (await state.writeShared((db) => lapsed.filter((row) => remove(db, row))))) || []
      if (after !== before) before?.end?.()
      life = after
      return { ...view, lapsed: removed.map(({ value }) => value) }
    },
  }
}

/** What a process that has no leases sees, for a report. */
export const machineLeases = (state: State): LeaseView => viewOf(state, state.read(readRows)).view

function viewOf({ path }: State, rows: Row<Lease | Mark>[], self?: string) {
  const now = Date.now()
  const alive = new Map<string, boolean>()
  const lives = (owner: string) => (path ? (owner === self ? showsLife : isAlive)(path, owner) : owner === self)
  const view: LeaseView = { others: [], kept: 0, marks: [] }
  const lapsed: Row<Lease>[] = []
  for (const row of rows) {
    const { owner, value, written, expires } = row
    const current = written <= now + CLOCK_SLACK_MS && (expires ?? Infinity) > now
    if (!owner) {
      if (current) view.marks.push({ ...(value as Mark), ttlMs: (expires ?? now) - now })
    } else if (remember(alive, owner, () => lives(owner)) && current) {
      if (owner === self) view.kept++
      else view.others.push(value as Lease)
    } else if (owner !== self) lapsed.push(row as Row<Lease>)
  }
  return { view, lapsed }
}

/** Differs once this connection or another has written. */
const versionOf = (db: Database): string =>
  `${db.query("SELECT total_changes()").values()} ${db.query("PRAGMA data_version").values()}`

function readRows(db: Database): Row<Lease | Mark>[] {
  const subagents = db.query<SubagentRow, []>("SELECT *, coalesce(ticket, id) AS ticket FROM leases ORDER BY id").all()
  const rest = db.query<Row<string>, []>("SELECT owner, value, written, expires FROM pacing").all()
  return [...subagents.map(fromSubagentRow), ...rest.map((row) => ({ ...row, value: JSON.parse(row.value) }))]
}

function fromSubagentRow({ owner, expires, provider, model, ticket, pid, since, ...row }: SubagentRow): Row<Lease> {
  const limitOn = (name: string | null, max: number | null): Limit[] =>
    name === null || max === null ? [] : [{ name, measure: "subagents", max }]
  const limits = [...limitOn(provider, row.providerLimit), ...limitOn(model, row.modelLimit)]
  const [held, ttlMs] = [Boolean(row.held), expires && expires - Date.now()]
  const value: Lease = { counts: "subagents", provider, model, limits, ticket, held, pid, since, ttlMs }
  return { owner, value, written: since, expires }
}

function writeLeases(db: Database, leases: Lease[], owner: string, now: number): void {
  for (const [index, lease] of leases.entries()) {
    const { counts, provider, model, limits, ticket, held, pid, since, ttlMs } = lease
    const expires = ttlMs === null ? null : now + ttlMs
    if (counts === "requests") {
      writePacing(db, `${owner} ${index}`, { owner, value: lease, written: now, expires })
      continue
    }
    const max = (name: string | null) => limits.find((limit) => limit.name === name)?.max ?? null
    const values = [ticket, owner, pid, provider, model, max(provider), max(model), held, Math.min(since, now), expires]
    db.query("INSERT INTO leases VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)").run(...values)
  }
}

function writeMarks(db: Database, marks: Mark[], now: number): void {
  if (!marks.length) return
  for (const mark of marks)
    writePacing(db, mark.id, { owner: null, value: mark, written: now, expires: now + mark.ttlMs })
  const prune = db.query("DELETE FROM pacing WHERE owner IS NULL AND (expires <= ?1 OR written > ?1 + ?2)")
  prune.run(Date.now(), CLOCK_SLACK_MS)
}

function writePacing(db: Database, id: string, { owner, value, written, expires }: Row<Lease | Mark>): void {
  const values = [id, owner, JSON.stringify(value), written, expires ?? Number.MAX_SAFE_INTEGER]
  db.query("INSERT OR REPLACE INTO pacing VALUES (?, ?, ?, ?, ?)").run(...values)
}

/** A row that its owner has renewed meanwhile has another expiry, and stays. */
function remove(db: Database, { owner, value, expires }: Row<Lease>): boolean {
  const query = db.query(`DELETE FROM ${TABLES[value.counts]} WHERE owner = ? AND expires IS ?`)
  return query.run(owner, expires).changes > 0
}
