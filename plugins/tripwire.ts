import { definePlugin } from "../lib/host/plugin.ts"

export default definePlugin("tripwire", {
  tripwire: async () => (await import("../lib/budget/tripwire.ts")).tripwire,
})
