// A one-layer model that real servers load. It counts tokens with a real vocabulary, and answers "OK" to anything.
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { gguf } from "./gguf.ts"

const WIDTH = 32
const TRAINED_WINDOW = 262_144
const END = "<|im_end|>"
const TOKEN_TYPE = { normal: 1, control: 3 }

/** Both templates show everything that a request holds, as the servers count what a template renders. */
export const OLLAMA_TEMPLATE = `{{ if .Tools }}[tools]
{{ range .Tools }}{{ .Function }}
{{ end }}{{ end }}{{ range .Messages }}[{{ .Role }}]
{{ .Content }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}${END}
{{ end }}[assistant]
`
const JINJA_TEMPLATE = `{% if tools %}[tools]
{{ tools | tojson }}
{% endif %}{% for message in messages %}[{{ message.role }}]
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}${END}
{% endfor %}{% if add_generation_prompt %}[assistant]
{% endif %}`

/** The cl100k vocabulary as GGUF spells it: a byte that is not printable becomes a letter from U+0100 on. */
function vocabulary() {
  const unprintable = /[^!-~¡-¬®-ÿ]/g
  const replaced = String.fromCharCode(...Array(256).keys()).match(unprintable)
  const file = join(import.meta.dir, "..", "node_modules", "gpt-tokenizer", "data", "cl100k_base.tiktoken")
  return readFileSync(file, "utf8")
    .match(/^\S+/gm)
    .map((base64) => atob(base64).replace(unprintable, (byte) => String.fromCharCode(256 + replaced.indexOf(byte))))
}

/** Every way to join two tokens into a third, in the order of the third's rank. */
function mergesOf(tokens) {
  const all = new Set(tokens)
  return tokens.flatMap((token) =>
    Array.from(token, (_, cut) => [token.slice(0, cut), token.slice(cut)])
      .filter((halves) => halves.every((half) => all.has(half)))
      .map((halves) => halves.join(" ")),
  )
}

/** Its layer is all zeros, so the next token depends on the last alone: "OK" leads to the end, and all else to "OK". */
function weights(count, ok, end) {
  const zeros = (rows) => ({ shape: [WIDTH, rows], values: new Float32Array(WIDTH * rows) })
  const ones = { shape: [WIDTH], values: new Float32Array(WIDTH).fill(1) }
  const [embedding, output] = [zeros(count), zeros(count)]
  for (let token = 0; token < count; token++) embedding.values[token * WIDTH + (token === ok ? 1 : 0)] = 1
  output.values[ok * WIDTH] = 10
  output.values[end * WIDTH + 1] = 10
  const tensors = { "token_embd.weight": embedding, "output.weight": output, "output_norm.weight": ones }
  for (const part of ["attn_norm", "ffn_norm"]) tensors[`blk.0.${part}.weight`] = ones
  for (const part of ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]) {
    tensors[`blk.0.${part}.weight`] = zeros(WIDTH)
  }
  return tensors
}

function build() {
  const words = vocabulary()
  const end = words.length
  const metadata = {
    "general.architecture": "llama",
    "general.file_type": 0,
    "llama.block_count": 1,
    "llama.context_length": TRAINED_WINDOW,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": WIDTH,
    "llama.attention.head_count": 1,
    "llama.attention.head_count_kv": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-6,
    "tokenizer.chat_template": JINJA_TEMPLATE,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "llama-bpe",
    "tokenizer.ggml.tokens": [...words, END],
    "tokenizer.ggml.token_type": [...words.map(() => TOKEN_TYPE.normal), TOKEN_TYPE.control],
    "tokenizer.ggml.merges": mergesOf(words),
    "tokenizer.ggml.bos_token_id": end,
    "tokenizer.ggml.eos_token_id": end,
    "tokenizer.ggml.add_bos_token": false,
  }
  return gguf(metadata, weights(end + 1, words.indexOf("OK"), end))
}

/** The path of the model's file, which is made once for a run of the tests. */
export function tinyModel() {
  const path = join(process.env.GUARDRAILS_SCRATCH, "tiny.gguf")
  if (!existsSync(path)) writeFileSync(path, build())
  return path
}
