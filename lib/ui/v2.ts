// The terminal UI of OpenCode 2.x.
import type { Plugin } from "@opencode/plugin/tui"
import { RPC, type Snapshot } from "../core/snapshot.ts"
import { type Screen, startApp, TOGGLE } from "./app.ts"

export function connect(context: Plugin.Context): () => void {
  const { client, data, ui } = context
  const guards = client.rpc(RPC)
  const [settings, change] = context.storage.store("settings", { initial: { hidden: false } })

  const screen: Screen = {
    renderer: context.renderer,
    session() {
      const route = ui.router.current()
      return route.type === "session" ? data.session.root(route.sessionID) : undefined
    },
    isWorking: (id) => data.session.status(id) === "running",
    isHidden: () => settings.hidden,
    hasDialog: () => context.keymap.mode.current() === "modal",
    colors() {
      const { base, muted, feedback } = context.theme.text
      const { success, warning, error } = feedback
      const accent = context.theme.hue.interactive[200]
      return { ok: success.base, warn: warning.base, hard: error.base, text: base, muted, accent }
    },
    showDialog(render, onClose) {
      ui.dialog.show(render, onClose)
      ui.dialog.set({ size: "large" })
    },
    closeDialog: () => ui.dialog.clear(),
    toast: (toast) => ui.toast.show(toast),
    snapshot: async (sessionID) =>
      (await guards.snapshot({ sessionID }, { location: data.session.get(sessionID)?.location })) as Snapshot,
    budget: (sessionID, text) => client.session.command({ sessionID, name: "budget", text }),
    prompt: (sessionID, text) => client.session.prompt({ sessionID, text }),
  }

  const app = startApp(screen)
  ui.slot({ append: "prompt.footer.status", render: app.footer })
  ui.slot({ append: "sidebar.content", render: app.sidebar })
  const run = () =>
    change((draft) => {
      draft.hidden = !draft.hidden
    })
  context.keymap.layer(() => ({
    mode: "global",
    commands: [
      { id: TOGGLE.id, title: TOGGLE.title, slash: { name: TOGGLE.slash }, group: "System", palette: true, run },
    ],
  }))
  const unlisten = data.listen(({ details: { type } }) => {
    if (type === `rpc.${RPC.id}.changed` || type === "server.connected") app.refresh()
  })
  return () => {
    unlisten()
    app.dispose()
  }
}
