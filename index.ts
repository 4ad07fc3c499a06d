// The package's entry: all three plugins. Whatever needs valibot is imported late, so that its absence can be reported.

import { globalConfigDirectory } from "./lib/base/paths.ts"
import { definePlugin } from "./lib/host/plugin.ts"
import { loaders } from "./lib/plugins.ts"

export default definePlugin("opencode-guardrails", loaders, {
  configDirectory: globalConfigDirectory(),
  split: async (...args) => (await import("./lib/options.ts")).split(...args),
})
