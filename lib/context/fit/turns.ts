import type { Entry } from "../../core/contract.ts"

/**
 * The groups of entries that may be left out, the least missed first. The first request and the newest prompt are in
 * none. `last` holds the two that go only when nothing else is enough.
 */
export function expendable(entries: Entry[]): { old: Entry[][]; last: Entry[][] } {
  const turns: Entry[][] = []
  for (const entry of entries.filter(({ pinned }) => !pinned)) {
    if (entry.role === "user" || !turns.length) turns.push([])
    turns.at(-1)?.push(entry)
  }
  const stepsOf = (turn: Entry[] = []): Entry[][] =>
    turn.filter(({ role }) => role === "assistant").map((entry) => [entry])
  const newest = stepsOf(turns.pop())
  const first = stepsOf(turns.shift())
  // The first turn keeps its last reply, since some servers require that roles alternate.
  const last = [...first.splice(-1), ...newest.splice(-1)]
  return { old: [...first, ...turns, ...newest], last }
}
