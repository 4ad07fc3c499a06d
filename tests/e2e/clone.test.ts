import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { VERSION } from "../../lib/base/process.ts"
import { copyCheckout, repo, writeFile } from "../support/home.ts"
import { commandHome, filesIn, git, makeUpstream } from "../support/upstream.ts"

setDefaultTimeout(60_000)

const CONCURRENCY = "opencode.concurrency.json"
const OWN_FILES = {
  "opencode.json": "{}\r\n",
  "opencode-tripwire.jsonc": "// mine",
  "plugins/mine.ts": "export {}",
  "tui.json": "{}",
}
const EDITS = { [CONCURRENCY]: '{"mode": "queue"}\r\n', "package.json": '{"dependencies": {"a": "1"}}' }
const UI = "./plugins/guardrails-ui/tui.ts"
const OWN_UI = { "tui.jsonc": '// Mine\r\n{\r\n\t"plugin": ["other"] // too\r\n}' }
const newer = (text) => `${text}// newer\n`

/** A clone as the config directory or, if `nested`, inside it. `files` are the user's. */
function cloned({ nested, files = OWN_FILES } = {}) {
  const home = commandHome()
  const upstream = makeUpstream(join(home.home, "upstream"))
  const from = nested ? join(home.config, "guardrails") : home.config
  const clone = () => git(home.home, "clone", "-q", upstream.url, from)
  const write = (some) => Object.entries(some).map(([file, text]) => writeFile(join(home.config, file), text))
  // The clone finds valibot above it, and need not fetch it.
  symlinkSync(join(repo, "node_modules"), join(home.home, "node_modules"))
  clone()
  write(files)
  return {
    ...home,
    upstream,
    from,
    clone,
    write,
    read: (file) => readFileSync(join(home.config, file), "utf8"),
    run: (command) => home.guardrails([command], { from }),
  }
}

describe("install", () => {
  test("writes the shims, the concurrency file and the UI's entry, and can be repeated", async () => {
    using home = cloned({ nested: true })
    expect(home.json(["install"], home).written).toHaveLength(6)
    expect(home.read("plugins/tripwire.ts")).toBe('export { default } from "../guardrails/plugins/tripwire.ts"\n')
    expect(Bun.JSONC.parse(home.read("tui.jsonc"))).toEqual({ plugin: [UI] })
    expect(existsSync(join(home.config, JSON.parse(home.read(CONCURRENCY)).$schema))).toBe(true)
    expect(home.json(["install"], home)).toEqual({ ok: true, written: [], problems: [] })
  })

  test("fails, as doctor does, if valibot cannot be fetched", () => {
    using home = cloned({ nested: true })
    rmSync(join(home.home, "node_modules"))
    writeFile(join(home.from, "node_modules"), "a file, where the fetch needs a folder")
    for (const command of ["install", "doctor"]) {
      const result = home.guardrails([command], home)
      expect(result).toEqual({ code: 1, stdout: "", stderr: expect.stringContaining("valibot could not be installed") })
    }
  })

  test("names an entry of a separate plugin, as doctor does, and says where its options go", () => {
    const others = ["tripwire", "-opencode-tripwire", "opencode-tripwire-ui", "/home/tripwire/mine"]
    const plugin = [["opencode-tripwire@1", { budgets: {} }], "@a/context-guard", ...others]
    using home = cloned({ nested: true, files: { "opencode.json": { plugin } } })
    for (const command of ["install", "doctor"]) {
      expect(home.json([command], home).problems).toEqual(
        ["tripwire", "context-guard"].map((name) => expect.stringContaining(join(home.config, `opencode-${name}`))),
      )
    }
  })

  test("works through a plugins/ that is a symbolic link", async () => {
    using home = cloned({ nested: true, files: {} })
    mkdirSync(join(home.home, "dotfiles"))
    symlinkSync(join(home.home, "dotfiles"), join(home.config, "plugins"))
    expect(home.run("install").code).toBe(0)
    expect((await import(join(home.config, "plugins", "tripwire.ts"))).default.id).toBe("tripwire")
    expect((await import(join(home.config, UI))).default.id).toBe("guardrails-ui")
    expect(home.run("uninstall").code).toBe(0)
    expect([readdirSync(home.config), readdirSync(join(home.home, "dotfiles"))]).toEqual([["plugins"], []])
  })

  test.each(["plugins/provider-concurrency.ts", "plugins/tripwire.js"])("changes nothing if %s is there", (file) => {
    const files = { ...OWN_FILES, [file]: "earlier" }
    using home = cloned({ nested: true, files })
    expect(home.run("install")).toMatchObject({ code: 1, stdout: expect.stringContaining(join(home.config, file)) })
    expect(filesIn(home.config)).toEqual(files)

    rmSync(join(home.config, file))
    home.clone()
    expect(home.run("install").code).toBe(0)
  })

  test("a broken tui.jsonc is left alone and named, and the guards are installed", () => {
    const files = { "tui.jsonc": '{ "theme": ' }
    using home = cloned({ nested: true, files })
    expect(home.run("install")).toMatchObject({ code: 0, stdout: expect.stringContaining(`add "${UI}" to its`) })
    expect(filesIn(home.config)).toMatchObject({ ...files, "plugins/tripwire.ts": expect.any(String) })
  })

  test("follows OPENCODE_CONFIG_DIR", () => {
    using home = cloned()
    const from = join(home.home, "other", "guardrails")
    git(home.home, "clone", "-q", home.upstream.url, from)
    const env = { OPENCODE_CONFIG_DIR: join(home.home, "other") }
    expect(home.json(["install"], { from, env }).written).toContain(join(home.home, "other", "plugins", "tripwire.ts"))
    expect(home.json(["uninstall"], { from: home.from, env }).ok).toBe(true)
  })

  test("a refusal keeps a clone that is in use, or holds a file of the user's", () => {
    using home = cloned({ nested: true })
    home.run("install")
    home.write({ "plugins/tripwire.ts": "mine" })
    expect(home.json(["install"], home)).toMatchObject({ ok: false, cloneRemoved: false })

    rmSync(join(home.config, "plugins"), { recursive: true })
    home.write({ "plugins/tripwire.ts": "mine", "guardrails/notes.txt": "mine" })
    expect(home.run("install").code).toBe(1)
    expect(home.read("guardrails/notes.txt")).toBe("mine")
  })
})

