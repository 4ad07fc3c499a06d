import { describe, expect, test } from "bun:test"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { readConfigFile } from "../../lib/config/file.ts"
import { loadConfig } from "../../lib/config/layers.ts"
import { keysOf, SPECS } from "../../lib/options.ts"
import { repo } from "../support/home.ts"
import { schemaPath, schemaText } from "../support/schemas.ts"

const SHIPPED = [
  ["context-guard", "opencode-context-guard.example.jsonc"],
  ["tripwire", "opencode-tripwire.example.jsonc"],
  ["provider-concurrency", "opencode.concurrency.json"],
]

const nowhere = process.env.XDG_CONFIG_HOME
const place = { configDirectory: nowhere, worktree: nowhere, directory: nowhere }
const nodesOf = (node) => (node && typeof node === "object" ? [node, ...Object.values(node).flatMap(nodesOf)] : [])

describe.each(SHIPPED)("%s", (plugin, file) => {
  test("the schema file is what `bun run schemas` writes", () => {
    expect(readFileSync(schemaPath(plugin), "utf8")).toBe(schemaText(plugin))
  })

  test("the schema flags unknown keys at every depth, requires none, and allows JSONC", () => {
    const schema = JSON.parse(schemaText(plugin))
    expect(schema).toMatchObject({ allowComments: true, allowTrailingCommas: true })
    expect(Object.keys(schema.properties)).toEqual(["$schema", ...keysOf(plugin)])
    for (const node of nodesOf(schema).filter((node) => node.properties)) {
      expect(node).toMatchObject({ additionalProperties: false, required: [] })
    }
  })

  test(`${file} names its schema, loads with no problem, and equals the defaults`, () => {
    const { config, problems, sources } = loadConfig(
      { ...SPECS[plugin], file },
      { ...place, configDirectory: repo },
      {},
    )
    expect(problems).toEqual([])
    const valuesSet = [...sources].filter(([key, source]) => source === join(repo, file) && key !== "$schema")
    if (file.includes("example")) expect(valuesSet).toEqual([])
    expect(config).toEqual(loadConfig(SPECS[plugin], place, {}).config)
    expect(join(repo, readConfigFile(join(repo, file)).value.$schema)).toBe(schemaPath(plugin))
  })
})

test.each(SHIPPED.slice(0, 2))("the %s example shows every key, and loads with each uncommented", (plugin, file) => {
  const options = Bun.JSONC.parse(readFileSync(join(repo, file), "utf8").replace(/^(\s*)\/\/ (?="[^"]+": )/gm, "$1"))
  expect(Object.keys(options).sort()).toEqual(["$schema", ...keysOf(plugin)].sort())
  expect(loadConfig(SPECS[plugin], { ...place, options }, {}).problems).toEqual([])
})
