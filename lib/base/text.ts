export const plural = (count: number, noun: string): string => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`

// Not toLocaleString, which loads several megabytes of locale data.
export const grouped = (value: number): string => String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",")

/** Such as `4 h, until 17:05`, in local time. */
export function waitText(ms: number): string {
  const [amount, unit] = ms < 120_000 ? [ms / 1000, "s"] : ms < 7_200_000 ? [ms / 60_000, "min"] : [ms / 3_600_000, "h"]
  const until = new Date(Date.now() + ms)
  const day = until.toDateString() === new Date().toDateString() ? "" : ` on ${until.toDateString()}`
  return `${Math.round(amount)} ${unit}, until ${until.toTimeString().slice(0, 5)}${day}`
}

export const digest = (text: string): string => Bun.hash(text).toString(36)

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error))

/** Names from configs, models and providers must not carry escape sequences to the terminal. */
export const printable = (text: string, replace = (_character: string): string => "\uFFFD"): string =>
  text.replaceAll("\r\n", "\n").replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, replace)

export function bar(used: number, limit: number, width: number = 10): string {
  const filled = Math.min(width, Math.floor((used / limit) * width + 1e-9))
  return "█".repeat(filled) + "░".repeat(width - filled)
}

function editDistance(left: string, right: string): number {
  let row = Array.from({ length: right.length + 1 }, (_, index) => index)
  for (let i = 0; i < left.length; i++) {
    const above = row as [number, ...number[]]
    row = [i + 1]
    for (let j = 0; j < right.length; j++) {
      const replaced = (above[j] as number) + (left[i] === right[j] ? 0 : 1)
      row.push(Math.min(replaced, (above[j + 1] as number) + 1, (row[j] as number) + 1))
    }
  }
  return row[right.length] as number
}

/** The candidate that `word` is most likely a misspelling of. */
export function closest(word: string, candidates: string[]): string | undefined {
  const allowed = word.length < 4 ? 1 : Math.max(2, word.length / 4)
  return candidates
    .filter((candidate) => Math.abs(candidate.length - word.length) <= allowed)
    .map((candidate) => ({ candidate, distance: editDistance(word.toLowerCase(), candidate.toLowerCase()) }))
    .filter(({ distance }) => distance <= allowed)
    .sort((a, b) => a.distance - b.distance)[0]?.candidate
}

/** A choice of model is `provider/model#variant`. In a config it may lack the variant. */
export const choiceOf = (model: string, variant: string = "default"): string => `${model}#${variant}`
export const modelOf = (choice: string): string => choice.split("#", 1)[0] as string
export const variantOf = (choice: string): string | undefined => choice.split("#")[1]
export const providerOf = (model: string): string => model.split("/", 1)[0] as string

/** Claude binds its signed thinking to all that precedes it, on any route and under any alias. */
export const isClaude = (model?: { name: string; id?: string }): boolean =>
  /^anthropic\/|claude/i.test(`${model?.name} ${model?.id}`)

/** 2.x's background service outlives its clients, and keeps the code that it started with. */
export const RESTART = 'Restart OpenCode, and on 2.x its background service: "opencode service restart".'
