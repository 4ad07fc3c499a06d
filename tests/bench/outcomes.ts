// What happens with and without the guards, by the model server's count at $1 a request.
import { makeHome, markInstalled } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { logLines, png } from "../support/media.ts"
import { peak, refusal } from "../support/model-server.ts"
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

const cases = (host) => ({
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
  for (const install of ["none", "started"]) {
    for (const [index, [options, observe]] of Object.values(cases(host)).entries()) {
      using home = makeHome(host, { ...options, install })
      markInstalled(home.config)
      rows[index].push(await observe(home))
    }
  }
}
table(["Case", ...hosts.flatMap(({ version }) => [`${version} bare`, `${version} guarded`])], rows)
