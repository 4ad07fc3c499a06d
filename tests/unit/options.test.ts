import { expect, test } from "bun:test"
import { join } from "node:path"
import { loadConfig } from "../../lib/config/layers.ts"
import { keysOf, PLUGINS, SPECS, split } from "../../lib/options.ts"
import { writeFile } from "../support/home.ts"
import { scratch } from "../support/stage.ts"

/** What the three plugins make of the options, and all that the user is told. */
function load(options) {
  const folder = process.env.XDG_CONFIG_HOME
  const loaded = { problems: [] }
  for (const plugin of PLUGINS) {
    const place = { configDirectory: folder, worktree: folder, directory: folder, ...split(options, plugin) }
    const result = loadConfig(SPECS[plugin], place, {})
    loaded[plugin] = result.config
    loaded.problems = [...new Set([...loaded.problems, ...result.problems])]
  }
  return loaded
}

test.each([
  [{ budget: {} }, 1],
  [{ maxDollars: 3 }, 1],
  [{ tripwire: false }, 1],
  [{ targetRato: 0.5 }, 0],
  [{ providerLimits: {} }, 0],
])("%j holds %d mistakes that could hide a cap", (options, count) => {
  expect(split(options, "tripwire").mistakes).toHaveLength(count)
})

test.each([
  '{"plugin": [["opencode-guardrails", {"budgets": {"cost": {"hard": 3}}, "budgets": {}}]]}',
  '{"plugins": [{"package": "opencode-guardrails", "options": {"budgets": {"cost": {"hard": 3}}, "budgets": {}}}]}',
])("a key given twice in %s is a mistake", (text) => {
  const directory = scratch()
  writeFile(join(directory, "opencode.json"), text)
  const { mistakes } = split({ budgets: {} }, "tripwire", { directory, worktree: directory })
  expect(mistakes).toEqual([expect.stringContaining('budgets": given again on line 1')])
})

test("flat keys reach the plugin that knows them", () => {
  const loaded = load({ targetRatio: 0.6, budgets: { cost: { hard: 8 } } })
  expect(loaded["context-guard"].targetRatio).toBe(0.6)
  expect(loaded.tripwire.budgets.cost).toEqual({ warn: 5, hard: 8 })
  expect(loaded.problems).toEqual([])
})

test("enabled is the only flat key that clashes, and it is the guard's", () => {
  expect(keysOf("tripwire").filter((key) => keysOf("context-guard").includes(key))).toEqual(["enabled"])
  const loaded = load({ enabled: false, "provider-concurrency": { enabled: false } })
  expect(PLUGINS.map((plugin) => loaded[plugin].enabled)).toEqual([false, true, false])
})

test("a section beats a flat key, key by key and in either order", () => {
  const flat = { budgets: { cost: { warn: 1, hard: 8 }, steps: { hard: 9 } }, blockTools: ["bash", "edit"] }
  const section = { tripwire: { budgets: { cost: { hard: 3 } }, blockTools: ["write"] } }
  for (const options of [Object.assign({}, flat, section), Object.assign({}, section, flat)]) {
    expect(load(options).tripwire).toMatchObject({
      budgets: { cost: { warn: 1, hard: 3 }, steps: { hard: 9 } },
      blockTools: ["write"],
    })
  }
})

test.each([
  [{ targetRato: 0.5 }, '"targetRato": unknown key; did you mean "targetRatio"?'],
  [{ budget: {} }, 'did you mean "budgets"?'],
  [{ contextGuard: {} }, 'did you mean "context-guard"?'],
  [{ providerLimits: {} }, 'did you mean "providerLimits" in the section "provider-concurrency"?'],
  [{ constructor: 1 }, "or a section: context-guard, tripwire, provider-concurrency"],
  [JSON.parse('{"__proto__": {"enabled": false}}'), '"__proto__": unknown key'],
  [{ tripwire: false }, '"tripwire": expected an object, got false'],
  [{ tripwire: { onHrad: "off" } }, 'did you mean "onHard"?'],
  [{ budgets: { cost: { hard: "lots" } } }, '"budgets.cost.hard": expected a number'],
])("%j gets one message, and the other keys still apply", (options, message) => {
  const loaded = load({ ...options, onHard: "block", verbose: true })
  expect(loaded.problems).toEqual([expect.stringContaining(message)])
  expect(loaded.tripwire.onHard).toBe("block")
  expect(loaded["context-guard"]).toMatchObject({ enabled: true, verbose: true })
})
