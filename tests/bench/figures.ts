import { appendFileSync } from "node:fs"

/** Between two values it interpolates, as either alone would bias a small sample. */
export function quantile(values, share) {
  const sorted = values.toSorted((a, b) => a - b)
  const place = (values.length - 1) * share
  const below = sorted[Math.floor(place)]
  return below + (sorted[Math.ceil(place)] - below) * (place % 1)
}

export const median = (values) => quantile(values, 0.5)

export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length

/**
 * Adds a row to the table of targets that ends `bun run bench`. `value` must not pass `most`. `floor` is the least that
 * any plugin could cost, in words, and `shown` replaces the plain value.
 */
export function target(measure, value, most, unit, { floor = "", shown = value.toFixed(most < 10 ? 2 : 0) } = {}) {
  const row = [measure, `${shown} ${unit}`, `${most} ${unit}`, value <= most ? "met" : "missed", floor]
  if (process.env.GUARDRAILS_TARGETS) appendFileSync(process.env.GUARDRAILS_TARGETS, `${JSON.stringify(row)}\n`)
}

/** The median, then the quartiles. */
export function spread(values, digits = 1) {
  const [low, middle, high] = [0.25, 0.5, 0.75].map((share) => quantile(values, share).toFixed(digits))
  return `${middle} (${low} to ${high})`
}

export async function timed(work) {
  const start = performance.now()
  await work()
  return performance.now() - start
}

export function table(head, rows) {
  for (const row of [head, head.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`)
  console.log()
}
