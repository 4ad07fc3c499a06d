// The terminal UI of OpenCode 1.x.
import type { TuiPluginApi } from "@opencode-ai/plugin/tui"
import { asEvent, messageIn, type Snapshot } from "../core/snapshot.ts"
import { type Screen, startApp, TOGGLE } from "./app.ts"

const HIDDEN = "guardrails.hidden"
const ANSWER_TIMEOUT_MS = 10_000
/** This puts the panel below the host's "Context". */
const SLOT_ORDER = 150

export function connect(api: TuiPluginApi): void {
  const { dialog } = api.ui
  const sessions = api.state.session
  const pending = new Map<string, (snapshot: Snapshot) => void>()

  function rootOf(id: string): string {
    const parent = sessions.get(id)?.parentID
    return parent ? rootOf(parent) : id
  }

  const screen: Screen = {
    renderer: api.renderer,
    session() {
      const route = api.route.current
      return route.name === "session" ? rootOf(route.params?.sessionID as string) : undefined
    },
    isWorking: (id) => (sessions.status(id)?.type ?? "idle") !== "idle",
    isHidden: () => api.kv.get(HIDDEN, false),
    hasDialog: () => dialog.open,
    colors() {
      const { success, warning, error, text, textMuted, primary } = api.theme.current
      return { ok: success, warn: warning, hard: error, text, muted: textMuted, accent: primary }
    },
    showDialog(render, onClose) {
      dialog.replace(render, onClose)
      dialog.setSize("large")
    },
    closeDialog: () => dialog.clear(),
    toast: (toast) => api.ui.toast(toast),
    snapshot(sessionID) {
      const id = crypto.randomUUID()
      const body = { id, ...asEvent({ kind: "ask", id, sessionID }) }
      return new Promise<Snapshot>((resolve, reject) => {
        pending.set(id, resolve)
        setTimeout(reject, ANSWER_TIMEOUT_MS, new Error("the server did not answer")).unref()
        api.client.tui.publish({ directory: sessions.get(sessionID)?.directory, body }).catch(reject)
      }).finally(() => pending.delete(id))
    },
    // The host reports every command that makes no model call as failed.
    budget: (sessionID, args) => api.client.session.command({ sessionID, command: "budget", arguments: args }),
    prompt(sessionID, text) {
      const { agent, model } = sessions.get(sessionID) ?? {}
      const chosen = model && { model: { providerID: model.providerID, modelID: model.id }, variant: model.variant }
      const parts = [{ type: "text" as const, text }]
      return api.client.session.promptAsync({ sessionID, agent, ...chosen, parts }, { throwOnError: true })
    },
  }

  const app = startApp(screen)
  api.slots.register({ order: SLOT_ORDER, slots: { session_prompt_right: app.footer, sidebar_content: app.sidebar } })
  const run = () => {
    api.kv.set(HIDDEN, !screen.isHidden())
    dialog.clear()
  }
  api.keymap.registerLayer({
    commands: [
      { name: TOGGLE.id, title: TOGGLE.title, slashName: TOGGLE.slash, category: "System", namespace: "palette", run },
    ],
  })
  api.event.on("tui.command.execute", (event) => {
    const message = messageIn<Snapshot>(event)
    if (message?.kind === "changed") app.refresh()
    if (message?.kind === "answer") pending.get(message.id)?.(message.snapshot)
  })
  api.event.on("server.connected", app.refresh)
  api.event.on("server.instance.disposed", app.refresh)
  api.lifecycle.onDispose(() => void app.dispose())
}
