import { definePlugin } from "../lib/host/plugin.ts"

export default definePlugin("context-guard", {
  "context-guard": async () => (await import("../lib/context/guard.ts")).contextGuard,
})
