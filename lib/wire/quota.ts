// How much of a subscription is used, as answers tell it. A plan is known by the names that it sends, not by its address.
import type { Quota } from "../core/contract.ts"

type Fields = Record<string, string | undefined>

const CODEX_WINDOWS = ["primary", "secondary"]
const COPILOT_WINDOWS = {
  "x-quota-snapshot-premium_models": "month",
  "x-quota-snapshot-premium_interactions": "month",
  "x-quota-snapshot-chat": "month",
  "x-usage-ratelimit-session": "session",
  "x-usage-ratelimit-weekly": "7d",
}

const fromSeconds = (seconds: unknown): number | undefined => Number(seconds) * 1000 || undefined

/** Codex's `primary` can be the week, so a window is named by its length. */
function codexWindow(used: unknown, length: unknown, resetAt: number | undefined, hasCredits: unknown): Quota[] {
  const [percent, minutes] = [Number.parseFloat(String(used)), Number(length)]
  const window = !minutes ? "plan" : minutes % 1440 ? `${Number((minutes / 60).toFixed(1))}h` : `${minutes / 1440}d`
  const overage = percent >= 100 && /^true$/i.test(String(hasCredits))
  // A window that the plan lacks is all zeros.
  return percent || minutes ? [{ percent, window, resetAt, overage }] : []
}

const PLANS: Record<string, (headers: Fields, now: number) => Quota[]> = {
  codex(headers, now) {
    // A model with a limit of its own has another family of headers, which other models' answers may carry too.
    const active = `x-${headers["x-codex-active-limit"]?.replaceAll("_", "-")}`
    const family = headers[`${active}-primary-used-percent`] ? active : "x-codex"
    return CODEX_WINDOWS.flatMap((window) => {
      const field = (name: string) => headers[`${family}-${window}-${name}`]
      const wait = fromSeconds(field("reset-after-seconds"))
      const resetAt = fromSeconds(field("reset-at")) ?? (wait && now + wait)
      return codexWindow(
        field("used-percent"),
        field("window-minutes"),
        resetAt,
        headers["x-codex-credits-has-credits"],
      )
    })
  },
  copilot: (headers) =>
    Object.entries(COPILOT_WINDOWS).flatMap(([name, window]) => {
      if (!headers[name]) return []
      const { ent, rem, ov, ovPerm, rst = "" } = Object.fromEntries(new URLSearchParams(headers[name]))
      // An allowance of -1 is unlimited, and one of 0 is not in the plan. A rate limit states none.
      if (!rem || Number(ent) < (window === "month" ? 1 : 0)) return []
      const overage = ovPerm === "true" && window === "month" && (Number(ov) > 0 || Number(rem) <= 0)
      const percent = overage ? 100 + (100 * Number(ov ?? 0)) / Number(ent) : 100 - Number(rem)
      return { percent, window, resetAt: Date.parse(rst) || undefined, overage }
    }),
  claude(headers) {
    const field = (name: string) => headers[`anthropic-ratelimit-unified-${name}`]
    const overage = field("overage-in-use") === "true"
    // The nearest limit may be one model's own, such as `seven_day_sonnet`.
    const nearest = field("representative-claim")?.replace("seven_day", "7d")
    const windows = ["5h", "7d", nearest?.startsWith("7d_") ? nearest : []].flat().map((window) => {
      const percent = Number.parseFloat(field(`${window}-utilization`) ?? "") * 100
      return { percent, window, resetAt: fromSeconds(field(`${window}-reset`)), overage }
    })
    // The window that is used up may be one that has no figure.
    const isOther = (overage || field("status") === "rejected") && !windows.some(({ percent }) => percent >= 100)
    return isOther ? [{ percent: 100, window: "plan", resetAt: fromSeconds(field("reset")), overage }] : windows
  },
}

/** The fullest window in a response's headers, or in an event. An error on a WebSocket carries headers of its own. */
export function quotaIn(source: unknown, now: number = Date.now()): Quota | undefined {
  const { type, rate_limits: limits, credits, headers } = Object(source)
  const sent = source instanceof Headers ? source.toJSON() : type === "error" && headers
  if (!sent && type !== "codex.rate_limits") return undefined
  const fields = Object.fromEntries(Object.entries(sent || {}).map(([name, value]) => [name.toLowerCase(), `${value}`]))
  const inFrame = CODEX_WINDOWS.flatMap((window) => {
    const { used_percent, window_minutes, reset_at } = Object(limits?.[window])
    return codexWindow(used_percent, window_minutes, fromSeconds(reset_at), credits?.has_credits)
  })
  return Object.values(PLANS)
    .flatMap((read) => read(fields, now))
    .concat(inFrame)
    .filter(({ percent, resetAt = Infinity }) => Number.isFinite(percent) && percent >= 0 && resetAt > now)
    .map((quota) => ({ ...quota, percent: Number(quota.percent.toFixed(2)) }))
    .sort((a, b) => +b.overage - +a.overage || b.percent - a.percent || (b.resetAt ?? 0) - (a.resetAt ?? 0))[0]
}
