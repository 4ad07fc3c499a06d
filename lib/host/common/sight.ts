// Whether the wire sees a provider's requests, so that guards know what to expect and `doctor` what is missing.
import { keep } from "../../base/process.ts"
import { providerOf } from "../../base/text.ts"
import { isWireOn } from "../../config/opencode.ts"
import type { Attempt } from "../../core/attempt.ts"
import type { Model } from "../../core/contract.ts"
import { recordSight, type Sight } from "../../store/diagnostics.ts"
import { sharedState } from "../../store/state.ts"

const sights = keep("sights", () => new Map<string, Sight>())

/** A provider is expected to be seen until one of its requests is not. */
export const sightOf = ({ name }: Model): Sight => (isWireOn() ? (sights.get(providerOf(name)) ?? "seen") : "off")

export function noteSight({ name }: Model, sight: Sight): void {
  if (sights.get(providerOf(name)) === sight) return
  sights.set(providerOf(name), sight)
  recordSight(sharedState(), providerOf(name), sight)
}

/** The host has had an answer, which the wire should have seen. */
export function noteAnswered(attempt?: Attempt): void {
  if (attempt?.stage === "admitted") noteSight(attempt.request.model, isWireOn() ? "missed" : "off")
}
