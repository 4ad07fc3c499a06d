import { expect, setDefaultTimeout, test } from "bun:test"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { copyCheckout, writeFile } from "../../support/home.ts"
import { commandHome } from "../../support/upstream.ts"

setDefaultTimeout(60_000)

test.each([
  [[], "A command is needed"],
  [["docter"], 'Did you mean "doctor"?'],
  [["constructor"], 'There is no command "constructor"'],
  [["status", "--jsno"], "Unknown option '--jsno'.\n"],
  [["uninstall", "tripwire"], '"tripwire" is one argument too many'],
  [["grant", "ses_1"], "grant needs a session, and what"],
  [["status", "--all"], "Only doctor takes --all"],
  [["forget", "a/b", "c/d"], '"c/d" is one argument too many'],
  [["\u001b[2J"], '"\uFFFD[2J"'],
])("%j is a usage error", (args, message) => {
  using home = commandHome()
  expect(home.guardrails(args)).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(message) })
  expect(home.json(args)).toEqual({ ok: false, error: expect.any(String) })
})

test("without valibot, --help works, --version agrees with package.json, and a failed fetch is explained", async () => {
  using home = commandHome()
  const from = join(home.home, "clone")
  copyCheckout(from)
  expect(home.guardrails(["--help"], { from })).toMatchObject({ code: 0, stdout: expect.stringContaining("Usage:") })
  const { version } = await Bun.file(join(from, "package.json")).json()
  expect(home.guardrails(["--version"], { from }).stdout).toBe(`opencode-guardrails ${version}\n`)
  expect(existsSync(join(from, "node_modules"))).toBe(false)

  writeFile(join(from, "node_modules"), "a file, where the fetch needs a folder")
  const { code, stderr } = home.guardrails(["doctor"], { from })
  expect(code).toBe(1)
  expect(stderr).toMatch(
    /^guardrails: valibot could not be installed .*To mend it.*service restart.*\nBUN_BE_BUN=1 .*'--no-env-file' '--config=\/dev\/null'.*\n$/,
  )
})
