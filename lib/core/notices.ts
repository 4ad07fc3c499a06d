// Tells the user things, and above all that a guard is not working.
import { messageOf, printable } from "../base/text.ts"
import type { Guard, PluginName } from "./contract.ts"
import type { Session } from "./request.ts"
import type { Roster } from "./roster.ts"

const NOTICES_REMEMBERED = 1000

export class Notices {
  /** Hears of each fault once, to keep it for `guardrails doctor`. */
  onFault?: (name: PluginName, text: string) => void
  readonly #sent = new Set<string>()
  readonly #hooksCalled = new Set<string>()

  constructor(readonly roster: Roster) {}

  send(from: string, text: string, session?: Session): void {
    this.roster.client?.show(printable(`${from}: ${text}`), session?.root)
  }

  /** Sends a text that `sent` does not hold yet. By default, that is once in this directory. */
  sendOnce(from: string, text: string, session?: Session, sent: Set<string> = this.#sent): void {
    if (!this.roster.client || sent.has(text)) return
    if (sent.size >= NOTICES_REMEMBERED) sent.clear()
    sent.add(text)
    this.send(from, text, session)
  }

  guardFailed(name: PluginName, error: unknown, session?: Session): undefined {
    this.#fault(name, `A fault in ${name} let a request pass unguarded: ${messageOf(error)}`, session)
  }

  hookCalled(hook: string): void {
    this.#hooksCalled.add(hook)
  }

  /** Call when `hook` must have run. If it has not, the guards that have `method` are said to be off. */
  expectHook(hook: string, method: keyof Guard, session?: Session): void {
    if (this.#hooksCalled.has(hook)) return
    for (const { name, guard } of this.roster.serving) {
      if (!guard[method]) continue
      this.#fault(name, `This OpenCode does not call "${hook}", so ${name} is OFF, wholly or in part.`, session)
    }
  }

  #fault(name: PluginName, text: string, session?: Session): void {
    if (!this.#sent.has(text)) this.onFault?.(name, text)
    this.sendOnce(name, text, session)
  }
}
