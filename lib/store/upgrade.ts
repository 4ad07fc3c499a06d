// Converts a state file of format 1, once. The tables that each step writes get new names: a process which still runs
// format 1's code takes a missing table for a broken file, and goes on counting in its own memory.
import { type Database, SQLiteError } from "bun:sqlite"
import { readdirSync, readFileSync, rmSync } from "node:fs"
import { dirname, join } from "node:path"
import { ANY_CONFIG, hasCuts, noPlan, type Plan } from "./fits.ts"
import { newTally } from "./ledger.ts"
import { type Row, rowsOf, SCHEMA, tablesOf } from "./schema.ts"

type Stored = Record<string, unknown>

const UNCHANGED = ["days", "lines", "team_spend", "told", "loads", "processes", "sights"]

/** The defaults of the two limits that format 1 counted in another way. A session that they stopped stays stopped. */
const [REPEATS, STEPS_PAST] = [20, 20]

type OldTally = { stop?: string; stopFacts?: object; grants?: Record<string, number>; tree?: object } & Stored

function convertTally(old: OldTally): Stored {
  const { stop, stopFacts, onStopFailure, grants = {}, tree, stalled, base, told } = old
  const unchanged = Object.entries(old).filter(([key]) => key in newTally())
  const repeats = Number(stop?.match(/\brepeats (\d+)\//)?.[1] ?? 0)
  const what = stop?.match(/a loop: ([^)]*)/)?.[1] ?? "the same calls with the same results"
  const suggested = [...(stop ?? "").matchAll(/\/budget (reset|(?:\w+ )?\+\d+)/g)].map(([, grant]) => grant)
  const words = { report: stop, summary: stop?.split("\n", 2).join("\n"), onStopFailure }
  return {
    ...Object.fromEntries(unchanged),
    ...{
      compactionsWithoutProgress: stalled,
      atReset: { ...(base as object), reads: 0, repeats: 0, retries: 0 },
      noticesSent: told,
      stepsPast: stop ? STEPS_PAST : 0,
    },
    tree: { ...newTally().tree, ...tree },
    grants: Object.fromEntries(Object.entries(grants).map(([name, added]) => [name, { added, ceiling: 0 }])),
    // `reads` is now a plain maximum, with nothing to subtract.
    reads: /\breads \d/.test(stop ?? "") ? old.reads : 0,
    atPrompt: { ...(old.atPrompt as object), reads: 0 },
    recentSteps: { hashes: [], repeats: repeats && Math.max(repeats, REPEATS + (grants.repeats ?? 0)), what },
    stop: stop && { id: crypto.randomUUID(), grants: suggested.slice(0, 1), gauges: [], ...stopFacts, ...words },
  }
}

/** Format 1 kept a grant for the day in the tally of the session that made it. */
function addDayGrant(db: Database, { grants, grantDay }: OldTally): void {
  if (!grants?.dailyCost) return
  const upsert = "INSERT INTO grants VALUES (?1, ?2, 0, ?3) ON CONFLICT DO UPDATE SET added = max(added, ?2)"
  db.query(upsert).run(`dailyCost ${grantDay}`, grants.dailyCost, Date.now())
}

/** The hashes of a config cannot be worked out here. Trials were guesses, and the next refusal starts them anew. */
function convertFit({ plan, terms, through, passed, outputHeldFor, ...old }: Stored): Stored {
  const { calibration, fixedTokens, thinkingBudget, cuts } = old
  return {
    plan: plan ?? noPlan(),
    planKey: terms && ANY_CONFIG,
    lastAcceptedId: through,
    largestAccepted: passed ?? {},
    trials: {},
    outputHeld: Boolean(terms) && outputHeldFor === terms,
    shortNotes: Boolean(plan) && hasCuts(plan as Plan),
    calibration,
    fixedTokens,
    thinkingBudget,
    cuts,
  }
}

/** A row's table and values in format 2, or nothing if it is dropped. */
function convertRow(table: string, row: Row): [table: string, row: Row] | undefined {
  const withJson = (column: number, convert: (old: Stored) => Stored): Row =>
    row.with(column, JSON.stringify(convert(JSON.parse(row[column] as string))))
  if (table === "sessions") return ["tallies", withJson(3, convertTally)]
  if (table === "fits") return ["session_fits", withJson(2, convertFit)]
  if (table === "activity") return ["session_activity", row.toSpliced(3, 0, null, null, null)]
  if (table === "learned") {
    const [model, name, value, guessed, , expires] = row
    return guessed ? undefined : ["learned", [model, name, value, ANY_CONFIG, expires] as Row]
  }
  return UNCHANGED.includes(table) ? [table, row] : undefined
}

/** Stores a row of format 1. One whose JSON is broken is skipped, or it would keep the whole file from opening. */
export function addOldRow(db: Database, oldTable: string, oldRow: Row): void {
  try {
    const [table, row] = convertRow(oldTable, oldRow) ?? []
    if (row) db.query(`INSERT OR REPLACE INTO ${table} VALUES (${row.map(() => "?")})`).run(...row)
    if (oldTable === "sessions") addDayGrant(db, JSON.parse(oldRow[3] as string))
  } catch (error) {
    if (error instanceof SQLiteError) throw error
  }
}

/** Runs inside a transaction. Returns the function that tidies up once that is committed. */
export function upgrade(db: Database, path: string): () => void {
  const tables = tablesOf(db)
  for (const table of tables) db.run(`ALTER TABLE "${table}" RENAME TO "old_${table}"`)
  db.run(SCHEMA)
  for (const table of tables) {
    if (UNCHANGED.includes(table)) db.run(`DROP TABLE ${table}; ALTER TABLE old_${table} RENAME TO ${table}`)
    else for (const row of rowsOf(db, `old_${table}`)) addOldRow(db, table, row)
  }
  const names = readdirSync(dirname(path)).filter((name) => name.endsWith(".unwritten"))
  for (const name of names.sort()) addUnwritten(db, dirname(path), name)
  for (const table of tables) db.run(`DROP TABLE IF EXISTS "old_${table}"`)
  return () => {
    for (const name of names) rmSync(join(dirname(path), name), { force: true })
  }
}

/** In format 1, a process that ended during a lock left its rows and its spend in a file beside the state file. */
function addUnwritten(db: Database, folder: string, name: string): void {
  if (db.query("SELECT 1 FROM told WHERE key = ?").get(`rescued ${name}`)) return
  let left: { shares: [source: string, day: string, cost: number][]; rows: Record<string, Row[]> }
  try {
    left = JSON.parse(readFileSync(join(folder, name), "utf8"))
  } catch {
    // A power cut can leave it empty.
    return
  }
  for (const [, day, cost] of left.shares) {
    db.query("INSERT INTO days VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cost = cost + ?2").run(day, cost)
  }
  for (const [table, rows] of Object.entries(left.rows)) for (const row of rows) addOldRow(db, table, row)
}