describe("update", () => {
  const edited = { [CONCURRENCY]: (text) => text.replace("600000", "1"), "package.json": (text) => `${text}\n` }

  test("keeps edited files and a deleted plugin, though upstream changed them too", () => {
    using home = cloned({ files: { ...OWN_FILES, ...EDITS } })
    rmSync(join(home.config, "plugins", "tripwire.ts"))
    for (const round of [1, 2]) {
      home.upstream.release({
        ...edited,
        [CONCURRENCY]: newer,
        "plugins/tripwire.ts": newer,
        "lib/ui/layout.ts": newer,
      })
      expect(home.run("update")).toMatchObject({ code: 0, stdout: expect.stringContaining("Updated from") })
      expect(home.read("lib/ui/layout.ts")).toEndWith("// newer\n".repeat(round))
      expect(filesIn(home.config)).toMatchObject({ ...OWN_FILES, ...EDITS })
      expect(existsSync(join(home.config, "plugins", "tripwire.ts"))).toBe(false)
    }
    expect(home.run("update").stdout).toContain("Already up to date")
  })

  test("names both versions and the changelog, though the user's package.json has no version", () => {
    using home = cloned({ files: EDITS })
    const commit = () => git(home.from, "rev-parse", "--short", "HEAD")
    const before = commit()
    home.upstream.release({ "package.json": (text) => text.replace(VERSION, "9.0.0") })
    const { stdout } = home.run("update")
    expect(stdout).toContain(`Updated from ${VERSION} (${before}) to 9.0.0 (${commit()}).`)
    expect(stdout).toContain(join(home.from, "CHANGELOG.md"))
  })

  test("keeps an edited tui.jsonc, and a later uninstall is not misled by an older .gitignore", () => {
    using home = cloned({ files: OWN_UI })
    home.write({ ".gitignore": `${home.read(".gitignore")}mine\n` })
    home.upstream.release({ "tui.jsonc": newer, "new.ts": newer, ".gitignore": (text) => `${text}!/new.ts\n` })
    expect(home.json(["update"], home).kept).toEqual([".gitignore", "tui.jsonc"])
    expect(home.run("uninstall").code).toBe(0)
    expect(filesIn(home.config)).toEqual({ ...OWN_UI, ".gitignore": expect.stringContaining("mine") })
  })

  test("a nested clone's concurrency file follows upstream until it is edited", () => {
    using home = cloned({ nested: true })
    home.run("install")
    home.upstream.release(edited)
    home.run("update")
    expect(JSON.parse(home.read(CONCURRENCY)).staleLeaseMs).toBe(1)

    home.write(EDITS)
    home.upstream.release({ [CONCURRENCY]: newer })
    expect(home.run("update").code).toBe(0)
    expect(filesIn(home.config)).toMatchObject(EDITS)
  })

  test.each([
    ["edited code", "lib/ui/layout.ts", (home) => home.write({ "lib/ui/layout.ts": "mine" })],
    [
      "a new file named as the user's",
      "plugins/mine.ts",
      (home) => home.upstream.release({ "plugins/mine.ts": newer }),
    ],
    ["a commit of the user's", "fast-forward", (home) => git(home.from, "commit", "--allow-empty", "-qm", "Mine")],
    ["a missing upstream", "git fetch failed", (home) => rmSync(home.upstream.folder, { recursive: true })],
  ])("stopped by %s, it says so and changes nothing", (_, message, obstruct) => {
    using home = cloned({ files: { ...OWN_FILES, ...EDITS } })
    home.upstream.release({ ...edited, "lib/ui/layout.ts": newer })
    obstruct(home)
    const snapshot = () => [
      Object.entries(filesIn(home.config)).filter(([file]) => !file.startsWith(".git/")),
      git(home.from, "status", "--porcelain"),
    ]
    const before = snapshot()
    expect(home.run("update")).toMatchObject({ code: 1, stderr: expect.stringContaining(message) })
    expect(snapshot()).toEqual(before)
  })

  test("finishes one that was killed before its merge", () => {
    using home = cloned({ files: EDITS })
    home.upstream.release(edited)
    git(home.from, "fetch", "-q")
    git(home.from, "reset", "-q", "@{upstream}", "--", ...Object.keys(EDITS))
    expect(home.run("update").stdout).toContain("Updated from")
    expect(filesIn(home.config)).toMatchObject(EDITS)
  })
})

