// A host's real terminal UI, in a tmux server of its own.
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { until } from "../support/home.ts"

export const DIALOG = "Stopped by tripwire"

/** Matches text in the last lines of the screen. 1.x has the footer inside the prompt's box, and 2.x below it. */
export const footerWith = (text) => new RegExp(`${RegExp.escape(text)}(.*\\n){1,4}$`)

/** Declare it with `await using`, after its home. `args` replace those that start the UI with a server of its own. */
export async function openTerminal(home, { columns = 160, rows = 44, args = home.host.flags, env = {} } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "tmux-"))

  function tmux(...command) {
    const { success, stdout, stderr } = Bun.spawnSync(
      ["tmux", "-u", "-f", "/dev/null", "-S", join(folder, "socket"), ...command],
      { cwd: home.project, env: { ...home.env, LANG: "C.UTF-8", COLORTERM: "truecolor", ...env } },
    )
    if (!success) throw new Error(`tmux ${command[0]} failed: ${stderr}`)
    return stdout.toString()
  }

  const screen = (...flags) => tmux("capture-pane", "-p", ...flags)
  const holds = (pattern) => (typeof pattern === "string" ? screen().includes(pattern) : pattern.test(screen()))

  async function wait(condition, what) {
    const slowly = async () => condition() || (await Bun.sleep(150))
    await until(slowly).catch(() => Promise.reject(new Error(`The screen never ${what}:\n${screen()}`)))
  }

  const terminal = {
    screen,
    sees: (pattern) => wait(() => holds(pattern), `showed ${pattern}`),
    loses: (pattern) => wait(() => !holds(pattern), `lost ${pattern}`),
    press: (...keys) => tmux("send-keys", ...keys),
    resize: (width, height) => tmux("resize-window", "-x", `${width}`, "-y", `${height}`),
    async submit(text) {
      tmux("send-keys", "-l", text)
      await terminal.sees(new RegExp(`┃ +${RegExp.escape(text)}`))
      // The list of commands follows the typing by a frame or two, and Enter would take its stale first line.
      if (text.startsWith("/")) await Bun.sleep(1000)
      // On its first screen, a host that is still starting can ignore Enter.
      const isUnsent = () => holds(new RegExp(`█▀▀█[^┃]*┃\\s+┃ +${RegExp.escape(text)}`))
      await until(async () => {
        terminal.press("Enter")
        for (let look = 0; look < 20 && isUnsent(); look++) await Bun.sleep(150)
        return !isUnsent()
      })
    },
    /** The colour in which the text last appears, as "red;green;blue". */
    colorOf(text) {
      const drawn = screen("-e")
      return [...drawn.slice(0, drawn.lastIndexOf(text)).matchAll(/\[38;2;(\d+;\d+;\d+)m/g)].at(-1)[1]
    },
    async [Symbol.asyncDispose]() {
      const pid = Number(tmux("display-message", "-p", "#{pane_pid}"))
      // The pane's process leads a group, which holds 2.x's server too.
      if (tmux("display-message", "-p", "#{pane_dead}").startsWith("0")) process.kill(-pid, "SIGKILL")
      tmux("kill-server")
      rmSync(folder, { recursive: true })
    },
  }

  const start = ["new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, "env", home.host.binary, ...args]
  tmux("set-option", "-g", "remain-on-exit", "on", ";", "set-option", "-g", "status", "off", ";", ...start)
  await terminal.sees(/╹▀/).catch(async (error) => {
    await terminal[Symbol.asyncDispose]()
    throw error
  })
  return terminal
}
