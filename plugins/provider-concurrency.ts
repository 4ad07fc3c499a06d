const entry = process.versions.bun ? "../lib/plugins.ts" : "../lib/off.ts"
const { pluginNamed }: typeof import("../lib/plugins.ts") = await import(import.meta.resolve(entry))

export default pluginNamed("provider-concurrency")
