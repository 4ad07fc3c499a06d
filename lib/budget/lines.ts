// Shows the model its budget: by a line after the newest text of each step, or by a notice in the history at a tier.
import { isClaude } from "../base/text.ts"
import type { Draft, Host, Model, Session } from "../core/contract.ts"
import type { Account } from "../store/ledger.ts"
import type { Rules } from "./config.ts"
import { judgeRequest } from "./gate.ts"
import { gaugesOf } from "./gauges.ts"
import { type Activity, hasWorked, memoryOf } from "./memory.ts"
import type { Recorder } from "./recorder.ts"
import { nudgeFor } from "./tiers.ts"
import { budgetLine } from "./wording.ts"

/** A step's other calls and its usage come within this time, and what they reach belongs in the same notice. */
const SAME_STEP_MS = 100

export function budgetLines(host: Host, rules: Rules, { accountOf }: Recorder) {
  const { ledger } = memoryOf(host)
  // Claude distrusts a line inside a tool's result, and signs its thinking over all that came before it.
  const modeFor = (model: Model) => rules.budgetLine ?? (isClaude(model) ? "tier" : "step")

  /** The line with the nudge that is due, which is recorded as sent. Without one, the bare line if `always`. */
  function takeLine(session: Session, account: Account, always: boolean): string | undefined {
    const gauges = gaugesOf(account, rules)
    const nudge = nudgeFor(account, gauges, rules)
    if (!nudge) return always ? budgetLine(gauges) : undefined
    ledger.add(session, ({ own }) => own.nudgesSent.push(...nudge.keys))
    return `${budgetLine(gauges)}\n${nudge.text}`
  }

  /** Where steps get no line, the last step of a handoff is still told what it is for. */
  function lineFor({ session, model }: Draft, activity: Activity): string | undefined {
    const isEveryStep = modeFor(model) === "step"
    if (!isEveryStep && rules.onHard !== "handoff") return undefined
    const account = accountOf(session)
    const { action } = judgeRequest(account, rules, { kind: "step", retry: false }, hasWorked(activity))
    const isWanted = action === "last-step" || (action === "allow" && isEveryStep)
    return isWanted ? takeLine(session, account, isEveryStep) : undefined
  }

  return {
    /** Every line is sent again where it first stood, so that each request extends the last. */
    appendTo(draft: Draft, activity: Activity): undefined {
      const { session, kind, entries } = draft
      if (!draft.extendsLast) return
      activity.lines ??= ledger.lines(session.id)
      const newest = entries.at(-1)?.appendTo
      const line = kind === "step" && newest && !activity.lines.has(newest.key) && lineFor(draft, activity)
      if (line) {
        activity.lines.set(newest.key, line)
        ledger.addLine(session.id, newest.key, line)
      }
      for (const { appendTo } of entries) if (appendTo) appendTo.suffix = activity.lines.get(appendTo.key)
    },

    /** Call it while a call starts, since only a notice given then is sure to reach the next step. */
    tellOfTiers({ session, model }: Activity): Promise<undefined> | undefined {
      if (!model || modeFor(model) !== "tier") return undefined
      const account = accountOf(session)
      if (!nudgeFor(account, gaugesOf(account, rules), rules)) return undefined
      return Bun.sleep(SAME_STEP_MS).then(() => {
        const notice = takeLine(session, accountOf(session), false)
        if (notice) host.tellModel(session, notice)
        return undefined
      })
    },
  }
}
