import { appendFileSync, mkdirSync } from "node:fs"
import { dirname } from "node:path"
import { messageOf } from "./text.ts"

/** Appends timestamped JSON Lines. A failure goes to `complain` and disturbs nothing else. */
export function jsonLines(path: string, complain: (text: string) => void): (fields: object) => void {
  return (fields) => {
    try {
      mkdirSync(dirname(path), { recursive: true })
      appendFileSync(path, `${JSON.stringify({ ts: new Date().toISOString(), ...fields })}\n`)
    } catch (error) {
      complain(`The log ${path} cannot be written (${messageOf(error)}). Everything else goes on.`)
    }
  }
}