describe("uninstall", () => {
  describe.each([false, true])("nested: %p", (nested) => {
    test.each([[OWN_FILES], [{ ...OWN_FILES, ...EDITS, ...OWN_UI }]])(
      "leaves exactly the user's files (%#)",
      (files) => {
        using home = cloned({ nested, files })
        home.run("install")
        expect(Bun.JSONC.parse(home.read("tui.jsonc")).plugin).toContain(UI)
        expect(home.run("uninstall").code).toBe(0)
        expect(filesIn(home.config)).toEqual(files)
        expect(readdirSync(home.config).sort()).toEqual(
          Object.keys(files)
            .map((file) => file.split("/")[0])
            .sort(),
        )
      },
    )
  })

  test.each(["--skip-worktree", "--assume-unchanged"])("keeps an edit hidden by %s, as update does", (flag) => {
    using home = cloned({ files: EDITS })
    git(home.from, "update-index", flag, CONCURRENCY)
    home.upstream.release({ [CONCURRENCY]: newer })
    expect(home.json(["update"], home).kept).toContain(CONCURRENCY)
    git(home.from, "update-index", flag, CONCURRENCY)
    expect(home.run("uninstall").code).toBe(0)
    expect(filesIn(home.config)).toEqual(EDITS)
  })

  test("removes a checkout with CRLF line ends, and says where copies of cut texts remain", () => {
    using home = cloned({ files: {} })
    rmSync(home.from, { recursive: true })
    git(home.home, "-c", "core.autocrlf=true", "clone", "-q", home.upstream.url, home.from)
    expect(home.read(CONCURRENCY)).toContain("\r\n")
    const copies = join(home.home, ".local", "share", "opencode", "tool-output", "guardrails")
    writeFile(join(copies, "ses_1", "cut.txt"), "text")
    expect(home.run("uninstall").stdout).toContain(`stay in ${copies}`)
    expect(filesIn(home.config)).toEqual({})
  })

  test("keeps a shim that the user replaced, and a concurrency file that was there first", () => {
    using home = cloned({ nested: true })
    const files = { [CONCURRENCY]: home.read(`guardrails/${CONCURRENCY}`), "plugins/tripwire.ts": "mine" }
    home.write({ [CONCURRENCY]: files[CONCURRENCY] })
    home.run("install")
    home.write(files)
    expect(home.json(["uninstall"], home).kept).toHaveLength(2)
    expect(filesIn(home.config)).toEqual({ ...OWN_FILES, ...files })
  })

  test.each([
    ["commit", ["commit", "-qam", "Mine"]],
    ["stash", ["stash", "-q"]],
    ["tracked file", ["add", "-f", "plugins/mine.ts"]],
  ])("refuses a repository with a %s of the user's", (_, args) => {
    using home = cloned({ files: { ...OWN_FILES, ...EDITS } })
    git(home.from, ...args)
    expect(home.run("uninstall")).toMatchObject({ code: 1, stderr: expect.stringContaining("Nothing was removed") })
    expect(existsSync(join(home.from, "lib"))).toBe(true)
  })
})

test("install and uninstall refuse a clone outside the config directory", () => {
  using home = cloned()
  const { folder } = home.upstream
  for (const command of ["install", "uninstall"]) {
    expect(home.json([command], { from: folder }).error).toContain(`this copy is at ${folder}`)
  }
  expect(git(folder, "status", "--porcelain")).toBe("")
})

test("a copy that is no clone leaves the repository around it alone", () => {
  using home = commandHome()
  git(home.home, "init", "-q")
  copyCheckout(home.config)
  for (const command of ["update", "uninstall"]) {
    expect(home.json([command], { from: home.config }).error).toContain("is not a git clone")
  }
})
