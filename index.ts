// The package's entry: all three plugins. Whatever needs Bun or valibot is imported late, so that its absence can be
// reported.

const ID = "opencode-guardrails"

async function underBun() {
  const { globalConfigDirectory } = await import("./lib/base/paths.ts")
  const { definePlugin, loaders } = await import("./lib/plugins.ts")
  return definePlugin(ID, loaders, {
    configDirectory: globalConfigDirectory(),
    split: async (...args) => (await import("./lib/options.ts")).split(...args),
  })
}

export default process.versions.bun ? await underBun() : (await import("./lib/off.ts")).pluginNamed(ID)
