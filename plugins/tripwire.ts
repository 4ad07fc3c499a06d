const { pluginNamed }: typeof import("../lib/plugins.ts") = await import(import.meta.resolve("../lib/plugins.ts"))

export default pluginNamed("tripwire")
