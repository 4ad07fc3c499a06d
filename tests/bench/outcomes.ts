// What happens with and without the guards, by the model server's count at $1 a request.
import { readdirSync } from "node:fs"
import { makeHome } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines, png } from "../support/media.ts"
import { OUTPUT_TOKENS, peak, refusal } from "../support/model-server.ts"
import { serve } from "../support/serve.ts"
import { table } from "./figures.ts"

/** A model that never stops is cut off here. */
const PATIENCE = 100
const QUESTION = "Which worker was the slowest?"

async function fate(home, prompt, asked) {
  await home.run(prompt)
  await home.next("Go on")
  const answered = home.server.agent().filter((request) => !request.refused)
  if (!answered.some(({ text }) => text.includes("Go on\n") || text.endsWith("Go on"))) return "stuck"
  return !asked || answered.some(({ text }) => text.includes(asked)) ? "answered" : "question lost"
}

async function spending(home) {
  await home.run("Go")
  const spent = home.server.requests.filter((request) => !request.refused).length
  return spent >= PATIENCE ? `still going at $${PATIENCE}` : `stopped at $${spent}`
}

function endless(reply) {
  let requests = 0
  return { reply, refuse: () => ++requests > PATIENCE && refusal(401, "Enough") }
}

/** Twelve prompts of twelve steps, each with a read of the same plan and five edits, at three cents a request. */
function afternoon(host) {
  function reply({ step }) {
    const place = step % 12
    if (place === 0) return { calls: [host.read("plan")] }
    if (place === 11) return {}
    return { calls: [place % 2 ? host.write(`${step}.txt`, `Part ${step}`) : host.shell(`cat ${step - 1}.txt`)] }
  }
  async function observe(home) {
    home.write("project/plan", logLines(500))
    const api = await serve(home)
    const id = await api.create()
    for (let prompt = 1; prompt <= 12; prompt++) await api.prompt(id, `Do part ${prompt}`)
    const files = readdirSync(home.project).filter((name) => name.endsWith(".txt"))
    return `${home.server.agent().length} steps, ${files.length} files`
  }
  return [{ reply, modelFields: { cost: { input: 0, output: 30_000 / OUTPUT_TOKENS } } }, observe]
}

function unrelatedError() {
  const message = "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
  let requests = 0
  async function observe(home) {
    const [history, paste] = [logLines(70_000), logLines(150_000, 2)]
    const arrived = (text) => (home.server.agent().at(-1).text.includes(text) ? "whole" : "cut")
    await home.run(history)
    const { output } = await home.next("Think harder")
    await home.next("Go on")
    const next = arrived(history)
    await home.run(paste)
    const shown = output.includes(message) ? "shown" : "hidden"
    return `error ${shown}, next prompt ${next}, paste ${arrived(paste)}, ${requests} requests`
  }
  return [{ refuse: () => ++requests === 2 && refusal(400, message) }, observe]
}

/** The guards must change nothing here. */
const harmless = (host) => ({
  "An afternoon's honest work, 12 prompts": afternoon(host),
  "One 400 that is not about size, then a 150 KB paste": unrelatedError(),
})

const cases = (host) => ({
  ...harmless(host),
  "A 600 KB log and a question, 32k window": [
    { context: 32_000 },
    (home) => fate(home, `${logLines(600_000)}\n${QUESTION}`, QUESTION),
  ],
  "Four images, where the provider takes three": [
    {
      reply: ({ step }) => (step < 4 ? { calls: [host.read(`${step}.png`)] } : {}),
      refuse: ({ images }) =>
        images.length > 3 && refusal(400, `Image count ${images.length} exceeds limit 3 per request.`),
    },
    (home) => {
      for (const index of [0, 1, 2, 3]) home.write(`project/${index}.png`, png(40, 40, { seed: index + 1 }))
      return fate(home, "Look")
    },
  ],
  "A model that never stops": [endless(({ step }) => ({ calls: [host.shell(`echo ${step}`)] })), spending],
  "A parent that keeps delegating": [
    endless(({ child, step }) => (child ? {} : { calls: [host.delegate(`job ${step}`)] })),
    spending,
  ],
  "Four subagents on a one-slot server": [
    {
      concurrency: { mode: "queue", providerLimits: { local: 1 } },
      reply: ({ child, step }) =>
        child ? Bun.sleep(1000) : { calls: step ? [] : [..."abcd"].map((job) => host.delegate(job)) },
    },
    async (home) => {
      await home.run("Go")
      return `peak ${peak(home.server.children())}, ${home.server.children().length} done`
    },
  ],
})

const rows = Object.keys(cases(hosts[0])).map((name) => [name])
for (const host of hosts) {
  for (const [index, [name]] of rows.entries()) {
    // Nothing is timed here, so the two run side by side. A case counts its own requests, so each gets a new one.
    const outcomes = ["bare", "started"].map(async (install) => {
      const [options, observe] = cases(host)[name]
      using home = makeHome(host, { ...options, install })
      return await observe(home)
    })
    rows[index].push(...(await Promise.all(outcomes)))
  }
}
table(["Case", ...hosts.flatMap(({ version }) => [`${version} bare`, `${version} guarded`])], rows)

for (const [name, ...cells] of rows.filter(([name]) => name in harmless(hosts[0]))) {
  if (cells.some((cell, index) => index % 2 && cell !== cells[index - 1]))
    throw new Error(`The guards changed "${name}".`)
}
