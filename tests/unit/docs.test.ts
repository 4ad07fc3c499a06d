// The manual's links lead somewhere, its examples load, and it names every option.
import { expect, test } from "bun:test"
import { existsSync, readFileSync } from "node:fs"
import { dirname, join } from "node:path"
import { BUDGET_NAMES, BUDGETS } from "../../lib/budget/budgets.ts"
import { loadConfig } from "../../lib/config/layers.ts"
import { keysOf, SPECS } from "../../lib/options.ts"
import { repo } from "../support/home.ts"
import { schemaText } from "../support/schemas.ts"

const PAGES = ["README.md", "CHANGELOG.md", ...new Bun.Glob("docs/*.md").scanSync(repo)]
const PLUGINS = Object.keys(SPECS)

const read = (page) => readFileSync(join(repo, page), "utf8")
const found = (text, pattern) => [...text.matchAll(pattern)].map(([, part]) => part)
const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replaceAll(" ", "-")
    .replace(/[^\w-]/g, "")

const keysIn = (node) =>
  node && typeof node === "object"
    ? [...Object.keys(node.properties ?? {}), ...Object.values(node).flatMap(keysIn)]
    : []

test.each(PAGES)("every link in %s leads to a file and a heading", (page) => {
  const broken = found(read(page), /\]\((?!https:)([^)]+)\)/g).filter((link) => {
    const [file, anchor] = link.split("#")
    const target = file ? join(dirname(page), file) : page
    if (!existsSync(join(repo, target))) return true
    return (
      anchor &&
      !found(read(target), /^#+ (.*)/gm)
        .map(anchorOf)
        .includes(anchor)
    )
  })
  expect(broken).toEqual([])
})

test.each(PLUGINS)("every option of %s is documented", (plugin) => {
  const text = [`docs/${plugin}.md`, "docs/config.md", "docs/team.md"].map(read).join()
  const named = new Set(found(text, /`([^`\n]+)`/g).flatMap((code) => code.split(/[^\w$]+/)))
  expect(keysIn(JSON.parse(schemaText(plugin))).filter((key) => !named.has(key))).toEqual([])
})

test.each(BUDGET_NAMES)("the table of budgets has the defaults of %s", (name) => {
  const { warn, hard } = BUDGETS[name]
  expect(read("docs/tripwire.md")).toMatch(new RegExp(`^\\|[^|]*\`${name}\`[^|]*\\| ${warn} \\| ${hard} \\|`, "m"))
})

test("every example of a config file loads with no problem", () => {
  const nowhere = process.env.XDG_CONFIG_HOME
  const place = { configDirectory: nowhere, worktree: nowhere, directory: nowhere }
  const pages = ["README.md", ...PLUGINS.map((plugin) => `docs/${plugin}.md`)]
  const examples = pages.flatMap((page) => found(read(page), /^(\{.*\})$/gm))
  expect(examples.length).toBeGreaterThan(5)
  for (const options of examples.map((example) => JSON.parse(example))) {
    const plugin = PLUGINS.find((one) => Object.keys(options).every((key) => keysOf(one).includes(key)))
    expect({ options, problems: loadConfig(SPECS[plugin], { ...place, options }, {}).problems }).toEqual({
      options,
      problems: [],
    })
  }
})
