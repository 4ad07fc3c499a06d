// The opencode.json of a test's home.
import { OUTPUT_TOKENS } from "./model-server.ts"

/** 1.x has no WebSocket, so there "websocket" is Responses over HTTP. */
const ROUTES = {
  chat: { npm: "@ai-sdk/openai-compatible" },
  responses: { npm: "@ai-sdk/openai", transport: "http" },
  websocket: { npm: "@ai-sdk/openai", transport: "websocket" },
  anthropic: { npm: "@ai-sdk/anthropic" },
  gemini: { npm: "@ai-sdk/google" },
}

export const formats = Object.keys(ROUTES)

/**
 * The providers "local" and "remote" speak `format`, and `providers` adds more, as `{ name: format }`. Each has the
 * models "big", "other" and "small". `model`, as "name" or "provider/name", adds one and makes it the default.
 * `context`, `output`, `free` and `modelFields` describe the models, `providerOptions` the providers, and `opencode`
 * replaces whole keys.
 */
export function hostConfig(url, options) {
  const { format = "chat", context = 128_000, output = 4096, free = false } = options
  const [name, chosen = "local"] = (options.model ?? "big").split("/").reverse()
  // One dollar a request, whatever its size.
  const cost = { input: 0, output: free ? 0 : 1_000_000 / OUTPUT_TOKENS }
  const modalities = { input: ["text", "image", "pdf"], output: ["text"] }
  const model = {
    limit: { context, output },
    cost,
    tool_call: true,
    attachment: true,
    modalities,
    ...options.modelFields,
  }
  const small = { ...model, limit: { context: 16_000, output: 2048 } }
  const models = { [name]: model, big: model, other: model, small }
  const spoken = Object.entries({ local: format, remote: format, [chosen]: format, ...options.providers })
  const providers = spoken.map(([id, format]) => {
    const { npm, transport } = ROUTES[format]
    return [id, { npm, options: { baseURL: url, apiKey: "none", transport, ...options.providerOptions }, models }]
  })
  const worker = { mode: "subagent", description: "Does a job", permission: { task: "allow" } }
  return {
    $schema: "https://opencode.ai/config.json",
    provider: Object.fromEntries(providers),
    enabled_providers: providers.map(([id]) => id),
    model: `${chosen}/${name}`,
    small_model: `${chosen}/${name}`,
    snapshot: false,
    // Each host reads its own of these two.
    subagent_depth: 9,
    experimental: { subagent_depth: 9 },
    agent: { worker, faraway: { ...worker, model: "remote/other" } },
    ...options.opencode,
  }
}
