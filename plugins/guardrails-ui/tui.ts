// The terminal UI's entry. 2.x finds this folder by itself, and 1.x through tui.jsonc. No server loads it.
import type { Plugin } from "@opencode/plugin/tui"
import type { TuiPluginApi } from "@opencode-ai/plugin/tui"

export default {
  id: "guardrails-ui",
  tui: async (api: TuiPluginApi) => (await import("../../lib/ui/v1.ts")).connect(api),
  setup: async (context: Plugin.Context) => (await import("../../lib/ui/v2.ts")).connect(context),
}
