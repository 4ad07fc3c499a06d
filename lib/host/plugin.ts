// What a file in plugins/ exports: one object that both hosts can load.
import type { Plugin } from "@opencode/plugin"
import type { PluginInput } from "@opencode-ai/plugin"
import type { Loaders, PluginEntry } from "./common/load.ts"

export type { Loaders }

export function definePlugin(id: string, loaders: Loaders, install: Omit<PluginEntry, "id" | "loaders"> = {}) {
  const entry: PluginEntry = { id, loaders, ...install }
  return {
    id,
    async server(input: PluginInput, options?: Record<string, unknown>) {
      return (await import("./v1/hooks.ts")).connect(entry, input, options)
    },
    async setup(context: Plugin.Context) {
      // 1.x calls this too, with a context that can do nothing.
      if (!context.session) return undefined
      return (await import("./v2/hooks.ts")).connect(entry, context)
    },
  }
}
