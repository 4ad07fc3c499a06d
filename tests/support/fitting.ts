// context-guard with one session, driven as a host would drive it, against a provider that the test describes.
import { estimateTokens } from "../../lib/base/estimate.ts"
import { contextGuard } from "../../lib/context/guard.ts"
import { afterFailure } from "../../lib/core/failure.ts"
import { allLearned } from "../../lib/store/fits.ts"
import { FORMATS } from "../../lib/wire/formats.ts"
import { readRefusal } from "../../lib/wire/refusal.ts"
import { logLines, pdf } from "./media.ts"
import { draftOf, entriesOf, requestOf, sessionOf, stageHost, usageOf } from "./stage.ts"

export const image = (bytes) => ({ mime: "image/png", bytes })
export const document = (pages, options) => ({ mime: "application/pdf", bytes: pdf(pages, options) })
export const chat = (turns, chars = 1500) =>
  Array.from({ length: turns }, (_, turn) => [
    ["user", `Turn ${turn}`],
    ["assistant", logLines(chars, turn + 1)],
  ]).flat()

let sessions = 0

/** `inTurn: false` is 1.x with the wire off, which cannot send a request again. */
export function start(options = {}, model = {}, { inTurn = true, ...overrides } = {}) {
  const host = stageHost(options, overrides)
  const guard = contextGuard(host)
  const session = sessionOf(`session${++sessions}`)
  const request = requestOf(session, { model })

  /** `prepare` may change the entries first, and `body` is what the wire sees. */
  async function send(messages, { prepare, body, ...fields } = {}) {
    const draft = draftOf(session, entriesOf(...messages), model, { reshapeable: inTurn, ...fields })
    prepare?.(draft.entries)
    const shaping = await guard.shape(draft)
    const pieces = draft.entries.filter((entry) => !entry.omitted).flatMap((entry) => entry.pieces)
    const sent = pieces.map((piece) => piece.replacement ?? piece.text ?? piece)
    const texts = sent.filter((item) => typeof item === "string")
    guard.admit(request)
    if (inTurn)
      guard.watch({
        request,
        format: FORMATS.chat,
        body: body ?? JSON.stringify({ padding: " ".repeat(8000), messages: texts }),
      })
    return {
      shaping,
      sent,
      texts,
      tokens: 2000 + texts.reduce((sum, text) => sum + estimateTokens(text) + 5, 0),
      changed: pieces.filter((piece) => piece.replacement !== undefined).map((piece) => piece.key),
      omitted: draft.entries.filter((entry) => entry.omitted).map((entry) => entry.id),
      withoutThinking: draft.entries.filter((entry) => entry.withoutThinking).map((entry) => entry.id),
      media: sent.filter((item) => typeof item !== "string"),
    }
  }

  const accept = (tokens) => guard.requestEnded(request, usageOf({ input: tokens * 0.25, cacheRead: tokens * 0.75 }))

  /** Tells the guard of an error, and of what follows it. The host retries a 5xx. */
  async function refuse(text, status = 400, { kind = "step", tries = [], ...fields } = {}) {
    const failure = {
      status,
      text,
      canRetry: inTurn,
      format: FORMATS.chat,
      ...fields,
      ...readRefusal({ status, text }),
    }
    const means = await guard.assess({ ...request, kind }, failure)
    const standing = { retries: status >= 500, triesLeft: inTurn ? 10 - tries.length : 0, tries, now: 0 }
    const next = afterFailure(failure, standing, means ?? {})
    const { action } = next
    tries.push({ failure, next })
    return { ...means, action, ...(await guard.failed({ ...request, kind }, failure, next)) }
  }

  async function step(messages, scale = 1, fields = {}) {
    const result = await send(messages, fields)
    accept(result.tokens * scale)
    return result
  }

  /** A whole prompt. `judge` returns the provider's error for a request, as a text or `[text, status]`, if any. */
  async function prompt(messages, judge = (_) => undefined, fields = {}) {
    const [tries, failed] = [[], []]
    let [error, advice] = []
    while (tries.length < 20) {
      const sent = await send(messages, fields)
      tries.push(sent)
      const [text, status] = [judge(sent) || []].flat()
      error = text
      if (!text) accept(sent.tokens)
      const next = text && (await refuse(text, status, { body: fields.body, tries: failed }))
      advice = next?.advice
      if (next?.action !== "smaller" && !(status >= 500 && tries.length < 6)) break
    }
    guard.sessionEnded(session)
    return { ...tries.at(-1), tries, error, advice }
  }

  const learned = () => Object.fromEntries(allLearned(host.state).map(({ name, value }) => [name, value]))
  /** Another session on the same machine. */
  const another = () => start(options, model, { inTurn, state: host.state })
  return { host, guard, session, request, send, accept, step, refuse, prompt, learned, another }
}
