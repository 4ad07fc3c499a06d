/** A config of tripwire with these hard limits. A limit may also be `{ warn, hard }`. */
export const hard = (limits = {}, rest = {}) => ({
  budgets: Object.fromEntries(
    Object.entries(limits).map(([name, hard]) => [name, typeof hard === "number" ? { hard } : hard]),
  ),
  ...rest,
})
