// Corrects the estimate by the usage that the provider reports.
import type { Calibration } from "../../store/fits.ts"

/** Usage this far below the estimate is a placeholder, or counts only what was not cached. */
const LEAST_CREDIBLE = 0.15
const RATIO = { least: 0.2, mostAtFirst: 1.25, most: 4 }
/** The estimate can be a tenth too low, and new content need not be like the old. */
const FRESH = { leastRatio: 0.9, margin: 1.1 }

/** `fixed` and `history` are the estimates of a request for which the provider counted `reported`, if it did. */
export function calibrate(earlier: Calibration | undefined, fixed: number, history: number, reported: number) {
  if (reported < (fixed + history) * LEAST_CREDIBLE) return undefined
  // While history is small, an error belongs to the instructions and tools, some of which the host never shows.
  const base = earlier?.base ?? fixed * Math.min(1, reported / (fixed + history))
  const fitted = history < Math.max(base, reported / 2) / 2 ? (earlier?.ratio ?? 1) : (reported - base) / history
  const ratio = Math.min(Math.max(fitted, RATIO.least), earlier ? RATIO.most : RATIO.mostAtFirst)
  return { base: Math.max(0, reported - ratio * history), ratio, fixed }
}

/** True tokens for each estimated one that the provider has accepted or has not seen, and those of the fixed part. */
export interface Weights {
  fixed: number
  accepted: number
  fresh: number
  /** The provider has counted the fixed part and the accepted entries, so those have no margin. */
  counted?: boolean
}

export function weigh(calibration: Calibration | undefined, fixed: number, extendsLast: boolean): Weights {
  const ratio = calibration?.ratio ?? 1
  const fresh = Math.max(ratio, FRESH.leastRatio) * FRESH.margin
  if (!calibration) return { fixed, accepted: fresh, fresh }
  if (!extendsLast) return { fixed: fixed * fresh, accepted: ratio * FRESH.margin, fresh }
  return {
    fixed: calibration.base + Math.max(0, fixed - calibration.fixed) * fresh,
    accepted: ratio,
    fresh,
    counted: true,
  }
}
