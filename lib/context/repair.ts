// Finds and mends what a history holds that providers are known to refuse. It works on the request's JSON, as much of
// this arises only when the host converts its messages. No prompt, answer or tool result is lost.
import { isRecord, parsed, recordsIn, remember, valueAt } from "../base/records.ts"
import { digest } from "../base/text.ts"
import type { Format } from "../core/contract.ts"

type Json = Record<string, unknown>

/** The kinds of fault, in the user's words. */
export const FAULTS = {
  sealed: "sealed or signed reasoning",
  id: "a call id that is used twice or is too long",
  name: "a tool's name that is not valid",
  input: "a tool's arguments that are not valid",
  empty: "an empty message",
  reasoning: "steps without reasoning_content",
}

type Fault = keyof typeof FAULTS
/** Says whether to mend a fault that has been found. `seal` tells one piece of sealed reasoning from another. */
type Mends = (fault: Fault, seal?: unknown) => boolean

const VALID_NAME = /^[\w-]{1,128}$/
/** Gemini refuses a call with no signature, and takes this in place of one. */
const NO_SIGNATURE = "skip_thought_signature_validator"
/** Mistral takes only ids of nine letters and digits. */
const ID_CHARS = 9
/** OpenAI's limit. */
const LONGEST_ID = 40

/**
 * Returns the mended JSON and the repairs that it took. With `kept`, only those repairs are made: a kind of fault is
 * mended wherever it appears, while reasoning is named piece by piece, so that later reasoning is left alone.
 */
export function repair(json: string, format: Format, kept?: string[]): { body: string; repairs: string[] } {
  const body: Json = Object(parsed(json))
  const [allowed, made] = [kept && new Set(kept), new Set<string>()]
  const mends: Mends = (fault, seal) => {
    const name = fault === "sealed" ? `${fault} ${digest(JSON.stringify(seal))}` : fault
    if (!allowed || allowed.has(name)) made.add(name)
    return made.has(name)
  }
  const unsealed = withoutSeals(recordsIn(body[format.messages]), mends)
  const messages = unsealed.flatMap((message) => withoutEmpty(message, format, mends))
  mendCalls(messages, format, mends)
  // DeepSeek and Kimi want it on every step, and Kimi takes an empty one for none.
  if (kept || messages.some((message) => message.reasoning_content !== undefined)) {
    for (const message of messages)
      if (message.role === "assistant" && !message.reasoning_content && mends("reasoning"))
        message.reasoning_content = " "
  }
  return { body: made.size ? JSON.stringify({ ...body, [format.messages]: messages }) : json, repairs: [...made] }
}

function withoutSeals(messages: Json[], mends: Mends): Json[] {
  const drops = (seal: unknown): boolean => (seal ?? NO_SIGNATURE) !== NO_SIGNATURE && mends("sealed", seal)
  let lostReasoning = false
  return messages.filter((message) => {
    // OpenAI refuses an item that has an id, unless the reasoning that led to it comes too.
    if (message.type === "reasoning") lostReasoning = drops(message.encrypted_content ?? message.id)
    else if (message.role === "user" || message.output !== undefined) lostReasoning = false
    else if (lostReasoning && (message.role || message.type === "function_call")) message.id = undefined

    // Claude, and then the fields in which OpenRouter, LiteLLM and Copilot pass its signatures on.
    if (Array.isArray(message.content)) message.content = message.content.filter((part) => !drops(sealOf(part)))
    for (const field of ["reasoning_details", "thinking_blocks"])
      if (drops(recordsIn(message[field]).map(sealOf).find(Boolean))) message[field] = undefined
    if (drops(message.reasoning_opaque))
      Object.assign(message, { reasoning_opaque: undefined, reasoning_text: undefined })

    // Gemini, in its own format and in OpenAI's.
    for (const part of recordsIn(message.parts))
      if (drops(part.thoughtSignature)) part.thoughtSignature = part.functionCall ? NO_SIGNATURE : undefined
    for (const google of recordsIn(
      recordsIn(message.tool_calls).map((call) => valueAt(call, ["extra_content", "google"])),
    ))
      if (drops(google.thought_signature)) google.thought_signature = NO_SIGNATURE
    return !(message.type === "reasoning" && lostReasoning)
  })
}

const sealOf = (part: Json): unknown =>
  /thinking|reasoning/.test(String(part?.type)) ? (part.signature ?? part.data) : undefined

/** An empty answer is left out. An empty prompt is filled, as the request might otherwise end with an answer. */
function withoutEmpty(message: Json, format: Format, mends: Mends): Json[] {
  const { role, content, parts = content } = message
  const texts = Array.isArray(parts) ? parts.map((part) => part?.text) : [parts ?? ""]
  const isBlank = texts.every((text) => typeof text === "string" && !text.trim()) && !format.callsIn(message).length
  // Claude refuses a text of white space, as some models write before a call.
  if (!isBlank && Array.isArray(content))
    message.content = content.filter((part) => part?.type !== "text" || String(part.text).trim() || !mends("empty"))
  if (!isBlank || !["user", "assistant", "model"].includes(String(role)) || !mends("empty")) return [message]
  const text = "(empty)"
  return role === "user" ? [{ ...message, ...(message.parts ? { parts: [{ text }] } : { content: text }) }] : []
}

function mendCalls(messages: Json[], format: Format, mends: Mends): void {
  const fields = format.toolFields
  /** By id, the ids that its calls go by and how many have had their result, as results come in the calls' order. */
  const uses = new Map<unknown, { ids: unknown[]; answered: number }>()
  for (const message of messages) {
    for (const call of format.callsIn(message)) {
      const tool = isRecord(call.function) ? call.function : call
      mendName(tool, mends)
      mendInput(tool, fields.input, mends)
      const id = call[fields.call]
      const { ids } = remember(uses, id, () => ({ ids: [], answered: 0 }))
      if (id !== undefined && (ids.length || String(id).length > LONGEST_ID) && mends("id"))
        call[fields.call] = digest(`${id} ${ids.length}`).padStart(ID_CHARS, "0").slice(-ID_CHARS)
      ids.push(call[fields.call])
    }
    for (const result of format.resultsIn(message)) {
      mendName(result, mends)
      const use = uses.get(result[fields.result])
      if (use) result[fields.result] = use.ids[use.answered++] ?? result[fields.result]
    }
  }
}

function mendName(tool: Json, mends: Mends): void {
  if (typeof tool.name === "string" && !VALID_NAME.test(tool.name) && mends("name"))
    tool.name = tool.name.replace(/[^\w-]/g, "_").slice(0, 64) || "_"
}

/** Arguments must be an object, which OpenAI's two formats hold as JSON in a string. */
function mendInput(tool: Json, field: string, mends: Mends): void {
  const input = tool[field]
  const isText = field === "arguments" && typeof input === "string"
  if (input === undefined || isRecord(isText ? parsed(input) : input) || !mends("input")) return
  tool[field] = isText ? JSON.stringify({ invalid_arguments: input }) : { invalid_arguments: input }
}
