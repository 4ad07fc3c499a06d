// The package's entry: all three plugins. Whatever needs valibot is imported late, so that its absence can be reported.
import { definePlugin } from "./lib/host/plugin.ts"
import { globalConfigDirectory } from "./lib/paths.ts"

export default definePlugin(
  "opencode-guardrails",
  {
    async "context-guard"() {
      const { contextGuard } = await import("./lib/context/guard.ts")
      const { takeProblems } = await import("./lib/options.ts")
      return (host) => {
        const { place, problems } = takeProblems(host)
        for (const problem of problems) host.notifyOnce(problem)
        return contextGuard(place)
      }
    },
    tripwire: async () => (await import("./lib/budget/tripwire.ts")).tripwire,
    "provider-concurrency": async () => (await import("./lib/slots/guard.ts")).providerConcurrency,
  },
  {
    configDirectory: globalConfigDirectory(),
    split: async (options) => (await import("./lib/options.ts")).split(options),
  },
)
