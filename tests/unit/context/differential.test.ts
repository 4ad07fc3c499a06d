import { expect, test } from "bun:test"
import { countTokens } from "gpt-tokenizer/encoding/o200k_base"
import { start } from "../../support/fitting.ts"
import { randomContent } from "../../support/sessions.ts"

const [WINDOW, OUTPUT, FIXED] = [32_000, 4096, 1800]

test("sessions that the provider accepts go out as they are, whatever unrelated errors come", async () => {
  const seen = { requests: 0, errors: 0, nearlyFull: 0 }
  for (let seed = 1; seed <= Number(process.env.RUNS ?? 120); seed++) {
    const { text, error, random } = randomContent(seed)
    const { send, accept, refuse, guard, session, host, learned } = start({}, { context: WINDOW, output: OUTPUT })
    const messages = []
    let tokens = FIXED
    for (let attempt = 0; attempt < 25; attempt++) {
      const next = text(random(3) ? 6000 : 90_000)
      const cost = countTokens(next) + 4
      if (tokens + cost + OUTPUT > WINDOW) continue
      tokens += cost
      messages.push([messages.length && random(2) ? "assistant" : "user", next])
      const { changed, omitted, shaping } = await send(messages)
      const asked = Math.min(shaping.outputRoom, OUTPUT)
      expect({ seed, changed, omitted, asked, summary: shaping.wantsSummary }).toEqual({
        seed,
        changed: [],
        omitted: [],
        asked: OUTPUT,
        summary: false,
      })
      const [status, message] = error() ?? []
      if (message) expect(await refuse(message, status)).toEqual({ action: "host" })
      else accept(tokens)
      if (message || random(2)) guard.sessionEnded(session)
      seen.requests++
      seen.errors += Number(Boolean(message))
      seen.nearlyFull += Number(tokens > 25_000)
    }
    expect([host.notices, learned()]).toEqual([[], {}])
  }
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(100)
}, 120_000)
