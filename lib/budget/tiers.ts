// Which tiers the model and the user have yet to be told of. Each is told of a tier once.
import type { Account } from "../store/ledger.ts"
import { BUDGETS } from "./budgets.ts"
import type { Rules } from "./config.ts"
import { EPSILON, type Gauge } from "./gauges.ts"
import { nudgeText, warningText, wrapUpText } from "./wording.ts"

export interface Message {
  text: string
  /** What to record as told, such as `steps warn`. */
  keys: string[]
}

/** One nudge for the model, which joins all the budgets that have reached a tier since the last. */
export function nudgeFor({ own }: Account, gauges: Gauge[], rules: Rules): Message | undefined {
  const untold = (tier: string, some: Gauge[]) => some.filter(({ name }) => !own.nudgesSent.includes(`${name} ${tier}`))
  const wrapsUp = rules.onHard !== "abort" && rules.onHard !== "off"
  const atHard = wrapsUp ? gauges.filter(({ tier }) => tier === "hard") : []
  const atWarn = gauges.filter(({ used, warn }) => warn && used + EPSILON >= warn)
  const [reached, warned] = [untold("hard", atHard), untold("warn", atWarn)]
  const keys = [...reached.map(({ name }) => `${name} hard`), ...warned.map(({ name }) => `${name} warn`)]
  if (reached.length) return { text: wrapUpText(reached, rules), keys }
  // A model that must wrap up is not told that it may go on.
  return warned.length && !atHard.length ? { text: nudgeText(warned, own), keys } : undefined
}

/** The notices for the user. Where a hard limit stops the session, the stop tells of it. */
export function noticesFor({ own, root, day }: Account, gauges: Gauge[], rules: Rules): Message[] {
  return gauges.flatMap((gauge) => {
    const { name, tier } = gauge
    if (tier === "ok" || (tier === "hard" && rules.onHard !== "block" && rules.onHard !== "inject")) return []
    const { scope } = BUDGETS[name]
    const ofSubagent = !scope && own !== root
    const key = [name, tier, ofSubagent, scope === "day" && day].filter(Boolean).join(" ")
    return root.noticesSent.includes(key) ? [] : { text: warningText(gauge, ofSubagent, own, rules), keys: [key] }
  })
}
