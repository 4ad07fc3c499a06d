// A provider's behaviour for one session, drawn from a seed: work, subagents, odd usage and failures that are not about size.
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { repo } from "./home.ts"
import { formats } from "./host-config.ts"
import { rawRefusal, refusal } from "./model-server.ts"

const SOON = { "retry-after-ms": "10" }

/**
 * Failures in a row, by major version: the most that a host must get over as if alone, and as many as make it give up.
 * On 2.x nothing can follow the host's retries, so in mid-task the guards put off the last three.
 */
const OUTAGE = { 1: { passing: 5, lasting: 6 }, 2: { passing: 7, lasting: 11 } }

/** Many read as if they were about size. */
const REFUSALS = [
  [400, "The list 'tools' is too long: 140 entries, and the maximum length is 128."],
  [400, "The field 'user' is too long. Its maximum length is 64, and 90 were given."],
  [400, "max_tokens of 50000 exceeds the 8192 output tokens that this model allows."],
  [400, "max_tokens has to be more than the thinking budget, which counts towards the context window."],
  [400, "A prompt may not have more than 4 cache breakpoints."],
  [400, "The image is too small: each side needs at least 16 pixels."],
  [400, "The image could not be decoded. Send a PNG or a JPEG below 20 MB."],
  [400, "This prompt was blocked by the content policy."],
  [401, "The API key is not valid."],
  [402, "Your credit covers 900 prompt tokens, and this request has 7000."],
  [403, "This model is not offered in your region."],
  [404, "There is no such model."],
  [422, "top_p has to be below 1."],
  [408, "The upstream server took too long."],
  [429, "Too many tokens in the last minute. Slow down."],
  [429, "You have exceeded your quota for this month."],
  [429, "We are busy, and your request exceeds the usage size allowed at peak load."],
  [500, "Could not parse the model's output at position 2048."],
  [502, "Bad gateway."],
  [503, "The model is loading."],
  [529, "Overloaded."],
].map(([status, message]) => refusal(status, message, SOON))

/** Real providers' errors, one JSON object a line, from the file that REFUSALS names or one beside the checkout. */
function collectedRefusals(path = process.env.REFUSALS ?? join(repo, "..", "shared", "refusals.jsonl")) {
  const lines = existsSync(path) ? readFileSync(path, "utf8").trim().split("\n") : []
  const rows = lines.map((line) => JSON.parse(line)).filter(({ means }) => means === null)
  return rows.map(({ status, text }) => rawRefusal(status, text, SOON))
}

const ALL_REFUSALS = [...REFUSALS, ...collectedRefusals()]

const LOST = [
  { drop: true },
  // A host that is slow to read loses what came just before a broken connection.
  { stream: ["Let me", { pause: 2000 }, { drop: true }] },
  { stream: [{ error: { status: 503, code: "server_error", message: "The server is overloaded." } }] },
]

const ODD_USAGE = [
  false,
  { input: 0, output: 0 },
  { input: 12 },
  { input: 2048 },
  { input: 30_000 },
  { cached: 20_000 },
]

/** A failure that may pass by itself. */
export const isOutage = (reply = {}) =>
  LOST.includes(reply) || reply.refusal?.status === 429 || reply.refusal?.status >= 500

/**
 * `prompts` are the user's, each with its model. `replies` has a list for each prompt and each subagent's job, under its
 * text. A reply's `delayMs` is the wait that it asks for.
 */
export function randomScript(seed, host) {
  let draws = 0
  const random = (below) => Number(Bun.hash(`${seed} ${draws++}`) % BigInt(below))
  const pick = (list) => list[random(list.length)]
  const some = (least, most, make) => Array.from({ length: least + random(most - least + 1) }, make)
  const replies = {}
  let names = 0

  function delayed() {
    const [delayMs, headers] = pick([
      [300, { "retry-after-ms": "300" }],
      [1000, { "retry-after": "1" }],
    ])
    return { ...refusal(pick([429, 503]), "Come back in a moment.", headers), delayMs }
  }

  function failures(isChild) {
    const busy = (times) => Array(times).fill(refusal(pick([429, 503]), "All servers are busy.", SOON))
    const roll = random(100)
    if (roll < 64) return []
    if (roll < 76) return some(1, 2, () => pick(ALL_REFUSALS.filter(isOutage)))
    if (roll < 84) return [delayed()]
    if (roll < 90) return [pick(LOST)]
    if (roll < 96) return [pick(ALL_REFUSALS)]
    return busy(OUTAGE[host.major][isChild || random(2) ? "passing" : "lasting"])
  }

  function steps(isChild) {
    const step = (...calls) => ({ calls })
    const delegate = () => host.delegate(task("Job"), { agent: pick(["worker", "faraway"]) })
    const repeated = () => host.shell(pick(["echo still running", "echo no luck; exit 1"]))
    const kinds = [
      () => [step(host.write(`${seed}-${++names}.txt`, "x"))],
      () => [{ ...step(host.shell(`echo ${++names}`)), reasoning: "I will look.", signature: "fixed" }],
      () => [step(host.read(`missing-${++names}`))],
      () => Array(2 + random(6)).fill(step(repeated())),
      () => [step(...some(1, 2, delegate))],
    ]
    return pick(isChild ? kinds.slice(0, 3) : kinds)()
  }

  function task(kind) {
    const name = `${kind} ${seed}-${++names}.`
    const isChild = kind === "Job"
    const withTrouble = ([first, ...rest]) => [
      ...failures(isChild),
      random(4) ? first : { ...first, usage: pick(ODD_USAGE) },
      ...rest,
    ]
    const work = some(isChild ? 0 : 1, isChild ? 1 : 3, () => steps(isChild))
    replies[name] = [...work, [{ text: "All finished." }]].flatMap(withTrouble)
    return name
  }

  const prompts = some(1, 2, () => ({ text: task("Task"), model: `${pick(formats)}/${pick(["big", "other"])}` }))
  return { prompts, replies }
}

/** The model server's `reply` and `aside` for one playing of a script. They note each request's `task` and `reply`. */
export function player({ replies }) {
  const left = Object.fromEntries(Object.entries(replies).map(([task, list]) => [task, [...list]]))
  // A summary takes the prompt's place, so each session's task is remembered.
  const tasks = new Map()
  function aside(request) {
    const said = JSON.stringify(request.messages.filter(({ role }) => role === "user"))
    request.task =
      said.match(request.child ? /Job \d+-\d+\./g : /Task \d+-\d+\./g)?.at(-1) ?? tasks.get(request.session)
    tasks.set(request.session, request.task)
  }
  function reply(request) {
    aside(request)
    request.reply = left[request.task].shift() ?? { text: "Nothing is left to do." }
    return request.reply
  }
  return { reply, aside }
}
