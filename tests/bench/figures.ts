export const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.round((values.length - 1) * share)]

export const median = (values) => quantile(values, 0.5)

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
