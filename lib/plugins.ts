// The three guards by name. Each is imported late, so that a missing valibot can be reported.
//
// The files in plugins/ import this one by a computed path. 2.x would otherwise parse, hash and watch every file that
// each of them reaches, evaluate the shared ones three times, and reload running sessions in the middle of an update.

import type { Plugin } from "@opencode/plugin"
import type { PluginInput } from "@opencode-ai/plugin"
import { checkout } from "./base/paths.ts"
import { otherVersion, VERSION } from "./base/process.ts"
import type { PluginName } from "./core/contract.ts"
import type { Loaders, PluginEntry } from "./host/load.ts"
import { catalogue, type Prices } from "./host/usage.ts"
import { offPlugin } from "./off.ts"

export const loaders: Required<Loaders> = {
  "context-guard": async () => (await import("./context/guard.ts")).contextGuard,
  tripwire: async () => (await import("./budget/guard.ts")).tripwire,
  "provider-concurrency": async () => (await import("./slots/guard.ts")).providerConcurrency,
}

export const pluginNamed = (name: PluginName) => definePlugin(name, { [name]: loaders[name] })

type Catalog = { model: { get(provider: string, model: string): { cost: Prices[] } | undefined } }

/** 1.x adds a model's tier for long contexts once more, from 200,000 tokens, wherever the real one starts. */
const isNoCopy = ({ tier }: Prices, index: number, all: Prices[]): boolean =>
  index < 2 || index < all.length - 1 || tier?.size !== 200_000

/** Only a transform is shown the list prices, and 1.x runs none that is added later. These change and read nothing. */
async function keepCatalogue(
  context: Plugin.Context & { catalog?: { transform(edit: (all: Catalog) => void): unknown } },
): Promise<void> {
  await context.catalog?.transform((all) => {
    catalogue.find = (provider, model) => all.model.get(provider, model)?.cost.filter(isNoCopy)
  })
  await context.provider?.transform((all) => {
    catalogue.find = (provider, model) => all.get(provider)?.models.get(model)?.cost as Prices[] | undefined
  })
}

/** What a file in plugins/ exports: one object that both hosts can load. */
export function definePlugin(id: string, loaders: Loaders, install: Omit<PluginEntry, "id" | "loaders"> = {}) {
  if (otherVersion) {
    return offPlugin(
      id,
      `The guardrails ${VERSION} in ${checkout} are OFF, and so are their options: version ${otherVersion} is installed too, and runs. Remove one.`,
    )
  }
  const entry: PluginEntry = { id, loaders, ...install }
  return {
    id,
    async server(input: PluginInput, options?: Record<string, unknown>) {
      return (await import("./host/v1/hooks.ts")).connect(entry, input, options)
    },
    async setup(context: Plugin.Context) {
      if (loaders.tripwire) await keepCatalogue(context)
      // 1.x calls this too, with a context that has no sessions.
      if (!context.session) return undefined
      return (await import("./host/v2/hooks.ts")).connect(entry, context)
    },
  }
}
