// Each way in, from the first command to the last: install or update, see the footer, trip a budget, go on, remove.
import { describe, expect, setDefaultTimeout, test } from "bun:test"
import { mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { copyCheckout, makeHome, markInstalled, repo, writeFile } from "../support/home.ts"
import { hosts } from "../support/hosts.ts"
import { extractRelease } from "../support/released.ts"
import { filesIn, upstreamOf } from "../support/upstream.ts"
import { DIALOG, footerWith, openTerminal } from "./terminal.ts"

setDefaultTimeout(230_000)

const readme = readFileSync(join(repo, "README.md"), "utf8")
const blocks = [...readme.matchAll(/^```sh\n([^`]*)^```/gm)].map(([, commands]) => commands)
const [PLAIN, NESTED] = blocks.filter((commands) => commands.startsWith("git clone"))
const EXAMPLE = Bun.JSONC.parse(readme.match(/^```jsonc\n([^`]*)^```/m)[1])
const CAP = EXAMPLE.budgets.cost.hard
const OWN_UI = {
  "tui.json": '{ "scroll_speed": 2 }\n',
  "tui.jsonc": '// Mine\n{\n\t"mouse": false // for tmux\n}\n',
}
const OF_OPENCODE = /^(node_modules\/|package(-lock)?\.json$|(cli|service)\.json$)/

describe.each(hosts)("OpenCode $version", (host) => {
  /** A user with OpenCode on the PATH, the README's first example, and a task that costs $2 more than its cap. */
  async function makeUser(fill = copyCheckout) {
    const reply = ({ step }) =>
      step < CAP ? { calls: [host.write(`file-${step}.txt`, "text")] } : { text: "All finished." }
    // An earlier release may not know the example's other budgets.
    const tripwire = fill === copyCheckout ? EXAMPLE : { budgets: { cost: EXAMPLE.budgets.cost } }
    const home = makeHome(host, { install: "none", tripwire, reply })
    const folder = join(home.home, "upstream")
    mkdirSync(folder)
    await fill(folder)
    const upstream = upstreamOf(folder)
    const bin = join(home.home, "bin")
    mkdirSync(bin)
    symlinkSync(host.binary, join(bin, "opencode"))
    let aliases = ""

    async function shell(commands) {
      const script = `shopt -s expand_aliases\n${aliases}\n${commands.replaceAll("<repository-url>", upstream.url)}`
      aliases += commands.match(/^alias .*\n/m) ?? ""
      const env = { PATH: `${bin}:${home.env.PATH}` }
      expect(await home.exec(["bash", "-ec", script], { env })).toMatchObject({ code: 0 })
    }

    /** Returns the user's own files. For a plain clone they come after it, into a directory that was empty. */
    async function clone(commands, files) {
      const own = { ...filesIn(home.config), ...files }
      const write = () => Object.entries(own).map(([file, text]) => writeFile(join(home.config, file), text))
      if (commands === PLAIN) rmSync(home.config, { recursive: true })
      else write()
      await shell(commands)
      if (commands === PLAIN) write()
      return own
    }

    /** The released version trips first, so that the update meets its state and the files that the host writes. */
    async function update(on = host) {
      expect(await home.run("Work", { on })).toMatchObject({ code: 1, output: expect.stringContaining("hard limit") })
      upstream.releaseWorkingTree()
      await shell("guardrails update")
    }

    async function tripAndGoOn(columns, args = host.flags) {
      const earlier = home.server.agent().length
      await using terminal = await openTerminal(home, { columns, args })
      await terminal.submit("Work")
      await terminal.sees(DIALOG)
      await terminal.sees(footerWith(`/$${CAP} · `))
      expect(home.server.agent().length - earlier).toBeLessThanOrEqual(CAP)
      terminal.press("Enter")
      await terminal.sees("All finished.")
      await terminal.sees(footerWith(`$${CAP + 2}.00/$`))
      expect(home.server.agent()).toHaveLength(earlier + CAP + 1)
    }

    async function uninstall(own) {
      await shell("guardrails uninstall")
      const left = Object.entries(filesIn(home.config)).filter(([file]) => !OF_OPENCODE.test(file))
      expect(Object.fromEntries(left)).toEqual(own)
    }

    return { ...home, upstream, shell, clone, update, tripAndGoOn, uninstall }
  }

  test("the README's plain clone, in a fresh home", async () => {
    using user = await makeUser()
    const own = await user.clone(PLAIN)
    await user.tripAndGoOn(90)
    await user.uninstall(own)
  })

  test("the README's clone in a lived-in directory", async () => {
    using user = await makeUser()
    const own = await user.clone(NESTED, { ...OWN_UI, ".gitignore": "mine\n" })
    await user.tripAndGoOn(160)
    await user.uninstall(own)
  })

  test("a plain clone of the released version, updated by its own code", async () => {
    using user = await makeUser(extractRelease)
    const own = await user.clone(PLAIN, { "tui.json": OWN_UI["tui.json"] })
    await user.update()
    await user.tripAndGoOn(160)
    await user.uninstall(own)
  })

  test("a nested clone of the released version, updated by its own code", async () => {
    using user = await makeUser(extractRelease)
    const own = await user.clone(NESTED, { ...OWN_UI, ".gitignore": "mine\n" })
    await user.update()
    await user.shell("guardrails doctor | grep 'UI is not connected'")
    await user.shell("guardrails install")
    await user.tripAndGoOn(90)
    await user.uninstall(own)
  })

  if (host.major === 2)
    test("the released version, updated while the background service runs", async () => {
      using user = await makeUser(extractRelease)
      const own = await user.clone(PLAIN)
      const free = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } })
      const { port } = free
      free.stop()
      await user.shell(`opencode service set port ${port}`)
      await using _service = { [Symbol.asyncDispose]: () => user.shell("opencode service stop") }
      const on = { ...host, flags: [] }
      await user.update(on)
      expect(await user.run("Work", { on })).toMatchObject({ code: 1, output: expect.stringContaining("hard limit") })
      await user.shell("opencode service restart")
      await user.tripAndGoOn(90, [])
      await user.shell("guardrails doctor > report && ! grep 'the old version' report")
      await user.uninstall(own)
    })

  test("the package from a git URL", async () => {
    using user = await makeUser()
    markInstalled(user.config)
    await user.shell(`opencode plugin ${host.major === 1 ? "--global" : "add"} git+<repository-url>`)
    await user.tripAndGoOn(90)
    if (host.major === 2) await user.shell("opencode plugin remove git+<repository-url>")
    // 1.x has no command for it, so the docs name the files to edit.
    const left = Object.entries(filesIn(user.config)).filter(([, text]) => text.includes(user.upstream.url))
    expect(left.map(([file]) => file).sort()).toEqual(host.major === 1 ? ["opencode.json", "tui.json"] : [])
  })

  test("the package from a tarball", async () => {
    using user = await makeUser()
    markInstalled(user.config)
    const tarball = join(user.home, "guardrails.tgz")
    await user.exec([process.execPath, "pm", "pack", "--filename", tarball], { cwd: user.upstream.folder })
    const settings = ".config/opencode/opencode.json"
    if (host.major === 1) await user.shell(`opencode plugin --global file:${tarball}`)
    else user.write(settings, { ...JSON.parse(user.read(settings)), plugin: [`file:${tarball}`] })
    await user.tripAndGoOn(160)
  })
})
