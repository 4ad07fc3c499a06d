// A request's JSON as it is on the wire, in any of the providers' formats. The hosts cannot shape a summary or a title
// a second time, so a refused one is fitted in this form.
import { estimateTokens } from "../base/estimate.ts"
import { isRecord } from "../base/records.ts"
import type { Attachment, Draft, Entry, Request } from "../core/contract.ts"
import { fromDataUrl, Reader, setter } from "../core/draft.ts"

type Json = Record<string, unknown>

const MESSAGE_LISTS = ["messages", "input", "contents"]
const FIXED_FIELDS = ["tools", "toolConfig", "system", "instructions", "systemInstruction"]
const TEXT_FIELDS = ["text", "content", "output"]
const OUTPUT_FIELDS = ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"]
const BUDGET_FIELD = '"budget_tokens":'
const LEAST_THINKING_TOKENS = 1024

const recordsIn = (value: unknown): Json[] => (Array.isArray(value) ? value.filter(isRecord) : [])
const listIn = (body: Json): string => MESSAGE_LISTS.find((name) => Array.isArray(body[name])) ?? ""
const isInstruction = ({ role }: Json): boolean => role === "system" || role === "developer"
const isThinking = ({ type }: Json): boolean => type === "thinking" || type === "redacted_thinking"

const fixedIn = (body: Json): string =>
  JSON.stringify([...FIXED_FIELDS.map((name) => body[name]), ...recordsIn(body[listIn(body)]).filter(isInstruction)])

/** The tokens of the instructions and tools, which include those that the host never shows to a plugin. */
export const fixedTokensIn = (json: string): number => estimateTokens(fixedIn(JSON.parse(json)))

export function thinkingBudgetIn(json: string): number | undefined {
  const at = json.indexOf(BUDGET_FIELD)
  return at < 0 ? undefined : Number.parseInt(json.slice(at + BUDGET_FIELD.length, at + BUDGET_FIELD.length + 9), 10)
}

/** Tool results go with the call that they answer, whichever role they have. */
function roleOf(message: Json): Entry["role"] | "result" {
  const parts = recordsIn(message.content ?? message.parts)
  if (message.role === "tool" || String(message.type).endsWith("_output")) return "result"
  if (parts.some((part) => part.type === "tool_result" || part.functionResponse || part.toolResult)) return "result"
  return message.role === "user" ? "user" : "assistant"
}

function attachmentIn(part: Json): Attachment | undefined {
  const inline = part.inlineData ?? part.source
  if (isRecord(inline) && typeof inline.data === "string") {
    return { mime: String(inline.mimeType ?? inline.media_type), base64: inline.data }
  }
  const holder = part.image_url ?? part.file ?? part.file_data
  const url = isRecord(holder) ? (holder.url ?? holder.file_data) : holder
  return typeof url === "string" ? fromDataUrl(url, url.slice("data:".length, url.indexOf(";"))) : undefined
}

function readValue(reader: Reader, key: string, holder: Json, name: string): void {
  const value = holder[name]
  if (typeof value === "string") {
    // An id or a signature is short or costs no tokens, and a call's arguments must stay valid JSON.
    if (TEXT_FIELDS.includes(name)) reader.text(key, value, setter(holder, name))
    else if (name === "arguments" || name === "thinking") reader.text(key, value)
    return
  }
  if (!value || typeof value !== "object") return
  const part = value as Json
  const attachment = attachmentIn(part)
  if (!attachment) {
    for (const field of Object.keys(part)) readValue(reader, `${key}.${field}`, part, field)
    return
  }
  reader.media(key, "an attachment", attachment, (change) => {
    const type = part.type && (String(part.type).startsWith("input_") ? "input_text" : "text")
    if (typeof change === "string") holder[name] = { type, text: change }
    else
      holder[name] = JSON.parse(
        JSON.stringify(part).replace(attachment.mime, change.mime).replace(attachment.base64, change.base64),
      )
  })
}

function limitOutput(body: Json, room: number): void {
  for (const holder of [body, body.generationConfig].filter(isRecord)) {
    for (const name of OUTPUT_FIELDS) if (Number(holder[name]) > room) holder[name] = room
  }
  // A thinking budget must stay below the output limit.
  if (isRecord(body.thinking) && Number(body.thinking.budget_tokens) > room / 2) {
    const budget = Math.floor(room / 2)
    body.thinking = budget < LEAST_THINKING_TOKENS ? undefined : { ...body.thinking, budget_tokens: budget }
  }
}

/** `commit` returns the JSON with the changes that were made to the draft. */
export function readBody({ session, kind, model }: Request, json: string) {
  const body: Json = JSON.parse(json)
  const list = listIn(body)
  const reader = new Reader(model)
  let previous = ""
  const messages = recordsIn(body[list]).map((message, index): [Json, Entry?] => {
    if (isInstruction(message)) return [message]
    const role = roleOf(message)
    // The Responses format has an item for each part of one answer.
    const continues = role === "result" || (role === "assistant" && previous === role)
    if (!continues || !previous) reader.begin(`#${index}`, role === "user" ? role : "assistant", false)
    previous = role
    for (const field of Object.keys(message)) readValue(reader, `${index}.${field}`, message, field)
    return [message, reader.entry]
  })
  const draft: Draft = {
    session,
    kind,
    model,
    entries: reader.entries,
    extendsLast: false,
    reshapeable: false,
    fixed: () => ({ texts: [fixedIn(body)], unseenChars: 0 }),
    counted: async () => undefined,
  }
  function commit(outputRoom: number = Infinity): string {
    reader.commit()
    limitOutput(body, outputRoom)
    // Signed thinking would be refused after a cut, and a summary can do without it.
    const withoutThinking = ({ reasoning_details, ...message }: Json): Json =>
      Array.isArray(message.content)
        ? { ...message, content: recordsIn(message.content).filter((part) => !isThinking(part)) }
        : message
    const kept = messages.flatMap(([message, entry]) => (entry?.omitted ? [] : withoutThinking(message)))
    return JSON.stringify({ ...body, [list]: kept })
  }
  return { draft, commit }
}
