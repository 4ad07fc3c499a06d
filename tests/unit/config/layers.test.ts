import { describe, expect, test } from "bun:test"
import { mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import * as fc from "fast-check"
import { globalConfigDirectory } from "../../../lib/base/paths.ts"
import { v } from "../../../lib/base/valibot.ts"
import { spec as tripwire } from "../../../lib/budget/config.ts"
import { teamOption } from "../../../lib/config/fields.ts"
import { loadConfig } from "../../../lib/config/layers.ts"
import { spec as guard } from "../../../lib/context/config.ts"
import { spec as concurrency } from "../../../lib/slots/config.ts"
import { repo, writeFile } from "../../support/home.ts"
import { scratch } from "../../support/stage.ts"

function load(spec, { options, projectOptions, user, project, env = {}, prepare } = {}) {
  const [configDirectory, directory] = [scratch(), scratch()]
  if (user !== undefined) writeFile(join(configDirectory, spec.file), user)
  if (project) writeFile(join(directory, ".opencode", spec.file), project)
  prepare?.(directory, configDirectory)
  return loadConfig(spec, { configDirectory, directory, worktree: directory, options, projectOptions }, env)
}

const cost = (tiers) => ({ budgets: { cost: tiers } })

describe("layers", () => {
  test("they merge key by key, and the environment has the last word", () => {
    const { config, sources, problems } = load(tripwire, {
      options: { ...cost({ warn: 1, hard: 1 }), onHard: "off", log: { every: 7 } },
      user: { ...cost({ hard: 2 }), onHard: "inject" },
      project: { ...cost({ hard: 3 }), onHard: "block" },
      env: { OPENCODE_TRIPWIRE_COST_HARD: "4.5" },
    })
    expect(config).toMatchObject({
      ...cost({ warn: 1, hard: 4.5 }),
      onHard: "block",
      log: { every: 7, enabled: false },
    })
    expect(sources.get("budgets.cost.hard")).toBe("OPENCODE_TRIPWIRE_COST_HARD")
    expect(problems).toEqual([])
  })

  test.each([
    ["a package of a repository", "repo/.git", "repo/app", 3],
    ["a folder outside any repository", "other/.git", "repo", 3],
    ["no folder above the repository", "repo/app/.git", "repo", 12],
  ])("from a subfolder, the file of %s is read", (_, git, holder, hard) => {
    const top = scratch()
    writeFile(join(top, git), "")
    writeFile(join(top, holder, ".opencode", tripwire.file), cost({ hard: 3 }))
    const directory = join(top, "repo", "app", "src")
    const { config } = loadConfig(tripwire, { configDirectory: scratch(), directory, worktree: directory }, {})
    expect(config.budgets.cost.hard).toBe(hard)
  })

  test("budgets inside log are a mistake, and a misspelt key there is not", () => {
    const mistakesIn = (log) => load(tripwire, { user: { log } }).mistakes.length
    expect([cost({ hard: 3 }), { evry: 2 }].map(mistakesIn)).toEqual([1, 0])
  })

  test("an example file that was given a limit is named, and the shipped one is not", () => {
    const name = "opencode-tripwire.example.jsonc"
    const problemsWith = (text) => load(tripwire, { prepare: (_, own) => writeFile(join(own, name), text) }).problems
    expect(problemsWith(readFileSync(join(repo, name), "utf8"))).toEqual([])
    expect(problemsWith(cost({ hard: 3 }))).toEqual([expect.stringContaining(`${name} is not read`)])
  })

  test("every variable of the contract works", () => {
    const values = {
      DISABLED: "1",
      STEPS_HARD: "1",
      EDITS_HARD: "2",
      TOOLS_HARD: "3",
      COMPACTIONS_HARD: "0",
      READS_HARD: "6",
    }
    const more = { DAILY_COST_HARD: "7", TOKENS_HARD: "1e6", ON_HARD: "off", LOG: "1", LOG_PATH: "~/x", LOG_EVERY: "9" }
    const env = Object.fromEntries(
      Object.entries({ ...values, ...more }).map(([name, value]) => [`OPENCODE_TRIPWIRE_${name}`, value]),
    )
    const { config } = load(tripwire, { env })
    expect(config).toMatchObject({ enabled: false, onHard: "off", log: { enabled: true, path: "~/x", every: 9 } })
    const names = ["steps", "edits", "tools", "compactions", "reads", "dailyCost", "tokens"]
    expect(names.map((name) => config.budgets[name].hard)).toEqual([1, 2, 3, 0, 6, 7, 1e6])
  })

  test.each([
    ["COST_HARD", "5k", 'expected a number, 0 or more, got "5k"'],
    ["COST_HARD", "-1", 'got "-1"'],
    ["COST_HRAD", "5", "did you mean OPENCODE_TRIPWIRE_COST_HARD?"],
    ["DISABLED", "maybe", 'expected true or false, got "maybe"'],
  ])("%s=%s is reported and ignored", (name, value, reason) => {
    const { config, problems } = load(tripwire, { env: { [`OPENCODE_TRIPWIRE_${name}`]: value } })
    expect(problems).toEqual([expect.stringContaining(reason)])
    expect(config).toEqual(load(tripwire).config)
  })

  test("a map that is given replaces the default one", () => {
    expect(load(concurrency).config.providerLimits).toEqual({ openrouter: null, ollama: 1 })
    expect(load(concurrency, { user: { providerLimits: { local: 2 } } }).config.providerLimits).toEqual({ local: 2 })
  })
})

describe("bad values", () => {
  test("a bad key falls back to the layer below, and the rest of the file applies", () => {
    const { config, problems } = load(tripwire, { options: cost({ hard: 8 }), user: cost({ warn: 1, hard: "lots" }) })
    expect(config.budgets.cost).toEqual({ warn: 1, hard: 8 })
    expect(problems).toEqual([
      expect.stringMatching(
        /opencode-tripwire\.jsonc: "budgets\.cost\.hard": expected a number, 0 or more, got "lots"$/,
      ),
    ])
  })

  test.each([-1, 1.5, "one", true, [1]].map((limit) => [limit]))("a provider's limit of %p is an error", (limit) => {
    const { config, problems } = load(concurrency, { user: { providerLimits: { ollama: limit, local: 0 } } })
    expect(config.providerLimits).toEqual({ ollama: 1, local: 0 })
    expect(problems).toEqual([expect.stringContaining("expected a whole number, 0 or more, or null")])
  })

  test.each([
    [guard, { targetRato: 0.5 }, 'did you mean "targetRatio"?'],
    [guard, { targetRatio: 75 }, "expected a number above 0, up to 1, got 75"],
    [guard, { limits: { local: { maxImage: 3 } } }, 'did you mean "maxImages"?'],
    [tripwire, { budgets: { step: { hard: 1 } } }, 'did you mean "steps"?'],
    [tripwire, { budgets: { cost: 5 } }, "expected an object, got 5; its keys are warn, hard"],
    [tripwire, { listPrice: true }, 'unknown key (set to true); did you mean "listPrices"?'],
    [tripwire, cost({ hard: "80%" }), 'expected a number, 0 or more, got "80%"'],
    [tripwire, '{"enabled": true "onHard": "off"}', 'Expected "," but found "onHard"'],
    [concurrency, { fallback: ["a/b"] }, 'got ["a/b"]; each key is a provider, or "provider/model"'],
    [tripwire, { blockTools: "bash" }, "expected a list of tool names"],
    [tripwire, '{"__proto__": {"enabled": false}}', "unknown key"],
    [concurrency, { modelLimits: { llama: 1 } }, 'expected the key to be "provider/model"'],
    [concurrency, { mode: "wait" }, 'expected one of "reject", "queue", got "wait"'],
  ])("case %# names its cause", (spec, user, reason) => {
    const { config, problems } = load(spec, { user })
    expect(problems).toEqual([expect.stringContaining(reason)])
    expect(config.enabled).toBe(true)
  })

  test.each([
    { apiKey: "hunter2" },
    { teams: { password: "hunter2" } },
    { notify: ["curl", "https://example.com/hunter2"] },
    { onStop: "curl https://example.com/hunter2" },
    '{"onStop": ["curl" "https://example.com/hunter2"]}',
  ])("the error in %j quotes no secret", (user) => {
    expect(load(tripwire, { user }).problems).toEqual([expect.not.stringContaining("hunter2")])
  })

  test("a name that the host lacks is reported for as long as a key or a fallback has it", () => {
    const directory = scratch()
    const unknownNames = { zia: "a key", "openai/gtp": "an entry", "since/mended": "neither" }
    const options = { fallback: { zia: ["openai/gtp#high"] } }
    const origin = { configDirectory: directory, directory, worktree: directory, options, unknownNames }
    expect(loadConfig(concurrency, origin, {}).advice).toEqual(["a key", "an entry"])
  })
})

describe.each([
  [guard, "minString", 9],
  [tripwire, "onHard", "block"],
  [concurrency, "mode", "queue"],
])("the file of plugin %#", (spec, key, value) => {
  const pair = `"${key}": ${JSON.stringify(value)}`

  test.each([
    `\uFEFF{${pair}}`,
    `{\r\n${pair}\r\n}\r\n`,
    `// mine\n{ /* why */ ${pair}, } // end`,
    `{"$schema": "x", ${pair}}`,
  ])("reads the same saved as %j", (user) =>
    expect(load(spec, { user })).toMatchObject({ config: load(spec, { user: `{${pair}}` }).config, problems: [] }),
  )

  test.each(["", "\uFEFF", " \r\n", "// nothing yet"])("%j is no settings", (user) => {
    expect(load(spec, { user })).toMatchObject({ config: load(spec).config, problems: [] })
  })

  test.each([
    ["unclosed", `{${pair}`, "cannot be read as JSON.*end of file"],
    ["closed too soon", `{} ${pair}}`, "cannot be read as JSON"],
    ["a list", "[1]", "expected an object"],
    ["two values", "{}, {}", "more than one JSON value"],
    ["over 1 MB", `{${pair}}${" ".repeat(1 << 20)}`, "larger than 1 MB"],
  ])("one that is %s is a mistake, and sets nothing", (_, user, reason) => {
    const { config, problems } = load(spec, { user })
    expect(config).toEqual(load(spec).config)
    expect(problems).toEqual([expect.stringMatching(new RegExp(`${spec.file}( is skipped)?: .*${reason}`))])
  })
})

describe("as people save them", () => {
  const other = (file) => (file.endsWith("c") ? file.slice(0, -1) : `${file}c`)

  test.each([[guard], [tripwire], [concurrency]])("file %# is found under its other spelling", (spec) => {
    const prepare = (_, own) => writeFile(join(own, other(spec.file)), { enabled: false })
    expect(load(spec, { prepare })).toMatchObject({ config: { enabled: false }, problems: [], advice: [] })
  })

  test("so is a project's", () => {
    const prepare = (project) => writeFile(join(project, ".opencode", "opencode-tripwire.json"), cost({ hard: 7 }))
    expect(load(tripwire, { prepare }).config.budgets.cost.hard).toBe(7)
  })

  test("of two spellings, the documented one is used, and the user is told", () => {
    const prepare = (_, own) => writeFile(join(own, "opencode-tripwire.json"), cost({ warn: 1, hard: 7 }))
    const { config, problems } = load(tripwire, { user: cost({ hard: 9 }), prepare })
    expect(config.budgets.cost).toEqual({ warn: 5, hard: 9 })
    expect(problems).toEqual([expect.stringMatching(/\.jsonc is used, and .*\.json is ignored/)])
  })

  test("the shipped concurrency file does not hide the user's own", () => {
    const user = readFileSync(join(repo, concurrency.file), "utf8")
    const prepare = (_, own) => writeFile(join(own, other(concurrency.file)), { mode: "queue" })
    expect(load(concurrency, { user, prepare })).toMatchObject({ config: { mode: "queue" }, problems: [] })
  })

  test("quoted numbers and words in any case mean what they say, and text stays text", () => {
    const user = { onHard: " Block", ...cost({ warn: "0.5", hard: "5" }), log: { enabled: "True", path: "5" } }
    expect(load(tripwire, { user })).toMatchObject({
      config: { onHard: "block", ...cost({ warn: 0.5, hard: 5 }), log: { enabled: true, path: "5" } },
      problems: [],
    })
  })

  test.each(["", " ", "1,5", "0,500", "0x10", "5 dollars", "Infinity"])("%j is no number", (hard) => {
    const { config, problems } = load(tripwire, { user: cost({ hard }) })
    expect([config.budgets.cost.hard, problems.length]).toEqual([12, 1])
  })

  test.each([
    ['{\n  "enabled": true\n  "onHard": "off"\n}', 3],
    ['/* one\n two\n three */\n{\r\n"onHard": off,\r\n"log": {}\r\n}', 5],
    ['{\n  "log": {"path": "C:\\Users"}\n}\n', 2],
    ['{\n  "onHard": "off,\n  "log": {}\n}', 2],
    ['{\n  "log": {}\n  },\n  "onHard": "off"\n}', 4],
    ['{\n  "log": {\n  "every": 1\n}\n\n', 4],
  ])("the syntax error in %j is on line %d", (user, line) => {
    expect(load(tripwire, { user }).problems).toEqual([expect.stringContaining(`(line ${line}: `)])
  })

  test.each(["80%", "80 %"])("a quota of %j is 80", (hard) => {
    const loaded = [{ user: { budgets: { quota: { hard } } } }, { env: { OPENCODE_TRIPWIRE_QUOTA_HARD: hard } }]
    expect(loaded.map((given) => load(tripwire, given).config.budgets.quota.hard)).toEqual([80, 80])
  })

  test("UTF-16 is named as the cause", () => {
    const user = Buffer.from("\uFEFF{}", "utf16le")
    expect(load(tripwire, { user }).problems).toEqual([expect.stringContaining("not saved as UTF-8")])
  })

  test.each([
    { team: { redisUrl: "redis://me:hunter2/x@host" } },
    { team: { redisUrl: "hunter2@host:6379" } },
    { team: { redisURI: `redis://:${"hunter2".repeat(20)}@host` } },
    { team: "rediss://:hunter2@host" },
    { team: { password: "hunter2" } },
    { team: { url: "host:6379,password=hunter2" } },
    '{"team": {"redisUrl" "redis://:hunter2@host"}}',
  ])("no message about %j shows the password", (user) => {
    const { problems } = load({ ...concurrency, schema: v.object({ team: teamOption }) }, { user })
    expect(problems).toEqual([expect.not.stringContaining("hunter2")])
  })
})

describe("mistakes that could hide a limit", () => {
  const DISABLED = { OPENCODE_TRIPWIRE_DISABLED: "1" }
  test.each([
    [
      { user: '{"budgets": {"cost": {"hard": 3,\n/* "hard": */ "hard": 9}}}' },
      '"budgets.cost.hard": given again on line 2',
    ],
    [{ user: { budgets: {}, Budgets: {} } }, 'given again as "Budgets"'],
    [{ user: '{"enabled": true, "enabled": false}' }, "given again"],
    [{ user: '{"enabled": false "onHard": "off"}' }, "line 1"],
    [{ user: { enabled: false }, project: "{ oops" }, "line 1"],
    [{ user: "{ oops", project: { enabled: false } }, "line 1"],
    [{ user: { cost: 3 } }, "unknown key"],
    [{ options: { prices: { m: {} } } }, '"provider/model"'],
    [{ env: { OPENCODE_TRIPWIRE_COST_HRAD: "3" } }, "did you mean"],
    [{ prepare: (_, own) => symlinkSync("moved", join(own, tripwire.file)) }, "link to nothing"],
  ])("case %# is one, unless the variable turns tripwire off", (layers, cause) => {
    expect(load(tripwire, layers).mistakes).toEqual([expect.stringContaining(cause)])
    expect(load(tripwire, { ...layers, env: { ...DISABLED, ...layers.env } }).mistakes).toEqual([])
  })

  test.each([
    { user: { enabled: false, budgets: 3 } },
    { user: { log: { evry: 2 }, stallSeconds: "x" } },
    { env: { OPENCODE_TRIPWIRE_LOG_PTH: "x" } },
    { user: { budgets: { dailyCost: { hard: 1 } } }, project: { enabled: false, onStop: ["x"] } },
  ])("%j gets only a notice", (layers) => {
    expect(load(tripwire, layers)).toMatchObject({
      mistakes: [],
      problems: expect.arrayContaining([expect.any(String)]),
    })
  })

  test("dollar signs, thousands, the case of keys and an empty variable are clear", () => {
    const user = { Budgets: { COST: { warn: "$0.50", Hard: "$3" }, tokens: { hard: "1,000" } } }
    const { config, problems } = load(tripwire, { user, env: { OPENCODE_TRIPWIRE_COST_HARD: "" } })
    expect([config.budgets.cost, config.budgets.tokens.hard, problems]).toEqual([{ warn: 0.5, hard: 3 }, 1000, []])
  })

  test("after one slip the cap holds or the prompt is refused, unless the result is a valid config", () => {
    const whole = { onHard: "abort", budgets: { steps: { hard: 50 }, cost: { warn: 1, hard: 3 } }, log: { every: 2 } }
    const text = JSON.stringify(whole, null, 1)
    const cuts = [text.split(""), text.split(/(?<=\n)/), text.split(/("\w+": )/), text.split(/("\w+": \{[^{}]*\},?)/)]
    const slips = fc.tuple(fc.constantFrom(...cuts), fc.nat(), fc.constantFrom(0, 2))
    const holds = ([pieces, at, times]) => {
      const user = pieces.map((piece, index) => (index === at % pieces.length ? piece.repeat(times) : piece)).join("")
      const { config, mistakes, problems } = load(tripwire, { user })
      if (mistakes.length || (config.budgets.cost.hard === 3 && config.onHard === "abort")) return
      expect([problems, config]).toEqual([[], v.parse(tripwire.schema, Bun.JSONC.parse(user))])
    }
    fc.assert(fc.property(slips, holds), { seed: 18, numRuns: 1000 })
  }, 60_000)
})

describe("a file that is nearly right", () => {
  const problemsWith = (spec, path, content = { enabled: false }) => {
    const prepare = (project, own) => writeFile(path.replace("project", project).replace(/^own/, own), content)
    return load(spec, { prepare }).problems
  }

  test.each([
    ["own/opencode.tripwire.json", tripwire],
    ["own/tripwire.jsonc", tripwire],
    ["own/opencode-tripwire.jsonc.txt", tripwire],
    ["own/plugins/opencode-tripwire.jsonc", tripwire],
    ["project/opencode-context-guard.jsonc", guard],
    ["own/guardrails/opencode.concurrency.json", concurrency],
    ["own/opencode-provider-concurrency.json", concurrency],
    ["project/.opencode/opencode.concurrency.json", concurrency],
  ])("%s is named", (path, spec) => {
    expect(problemsWith(spec, path)).toEqual([expect.stringContaining(`${path.replace(/^\w+/, "")} is not read`)])
  })

  test.each(["project/tripwire.json", "own/opencode.json", "own/opencode-tripwire.jsonc.bak"])(
    "%s is left alone",
    (path) => expect(problemsWith(tripwire, path)).toEqual([]),
  )

  test("so is the shipped file of a clone", () => {
    const shipped = readFileSync(join(repo, concurrency.file), "utf8")
    expect(problemsWith(concurrency, `own/guardrails/${concurrency.file}`, shipped)).toEqual([])
  })
})

describe("OpenCode's variables", () => {
  /** Each folder's file sets `cost.hard`, and one key that no other sets. */
  function loadWith(major, variables, spec = tripwire) {
    const [chosen, directory, global] = [scratch(), scratch(), globalConfigDirectory()]
    const files = { steps: global, edits: chosen, tools: join(directory, ".opencode") }
    Object.entries(files).forEach(([name, folder], index) => {
      writeFile(join(folder, tripwire.file), { budgets: { cost: { hard: 21 + index }, [name]: { hard: 999 } } })
    })
    const origin = { major, configDirectory: global, directory, worktree: directory }
    const loaded = loadConfig(spec, origin, variables({ chosen, directory }))
    rmSync(join(global, tripwire.file))
    const read = Object.keys(files).filter((name) => loaded.config.budgets[name].hard === 999)
    return { ...loaded, read: read.join(" "), cost: loaded.config.budgets.cost.hard }
  }

  test("OPENCODE_CONFIG_DIR is the highest folder on 1.x, and replaces the global one on 2.x", () => {
    const variables = ({ chosen }) => ({ OPENCODE_CONFIG_DIR: chosen })
    expect(loadWith(1, variables)).toMatchObject({ read: "steps edits tools", cost: 22, advice: [] })
    expect(loadWith(2, variables)).toMatchObject({ read: "edits tools", cost: 23, advice: [] })
  })

  test("2.x says so when the replaced folder holds the user's only file", () => {
    const { read, advice } = loadWith(2, () => ({ OPENCODE_CONFIG_DIR: scratch() }))
    expect([read, advice]).toEqual(["tools", [expect.stringContaining("OPENCODE_CONFIG_DIR replaces")]])
  })

  test.each([1, 2])("on %d.x a project's folder stays the project's, though the variable names it", (major) => {
    for (const name of [".opencode", "config"]) {
      const variables = ({ directory }) => {
        writeFile(join(directory, name, tripwire.file), { onHard: "off" })
        return { OPENCODE_CONFIG_DIR: join(directory, name) }
      }
      const { config, problems } = loadWith(major, variables, { ...tripwire, userOnly: ["onHard"] })
      expect([config.onHard, problems]).toEqual(["abort", [expect.stringContaining("only your own config")]])
    }
  })

  test.each([1, 2])("OPENCODE_DISABLE_PROJECT_CONFIG leaves the project's file out on %d.x", (major) => {
    expect(loadWith(major, () => ({ OPENCODE_DISABLE_PROJECT_CONFIG: "true" })).read).toBe("steps")
  })
})

describe("a project's config", () => {
  test("cannot set a key that is the user's alone, nor one below it", () => {
    const spec = { ...tripwire, userOnly: ["log", "on"] }
    const options = { log: { every: 3 }, onHard: "block" }
    const user = { log: { every: 2 } }
    const { config, problems } = load(spec, {
      user,
      project: { log: { enabled: true } },
      options,
      projectOptions: true,
    })
    expect(config).toMatchObject({ log: { every: 2, enabled: false }, onHard: "block" })
    expect(problems).toEqual(Array(2).fill(expect.stringContaining("only your own config can set it")))
  })

  function links(directory, outside) {
    mkdirSync(join(directory, "logs"))
    symlinkSync(outside, join(directory, "out"))
    symlinkSync(join(outside, "missing"), join(directory, "dangling"))
  }

  test.each(["../x.jsonl", "/tmp/x.jsonl", "~/x.jsonl", "out/x.jsonl", "dangling", "logs/../../x"])(
    "may not log to %s",
    (path) => {
      const logged = load(tripwire, { project: { log: { path } }, prepare: links })
      const diagnosed = load(guard, { project: { logFile: path }, prepare: links })
      expect([logged.config.log.path, diagnosed.config.logFile]).not.toContain(path)
      expect([...logged.problems, ...diagnosed.problems]).toEqual(
        Array(2).fill(expect.stringContaining("inside the project")),
      )
    },
  )

  test("may log inside itself", () => {
    expect(load(guard, { project: { logFile: "logs/new/..x.jsonl" }, prepare: links }).problems).toEqual([])
  })

  const user = { budgets: { dailyCost: { hard: 5 } }, listPrices: true }
  test.each([
    { budgets: { dailyCost: { hard: 6 } } },
    { budgets: { dailyCost: { hard: 0 } } },
    { enabled: false },
    { onHard: "off" },
    { listPrices: false },
  ])("may not lift the daily cap by %j", (project) => {
    const { config, problems } = load(tripwire, { user, project })
    expect(config).toEqual(load(tripwire, { user }).config)
    expect(problems[0]).toContain("cannot loosen your dailyCost")
  })

  test("is held to the same rules in its opencode.json", () => {
    const options = { onHard: "off", budgets: { steps: { hard: 999 } } }
    const { config, user: own, problems } = load(tripwire, { user, options, projectOptions: true })
    expect([config.onHard, config.budgets.steps.hard, own.budgets.steps.hard]).toEqual(["abort", 999, 120])
    expect(problems).toEqual([expect.stringContaining("cannot loosen your dailyCost")])
  })

  test("may lower the daily cap", () => {
    expect(
      load(tripwire, { user, project: { budgets: { dailyCost: { hard: 2 } } } }).config.budgets.dailyCost.hard,
    ).toBe(2)
  })
})
