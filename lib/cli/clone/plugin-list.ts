// Adds an entry to the "plugin" list of a JSONC text, or takes it out, and leaves every other character as it is.

const TOKEN = /\/\/.*|\/\*[\s\S]*?\*\/|"(?:[^"\\]|\\.)*"|[[\]{},]/g

interface Token {
  text: string
  start: number
  end: number
  depth: number
}

function tokensOf(text: string): Token[] {
  let depth = 0
  return [...text.matchAll(TOKEN)]
    .filter(([token]) => !token.startsWith("/"))
    .map(({ 0: token, index }) => {
      if (token === "{" || token === "[") depth++
      if (token === "}" || token === "]") depth--
      return { text: token, start: index, end: index + token.length, depth }
    })
}

const wholeFile = (entry: string): string => `{ "plugin": [${JSON.stringify(entry)}] }\n`
const wholeKey = (entry: string): string => `"plugin": [${JSON.stringify(entry)}],`

/** Throws if the text cannot take the entry. OpenCode allows the trailing comma that this may leave. */
export function withEntry(text: string, entry: string): string {
  const tokens = tokensOf(text)
  const [first] = tokens
  if (tokens.some((token) => token.text === JSON.stringify(entry))) return text
  const list = tokens.findLast(
    ({ text, depth }, index) => text === "[" && depth === 2 && tokens[index - 1]?.text === '"plugin"',
  )
  const edited = list
    ? insertAfter(text, list, `${JSON.stringify(entry)},`)
    : first
      ? insertAfter(text, first, wholeKey(entry))
      : (text && `${text}\n`) + wholeFile(entry)
  const { plugin } = Bun.JSONC.parse(edited) as { plugin?: unknown }
  if (!Array.isArray(plugin) || !plugin.includes(entry)) throw new Error('"plugin" is not a list')
  return edited
}

/** The new item is indented as the one that it precedes. */
function insertAfter(text: string, { end }: Token, item: string): string {
  const rest = text.slice(end)
  return text.slice(0, end) + rest.slice(0, rest.length - rest.trimStart().length) + item + rest
}

export function withoutEntry(text: string, entry: string): string {
  if (text.endsWith(wholeFile(entry))) return text.slice(0, -wholeFile(entry).length).replace(/\n$/, "")
  const tokens = tokensOf(text)
  const index = tokens.findIndex((token) => token.text === JSON.stringify(entry) && token.depth === 2)
  const [key, token, next] = [tokens[index - 2], tokens[index], tokens[index + 1]]
  if (!token) return text
  if (key && text.startsWith(wholeKey(entry), key.start))
    return cut(text, key.start, key.start + wholeKey(entry).length)
  const withoutComma = next?.text === "," ? text.slice(0, next.start) + text.slice(next.end) : text
  return cut(withoutComma, token.start, token.end)
}

/** The space before the item goes too, unless it ends a comment that would then swallow the rest of the line. */
function cut(text: string, start: number, end: number): string {
  const before = text.slice(0, start)
  const endsInComment = before.trimEnd().match(TOKEN)?.at(-1)?.startsWith("//")
  return (endsInComment ? before : before.trimEnd()) + text.slice(end)
}
