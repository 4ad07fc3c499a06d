// The package's entry: all three plugins. Whatever needs valibot is imported late, so that its absence can be reported.
import { definePlugin } from "./lib/host/plugin.ts"
import { globalConfigDirectory } from "./lib/paths.ts"

export default definePlugin(
  "opencode-guardrails",
  {
    "context-guard": async () => (await import("./lib/context/guard.ts")).contextGuard,
    tripwire: async () => (await import("./lib/budget/tripwire.ts")).tripwire,
    "provider-concurrency": async () => (await import("./lib/slots/guard.ts")).providerConcurrency,
  },
  {
    configDirectory: globalConfigDirectory(),
    split: async (options, plugin) => (await import("./lib/options.ts")).split(options, plugin),
  },
)
