// The three guards by name. Each is imported late, so that a missing valibot can be reported.
//
// The files in plugins/ import this one by a computed path. 2.x would otherwise parse, hash and watch every file that
// each of them reaches, evaluate the shared ones three times, and reload running sessions in the middle of an update.

import type { PluginName } from "./core/contract.ts"
import { definePlugin, type Loaders } from "./host/plugin.ts"

export const loaders: Required<Loaders> = {
  "context-guard": async () => (await import("./context/guard.ts")).contextGuard,
  tripwire: async () => (await import("./budget/guard.ts")).tripwire,
  "provider-concurrency": async () => (await import("./slots/guard.ts")).providerConcurrency,
}

export const pluginNamed = (name: PluginName) => definePlugin(name, { [name]: loaders[name] })
