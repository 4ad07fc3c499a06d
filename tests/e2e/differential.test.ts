// A bare and a guarded host play the same random script, and the guards must make no difference.
// SEEDS=100 plays a hundred scripts on each version, and SEED=7 only that one.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { sharedHost } from "../support/cases.ts"
import { makeHome } from "../support/home.ts"
import { formats } from "../support/host-config.ts"
import { hosts } from "../support/hosts.ts"
import { afterPrinting, refusal } from "../support/model-server.ts"
import { isOutage, player, randomScript } from "../support/random-script.ts"

setDefaultTimeout(600_000)

const { SEED, SEEDS: COUNT = 6 } = process.env
const SEEDS = SEED ? [Number(SEED)] : Array.from({ length: Number(COUNT) }, (_, index) => index + 1)
/** Most of a script's time is the host's back-off, so more are played at once than tests may run. */
const AT_ONCE = 20
/** The hosts' own back-off has jitter, and a busy machine adds to every wait. */
const SLACK = { factor: 1.5, ms: 5000 }
const PATIENCE_MS = 25_000
const OPTIONS = {
  providers: Object.fromEntries(formats.map((format) => [format, format])),
  modelFields: { cost: { input: 0, output: 1000 } },
}

/** A message or a part, in any format, that holds only a budget line, or the mark that 2.x sends Claude for a notice. */
function isLine(item) {
  if (typeof item === "string") return /^\s*\[(BUDGET|The user was shown a notice here\.)\]/.test(item)
  const inside = item?.role === "tool" ? [] : [item?.text ?? item?.content ?? item?.parts ?? []].flat()
  return inside.length > 0 && inside.every(isLine)
}

/** A request's body without budget lines, and without the names that differ between any two runs. */
function contentOf({ body }, { home }) {
  function withoutLine(key, value) {
    // The cache's marks go on the last messages, which a line can be.
    if (key === "cache_control" || /^(id|call_id|tool_call_id|tool_use_id)$/.test(key)) return undefined
    if (Array.isArray(value)) return value.filter((item) => !isLine(item))
    if (typeof value !== "string") return value
    // 2.x sends a tool's error as JSON in a string, with the line inside.
    return value.startsWith('{"error":') ? JSON.parse(value) : value.replace(/\[BUDGET\].*/s, "").trimEnd()
  }
  const text = JSON.stringify(body, withoutLine).replaceAll(home, "HOME")
  return JSON.parse(text.replace(/\b(ses|reply)_\w+/g, "$1"))
}

/** The time since the end of the last request that this one depends on. Subagents do not depend on each other. */
function waitBefore(request, requests) {
  const isBefore = ({ ended, task, child }) =>
    ended <= request.started && (task === request.task || child !== request.child)
  const ends = requests.filter(isBefore).map(({ ended }) => ended)
  return ends.length ? request.started - Math.max(...ends) : 0
}

function sentBy({ requests }, home) {
  const described = requests.map((request) => ({
    ...request,
    // A request that the server itself finds malformed never reaches the script, which names the task.
    task: request.task ?? requests.findLast(({ task, session }) => task && session === request.session)?.task,
    content: contentOf(request, home),
    waitMs: waitBefore(request, requests),
  }))
  return Object.groupBy(described, ({ task }) => task)
}

/** Sends the script's prompts until one fails. A long wait is ended as by Esc. */
async function playServed(start, script) {
  const session = await start(player(script))
  let error: string | undefined
  let waits = false
  const watch = setInterval(() => {
    if (waits || !(performance.now() - session.requests.at(-1)?.ended > PATIENCE_MS)) return
    waits = true
    void session.api.abort(session.id)
  }, 500).unref()
  for (const { text, model } of script.prompts) {
    await session.api.prompt(session.id, text, model)
    const messages = (await session.api.messages(session.id)).map((message) => message.info ?? message)
    const last = messages.findLast(({ role, type }) => (role ?? type) === "assistant")
    error = last.error && (last.error.data ?? last.error).message
    if (error || waits) break
  }
  clearInterval(watch)
  return { error, waits, sent: sentBy(session, session.home) }
}

