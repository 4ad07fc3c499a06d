// A request's JSON as it is on the wire, in any of the providers' formats. The hosts cannot shape a summary or a title
// a second time, so a refused one is fitted in this form.
import { estimateTokens } from "../base/estimate.ts"
import { isRecord, recordsIn } from "../base/records.ts"
import type { Attachment, Draft, Entry, Format, Request } from "../core/contract.ts"
import { Reader, setter } from "../core/draft.ts"

type Json = Record<string, unknown>

const BUDGET_FIELD = '"budget_tokens":'
const LEAST_THINKING_TOKENS = 1024

const isInstruction = ({ role }: Json): boolean => role === "system" || role === "developer"
const isThinking = ({ type }: Json): boolean => type === "thinking" || type === "redacted_thinking"

const fixedIn = (body: Json, { fixed, messages }: Format): string =>
  JSON.stringify([...fixed.map((name) => body[name]), ...recordsIn(body[messages]).filter(isInstruction)])

/** The tokens of the instructions and tools, which include those that the host never shows to a plugin. */
export const fixedTokensIn = (json: string, format: Format): number => estimateTokens(fixedIn(JSON.parse(json), format))

/** Claude's budget has this name in whichever format carries it. Parsing each step's body would cost too much. */
export function thinkingBudgetIn(json: string): number | undefined {
  const at = json.indexOf(BUDGET_FIELD)
  return at < 0 ? undefined : Number.parseInt(json.slice(at + BUDGET_FIELD.length, at + BUDGET_FIELD.length + 9), 10)
}

function readValue(reader: Reader, format: Format, key: string, holder: Json, name: string): void {
  const value = holder[name]
  if (typeof value === "string") {
    // An id or a signature is short or costs no tokens, and a call's arguments must stay valid JSON.
    if (format.texts.includes(name)) reader.text(key, value, setter(holder, name))
    else if (format.sealed.includes(name)) reader.text(key, value)
    return
  }
  if (!value || typeof value !== "object") return
  const part = value as Json
  const attachment = format.attachmentIn(part)
  if (!attachment) {
    for (const field of Object.keys(part)) readValue(reader, format, `${key}.${field}`, part, field)
    return
  }
  reader.media(key, "an attachment", attachment, (change) => {
    const swap = ({ mime, base64 }: Attachment): string =>
      JSON.stringify(part).replace(attachment.mime, mime).replace(attachment.base64, base64)
    holder[name] = typeof change === "string" ? { type: format.textType, text: change } : JSON.parse(swap(change))
  })
}

function limitOutput(body: Json, format: Format, room: number): void {
  const holder = format.settings ? body[format.settings] : body
  for (const name of format.outputLimits) if (isRecord(holder) && Number(holder[name]) > room) holder[name] = room
  // A thinking budget must stay below the output limit.
  if (isRecord(body.thinking) && Number(body.thinking.budget_tokens) > room / 2) {
    const budget = Math.floor(room / 2)
    body.thinking = budget < LEAST_THINKING_TOKENS ? undefined : { ...body.thinking, budget_tokens: budget }
  }
}

/** `commit` returns the JSON with the changes that were made to the draft. */
export function readBody({ session, kind, model }: Request, json: string, format: Format) {
  const body: Json = JSON.parse(json)
  const reader = new Reader(model)
  let previous = ""
  const messages = recordsIn(body[format.messages]).map((message, index): [Json, Entry?] => {
    if (isInstruction(message)) return [message]
    // Tool results go with the call that they answer, whichever role they have.
    const role = format.resultsIn(message).length ? "result" : message.role === "user" ? "user" : "assistant"
    // The Responses format has an item for each part of one answer.
    const continues = role === "result" || (role === "assistant" && previous === role)
    if (!continues || !previous) reader.begin(`#${index}`, role === "user" ? role : "assistant", false)
    previous = role
    for (const field of Object.keys(message)) readValue(reader, format, `${index}.${field}`, message, field)
    return [message, reader.entry]
  })
  const draft: Draft = {
    session,
    kind,
    model,
    entries: reader.entries,
    extendsLast: false,
    reshapeable: false,
    fixed: () => ({ texts: [fixedIn(body, format)], unseenChars: 0 }),
    counted: async () => undefined,
  }
  function commit(outputRoom: number = Infinity): string {
    reader.commit()
    limitOutput(body, format, outputRoom)
    // Signed thinking would be refused after a cut, and a summary can do without it.
    const withoutThinking = ({ reasoning_details, ...message }: Json): Json =>
      Array.isArray(message.content)
        ? { ...message, content: recordsIn(message.content).filter((part) => !isThinking(part)) }
        : message
    const kept = messages.flatMap(([message, entry]) => (entry?.omitted ? [] : withoutThinking(message)))
    return JSON.stringify({ ...body, [format.messages]: kept })
  }
  return { draft, commit }
}
