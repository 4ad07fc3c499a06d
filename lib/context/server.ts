// Asks a local model server what it really serves, which is often far less than the model is listed with.
import { isLocal } from "../base/paths.ts"
import { keep } from "../base/process.ts"
import { remember } from "../base/records.ts"
import type { Model } from "../core/contract.ts"

export const HOW_TO_RAISE = {
  Ollama: "start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or set num_ctx in the model's Modelfile",
  "llama.cpp": "start llama-server with a larger --ctx-size, which its slots may share",
  "LM Studio": "load the model in LM Studio with a larger context length",
  vLLM: "start vLLM with a larger --max-model-len",
}

export interface Served {
  server: keyof typeof HOW_TO_RAISE
  /** The tokens that one request may take, input and output together. */
  window: number
  /** How many requests it works on at once, if it says. */
  slots?: number
}

type Target = Pick<Model, "name" | "id" | "baseURL">
/** `unloaded` is a model that the server will load for the request, and only then knows the window of. */
type Finding = Partial<Served> & { unloaded?: boolean }
/** Whether Ollama should load the model, given the window that it has it loaded with, if any. */
type ShouldLoad = (window?: number) => boolean

const ASK_TIMEOUT_MS = 1500
/** Ollama's own limit for a load. Giving up sooner would cancel a load that the request then has to repeat. */
const LOAD_TIMEOUT_MS = 300_000
const NO_SUCH_ROUTE = [401, 403, 404, 405]

const known = keep("served", () => ({
  answers: new Map<string, Promise<Finding>>(),
  lastWindows: new Map<string, number | undefined>(),
  /** Routes that a server does not have or keeps behind a key, so that its log is not filled with our asking. */
  closed: new Set<string>(),
}))

const keyOf = ({ name, baseURL }: Target): string => `${baseURL} ${name}`

/** The answer is remembered until `forgetServed`, so later steps send nothing. */
export async function servedBy(model: Target): Promise<Served | undefined> {
  const key = keyOf(model)
  // Another program can have loaded the model with a window of its own, which our request would not get.
  const shouldLoad: ShouldLoad = (window) => !window || window !== known.lastWindows.get(key)
  const answer = await remember(known.answers, key, () => ask(model, shouldLoad))
  known.lastWindows.set(key, answer.window)
  if (answer.unloaded) forgetServed(model)
  return served(answer)
}

/** For when the model may have been loaded anew. */
export function forgetServed(model: Target): void {
  known.answers.delete(keyOf(model))
}

/** What is served at this moment. It remembers no answer and loads no model. */
export const askServer = async (model: Target): Promise<Served | undefined> => served(await ask(model, () => false))

const served = ({ server, window, slots }: Finding): Served | undefined =>
  server && window ? { server, window, slots } : undefined

async function ask({ name, id, baseURL = "" }: Target, shouldLoad: ShouldLoad): Promise<Finding> {
  if (!isLocal(baseURL)) return {}
  const { origin, pathname } = new URL(baseURL)
  const root = origin + pathname.replace(/(\/v1)?\/?$/, "")
  const model = id ?? name.slice(name.indexOf("/") + 1)
  // Asking any other server fails or gives another shape, and either is no answer.
  const answers = await Promise.all(
    [ollama, llamaCpp, lmStudio, vllm].map((kind) => kind(root, model, shouldLoad).catch((): Finding => ({}))),
  )
  return answers.find(({ window = 0, unloaded }) => unloaded || (Number.isInteger(window) && window > 0)) ?? {}
}

async function call<T>(url: string, post?: object, timeoutMs = ASK_TIMEOUT_MS): Promise<T> {
  if (known.closed.has(url)) throw new Error(`${url} is closed`)
  const response = await fetch(url, {
    redirect: "error",
    signal: AbortSignal.timeout(timeoutMs),
    ...(post && { method: "POST", body: JSON.stringify(post) }),
  })
  if (!post && NO_SUCH_ROUTE.includes(response.status)) known.closed.add(url)
  return (await response.json()) as T
}

interface OllamaModel {
  name: string
  digest: string
  remote_host?: string
  context_length?: number
  details?: { format?: string }
}

async function ollama(root: string, model: string, shouldLoad: ShouldLoad): Promise<Finding> {
  const list = async (route: string) => (await call<{ models: OllamaModel[] }>(`${root}/api/${route}`)).models
  const running = await list("ps")
  const names = [model, `${model}:latest`].map((name) => name.toLowerCase())
  const listed = (await list("tags")).find(({ name }) => names.includes(name.toLowerCase()))
  // A cloud model runs at a hosted provider. Safetensors run on MLX, which lists a window and does not enforce it.
  if (!listed || listed.remote_host || listed.details?.format === "safetensors") return {}
  const weightsOf = async ({ name }: OllamaModel) =>
    (await call<{ modelfile: string }>(`${root}/api/show`, { model: name })).modelfile.match(/^FROM .+/m)?.[0] ?? name

  /** Models with the same weights share one runner, which is listed under the name that was loaded first. */
  async function windowIn(loaded: OllamaModel[], wanted: OllamaModel): Promise<number | undefined> {
    const same = loaded.find(({ digest }) => digest === wanted.digest)
    if (same || !loaded.length) return same?.context_length
    const [weights, ...others] = await Promise.all(
      [wanted, ...loaded].map((each) => weightsOf(each).catch(() => each.name)),
    )
    return loaded[others.indexOf(weights as string)]?.context_length
  }

  const window = await windowIn(running, listed)
  if (!shouldLoad(window)) return { server: "Ollama", window }
  // Only a loaded model has a window. With no prompt, this loads it as the request is about to, and generates nothing.
  // A proxy may refuse it, and then whatever is loaded is the best evidence.
  await call(`${root}/api/generate`, { model }, LOAD_TIMEOUT_MS).catch(() => {})
  return { server: "Ollama", window: await windowIn(await list("ps"), listed) }
}

async function llamaCpp(root: string, model: string): Promise<Finding> {
  type Props = { default_generation_settings: { n_ctx: number }; total_slots: number }
  // The query matters only to a server that routes between several models.
  const props = await call<Props>(`${root}/props?${new URLSearchParams({ model, autoload: "false" })}`)
  return { server: "llama.cpp", window: props.default_generation_settings.n_ctx, slots: props.total_slots }
}

async function lmStudio(root: string, model: string): Promise<Finding> {
  type Instance = { id: string; config: { context_length: number; parallel?: number } }
  const { models } = await call<{ models: { key: string; loaded_instances: Instance[] }[] }>(`${root}/api/v1/models`)
  const listed = models.find(({ key }) => key === model)
  const instance =
    models.flatMap((each) => each.loaded_instances).find(({ id }) => id === model) ?? listed?.loaded_instances[0]
  if (!instance) return { unloaded: Boolean(listed) }
  return { server: "LM Studio", window: instance.config.context_length, slots: instance.config.parallel }
}

async function vllm(root: string, model: string): Promise<Finding> {
  const { data } = await call<{ data: { id: string; parent?: string; max_model_len?: number }[] }>(`${root}/v1/models`)
  const card = (name?: string) => data.find(({ id }) => id === name)
  // An adapter has the window of the model that it is laid over.
  return { server: "vLLM", window: card(model)?.max_model_len ?? card(card(model)?.parent)?.max_model_len }
}