async function playRun(host, install, script) {
  const { reply, aside } = player(script)
  using home = makeHome(host, { ...OPTIONS, install, aside, reply: afterPrinting(reply) })
  const [{ text, model }] = script.prompts
  const { code, output } = await home.run(text, { flags: ["-m", model] })
  return {
    code,
    // 2.x can print an earlier tool's result after the error.
    error: code ? output.match(/Error: .*/g)?.at(-1) : undefined,
    sent: sentBy(home.server, home),
  }
}

/** The tasks in which the host gave up on an outage after the prompt had an answer. There the guards may go on. */
const abandonedBy = ({ sent }) =>
  Object.keys(sent).filter(
    (task) => isOutage(sent[task].at(-1).reply) && sent[task].some(({ child, reply }) => child || reply?.calls),
  )

/** The tasks that ended at a bad request in a session with reasoning. There the guards may try a repair. */
function repairableIn({ sent }) {
  const hasReasoning = Object.values(sent).some((requests) => requests.some(({ reply }) => reply?.reasoning))
  const isBad = ({ reply, refused }) => (reply ? [400, 422].includes(reply.refusal?.status) : refused)
  return Object.keys(sent).filter((task) => hasReasoning && isBad(sent[task].at(-1)))
}

function expectAlike(bare, guarded) {
  const goesOn = (task) => guarded.waits || guarded.sent[task]?.length > bare.sent[task].length
  if ([...abandonedBy(bare), ...repairableIn(bare)].some(goesOn)) return
  expect(guarded.waits, "A long wait").toBe(bare.waits)
  expect(guarded.code).toBe(bare.code)
  if (bare.error) expect(guarded.error).toStartWith(bare.error)
  else expect(guarded.error).toBeUndefined()

  const counts = ({ sent }) => Object.entries(sent).map(([task, { length }]) => `${task} ${length} requests`)
  expect(counts(guarded).sort()).toEqual(counts(bare).sort())
  for (const [task, requests] of Object.entries(guarded.sent)) {
    requests.forEach(({ content, waitMs }, index) => {
      const [where, expected] = [`${task} Request ${index + 1}`, bare.sent[task][index]]
      expect(content, where).toEqual(expected.content)
      expect(waitMs, where).toBeLessThan(expected.waitMs * SLACK.factor + SLACK.ms)
      expect(waitMs, where).toBeGreaterThanOrEqual(
        0.9 * Math.min(expected.waitMs, requests[index - 1]?.reply?.delayMs ?? 0),
      )
    })
  }
}

describe.each(hosts)("with the default config on OpenCode $version", (host) => {
  const sides = ["bare", "started"].map((install) => sharedHost(host, { ...OPTIONS, install }))
  let finished = 0
  let plays: ReturnType<typeof playAll> | undefined

  function playAll() {
    const pending = SEEDS.map((seed) => ({ seed, ...Promise.withResolvers() }))
    const queue = pending.values()
    async function playEach() {
      for (const { seed, resolve, reject } of queue) {
        const script = randomScript(seed, host)
        await Promise.all(sides.map((start) => playServed(start, script))).then(resolve, reject)
      }
    }
    for (let started = 0; started < AT_ONCE; started++) void playEach()
    return new Map(pending.map(({ seed, promise }) => [seed, promise]))
  }

  test.each(SEEDS)("the guards make no difference to seed %d", async (seed) => {
    plays ??= playAll()
    const [bare, guarded] = await plays.get(seed)
    if (!bare.error) finished++
    expectAlike(bare, guarded)
  })

  test("the bare host finishes at least half of the seeds", () => {
    expect(finished).toBeGreaterThanOrEqual(SEEDS.length / 2)
  })

  test.concurrent.each([
    [0, { text: "All finished." }],
    [1, refusal(403, "This key has been revoked.")],
  ])("`run` exits with %d on both", async (code, ending) => {
    const script = randomScript(4, host)
    script.replies[script.prompts[0].text].splice(-1, 1, ending)
    const [bare, guarded] = await Promise.all(["bare", "started"].map((install) => playRun(host, install, script)))
    expect(bare.code).toBe(code)
    expectAlike(bare, guarded)
  })
})
