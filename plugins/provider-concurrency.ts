import { definePlugin } from "../lib/host/plugin.ts"

export default definePlugin("provider-concurrency", {
  "provider-concurrency": async () => (await import("../lib/slots/guard.ts")).providerConcurrency,
})
