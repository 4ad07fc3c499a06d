// The three guards by name. Each is imported late, so that a missing valibot can be reported.
//
// The files in plugins/ import this one by a computed path. 2.x would otherwise parse, hash and watch every file that
// each of them reaches, evaluate the shared ones three times, and reload running sessions in the middle of an update.

import type { Plugin } from "@opencode/plugin"
import type { PluginInput } from "@opencode-ai/plugin"
import { checkout } from "./base/paths.ts"
import { otherVersion, VERSION } from "./base/process.ts"
import type { PluginName } from "./core/contract.ts"
import type { Loaders, PluginEntry } from "./host/load.ts"
import { offPlugin } from "./off.ts"

export const loaders: Required<Loaders> = {
  "context-guard": async () => (await import("./context/guard.ts")).contextGuard,
  tripwire: async () => (await import("./budget/guard.ts")).tripwire,
  "provider-concurrency": async () => (await import("./slots/guard.ts")).providerConcurrency,
}

export const pluginNamed = (name: PluginName) => definePlugin(name, { [name]: loaders[name] })

/** What a file in plugins/ exports: one object that both hosts can load. */
export function definePlugin(id: string, loaders: Loaders, install: Omit<PluginEntry, "id" | "loaders"> = {}) {
  if (otherVersion) {
    return offPlugin(
      id,
      `The guardrails ${VERSION} in ${checkout} are OFF, and so are their options: version ${otherVersion} is installed too, and runs. Remove one.`,
    )
  }
  const entry: PluginEntry = { id, loaders, ...install }
  return {
    id,
    async server(input: PluginInput, options?: Record<string, unknown>) {
      return (await import("./host/v1/hooks.ts")).connect(entry, input, options)
    },
    async setup(context: Plugin.Context) {
      // 1.x calls this too, with a context that can do nothing.
      if (!context.session) return undefined
      return (await import("./host/v2/hooks.ts")).connect(entry, context)
    },
  }
}
