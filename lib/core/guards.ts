// Calls the guards. A fault in one is reported, stops nothing, and leaves the others working.
import { printable } from "../base/text.ts"
import type { Guard } from "./contract.ts"
import type { Deny } from "./decision.ts"
import type { Notices } from "./notices.ts"
import type { Session } from "./request.ts"
import type { LoadedGuard, Roster } from "./roster.ts"

export class Guards {
  constructor(
    readonly roster: Roster,
    readonly notices: Notices,
  ) {}

  any(flag: "fitsRequests" | "interrupts"): boolean {
    return this.roster.serving.some(({ guard }) => guard[flag])
  }

  /** Tells each guard something, and returns the answers that they give. */
  tell<T>(session: Session | undefined, action: (guard: Guard, loaded: LoadedGuard) => T | undefined): T[] {
    return this.roster.serving.flatMap((loaded) => this.call(loaded, session, action) ?? [])
  }

  call<T>(loaded: LoadedGuard, session: Session | undefined, action: (guard: Guard, loaded: LoadedGuard) => T) {
    try {
      return signed(loaded, action(loaded.guard, loaded))
    } catch (error) {
      return this.notices.guardFailed(loaded.name, error, session)
    }
  }

  /** Asks one guard after another, as each may wait, until one denies. */
  async ask<T>(
    session: Session,
    question: (guard: Guard) => Promise<T | undefined> | T | undefined,
    order: LoadedGuard[] = this.roster.serving,
  ): Promise<T[]> {
    const answers: T[] = []
    for (const loaded of order) {
      try {
        const answer = signed(loaded, await question(loaded.guard))
        if (answer) answers.push(answer)
        if (isDenial(answer)) break
      } catch (error) {
        this.notices.guardFailed(loaded.name, error, session)
      }
    }
    return answers
  }
}

export const isDenial = (answer: unknown): answer is Deny => (answer as Deny | undefined)?.action === "deny"

/** A decision's message names the guard that made it, and is safe to print. */
export function signed<T>({ name }: Pick<LoadedGuard, "name">, answer: T): T {
  const { action, message } = (answer ?? {}) as Partial<Deny>
  return action && message ? { ...answer, message: printable(`${name}: ${message}`) } : answer
}
