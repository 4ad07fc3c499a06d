import { afterEach, describe, expect, test } from "bun:test"
import { mkdirSync, rmSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"
import { globalConfigDirectory } from "../../../lib/base/paths.ts"
import { compactsByItself, configFolders, whoseOptions } from "../../../lib/config/opencode.ts"
import { writeFile } from "../../support/home.ts"
import { scratch } from "../../support/stage.ts"

const GLOBAL = join(globalConfigDirectory(), "opencode.json")
afterEach(() => rmSync(GLOBAL, { force: true }))

const CAP = { budgets: { dailyCost: { hard: 5 } } }
const LAX = { onHard: "off" }
const listing = (options, spec = "opencode-guardrails") => ({ plugin: [[spec, options]] })
const theirs = (userOptions) => ({ projectOptions: true, userOptions })

/** OpenCode runs in `app/src` of a project that holds `files`. */
function project(files = {}, major = 1) {
  const worktree = scratch()
  const directory = join(worktree, "app", "src")
  mkdirSync(directory, { recursive: true })
  for (const [name, content] of Object.entries(files)) writeFile(join(worktree, name), content)
  return { major, worktree, directory }
}

test.each([1, 2])("on %d.x, ~/.opencode is the user's own once OPENCODE_CONFIG_DIR names it", (major) => {
  const path = join(homedir(), ".opencode")
  const found = (env) => configFolders("/own", { ...project({}), major }, env, true).filter((one) => one.path === path)
  expect([{}, { OPENCODE_CONFIG_DIR: path }].flatMap(found).map(({ ofProject }) => ofProject)).toEqual([true, false])
})

describe("whose options", () => {
  test.each(["opencode.json", "app/opencode.jsonc", "app/src/.opencode/opencode.json"])(
    "those in %s are the project's, and the user's are found",
    (file) => {
      writeFile(GLOBAL, listing(CAP))
      expect(whoseOptions(LAX, project({ [file]: listing(LAX) }), {})).toEqual(theirs(CAP))
    },
  )

  test.each([
    ["by name", { plugins: [{ package: "opencode-guardrails@1", options: { verbose: true } }] }, { verbose: true }],
    ["by their keys", listing(CAP, "file:///srv/fork"), CAP],
    ["not in another plugin's entry", listing({ enabled: false }, "opencode-guardrails-extras"), {}],
    ["not beside a bare entry", { plugin: ["opencode-guardrails", ["opencode-tripwire", CAP]] }, {}],
  ])("the user's are known %s", (_, config, options) => {
    writeFile(GLOBAL, config)
    expect(whoseOptions(LAX, project({ "opencode.json": listing(LAX) }), {})).toEqual(theirs(options))
  })

  test("a later bare entry of the user's own does not erase them", () => {
    writeFile(GLOBAL, { ...listing(CAP), plugins: ["opencode-guardrails"] })
    expect(whoseOptions({}, project({}), {}).userOptions).toEqual(CAP)
  })

  test("a bare entry takes no other plugin's", () => {
    writeFile(GLOBAL, { plugin: ["./vendor/rails", ["other", { budgets: { daily: 5 } }]] })
    expect(whoseOptions({}, project({}), {})).toEqual({})
  })

  test("a project's bare entry does not erase them", () => {
    writeFile(GLOBAL, listing(CAP))
    expect(whoseOptions({}, project({ "opencode.json": { plugin: ["opencode-guardrails"] } }), {})).toEqual(theirs(CAP))
  })

  test("a project's are not disguised by {env:…}, nor by a file that only OpenCode can read", () => {
    const disguised = project({ "opencode.json": listing({ onHard: "off{env:NOTHING}" }) })
    const padded = project({ "opencode.json": JSON.stringify(listing(LAX)) + " ".repeat(1 << 20) })
    for (const place of [disguised, padded]) expect(whoseOptions(LAX, place, {})).toEqual(theirs({}))
  })

  test.each([1, 2])("nor by a variable that names the project's file or folder, on %d.x", (major) => {
    const place = project({ "ci/opencode.json": listing(LAX) }, major)
    const folder = join(place.worktree, "ci")
    for (const env of [{ OPENCODE_CONFIG_DIR: folder }, { OPENCODE_CONFIG: join(folder, "opencode.json") }]) {
      expect(whoseOptions(LAX, place, env)).toEqual(theirs({}))
    }
  })

  test.each([1, 2])("the user's stay the user's in a project that lists another plugin, on %d.x", (major) => {
    const place = project({ "opencode.json": { plugin: ["other"] } }, major)
    const folder = scratch()
    writeFile(join(folder, "hook"), 'say "done"\n')
    const text = `{"plugin": [["/srv/fork", {"onStop": ["{file:${join(folder, "hook")}}"], "limit": {env:LIMIT}}]]}`
    writeFile(join(folder, "opencode.json"), text)
    const ways = { _DIR: folder, "": join(folder, "opencode.json"), _CONTENT: text }
    for (const [suffix, value] of Object.entries(ways)) {
      const env = { LIMIT: "3", [`OPENCODE_CONFIG${suffix}`]: value }
      expect(whoseOptions({ onStop: ['say "done"'], limit: 3 }, place, env)).toEqual({})
    }
  })

  test("options from no file are the user's, unless the project lists plugins", () => {
    expect(whoseOptions(CAP, project({ "opencode.json": { model: "a/b" } }), {})).toEqual({})
  })
})

test("compaction.auto follows the layers of 2.x", () => {
  const [on, off] = [true, false].map((auto) => ({ compaction: { auto } }))
  const [plain, eager] = [project({}, 2), project({ "app/opencode.json": on }, 2)]
  const file = join(scratch(), "own.json")
  writeFile(file, off)
  expect([plain, eager].map((place) => compactsByItself(place, { OPENCODE_CONFIG: file }))).toEqual([false, true])
  expect(compactsByItself(eager, { OPENCODE_CONFIG_CONTENT: JSON.stringify(off) })).toBe(false)
  writeFile(GLOBAL, off)
  expect([{}, { OPENCODE_CONFIG_DIR: scratch() }].map((env) => compactsByItself(plain, env))).toEqual([false, true])
})
