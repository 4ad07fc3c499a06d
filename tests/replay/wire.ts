// Replays one answer or one error through the wire. Each function returns how the reading differs from the label.
import { FORMATS, formatOf } from "../../lib/wire/formats.ts"
import { publicPart, receive } from "../../lib/wire/http.ts"
import { readRefusal } from "../../lib/wire/refusal.ts"
import { answerFor, streamOf } from "../support/streams.ts"

/** Small and odd, so that chunks end inside events and inside characters. */
const CHUNK_BYTES = 251
const LEAST_REASONING = 0.95
/** A label's prompt is the request's alone. The wire adds what the provider's own further turns read, as it is billed. */
const FURTHER_TURNS = /"(iterations|toolUsePromptTokenCount)"/

const differs = (name, read, label) => `${name} is ${read}, labelled ${label}`

export async function replayStream({ url, type, body, truth }) {
  const wireFormat = formatOf(publicPart(url))
  const format = Object.keys(FORMATS).find((name) => FORMATS[name] === wireFormat) ?? null
  const { answer, facts } = answerFor(format)
  const bytes = Buffer.from(body)
  const chunks = Array.from({ length: Math.ceil(bytes.length / CHUNK_BYTES) }, (_, index) =>
    bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES),
  )
  const sent = new Response(streamOf(chunks), { headers: type ? { "content-type": type } : {} })
  const passed = await (await receive(sent, answer, () => undefined)).bytes()

  const faults = Buffer.from(body).equals(passed) ? [] : ["the host got other bytes"]
  if (format !== truth.format) return [...faults, differs("format", format, truth.format)]
  if (facts.endings.length !== 1) return [...faults, `it ended ${facts.endings.length} times`]
  if (!format) return faults

  const [{ how, finish, usage }] = facts.endings
  const chars = (kind) => facts.content.reduce((sum, part) => sum + (part.kind === kind ? part.text.length : 0), 0)
  if (chars("text") < truth.text) faults.push(differs("text", chars("text"), truth.text))
  if (chars("reasoning") < truth.reasoning * LEAST_REASONING)
    faults.push(differs("reasoning", chars("reasoning"), truth.reasoning))
  if (truth.calls && !chars("call")) faults.push("its tool call is missed")
  // `[DONE]` completes an answer too, though a label counts only a reason to finish.
  const isComplete = truth.finished || (how === "complete" && !finish)
  const ending = truth.error ? "refused" : isComplete ? "complete" : "broken"
  if (how !== ending) faults.push(differs("ending", how, ending))
  return [...faults, ...usageFaults(usage, truth, body)]
}

/** Labels take a cost only from `usage`. Venice and Copilot state theirs beside it, so it is found in the text here. */
function costBesideUsage(body) {
  const last = (pattern) => Number([...body.matchAll(pattern)].at(-1)?.[1] ?? 0)
  return last(/"usd": ?([\d.e-]+)/g) || last(/"total_nano_aiu": ?(\d+)/g) / 1e11
}

function usageFaults(usage, truth, body) {
  const label = truth.usage
  if (!label) return []
  if (!usage) return ["its usage is missed"]
  const { input, output, cacheRead, cacheWrite, cost = 0 } = usage
  const hasFurtherTurns = FURTHER_TURNS.test(body)
  const prompt = input + cacheRead + cacheWrite
  const faults = Object.entries({ prompt, cacheRead, cacheWrite, total: prompt + output }).flatMap(([name, count]) => {
    const labelled = label[name] ?? count
    const isRight = hasFurtherTurns && name !== "total" ? count >= labelled : count === labelled
    return isRight ? [] : differs(name, count, labelled)
  })
  const stated = label.cost ?? costBesideUsage(body)
  const isJudged = !truth.costUnjudged && !label.costUnjudged
  if (isJudged && Math.abs(cost - stated) > 1e-9) faults.push(differs("cost", cost, stated))
  return faults
}

export async function replayError({ status, headers, body, means }) {
  const { kind, size } = readRefusal({ status, headers: new Headers(headers ?? {}), text: body })
  const name = size?.name ?? (kind === "other" ? "none" : kind)
  const read = [name, size?.type ?? size?.value ?? []].flat().join(" ")
  // A label need not give the limit or the type.
  return means === read || means === name ? [] : [differs("meaning", read, means)]
}
