// `opencode run` on 2.x prints no notice, and its server has no terminal. It does print what some tools return,
// so a notice is added to the next such result, and is taken out again before the model reads it.
import { appendFileSync, constants, readFileSync, statSync } from "node:fs"
import type { Message } from "./messages.ts"

const HEADING = "\n\n[A notice for the user, from opencode-guardrails]\n"
/** A notice must not carry a result over the size at which the host cuts it. */
const LONGEST = { chars: 20_000, lines: 1000 }

export const PRINTED_TOOLS = new Set(["shell", "write", "edit"])

type Content = string | readonly { type: string; text?: string }[]

/** On Linux, a standalone server can reach the stderr of the `run` that started it, unless that is a socket. */
export function printInRun(text: string): boolean {
  if (!process.argv.includes("--stdio")) return false
  if (process.env.OPENCODE_PRINT_LOGS === "1") return true
  try {
    const stderr = `/proc/${process.ppid}/fd/2`
    const isRun = readFileSync(`/proc/${process.ppid}/cmdline`, "utf8").split("\0")[1] === "run"
    const flags = readFileSync(`/proc/${process.ppid}/fdinfo/2`, "utf8").match(/flags:\s*(\d+)/)?.[1] ?? "0"
    // In a file that `run` does not append to, the next thing that it prints would overwrite the notice.
    if (!isRun || (statSync(stderr).isFile() && !(Number.parseInt(flags, 8) & constants.O_APPEND))) return false
    appendFileSync(stderr, `${text}\n`)
    return true
  } catch {
    return false
  }
}

/** The result with the notices, or undefined if it is not one that can take them. */
export function withNotices<T extends Content>(content: T | undefined, notices: string[]): T | undefined {
  const [first, ...rest] = typeof content === "string" ? [{ type: "text", text: content }] : (content ?? [])
  if (first?.text === undefined) return undefined
  if (first.text.length > LONGEST.chars || first.text.split("\n").length > LONGEST.lines) return undefined
  const text = first.text + HEADING + notices.join("\n")
  return (typeof content === "string" ? text : [{ ...first, text }, ...rest]) as T
}

export function withoutNotice(text: string): string {
  const start = text.lastIndexOf(HEADING)
  return start < 0 ? text : text.slice(0, start)
}

export function withoutPrintedNotices(message: Message): Message {
  if (message.role !== "tool") return message
  const content = message.content.map((part) => {
    if (part.type !== "tool-result" || !PRINTED_TOOLS.has(part.name)) return part
    const { result } = part
    if (result.type === "text") return { ...part, result: { ...result, value: withoutNotice(String(result.value)) } }
    if (result.type !== "content") return part
    const value = result.value.map((item) =>
      item.type === "text" ? { ...item, text: withoutNotice(item.text) } : item,
    )
    return { ...part, result: { ...result, value } }
  })
  return { ...message, content }
}
